//! Generates docs/settings.md from the settings tables, and tests that the page is current.

use std::{env, fs};

use skerry_net::settings::{Setting, Settings};
use skerry_node::NodeSettings;
use skerry_proxy::ProxySettings;
use skerry_sentinel::SentinelSettings;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/settings.md");
const REGENERATE: &str = "UPDATE_DOCS=1 cargo test --bin skerry reference";
const INTRODUCTION: &str = include_str!("reference.md");

fn page() -> String {
    [
        format!("<!-- Generated from the code by `{REGENERATE}`. -->\n"),
        INTRODUCTION.to_owned(),
        section::<NodeSettings>("node"),
        section::<SentinelSettings>("sentinel"),
        section::<ProxySettings>("proxy"),
    ]
    .join("\n")
}

fn section<S: Settings>(role: &str) -> String {
    let rows: String = S::TABLE.iter().map(row).collect();
    format!(
        "## `skerry {role}`\n\n\
         | Setting | Value | Default | Live | Meaning |\n|---|---|---|---|---|\n{rows}"
    )
}

fn row<S>(setting: &Setting<S>) -> String {
    let code = |text: &str| if text.is_empty() { "none".to_owned() } else { format!("`{text}`") };
    let cells = [
        Vec::from_iter(setting.names().map(|name| code(&name))).join(", "),
        code(setting.form),
        code(setting.default),
        if setting.live { "yes" } else { "no" }.to_owned(),
        setting.help.to_owned(),
    ];
    format!("| {} |\n", cells.map(|cell| cell.replace('|', "\\|")).join(" | "))
}

#[test]
fn the_settings_page_is_current() {
    if env::var_os("UPDATE_DOCS").is_some() {
        fs::write(PAGE, page()).unwrap();
    }
    let on_disk = fs::read_to_string(PAGE).unwrap_or_default();
    assert!(on_disk.lines().eq(page().lines()), "docs/settings.md is stale: run `{REGENERATE}`");
}
