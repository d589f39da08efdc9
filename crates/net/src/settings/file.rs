//! The syntax of a settings file, which is TOML or that of a `redis.conf`.
//!
//! A file is held as bytes, since a `redis.conf` may have comments in any encoding. Any line may
//! hold a password, so an error gives a line's number and never its text.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use skerry_protocol::resp::split_words;
use toml::{Spanned, Value};

use super::{Assignment, Origin, Quirk, Setting, SettingValue};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Toml,
    Redis,
}

pub(super) struct File {
    pub(super) path: PathBuf,
    pub(super) bytes: Vec<u8>,
    pub(super) format: Format,
}

/// An assignment, and the bytes of its file that make it.
pub(super) struct Statement {
    pub(super) assignment: Assignment,
    pub(super) span: Range<usize>,
}

impl File {
    /// The format is the one that most lines have, so that a mistake gets that format's error.
    /// The file's name only breaks a tie.
    pub(super) fn new(path: &Path, bytes: Vec<u8>) -> File {
        let mut file = File { path: path.to_owned(), bytes, format: Format::Toml };
        let count =
            |format| file.lines().filter(|(_, _, line)| looks(line) == Some(format)).count();
        let is_named_conf = path.extension().is_some_and(|extension| extension == "conf");
        if count(Format::Redis) + usize::from(is_named_conf) > count(Format::Toml) {
            file.format = Format::Redis;
        }
        file
    }

    pub(super) fn statements(&self) -> Result<Vec<Statement>> {
        let path = self.path.display();
        ensure!(!self.bytes.contains(&0), "the settings file {path} is not text in UTF-8");
        // Otherwise a comment would swallow the lines that an editor shows after it.
        if let Some(at) =
            self.bytes.windows(2).position(|two| two[0] == b'\r' && !b"\r\n".contains(&two[1]))
        {
            bail!("there is a bare carriage return {}: end lines with LF or CRLF", self.origin(at));
        }
        match self.format {
            Format::Toml => self.toml_statements(),
            Format::Redis => self.lines().map(|line| self.directive(line)).collect(),
        }
    }

    /// The number, offset and trimmed text of each line that is neither blank nor a comment.
    fn lines(&self) -> impl Iterator<Item = (usize, usize, &[u8])> {
        let mut end = 0;
        let lines = self.bytes.split_inclusive(|&byte| byte == b'\n').zip(1..);
        lines.filter_map(move |(line, number)| {
            end += line.len();
            // Files that were joined have a mark in the middle.
            let line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line).trim_ascii_start();
            (*line.first()? != b'#').then(|| (number, end - line.len(), line.trim_ascii_end()))
        })
    }

    fn directive(&self, (line, start, text): (usize, usize, &[u8])) -> Result<Statement> {
        let origin = Origin::File { path: self.path.clone(), line, format: self.format };
        let words = split_words(text).with_context(|| format!("unbalanced quotes {origin}"))?;
        let words: Result<Vec<_>, _> = words.into_iter().map(String::from_utf8).collect();
        let words = words.map_err(|_| anyhow!("the text {origin} is not UTF-8"))?;
        let (name, values) = words.split_first().expect("the line is not blank");
        ensure!(name.bytes().all(is_in_name), "expected a name, a space and a value {origin}");
        ensure!(!values.is_empty(), "the directive {origin} has no value");
        // Once the words are joined, the rest of such a password would be read as further rules.
        let is_spaced_password =
            |it: &String| it.starts_with('>') && it.contains(char::is_whitespace);
        ensure!(
            values.len() == 1 || !values.iter().any(is_spaced_password),
            "a password {origin} has a space: give `#` and its SHA-256 instead"
        );
        let mut assignment = Assignment::new(name, &values.join(" "), origin);
        assignment.has_several_words = values.len() > 1;
        Ok(Statement { assignment, span: start..start + text.len() })
    }

    fn toml_statements(&self) -> Result<Vec<Statement>> {
        let invalid = |at, why: &str| {
            let (path, line) = (self.path.display(), self.line_at(at));
            anyhow!("the settings file {path} is not valid TOML: line {line}: {why}")
        };
        let text = str::from_utf8(&self.bytes)
            .map_err(|error| invalid(error.valid_up_to(), "it is not UTF-8"))?;
        let table: BTreeMap<Spanned<String>, Spanned<Value>> = toml::from_str(text)
            .map_err(|error| invalid(error.span().map_or(0, |span| span.start), error.message()))?;
        let mut entries = Vec::from_iter(table);
        entries.sort_by_key(|(key, _)| key.span().start);

        let statement = |(key, value): (Spanned<String>, Spanned<Value>)| {
            let (span, origin) =
                (key.span().start..value.span().end, self.origin(key.span().start));
            let value = as_typed(value.get_ref()).with_context(|| {
                format!("`{key}` {origin} is a table: settings go at the top level of the file")
            })?;
            Ok(Statement { assignment: Assignment::new(key.get_ref(), &value, origin), span })
        };
        entries.into_iter().map(statement).collect()
    }

    fn line_at(&self, offset: usize) -> usize {
        1 + self.bytes.iter().take(offset).filter(|&&byte| byte == b'\n').count()
    }

    fn origin(&self, offset: usize) -> Origin {
        Origin::File { path: self.path.clone(), line: self.line_at(offset), format: self.format }
    }
}

impl Format {
    /// The line that gives `name` the value that `setting` has in `settings`.
    pub(super) fn line<S>(self, name: &str, setting: &Setting<S>, settings: &S) -> String {
        if self == Format::Redis {
            return format!("{name} {}", (setting.arguments)(settings));
        }
        let text = (setting.get)(settings);
        let value = match text.parse::<i64>() {
            Ok(number) if setting.form != String::FORM && number.to_string() == text => {
                number.into()
            }
            _ if setting.quirk == Some(Quirk::Lines) => Vec::from_iter(text.lines()).into(),
            _ if setting.form == bool::FORM => Value::Boolean(bool::parse(&text) == Ok(true)),
            _ => Value::String(text),
        };
        format!("{name} = {value}")
    }
}

/// The format that a line has, if it has either.
fn looks(line: &[u8]) -> Option<Format> {
    let name = line.iter().take_while(|&&byte| is_in_name(byte) || b"\"'".contains(&byte)).count();
    match (&line[name..], line[name..].trim_ascii_start()) {
        (_, [b'=', ..]) => Some(Format::Toml),
        ([b'[', ..], _) if name == 0 => Some(Format::Toml),
        ([b' ' | b'\t', ..], _) if line[0].is_ascii_alphabetic() => Some(Format::Redis),
        _ => None,
    }
}

fn is_in_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"-_.".contains(&byte)
}

/// A TOML value as it would be typed after a flag. A table has no such form.
fn as_typed(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Boolean(yes) => Some(yes.render()),
        Value::Integer(_) | Value::Float(_) | Value::Datetime(_) => Some(value.to_string()),
        Value::Array(items) => {
            items.iter().map(as_typed).collect::<Option<Vec<_>>>().map(|words| words.join("\n"))
        }
        Value::Table(_) => None,
    }
}
