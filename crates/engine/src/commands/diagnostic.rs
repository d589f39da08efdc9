//! `MEMORY`, `MONITOR`, `SLOWLOG`, and what `skerry hotkeys` asks.

use skerry_protocol::command::{DiagnosticCommand, reply_help};
use skerry_protocol::number::parse_integer;

use crate::monitors::Monitor as Listener;
use crate::{Context, Outcome, Request, hot_keys};

pub(super) fn run(command: DiagnosticCommand, cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    use DiagnosticCommand::*;

    let may_block = cx.may_block();
    let entries = &mut cx.services.slowlog.entries;
    match command {
        Monitor if !may_block => {
            return Err("ERR MONITOR isn't allowed for DENY BLOCKING client".into());
        }
        Monitor => {
            let before = cx.services.monitors.insert(cx.session.id, Listener::Commands);
            if !matches!(before, Some(Listener::Commands)) {
                cx.reply.ok();
            }
        }
        Sample => hot_keys::start_sampling(cx)?,
        Hottest => hot_keys::hottest(cx, req)?,
        Largest => hot_keys::largest(cx, req)?,
        MemoryUsage => super::object::memory_usage(cx, req)?,
        Memory | MemoryHelp | SlowLog | SlowLogHelp => reply_help(&req[0], cx.reply),
        SlowLogLen => cx.reply.count(entries.len()),
        SlowLogReset => {
            entries.clear();
            cx.reply.ok();
        }
        SlowLogGet if req.len() > 3 => return Err(super::subcommand_syntax(req)),
        SlowLogGet => {
            let most = match req.get(2).map_or(Some(10), parse_integer) {
                Some(-1) => usize::MAX,
                Some(most @ 0..) => most as usize,
                _ => return Err("ERR count should be greater than or equal to -1".into()),
            };
            cx.reply.array(most.min(entries.len()));
            entries.iter().take(most).for_each(|entry| entry.write(cx.reply));
        }
    }
    Ok(())
}
