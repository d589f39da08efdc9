//! Tells from its text whether a script touches only the keys that it is given.
//!
//! Such a script can be pipelined to its shard like any command. Another may turn out to need other
//! shards, and must then be run again before the client's next request is.
//!
//! This looks for the plain idiom and no more: each call names its command by a literal, and its
//! one key as `KEYS[n]`, or by a variable that is never given anything else. Code that is written
//! to deceive it gets a cluster's usual error for a key that is elsewhere.

use ahash::HashSet;
use skerry_protocol::command::KeyCommand::{Del, Exists, Unlink};
use skerry_protocol::command::{Command, CommandId, by_name};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Token<'a> {
    /// A name, a keyword or a number.
    Word(&'a [u8]),
    /// What is between its quotes.
    Text(&'a [u8]),
    Sign(&'a [u8]),
}

use Token::{Sign, Text, Word};

/// That of a script's keys, and the usual one for a function's.
const KEY_TABLES: [&[u8]; 2] = [b"KEYS", b"keys"];
const CONTINUATIONS: [&[u8]; 8] = [b"..", b".", b":", b"[", b"(", b"+", b"or", b"and"];
/// A token takes 24 bytes and may be one byte of code, so longer code is not examined.
const MOST_TOKENS: usize = 1 << 20;

/// Which keys some code may touch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Scope {
    Declared,
    Computed,
    /// It asks about every key, says that it is not for a cluster, or is too long to tell.
    Cluster,
}

impl Scope {
    pub(crate) fn of(code: &[u8]) -> Scope {
        let tokens = Vec::from_iter(tokens(code).take(MOST_TOKENS));
        if tokens.len() == MOST_TOKENS {
            return Scope::Cluster;
        }
        let is_total = |call: &[Token<'_>]| match call {
            [Sign(b"("), Text(name)] => by_name(name).is_some_and(Command::is_about_every_key),
            _ => false,
        };
        if memchr::memmem::find(code, b"no-cluster").is_some() || tokens.windows(2).any(is_total) {
            Scope::Cluster
        } else if is_confined(&tokens) {
            Scope::Declared
        } else {
            Scope::Computed
        }
    }
}

fn is_confined(tokens: &[Token<'_>]) -> bool {
    let Some(variables) = key_variables(tokens) else { return false };
    (0..tokens.len()).all(|at| match &tokens[at..] {
        [Word(b"redis" | b"server"), Sign(b"."), Word(b"call" | b"pcall"), rest @ ..] => {
            let [Sign(b"("), Text(name), _, rest @ ..] = rest else { return false };
            let after = match rest {
                [Word(name), after @ ..] if variables.contains(name) => Some(after),
                _ => after_key(rest),
            };
            by_name(name).is_some_and(|command| match (command.id, after) {
                (CommandId::Key(Del | Unlink | Exists), Some([Sign(b")"), ..])) => true,
                (_, Some([Sign(b"," | b")"), ..])) if command.only_key() == Some(1) => true,
                // Such as `XGROUP`, whose key comes after its subcommand.
                _ if command.subcommands().any(|it| !it.keys.is_empty()) => false,
                _ => command.keys.is_empty(),
            })
        }
        [Word(b"redis" | b"server"), Sign(b"."), ..] => true,
        [Word(b"redis" | b"server" | b"_G" | b"getfenv" | b"loadstring"), ..] => false,
        _ => true,
    })
}

/// The string literals of some code.
pub(crate) fn strings(code: &[u8]) -> impl Iterator<Item = &[u8]> {
    tokens(code).filter_map(|token| if let Text(text) = token { Some(text) } else { None })
}

/// What follows `KEYS[n]`, if the tokens begin with that.
fn after_key<'t, 'a>(tokens: &'t [Token<'a>]) -> Option<&'t [Token<'a>]> {
    match tokens {
        [Word(table), Sign(b"["), Word(_), Sign(b"]"), rest @ ..] if KEY_TABLES.contains(table) => {
            Some(rest)
        }
        _ => None,
    }
}

