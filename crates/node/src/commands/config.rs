//! `CONFIG`.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering;

use skerry_access::Edit;
use skerry_engine::{Context, Outcome};
use skerry_net::settings::{self, Loss, Settings};
use skerry_protocol::resp::Args;
use skerry_protocol::{CommandError, excerpt};

use super::Call;
use crate::NodeSettings;

pub(super) fn get(call: &Call<'_>, cx: &mut Context<'_>, args: Args<'_>) {
    let found = call.server.settings.matching(args.from(2));
    cx.reply.map(found.len());
    found.iter().for_each(|(name, value)| cx.reply.field(name).bulk(value));
}

/// Works on a copy, so that a refusal changes nothing.
pub(super) fn set(call: &mut Call<'_>, cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    if !args.len().is_multiple_of(2) {
        return Err(CommandError::SYNTAX);
    }
    let (mut changes, mut seen) = (Vec::new(), BTreeSet::new());
    for (name, value) in args.pairs_from(2) {
        let name = excerpt(name);
        let row = NodeSettings::find(&name).ok_or_else(|| no_such_setting(&name, value))?;
        // What `CONFIG GET` returns can always be set again.
        let is_unchanged = (row.get)(&call.server.settings).as_bytes() == value;
        if !row.live && !is_unchanged {
            return Err(refusal(&name, "can't set immutable config"));
        }
        if !seen.insert(row.field) {
            return Err(refusal(&name, "duplicate parameter"));
        }
        changes.extend(row.live.then_some((name, row, value)));
    }
    let mut settings = call.server.settings.clone();
    for (name, row, value) in changes {
        (row.set)(&mut settings, &String::from_utf8_lossy(value))
            .map_err(|why| refusal(&name, &why))?;
        if row.field != "requirepass" || !call.node.access.is_member() {
            settings.provenance.forget(&row.name());
        }
    }
    settings.check().map_err(|(name, why)| refusal(name, why))?;
    let access = &call.node.access;
    let is_password_new = settings.requirepass != call.server.settings.requirepass;
    if is_password_new && access.is_member() {
        return Err(refusal("requirepass", "it is for the whole cluster, so set it by itself"));
    }

    access.configure(settings.users().options());
    let is_password_set =
        is_password_new || seen.contains("requirepass") && settings.requirepass.is_some();
    if is_password_set && !access.is_member() {
        // The setting is text, and a password need not be.
        let given = args.pairs_from(2).find(|(name, _)| name.eq_ignore_ascii_case(b"requirepass"));
        access.edit(&Edit::require_password(given.unwrap_or_default().1))?;
        cx.follow_users();
    }
    cx.services.limits = settings.engine_limits();
    cx.services.clients.limits = settings.client_limits();
    cx.review_interest();
    cx.review_memory_limit();
    cx.db.keyspace.packing = settings.packing();
    call.node.is_protected.store(settings.protected_mode, Ordering::Relaxed);
    *call.node.request_limits.write() = settings.request_limits();
    call.node.seats.resize(settings.maxclients);
    call.node.log.configure(&settings);
    call.server.settings = settings;
    call.server.review_memory(cx.services);
    cx.reply.ok();
    Ok(())
}

fn refusal(name: &str, why: &str) -> CommandError {
    format!("ERR CONFIG SET failed (possibly related to argument '{name}') - {why}").into()
}

fn no_such_setting(name: &str, value: &[u8]) -> CommandError {
    match NodeSettings::DIALECT.find(name).map(|it| it.loss(&String::from_utf8_lossy(value))) {
        None => {
            format!("ERR Unknown option or number of arguments for CONFIG SET - '{name}'").into()
        }
        Some(Loss::Nothing) => refusal(name, "it has no effect in Skerry"),
        Some(Loss::Surprise(why) | Loss::Protection(why)) => {
            refusal(name, &format!("it has no effect: {why}"))
        }
    }
}

pub(super) fn reset_stats(call: &Call<'_>, cx: &mut Context<'_>) {
    // The `save` rules go by the count of changes.
    let changes = cx.db.stats.changes;
    (cx.services.stats, cx.db.stats, call.node.log.state().syncs) = Default::default();
    cx.db.stats.changes = changes;
    call.node.access.reset_denials();
    cx.reply.ok();
}

pub(super) fn rewrite(call: &Call<'_>, cx: &mut Context<'_>) -> Outcome {
    if call.server.settings.provenance.file().is_none() {
        return Err("ERR The server is running without a config file".into());
    }
    let (mut in_force, mut users) = (call.server.settings.clone(), super::users::settings(call));
    users.describe(&call.node.access);
    (in_force.requirepass, in_force.user) = (users.requirepass, users.lines);
    settings::rewrite(&in_force).map_err(|error| {
        tracing::warn!("{error:#}");
        format!("ERR Rewriting config file: {error:#}")
    })?;
    cx.reply.ok();
    Ok(())
}
