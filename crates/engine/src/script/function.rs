//! `FCALL` and `FUNCTION`.

use skerry_protocol::number::parse_integer;
use skerry_protocol::resp::Reply;
use skerry_protocol::{excerpt, glob};
use skerry_rdb::PayloadError;

use super::library::{Libraries, Library, Patience};
use super::watch::Counts;
use super::{run, shebang};
use crate::commands::subcommand_syntax;
use crate::dataset::Authority;
use crate::parse::{is_flush_mode, keyword};
use crate::{Context, Host, Outcome, Request};

pub(super) fn call(cx: &mut Context<'_>, req: &Request<'_>, host: &mut dyn Host) -> Outcome {
    cx.show_to_monitors(req);
    let libraries = &cx.services.scripts.libraries;
    let function = libraries.function(&req[1]).ok_or("ERR Function not found")?;
    let key_count = parse_integer(&req[2]).ok_or("ERR Bad number of keys provided")?;
    function.program.run(cx, req, run::key_count(req, key_count)?, host)
}

pub(super) fn load(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let mut options = req.from(2);
    let code = options.next_back().expect("its arity says so");
    if let Some(option) = options.clone().find(|option| &*keyword(option) != b"replace") {
        return Err(format!("ERR Unknown option given: {}", excerpt(option)).into());
    }
    let (name, _) = shebang::of_library(code)?;
    let mut libraries = cx.services.scripts.libraries.clone();
    if options.len() == 0 && libraries.contains(&name) && !cx.repeats_adoption(&name, Some(code)) {
        return Err(format!("ERR Library '{name}' already exists").into());
    }
    let library = Library::load(&cx.services.vm(), code, patience(cx))?;
    libraries.replace(library.into())?;
    cx.install_libraries(libraries, &[&name])?;
    // A replica may have it already.
    cx.db.log(&[b"FUNCTION", &b"LOAD"[..], b"REPLACE", code]);
    cx.reply.bulk(name);
    Ok(())
}

pub(super) fn delete(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let name = String::from_utf8_lossy(&req[2]);
    let mut libraries = cx.services.scripts.libraries.clone();
    if libraries.remove(&name).is_none()
        && !cx.repeats_adoption(&name, None)
        && !cx.db.is_replaying()
    {
        return Err("ERR Library not found".into());
    }
    cx.install_libraries(libraries, &[&name]).map(|()| cx.reply.ok())
}

pub(super) fn flush(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    if req.len() > 3 {
        return Err(subcommand_syntax(req));
    }
    if !req.from(2).all(is_flush_mode) {
        return Err("ERR FUNCTION FLUSH only supports SYNC|ASYNC option".into());
    }
    cx.install_libraries(Libraries::default(), &[])?;
    cx.share_flush();
    cx.services.scripts.vm.0.as_ref().inspect(|vm| vm.collect_garbage());
    cx.reply.ok();
    Ok(())
}

pub(super) fn dump(cx: &mut Context<'_>) {
    let codes = cx.services.scripts.libraries.iter().map(|library| &*library.code);
    cx.reply.bulk(skerry_rdb::dump_libraries(codes));
}

pub(super) fn restore(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    if req.len() > 4 {
        return Err(subcommand_syntax(req));
    }
    let policy = keyword(req.get(3).unwrap_or(b"append"));
    let present = &cx.services.scripts.libraries;
    let mut result = match &*policy {
        b"flush" => Libraries::default(),
        b"append" | b"replace" => present.clone(),
        _ => {
            return Err("ERR Wrong restore policy given, value should be either FLUSH, APPEND or \
                        REPLACE."
                .into());
        }
    };
    let codes = skerry_rdb::restore_libraries(&req[2]).map_err(|error| match error {
        PayloadError::Footer => "ERR DUMP payload version or checksum are wrong",
        PayloadError::Value => "ERR given type is not a function",
    })?;
    let patience = patience(cx);
    let restored = Libraries::load(cx.services, &codes, patience)?;
    // All that are replaced go first, since a function may have moved between two of them.
    for Library { name, code, .. } in restored.iter().map(|library| &**library) {
        let may_replace = &*policy != b"append" || cx.repeats_adoption(name, Some(code));
        if result.remove(name).is_some() && !may_replace {
            return Err(format!("ERR Library {name} already exists").into());
        }
    }
    restored.iter().try_for_each(|library| result.replace(library.clone()))?;
    cx.install_libraries(result, &Vec::from_iter(restored.iter().map(|it| it.name.as_str())))?;
    if &*policy == b"flush" {
        cx.share_flush();
    } else if &*policy == b"append" {
        cx.db.log(&[b"FUNCTION", &b"RESTORE"[..], &req[2], b"REPLACE"]);
    }
    cx.reply.ok();
    Ok(())
}

pub(super) fn list(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let (mut options, mut with_code, mut pattern) = (req.from(2), false, None);
    while let Some(option) = options.next() {
        match &*keyword(option) {
            b"withcode" if !with_code => with_code = true,
            b"libraryname" if pattern.is_none() => {
                let given = options.next().ok_or("ERR library name argument was not given")?;
                pattern = Some(given.to_ascii_lowercase());
            }
            _ => return Err(format!("ERR Unknown argument {}", excerpt(option)).into()),
        }
    }
    let listed = cx.services.scripts.libraries.iter().filter(|library| {
        let name = library.name.to_ascii_lowercase();
        pattern.as_ref().is_none_or(|pattern| glob::matches(pattern, name.as_bytes()))
    });
    cx.reply.array(listed.clone().count());
    listed.for_each(|library| describe(library, with_code, cx.reply));
    Ok(())
}

fn describe(library: &Library, with_code: bool, reply: &mut Reply) {
    reply.map(3 + usize::from(with_code));
    reply.field("library_name").bulk(&library.name);
    reply.field("engine").bulk("LUA");
    reply.field("functions").array(library.functions.len());
    for function in library.functions.values() {
        reply.map(3);
        reply.field("name").bulk(&function.program.name);
        reply.field("description").bulk_or_null(function.description.as_ref());
        let flags = function.program.flags.into_iter().flat_map(|flags| flags.names());
        reply.field("flags").counted(Reply::set, |reply| flags.map(|it| reply.status(it)).count());
    }
    if with_code {
        reply.field("library_code").bulk(&library.code);
    }
}

pub(super) fn stats(cx: &mut Context<'_>) {
    Counts::of(&cx.services.scripts.libraries).write_stats(None, cx.reply);
}

fn patience(cx: &Context<'_>) -> Patience {
    if cx.db.authority == Authority::Log { Patience::Endless } else { Patience::Brief }
}
