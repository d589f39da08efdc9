//! The `redis` table.

use mlua::{BorrowedBytes, Function, Lua, MultiValue, Result, Table, Value};
use skerry_protocol::CommandError;
use skerry_protocol::command::{Unresolved, resolve};
use skerry_protocol::handshake::REDIS_VERSION;
use skerry_protocol::number::Double;
use skerry_protocol::resp::{OwnedArgs, Protocol};

use super::convert::{Fields, tagged};
use super::library::register_function;
use super::libs::{Arguments, Module, fail, number_of, text_of};
use super::run::with_run;

pub(super) fn define(lua: &Lua, natives: &Table, fields: &Fields) -> Result<()> {
    let parts = REDIS_VERSION.split('.').map(|part| part.parse::<u32>().unwrap_or(0));
    Module::new(lua, natives, "always")?
        .function("log", log)?
        .constant("LOG_DEBUG", 0)?
        .constant("LOG_VERBOSE", 1)?
        .constant("LOG_NOTICE", 2)?
        .constant("LOG_WARNING", 3)?
        .constant("REDIS_VERSION", REDIS_VERSION)?
        .constant("REDIS_VERSION_NUM", parts.fold(0, |number, part| number << 8 | part))?;
    Module::new(lua, natives, "loading")?.function("register_function", register_function)?;

    let (for_errors, for_statuses) = (fields.clone(), fields.clone());
    Module::new(lua, natives, "running")?
        .function("error_reply", move |lua, args| error_reply(lua, &for_errors, args))?
        .function("status_reply", move |lua, args| status_reply(lua, &for_statuses, args))?
        .function("sha1hex", sha1hex)?
        .function("setresp", set_protocol)?
        .function("acl_check_cmd", check_command)?
        .function("set_repl", set_replication)?
        .constant("REPL_NONE", 0)?
        .constant("REPL_AOF", 1)?
        .constant("REPL_SLAVE", 2)?
        .constant("REPL_REPLICA", 2)?
        .constant("REPL_ALL", 3)?
        // Scripts always replicate as effects, and are never being debugged.
        .function("replicate_commands", |_, _| Ok(true))?
        .function("breakpoint", |_, _| Ok(false))?
        .function("debug", |_, _| Ok(()))?;
    Ok(())
}

/// What `redis.call` and `redis.pcall` share. It returns the reply, and whether that is an error.
/// For a plain `OK` it returns two nils, since Lua makes that table faster.
pub(super) fn command(lua: &Lua, fields: Fields) -> Result<Function> {
    lua.create_function(move |lua, args: MultiValue| {
        with_run(|mut run| {
            let words = words(&args).map_err(|why| CommandError::from(format!("ERR {why}")));
            match words.and_then(|words| run.call(&words)) {
                Ok(()) if run.cx.reply.bytes == b"+OK\r\n" => Ok((Value::Nil, None)),
                Ok(()) => Ok((fields.read_reply(lua, &mut &run.cx.reply.bytes[..])?, Some(false))),
                Err(error) => {
                    run.cx.services.stats.count_error(error.as_str());
                    Ok((fields.error(lua, error.as_str().as_bytes())?, Some(true)))
                }
            }
        })
    })
}

/// An argument of a command.
enum Word {
    String(BorrowedBytes),
    Number(Double),
}

impl AsRef<[u8]> for Word {
    fn as_ref(&self) -> &[u8] {
        match self {
            Word::String(bytes) => bytes,
            Word::Number(number) => number.as_ref(),
        }
    }
}

fn words<'a>(
    args: impl IntoIterator<Item = &'a Value>,
) -> std::result::Result<Vec<Word>, &'static str> {
    let args = args.into_iter();
    let mut words = Vec::with_capacity(args.size_hint().0);
    for arg in args {
        words.push(match (arg, number_of(arg)) {
            (Value::String(text), _) => Word::String(text.as_bytes()),
            // Adding zero drops the sign of a negative one.
            (_, Some(number)) => Word::Number(Double::new(number + 0.0)),
            _ => return Err("Lua redis lib command arguments must be strings or integers"),
        });
    }
    if words.is_empty() {
        return Err("Please specify at least one argument for this redis lib call");
    }
    Ok(words)
}

