//! The `#!` line with which a script declares what it does, and a library gives its name.

use skerry_protocol::excerpt;
use skerry_protocol::resp::OwnedArgs;

use crate::Outcome;

bitflags::bitflags! {
    /// In the order that `FUNCTION LIST` reports them.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub(super) struct ScriptFlags: u8 {
        const NO_WRITES = 1;
        const ALLOW_OOM = 1 << 1;
        const ALLOW_STALE = 1 << 2;
        const NO_CLUSTER = 1 << 3;
        const ALLOW_CROSS_SLOT_KEYS = 1 << 4;
    }
}

impl ScriptFlags {
    pub(super) fn named(name: &[u8]) -> Option<ScriptFlags> {
        ScriptFlags::all().iter().find(|flag| flag.names().any(|it| it.as_bytes() == name))
    }

    pub(super) fn names(self) -> impl Iterator<Item = String> {
        self.iter_names().map(|(name, _)| name.to_lowercase().replace('_', "-"))
    }
}

/// A script's flags, if it declares any, and its Lua.
pub(super) fn of_script(body: &[u8]) -> Outcome<(Option<ScriptFlags>, &[u8])> {
    if !body.starts_with(b"#!") {
        return Ok((None, body));
    }
    let (words, source) = split(body).ok_or("ERR Invalid script shebang")?;
    let words = words.args();
    if &words[0] != b"#!lua" {
        let engine = excerpt(&words[0]);
        return Err(format!("ERR Unexpected engine in script shebang: {engine}").into());
    }
    let mut flags = ScriptFlags::empty();
    for option in words.from(1) {
        let names = option
            .strip_prefix(b"flags=")
            .ok_or_else(|| format!("ERR Unknown lua shebang option: {}", excerpt(option)))?;
        for name in names.split(|&byte| byte == b',').filter(|_| !names.is_empty()) {
            flags |= ScriptFlags::named(name).ok_or_else(|| {
                format!("ERR Unexpected flag in script shebang: {}", excerpt(name))
            })?;
        }
    }
    Ok((Some(flags), source))
}

/// A library's name and its Lua.
pub(super) fn of_library(code: &[u8]) -> Outcome<(String, &[u8])> {
    if !code.starts_with(b"#!") {
        return Err("ERR Missing library metadata".into());
    }
    let (words, source) = split(code).ok_or("ERR Invalid library metadata")?;
    let (words, mut name) = (words.args(), None);
    for word in words.from(1) {
        let named = word.split_at_checked(5).filter(|(key, _)| key.eq_ignore_ascii_case(b"name="));
        let (_, value) =
            named.ok_or_else(|| format!("ERR Invalid metadata value given: {}", excerpt(word)))?;
        if name.replace(value).is_some() {
            return Err("ERR Invalid metadata value, name argument was given multiple times".into());
        }
    }
    let name = checked_name(name.ok_or("ERR Library name was not given")?)
        .map_err(|why| format!("ERR {why}"))?;
    match &words[0][2..] {
        engine if engine.eq_ignore_ascii_case(b"lua") => Ok((name, source)),
        engine => Err(format!("ERR Engine '{}' not found", excerpt(engine)).into()),
    }
}

/// The name of a library or of a function.
pub(super) fn checked_name(name: &[u8]) -> Result<String, &'static str> {
    if name.is_empty() || !name.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'_') {
        return Err("Library names can only contain letters, numbers, or underscores(_) and must \
                    be at least one character long");
    }
    Ok(String::from_utf8_lossy(name).into_owned())
}

/// The words of the first line, and the rest. That keeps the line's end, so that line numbers hold.
fn split(text: &[u8]) -> Option<(OwnedArgs, &[u8])> {
    let (line, rest) = text.split_at(text.iter().position(|&byte| byte == b'\n')?);
    Some((OwnedArgs::new(&skerry_protocol::resp::split_words(line)?), rest))
}
