//! JSON as Lua values. Strings are bytes, and need not be UTF-8.

use mlua::{Lua, Result, Value};

use super::Settings;
use crate::script::libs::{MAX_DEPTH, fail};

pub(super) fn decode(lua: &Lua, text: &[u8], settings: Settings) -> Result<Value> {
    if matches!(text, [0, _, ..] | [_, 0, ..]) {
        return fail("JSON parser does not support UTF-16 or UTF-32");
    }
    let mut decoder = Decoder { lua, text, settings, at: 0, token_start: 0, string: Vec::new() };
    let first = decoder.token();
    let value = decoder.value(first, 0)?;
    match decoder.token() {
        Token::End => Ok(value),
        other => decoder.unexpected("the end", other),
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Token {
    /// One of `{}[]:,`.
    Mark(u8),
    /// Its bytes are in the decoder.
    String,
    Number(f64),
    Boolean(bool),
    Null,
    End,
    Invalid(&'static str),
}

struct Decoder<'a> {
    lua: &'a Lua,
    text: &'a [u8],
    settings: Settings,
    at: usize,
    token_start: usize,
    string: Vec<u8>,
}

impl Decoder<'_> {
    fn value(&mut self, first: Token, depth: usize) -> Result<Value> {
        match first {
            Token::String => self.lua.create_string(&self.string).map(Value::String),
            Token::Number(number) => Ok(Value::Number(number)),
            Token::Boolean(value) => Ok(Value::Boolean(value)),
            Token::Null => Ok(Value::NULL),
            Token::Mark(b'[') => self.table(b']', depth + 1),
            Token::Mark(b'{') => self.table(b'}', depth + 1),
            other => self.unexpected("value", other),
        }
    }

    fn table(&mut self, closer: u8, depth: usize) -> Result<Value> {
        if depth > self.settings.decode_max_depth.min(MAX_DEPTH) {
            let at = self.at;
            return fail(format!(
                "Found too many nested data structures ({depth}) at character {at}"
            ));
        }
        let (table, mut token, is_object) =
            (self.lua.create_table()?, self.token(), closer == b'}');
        if token == Token::Mark(closer) {
            return Ok(Value::Table(table));
        }
        for index in 1.. {
            if is_object {
                let key = self.key(token)?;
                token = self.token();
                table.raw_set(key, self.value(token, depth)?)?;
            } else {
                table.raw_seti(index, self.value(token, depth)?)?;
            }
            match self.token() {
                Token::Mark(b',') => token = self.token(),
                Token::Mark(mark) if mark == closer => break,
                other if is_object => return self.unexpected("comma or object end", other),
                other => return self.unexpected("comma or array end", other),
            }
        }
        Ok(Value::Table(table))
    }

    /// A key and its colon.
    fn key(&mut self, token: Token) -> Result<Value> {
        if token != Token::String {
            return self.unexpected("object key string", token);
        }
        let key = self.value(token, 0)?;
        match self.token() {
            Token::Mark(b':') => Ok(key),
            other => self.unexpected("colon", other),
        }
    }

    fn unexpected(&self, expected: &str, found: Token) -> Result<Value> {
        let found = match found {
            Token::Mark(b'{') => "T_OBJ_BEGIN",
            Token::Mark(b'}') => "T_OBJ_END",
            Token::Mark(b'[') => "T_ARR_BEGIN",
            Token::Mark(b']') => "T_ARR_END",
            Token::Mark(b':') => "T_COLON",
            Token::Mark(_) => "T_COMMA",
            Token::String => "T_STRING",
            Token::Number(_) => "T_NUMBER",
            Token::Boolean(_) => "T_BOOLEAN",
            Token::Null => "T_NULL",
            Token::End => "T_END",
            Token::Invalid(why) => why,
        };
        fail(format!("Expected {expected} but found {found} at character {}", self.token_start + 1))
    }

    fn token(&mut self) -> Token {
        self.at += self.span(self.at, |byte| b" \t\r\n".contains(byte));
        self.token_start = self.at;
        let (token, len) = match self.text[self.at..] {
            [] | [0, ..] => (Token::End, 0),
            [mark @ (b'{' | b'}' | b'[' | b']' | b':' | b','), ..] => (Token::Mark(mark), 1),
            [b't', b'r', b'u', b'e', ..] => (Token::Boolean(true), 4),
            [b'f', b'a', b'l', b's', b'e', ..] => (Token::Boolean(false), 5),
            [b'n', b'u', b'l', b'l', ..] => (Token::Null, 4),
            [b'"', ..] => return self.string(),
            [first, ..] => match self.number() {
                Some((number, len)) => (Token::Number(number), len),
                None if matches!(first, b'-' | b'0'..=b'9') => {
                    (Token::Invalid("invalid number"), 0)
                }
                None => (Token::Invalid("invalid token"), 0),
            },
        };
        self.at += len;
        token
    }

    /// How many bytes from `start` on are of a kind.
    fn span(&self, start: usize, is_of_kind: impl Fn(&u8) -> bool) -> usize {
        self.text[start..].iter().take_while(|byte| is_of_kind(byte)).count()
    }

    /// The number that comes next, and its length. Unless it is told to be strict, this also takes
    /// a plus sign, leading zeros, hexadecimal, infinity and NaN.
    fn number(&self) -> Option<(f64, usize)> {
        let len = self.span(self.at, |byte| byte.is_ascii_alphanumeric() || b"+-.".contains(byte));
        let word = str::from_utf8(&self.text[self.at..][..len]).ok()?;
        let unsigned = word.strip_prefix('-').unwrap_or(word);
        let is_allowed = match unsigned.as_bytes() {
            [b'0', b'0'..=b'9' | b'x' | b'X', ..] | [b'+' | b'i' | b'I' | b'n' | b'N', ..] => {
                self.settings.decode_invalid_numbers
            }
            [b'.', ..] => unsigned != word,
            _ => true,
        };
        let hexadecimal = || {
            let digits = unsigned.strip_prefix("0x").or(unsigned.strip_prefix("0X"))?;
            let magnitude = u64::from_str_radix(digits, 16).ok()? as f64;
            Some(if unsigned == word { magnitude } else { -magnitude })
        };
        word.parse().ok().or_else(hexadecimal).filter(|_| is_allowed).map(|number| (number, len))
    }

    fn string(&mut self) -> Token {
        self.string.clear();
        self.at += 1;
        let why = loop {
            let plain = self.span(self.at, |byte| !matches!(byte, b'"' | b'\\' | 0));
            self.string.extend_from_slice(&self.text[self.at..][..plain]);
            self.at += plain;
            let (character, len) = match self.text[self.at..] {
                [b'"', ..] => {
                    self.at += 1;
                    return Token::String;
                }
                [b'\\', byte @ (b'"' | b'\\' | b'/'), ..] => (byte as char, 2),
                [b'\\', b'b', ..] => ('\x08', 2),
                [b'\\', b'f', ..] => ('\x0c', 2),
                [b'\\', b'n', ..] => ('\n', 2),
                [b'\\', b'r', ..] => ('\r', 2),
                [b'\\', b't', ..] => ('\t', 2),
                [b'\\', b'u', ..] => match unicode_escape(&self.text[self.at..]) {
                    Some(escape) => escape,
                    None => break "invalid unicode escape code",
                },
                [b'\\', ..] => break "invalid escape code",
                _ => break "unexpected end of string",
            };
            self.string.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
            self.at += len;
        };
        self.token_start = self.at;
        Token::Invalid(why)
    }
}

/// The character that one `\u` escape or a pair of them stands for, and their length.
fn unicode_escape(text: &[u8]) -> Option<(char, usize)> {
    let units = text.chunks_exact(6).map_while(|escape| {
        let next = |unit: u16, &digit: &u8| Some(unit << 4 | (digit as char).to_digit(16)? as u16);
        escape.strip_prefix(b"\\u")?.iter().try_fold(0, next)
    });
    let character = char::decode_utf16(units).next()?.ok()?;
    Some((character, 6 * character.len_utf16()))
}