/// The names that only ever stand for one of the keys. `None` if the table of keys is not left
/// alone.
fn key_variables<'a>(tokens: &[Token<'a>]) -> Option<HashSet<&'a [u8]>> {
    let (mut keys, mut others) = (HashSet::default(), HashSet::default());
    let called = HashSet::from_iter(tokens.windows(3).filter_map(|it| match *it {
        [before, Word(name), Sign(b"(")] if before != Word(b"function") => Some(name),
        _ => None,
    }));
    for at in 0..tokens.len() {
        let (before, after) = (&tokens[..at], &tokens[at + 1..]);
        match tokens[at] {
            Sign(b"=") | Word(b"in") => {
                let mut values = Some(after).filter(|_| tokens[at] == Sign(b"="));
                for name in names_before(before) {
                    let rest = values.and_then(after_key).filter(|rest| !continues(rest));
                    if rest.is_some() {
                        keys.insert(name)
                    } else {
                        others.insert(name)
                    };
                    values = rest.and_then(|rest| rest.strip_prefix(&[Sign(b",")]));
                }
            }
            Sign(b"..") if after.first() == Some(&Sign(b"=")) => {
                others.extend(names_before(before))
            }
            Word(b"function") => {
                let head =
                    after.iter().take_while(|&&it| !matches!(it, Sign(b")") | Word(b"function")));
                let names = head
                    .filter_map(|token| if let Word(name) = *token { Some(name) } else { None });
                others.extend(names.filter(|&name| name != b"keys"));
            }
            Word(table) if KEY_TABLES.contains(&table) => {
                let is_read = match after_key(&tokens[at..]) {
                    Some(rest) => rest.first() != Some(&Sign(b"=")),
                    None => before.last() == Some(&Sign(b"#")) || is_entry(before, &called),
                };
                is_read.then_some(())?;
            }
            _ => {}
        }
    }
    Some(keys.difference(&others).copied().collect())
}

/// Whether these tokens carry on the expression before them.
fn continues(tokens: &[Token<'_>]) -> bool {
    matches!(tokens.first(), Some(Sign(it) | Word(it)) if CONTINUATIONS.contains(it))
}

/// Whether what follows these tokens is the first parameter of a function that only a client calls.
fn is_entry(before: &[Token<'_>], called: &HashSet<&[u8]>) -> bool {
    match before {
        [.., Word(name), Sign(b"="), Word(b"function"), Sign(b"(")]
        | [.., Word(b"function"), Word(name), Sign(b"(")] => !called.contains(name),
        _ => matches!(before, [.., Word(b"function"), Sign(b"(")]),
    }
}

/// The names of the list with which the tokens end, in order.
fn names_before<'a>(mut tokens: &[Token<'a>]) -> Vec<&'a [u8]> {
    let mut names = Vec::new();
    while let [rest @ .., Word(name)] = tokens {
        names.push(*name);
        tokens = rest.strip_suffix(&[Sign(b",")]).unwrap_or_default();
    }
    names.reverse();
    names
}

fn tokens(mut code: &[u8]) -> impl Iterator<Item = Token<'_>> {
    let is_wordy = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
    let next = move || {
        let &first = code.first()?;
        let line = || code.iter().position(|&byte| byte == b'\n').unwrap_or(code.len());
        let (len, token) = match first {
            b'-' if code.starts_with(b"--") => {
                (long_text(&code[2..]).map_or_else(line, |(len, _)| 2 + len), None)
            }
            b'#' if code.starts_with(b"#!") => (line(), None),
            b'"' | b'\'' => {
                let mut is_escaped = false;
                let is_end = |&byte: &u8| {
                    let was_escaped = is_escaped;
                    is_escaped = byte == b'\\' && !was_escaped;
                    byte == first && !was_escaped
                };
                let len = code[1..].iter().position(is_end).unwrap_or(code.len() - 1);
                (len + 2, Some(Text(&code[1..=len])))
            }
            _ if let Some((len, text)) = long_text(code) => (len, Some(Text(text))),
            _ if first.is_ascii_whitespace() => (1, None),
            _ if is_wordy(&first) => {
                let len = code.iter().take_while(|byte| is_wordy(byte)).count();
                (len, Some(Word(&code[..len])))
            }
            _ => {
                let is_pair =
                    [b"==", b"~=", b"<=", b">=", b".."].iter().any(|it| code.starts_with(*it));
                (1 + usize::from(is_pair), Some(Sign(&code[..1 + usize::from(is_pair)])))
            }
        };
        code = code.get(len..).unwrap_or_default();
        Some(token)
    };
    std::iter::from_fn(next).flatten()
}

