//! Generates docs/commands.md from the command table, and tests that the page is current.

use std::collections::BTreeMap;
use std::{env, fs};

use super::{Command, Flags, all};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/commands.md");
const REGENERATE: &str = "UPDATE_DOCS=1 cargo test -p skerry-protocol reference";
const INTRODUCTION: &str = include_str!("reference.md");

fn page() -> String {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    // A command that needs a subcommand is shown by those alone.
    for command in all().filter(|command| !command.needs_subcommand()) {
        groups.entry(command.id.group().name).or_default().push(command);
    }
    let links = Vec::from_iter(groups.keys().map(|name| format!("[{name}](#{name})")));
    let head = [
        format!("<!-- Generated from the code by `{REGENERATE}`. -->\n"),
        INTRODUCTION.to_owned(),
        format!("Groups: {}.\n", links.join(", ")),
    ];
    Vec::from_iter(head.into_iter().chain(groups.into_iter().map(section))).join("\n")
}

fn section((name, mut commands): (&str, Vec<&Command>)) -> String {
    commands.sort_by_key(|command| command.usage());
    let rows: String = commands.into_iter().map(row).collect();
    format!("## {name}\n\n| Command | Meaning | Kind |\n|---|---|---|\n{rows}")
}

fn row(command: &Command) -> String {
    let kinds = [
        (Flags::READONLY, "read"),
        (Flags::WRITE, "write"),
        (Flags::BLOCKING, "blocking"),
        (Flags::ADMIN, "admin"),
    ];
    let kinds = kinds.into_iter().filter(|&(flag, _)| command.has(flag)).map(|(_, name)| name);
    let cells = [
        format!("`{}`", command.usage()),
        command.summary.trim().to_owned(),
        Vec::from_iter(kinds).join(", "),
    ];
    format!("| {} |\n", cells.map(|cell| cell.replace('|', "\\|")).join(" | "))
}

#[test]
fn the_commands_page_is_current() {
    if env::var_os("UPDATE_DOCS").is_some() {
        fs::write(PAGE, page()).unwrap();
    }
    let on_disk = fs::read_to_string(PAGE).unwrap_or_default();
    assert!(on_disk.lines().eq(page().lines()), "docs/commands.md is stale: run `{REGENERATE}`");
}
