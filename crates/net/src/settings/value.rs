//! The types that a setting can have, and how users write them.
//!
//! Spellings and errors are those of Redis's `CONFIG SET`, which passes these errors on to clients.

use std::fmt::Display;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use skerry_protocol::{Address, AddressError};

/// The value of a setting. What `render` writes, `parse` reads back unchanged.
pub trait SettingValue: Sized {
    /// Stands for a value in `--help` and in the reference page.
    const FORM: &'static str = "VALUE";
    /// Whether a value may be spread over several arguments of a flag.
    const SEVERAL_WORDS: bool = false;
    /// How a `redis.conf` says that there is no such value.
    const NONE: &'static str = "";

    fn parse(text: &str) -> Result<Self, String>;
    fn render(&self) -> String;

    /// Changes nothing if it fails.
    fn update(&mut self, text: &str) -> Result<(), String> {
        Self::parse(text).map(|value| *self = value)
    }

    /// What follows the name on a line of a `redis.conf`.
    fn arguments(&self) -> String {
        as_arguments(&self.render(), Self::SEVERAL_WORDS)
    }
}

pub(crate) fn as_arguments(text: &str, several_words: bool) -> String {
    let is_plain = |c: char| match c {
        ' ' => several_words,
        _ => !c.is_ascii_control() && !"\"'\\".contains(c),
    };
    if !text.is_empty() && text.chars().all(is_plain) {
        text.to_owned()
    } else {
        format!("\"{}\"", text.as_bytes().escape_ascii())
    }
}

impl SettingValue for bool {
    const FORM: &'static str = "yes|no";

    fn parse(text: &str) -> Result<bool, String> {
        match text.to_ascii_lowercase().as_str() {
            "yes" => Ok(true),
            "no" => Ok(false),
            _ => Err("argument must be 'yes' or 'no'".to_owned()),
        }
    }

    fn render(&self) -> String {
        if *self { "yes" } else { "no" }.to_owned()
    }
}

fn integer<T: FromStr + Display>(text: &str, min: T, max: T) -> Result<T, String> {
    text.parse().map_err(|_| match text.parse::<i128>() {
        Ok(_) => format!("argument must be between {min} and {max} inclusive"),
        Err(_) => "argument couldn't be parsed into an integer".to_owned(),
    })
}

macro_rules! integers {
    ($($type:ty),+) => {$(
        impl SettingValue for $type {
            const FORM: &'static str = "NUMBER";

            fn parse(text: &str) -> Result<Self, String> {
                integer(text, Self::MIN, Self::MAX)
            }

            fn render(&self) -> String {
                self.to_string()
            }
        }
    )+};
}

integers!(u16, u32, u64, usize, i64, NonZeroUsize);

/// An amount of memory. `1k` is 1,000 bytes and `1kb` is 1,024; likewise `m` and `g`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ByteSize(pub u64);

impl SettingValue for ByteSize {
    const FORM: &'static str = "BYTES";

    fn parse(text: &str) -> Result<ByteSize, String> {
        let malformed = || "argument must be a memory value".to_owned();
        let unit = text.trim_start_matches(|c: char| c.is_ascii_digit());
        let count: u64 = text[..text.len() - unit.len()].parse().map_err(|_| malformed())?;
        let scale = match unit.to_ascii_lowercase().as_str() {
            "" | "b" => 1,
            "k" => 1_000,
            "m" => 1_000_000,
            "g" => 1_000_000_000,
            "kb" => 1 << 10,
            "mb" => 1 << 20,
            "gb" => 1 << 30,
            _ => return Err(malformed()),
        };
        count.checked_mul(scale).map(ByteSize).ok_or_else(malformed)
    }

    fn render(&self) -> String {
        self.0.to_string()
    }
}