/// The length and the contents of the `[[...]]` or `[=[...]=]` with which the code begins.
fn long_text(code: &[u8]) -> Option<(usize, &[u8])> {
    let level = code.strip_prefix(b"[")?.iter().take_while(|&&byte| byte == b'=').count();
    let (rest, end) =
        (code[1 + level..].strip_prefix(b"[")?, [b"]", &code[1..=level], b"]"].concat());
    let len = memchr::memmem::find(rest, &end).unwrap_or(rest.len());
    Some((len + 2 * end.len(), &rest[..len]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_plain_idiom_is_confined() {
        for code in [
            "return 1",
            "return redis.call('GET', KEYS[1])",
            "if redis.call('get',KEYS[1]) == ARGV[1] then return redis.call(\"del\",KEYS[1]) end",
            "local key, other = KEYS[1], KEYS[2] redis.pcall('incr', key) redis.call('incr', other)",
            "for i = 1, #KEYS do redis.call('expire', KEYS[i], 5) end return redis.call('time')",
            "-- redis.call('get', 'a')\n--[==[ redis.call(x) ]==] return 'redis.call(\\'x\\')'",
            "#!lua name=a\nredis.register_function('f', function(keys) redis.call('get', keys[1]) end)",
            "redis.call('publish', ARGV[1], redis.sha1hex('a'))",
        ] {
            assert_eq!(Scope::of(code.as_bytes()), Scope::Declared, "{code}");
        }
    }

    #[test]
    fn anything_else_is_not() {
        for code in [
            "return redis.call('GET', 'a')",
            "return redis.call('GET', KEYS[1] .. ':a')",
            "return redis.call(ARGV[1], KEYS[1])",
            "return redis.call('RENAME', KEYS[1], 'a')",
            "return redis.call('DEL', KEYS[1], 'a')",
            "return redis.call('KEYS', '*')",
            "return redis.call('XGROUP', 'CREATE', 'a', 'g', '0')",
            "return redis.call('SORT', KEYS[1], 'BY', 'w*')",
            "local key = KEYS[1] .. 'a' return redis.call('GET', key)",
            "local key = KEYS[1] key = 'a' return redis.call('GET', key)",
            "local key = KEYS[1] key ..= 'a' return redis.call('GET', key)",
            "local key = KEYS[1] for _, key in ipairs(ARGV) do redis.call('GET', key) end",
            "local key = KEYS[1] local function get(key) return redis.call('GET', key) end",
            "local keys = ARGV return redis.call('GET', keys[1])",
            "local function get(keys) return redis.call('GET', keys[1]) end return get(ARGV)",
            "KEYS[1] = 'a' return redis.call('GET', KEYS[1])",
            "table.insert(KEYS, 'a') return redis.call('GET', KEYS[2])",
            "local call = redis.call return call('GET', 'a')",
            "local r = redis return r.call('GET', 'a')",
            "redis.call('GET",
        ] {
            assert_ne!(Scope::of(code.as_bytes()), Scope::Declared, "{code}");
        }
    }

    #[test]
    fn mutated_code_is_judged() {
        let samples = [
            "local a, b = KEYS[1], KEYS[2] for i = 1, #KEYS do redis.pcall(\"del\", a) end",
            "--[==[ a ]==] x ..= [[b]] .. 'c\\'' -- d\nreturn x ~= redis.call('time')",
            "#!lua name=a\nlocal function f(keys, args) server.call('get', keys[1]) end",
        ];
        skerry_fuzz::fuzz(&samples, |code| {
            assert!(strings(code).map(<[u8]>::len).sum::<usize>() <= code.len());
            Scope::of(code) == Scope::Declared
        });
    }

    /// Looking back or ahead over the whole of any of these at each step would take hours.
    #[test]
    fn long_repetitive_code_does_not_take_quadratic_time() {
        for piece in ["a,", "a=", "in,", "a in,", "function ", "[=", "--[=", "=", "'\\", "f("] {
            let code = format!("[{}=", piece.repeat((1 << 19) / piece.len()));
            assert_eq!(Scope::of(code.as_bytes()), Scope::Declared, "{piece}");
        }
    }

    #[test]
    fn code_that_is_too_long_to_examine_may_touch_any_key() {
        assert_eq!(Scope::of(&b";".repeat(MOST_TOKENS)), Scope::Cluster);
    }
}
