//! `EVAL` and `SCRIPT`.

use skerry_protocol::CommandError;

use super::run;
use crate::parse::{integer, is_flush_mode, keyword};
use crate::{Context, Host, Outcome, Request};

const NO_SCRIPT: CommandError = CommandError::new("NOSCRIPT No matching script. Please use EVAL.");

pub(super) fn eval(cx: &mut Context<'_>, req: &Request<'_>, host: &mut dyn Host) -> Outcome {
    // It is shown before the commands that it calls.
    cx.show_to_monitors(req);
    let key_count = run::key_count(req, integer(&req[2])?)?;
    let script = cx.services.script(&req[1], true)?;
    script.program.run(cx, req, key_count, host)
}

pub(super) fn eval_sha(cx: &mut Context<'_>, req: &Request<'_>, host: &mut dyn Host) -> Outcome {
    cx.show_to_monitors(req);
    if req[1].len() != 40 {
        return Err(NO_SCRIPT);
    }
    let key_count = run::key_count(req, integer(&req[2])?)?;
    let script = cx.services.scripts.cache.find(&req[1]).ok_or(NO_SCRIPT)?;
    script.program.run(cx, req, key_count, host)
}

pub(super) fn load(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let script = cx.services.script(&req[2], false)?;
    cx.services.scripts.cache.keep(&script);
    cx.reply.bulk(&script.program.name);
    Ok(())
}

pub(super) fn exists(cx: &mut Context<'_>, req: &Request<'_>) {
    cx.reply.array(req.len() - 2);
    for digest in req.from(2) {
        cx.reply.flag(cx.services.scripts.cache.contains(&digest.to_ascii_lowercase()));
    }
}

pub(super) fn show(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    cx.reply.bulk(&cx.services.scripts.cache.find(&req[2]).ok_or(NO_SCRIPT)?.body);
    Ok(())
}

pub(super) fn flush(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    if req.len() > 3 || !req.from(2).all(is_flush_mode) {
        return Err("ERR SCRIPT FLUSH only support SYNC|ASYNC option".into());
    }
    let scripts = &mut cx.services.scripts;
    scripts.cache = Default::default();
    scripts.vm.0.as_ref().inspect(|vm| vm.collect_garbage());
    cx.reply.ok();
    Ok(())
}

pub(super) fn debug(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    match &*keyword(&req[2]) {
        b"no" => cx.reply.ok(),
        b"yes" | b"sync" => return Err("ERR there is no Lua debugger".into()),
        _ => return Err("ERR Use SCRIPT DEBUG YES/SYNC/NO".into()),
    }
    Ok(())
}