macro_rules! duration {
    ($(#[$doc:meta])* $name:ident, $form:literal, $from_count:ident, $as_count:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub struct $name(pub Duration);

        impl SettingValue for $name {
            const FORM: &'static str = $form;

            fn parse(text: &str) -> Result<Self, String> {
                // A count of 32 bits can be added to any `Instant` without overflow.
                Ok(Self(Duration::$from_count(u32::parse(text)?.into())))
            }

            fn render(&self) -> String {
                self.0.$as_count().to_string()
            }
        }
    };
}

duration! {
    /// A time, written in whole milliseconds.
    Millis, "MILLISECONDS", from_millis, as_millis
}

duration! {
    /// A time, written in whole seconds.
    Seconds, "SECONDS", from_secs, as_secs
}

impl SettingValue for String {
    const FORM: &'static str = "TEXT";

    fn parse(text: &str) -> Result<String, String> {
        Ok(text.to_owned())
    }

    fn render(&self) -> String {
        self.clone()
    }
}

impl SettingValue for PathBuf {
    const FORM: &'static str = "PATH";

    fn parse(text: &str) -> Result<PathBuf, String> {
        if text.is_empty() { Err("argument must be a path".to_owned()) } else { Ok(text.into()) }
    }

    fn render(&self) -> String {
        self.display().to_string()
    }
}

/// Written `host:port`, or `host port` as in Redis's `replicaof`.
impl SettingValue for Address {
    const FORM: &'static str = "HOST:PORT";
    const SEVERAL_WORDS: bool = true;
    const NONE: &'static str = "no one";

    fn parse(text: &str) -> Result<Address, String> {
        let address = match text.split_whitespace().collect::<Vec<_>>()[..] {
            [host, port] => format!("{host}:{port}").parse(),
            _ => text.parse(),
        };
        address.map_err(|_| AddressError::Malformed(text.to_owned()).to_string())
    }

    fn render(&self) -> String {
        self.to_string()
    }

    fn arguments(&self) -> String {
        format!("{} {}", self.host, self.port)
    }
}

/// Empty text means none.
impl<T: SettingValue> SettingValue for Option<T> {
    const FORM: &'static str = T::FORM;
    const SEVERAL_WORDS: bool = T::SEVERAL_WORDS;

    fn parse(text: &str) -> Result<Option<T>, String> {
        let is_none = text.is_empty() || text.eq_ignore_ascii_case(T::NONE);
        (!is_none).then(|| T::parse(text)).transpose()
    }

    fn render(&self) -> String {
        self.as_ref().map(T::render).unwrap_or_default()
    }

    fn arguments(&self) -> String {
        self.as_ref().map_or_else(|| as_arguments(T::NONE, true), T::arguments)
    }
}

/// Items are separated by spaces or commas.
impl<T: SettingValue> SettingValue for Vec<T> {
    const FORM: &'static str = T::FORM;
    const SEVERAL_WORDS: bool = true;

    fn parse(text: &str) -> Result<Vec<T>, String> {
        let items = text.split(|c: char| c == ',' || c.is_whitespace());
        items.filter(|item| !item.is_empty()).map(T::parse).collect()
    }

    fn render(&self) -> String {
        self.iter().map(T::render).collect::<Vec<_>>().join(" ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::process::{BindAddress, LogLevel};

    #[track_caller]
    fn reads_as<T: SettingValue>(typed: &str, rendered: &str) {
        assert_eq!(T::parse(typed).unwrap().render(), rendered);
        assert_eq!(T::parse(rendered).unwrap().render(), rendered);
    }

    fn refusal<T: SettingValue>(typed: &str) -> String {
        T::parse(typed).err().unwrap_or_else(|| panic!("{typed:?} was accepted"))
    }

    #[test]
    fn values_are_read_as_redis_users_write_them() {
        reads_as::<bool>("YES", "yes");
        reads_as::<i64>("-1", "-1");
        reads_as::<ByteSize>("1k", "1000");
        reads_as::<ByteSize>("1KB", "1024");
        reads_as::<ByteSize>("3gb", "3221225472");
        reads_as::<Millis>("1500", "1500");
        reads_as::<Seconds>("60", "60");
        reads_as::<LogLevel>("Warning", "warning");
        reads_as::<Address>("db.example 6379", "db.example:6379");
        reads_as::<Address>("::1 6379", "[::1]:6379");
        reads_as::<Option<Address>>("", "");
        reads_as::<Vec<Address>>("a:1, b:2,c:3", "a:1 b:2 c:3");
        reads_as::<Option<Address>>("NO ONE", "");
        reads_as::<Vec<BindAddress>>("127.0.0.1  -::1 * -::*", "127.0.0.1 -::1 * -::*");
    }

    #[test]
    fn refusals_use_the_wording_of_config_set() {
        assert_eq!(refusal::<bool>("1"), "argument must be 'yes' or 'no'");
        assert_eq!(refusal::<u16>("ten"), "argument couldn't be parsed into an integer");
        assert_eq!(refusal::<u16>("-1"), "argument must be between 0 and 65535 inclusive");
        assert!(refusal::<NonZeroUsize>("0").starts_with("argument must be between 1 and "));
        assert_eq!(
            refusal::<LogLevel>("loud"),
            "argument(s) must be one of the following: debug, verbose, notice, warning, nothing"
        );
        for typed in ["", "mb", "-1", "1.5gb", "1 kb", "1tb", "99999999999999gb"] {
            assert_eq!(refusal::<ByteSize>(typed), "argument must be a memory value");
        }
    }
}