const WRONG_ARGUMENTS: &str = "ERR wrong number or type of arguments";

fn error_reply(lua: &Lua, fields: &Fields, args: Arguments) -> Result<Value> {
    let [Value::String(text)] = &args[..] else { return tagged(lua, &fields.err, WRONG_ARGUMENTS) };
    let text = text.as_bytes();
    let text = text.strip_prefix(b"-").unwrap_or(&text);
    let code: &[u8] = if text.contains(&b' ') { b"" } else { b"ERR " };
    let end = text.iter().rposition(|byte| !b"\r\n".contains(byte)).map_or(0, |last| last + 1);
    tagged(lua, &fields.err, lua.create_string([code, &text[..end]].concat())?)
}

fn status_reply(lua: &Lua, fields: &Fields, args: Arguments) -> Result<Value> {
    match &args[..] {
        [Value::String(text)] => tagged(lua, &fields.ok, text),
        _ => tagged(lua, &fields.err, WRONG_ARGUMENTS),
    }
}

fn sha1hex(lua: &Lua, args: Arguments) -> Result<String> {
    let [value] = &args[..] else { return fail("wrong number of arguments") };
    let text = text_of(lua, value)?;
    Ok(sha1_smol::Sha1::from(text.as_deref().unwrap_or_default()).digest().to_string())
}

fn set_protocol(lua: &Lua, args: Arguments) -> Result<()> {
    if args.len() != 1 {
        return fail("redis.setresp() requires one argument.");
    }
    let protocol = match args.integer(lua, 0) {
        Ok(2) => Protocol::Resp2,
        Ok(3) => Protocol::Resp3,
        _ => return fail("RESP version must be 2 or 3."),
    };
    with_run(|run| run.cx.reply.protocol = protocol);
    Ok(())
}

/// The choice is checked and then ignored: a replica that lacked a write could not take over.
fn set_replication(lua: &Lua, args: Arguments) -> Result<()> {
    match (args.len(), args.integer(lua, 0).unwrap_or(0)) {
        (1, 0..=3) => Ok(()),
        (1, _) => {
            fail("Invalid replication flags. Use REPL_AOF, REPL_REPLICA, REPL_ALL or REPL_NONE.")
        }
        _ => fail("redis.set_repl() requires one argument."),
    }
}

fn check_command(_: &Lua, args: Arguments) -> Result<bool> {
    let words = words(args.iter()).or_else(fail)?;
    if with_run(|run| run.admit_size(&words)).is_err() {
        return fail("Too large a command passed to redis.acl_check_cmd()");
    }
    let request = OwnedArgs::new(&words);
    match resolve(request.args()) {
        Ok(it) => Ok(with_run(|run| run.cx.session.objection(it, request.args()).is_none())),
        Err(Unresolved::Unknown(_)) => fail("Invalid command passed to redis.acl_check_cmd()"),
        Err(Unresolved::WrongArity(_)) => fail("Wrong number of args for redis.acl_check_cmd()"),
    }
}

fn log(lua: &Lua, args: Arguments) -> Result<()> {
    /// The most of a message that is logged.
    const MAX_LEN: usize = 1024;

    if args.len() < 2 {
        return fail("redis.log() requires two arguments or more.");
    }
    let level = args.integer(lua, 0).or(fail("First argument must be a number (log level)."))?;
    let mut bytes = Vec::new();
    for value in &args[1..] {
        let text = text_of(lua, value)?;
        let part = text.iter().flat_map(|text| b" ".iter().chain(text));
        bytes.extend(part.take(MAX_LEN - bytes.len()));
    }
    let message = String::from_utf8_lossy(&bytes).replace(char::is_control, " ");
    match level {
        0 => tracing::trace!("script:{message}"),
        1 => tracing::debug!("script:{message}"),
        2 => tracing::info!("script:{message}"),
        3 => tracing::warn!("script:{message}"),
        _ => return fail("Invalid log level."),
    }
    Ok(())
}
