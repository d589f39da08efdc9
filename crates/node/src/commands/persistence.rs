//! The commands that save, rewrite and stop.

use skerry_engine::parse::keyword;
use skerry_engine::{Context, Outcome};
use skerry_protocol::CommandError;
use skerry_protocol::resp::Args;

use super::{Call, Errand, config};
use crate::shutdown::{self, Stop};

const ALREADY_SAVING: CommandError = CommandError::new("ERR Background save already in progress");

pub(super) fn save(call: &mut Call<'_>, cx: &mut Context<'_>) {
    let done = call.server.chores.save.request();
    call.leave(cx, Errand::Await { done, failure: "ERR" });
}

pub(super) fn save_in_background(
    call: &mut Call<'_>,
    cx: &mut Context<'_>,
    args: Args<'_>,
) -> Outcome {
    if args.len() > 2 || args.get(1).is_some_and(|option| &*keyword(option) != b"schedule") {
        return Err(CommandError::SYNTAX);
    }
    if call.server.chores.save.is_busy() {
        return Err(ALREADY_SAVING);
    }
    drop(call.server.chores.save.request());
    announce(call, cx, "Background saving");
    Ok(())
}

pub(super) fn rewrite(call: &mut Call<'_>, cx: &mut Context<'_>) -> Outcome {
    if !call.server.settings.appendonly {
        return Err("ERR there is no append-only file to rewrite: set appendonly to yes".into());
    }
    if call.server.chores.rewrite.is_running() {
        return Err("ERR Background append only file rewriting already in progress".into());
    }
    drop(call.server.chores.rewrite.request());
    announce(call, cx, "Background append only file rewriting");
    Ok(())
}

/// Ends the batch, so that a chore can begin, and says whether it will at once.
fn announce(call: &mut Call<'_>, cx: &mut Context<'_>, chore: &str) {
    let begins = cx.may_block() && call.node.files.try_lock().is_ok();
    cx.reply.status(format!("{chore} {}", if begins { "started" } else { "scheduled" }));
    if cx.may_block() {
        call.leave(cx, Errand::Tend);
    }
}

/// `CONFIG SET`. A change of `appendonly` is answered only once the files have followed it.
pub(super) fn configure(call: &mut Call<'_>, cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let (before, reply_start) = (call.server.settings.appendonly, cx.reply.bytes.len());
    config::set(call, cx, args)?;
    if !cx.may_block() {
        return Ok(());
    }
    if call.server.settings.appendonly == before {
        call.leave(cx, Errand::Tend);
    } else {
        cx.reply.bytes.truncate(reply_start);
        let done = call.server.chores.await_switch();
        let failure = "ERR CONFIG SET failed (possibly related to argument 'appendonly') -";
        call.leave(cx, Errand::Await { done, failure });
    }
    Ok(())
}

pub(super) fn shut_down(call: &mut Call<'_>, cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let mut stop = Stop::default();
    for option in args.from(1) {
        match &*keyword(option) {
            b"save" if stop.save != Some(false) => stop.save = Some(true),
            b"nosave" if stop.save != Some(true) => stop.save = Some(false),
            b"now" => stop.now = true,
            b"force" => stop.force = true,
            b"abort" if args.len() == 2 => {
                if call.node.stopping.try_lock().is_ok() {
                    return Err("ERR No shutdown in progress.".into());
                }
                call.node.shutdown_aborted.notify_waiters();
                cx.reply.ok();
                return Ok(());
            }
            _ => return Err(CommandError::SYNTAX),
        }
    }
    let done = shutdown::request(call.node, stop);
    call.leave(cx, Errand::Await { done, failure: "ERR Errors trying to SHUTDOWN. Check logs." });
    Ok(())
}
