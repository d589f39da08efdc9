//! The process's log, written to standard error or to a file.
//!
//! An event is one line in every format, whatever its text holds, so that nothing which a client
//! has sent can pass for another event.

use std::fmt::{self, Write as _};
use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::SystemTime;

use serde_json::Value;
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::prelude::*;

crate::choice! {
    /// How much a process logs, by Redis's names for the levels.
    pub enum LogLevel {
        Debug = "debug",
        Verbose = "verbose",
        Notice = "notice",
        Warning = "warning",
        Nothing = "nothing",
    }
}

crate::choice! {
    /// How a line of the log is written.
    pub enum LogFormat {
        Text = "text",
        Json = "json",
        Logfmt = "logfmt",
        /// Valkey's name for text.
        Legacy = "legacy",
    }
}

/// How a process logs, and as whom.
#[derive(Clone, Copy, Debug)]
pub struct Logging {
    pub level: LogLevel,
    pub format: LogFormat,
    /// With the port, it tells apart the processes whose logs are collected in one place.
    pub role: &'static str,
    pub port: u16,
}

static INSTALLED: OnceLock<Output> = OnceLock::new();

impl Logging {
    /// Sends `tracing` events to standard error. Only the first call in a process has an effect.
    pub fn start(self) {
        self.install(None);
    }

    /// The same, to the end of a file. It is opened for each event, so rotating it takes no signal.
    /// While it cannot be opened, events go to standard error.
    pub fn start_in(self, file: PathBuf) -> io::Result<()> {
        append_to(&file)?;
        self.install(Some(file));
        Ok(())
    }

    fn install(self, file: Option<PathBuf>) {
        // Libraries report every retry against a dead peer, which would bury a failover's story.
        let (ours, libraries) = match self.level {
            LogLevel::Debug => (LevelFilter::TRACE, LevelFilter::INFO),
            LogLevel::Verbose => (LevelFilter::DEBUG, LevelFilter::WARN),
            LogLevel::Notice => (LevelFilter::INFO, LevelFilter::OFF),
            LogLevel::Warning => (LevelFilter::WARN, LevelFilter::OFF),
            LogLevel::Nothing => (LevelFilter::OFF, LevelFilter::OFF),
        };
        let in_colour = file.is_none() && io::stderr().is_terminal();
        let output = INSTALLED.get_or_init(|| Output { logging: self, file, in_colour });
        let filter = Targets::new().with_target(OURS, ours).with_default(libraries);
        let _ = tracing_subscriber::registry().with(filter).with(output).try_init();
    }
}

/// Says on standard error why the process ends: as a record, if a program reads its log there.
pub fn report_fatal(error: &anyhow::Error) {
    let is_for_programs = |it: &&Output| it.file.is_none() && it.logging.format.is_structured();
    match INSTALLED.get().filter(is_for_programs) {
        Some(output) => {
            output.write(Record { message: format!("{error:#}"), ..Record::new(Level::ERROR) })
        }
        None => eprintln!("error: {error:#}"),
    }
}

impl LogFormat {
    fn is_structured(self) -> bool {
        matches!(self, LogFormat::Json | LogFormat::Logfmt)
    }
}

/// How the targets of Skerry's own events begin.
const OURS: &str = "skerry";

struct Output {
    logging: Logging,
    file: Option<PathBuf>,
    in_colour: bool,
}

struct Record {
    time: SystemTime,
    level: Level,
    message: String,
    /// Skerry's own say again, for programs, what the message says.
    fields: Vec<(&'static str, Value)>,
    /// Where it comes from, if not from Skerry.
    library: Option<&'static str>,
}

impl<S: Subscriber> Layer<S> for &'static Output {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut record = Record::new(*event.metadata().level());
        record.library = Some(event.metadata().target()).filter(|it| !it.starts_with(OURS));
        event.record(&mut record);
        self.write(record);
    }
}

impl Output {
    fn write(&self, record: Record) {
        let line = self.line(record) + "\n";
        // There is nowhere to report that the log cannot be written.
        let _ = match self.file.as_ref().map(append_to) {
            Some(Ok(mut file)) => file.write_all(line.as_bytes()),
            _ => io::stderr().write_all(line.as_bytes()),
        };
    }

    fn line(&self, record: Record) -> String {
        let Record { time, level, message, fields, library } = record;
        let time = humantime::format_rfc3339_millis(time.max(SystemTime::UNIX_EPOCH));
        if !self.logging.format.is_structured() {
            let text = match library {
                Some(library) => format!("{library}: {message} {}", logfmt(fields)),
                None => message,
            };
            let (on, off) = if self.in_colour { (colour(level), "\x1b[0m") } else { ("", "") };
            return format!("{time} {on}{level:>5}{off} {}", on_one_line(&text));
        }
        let mut all = vec![
            ("time", time.to_string().into()),
            ("level", level.as_str().to_ascii_lowercase().into()),
            ("role", self.logging.role.into()),
            ("port", self.logging.port.into()),
            ("message", message.into()),
        ];
        all.extend(library.map(|library| ("library", library.into())).into_iter().chain(fields));
        on_one_line(&if self.logging.format == LogFormat::Json { json(all) } else { logfmt(all) })
    }
}

fn append_to(path: &PathBuf) -> io::Result<File> {
    File::options().create(true).append(true).open(path)
}

fn colour(level: Level) -> &'static str {
    match level {
        Level::ERROR => "\x1b[31m",
        Level::WARN => "\x1b[33m",
        Level::INFO => "\x1b[32m",
        _ => "\x1b[2m",
    }
}

fn json(fields: Vec<(&str, Value)>) -> String {
    let pairs = fields.iter().map(|(name, value)| format!("{}:{value}", Value::from(*name)));
    format!("{{{}}}", Vec::from_iter(pairs).join(","))
}

fn logfmt(fields: Vec<(&str, Value)>) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.:/".contains(c);
    let pairs = fields.iter().map(|(name, value)| match value.as_str() {
        Some(word) if !word.is_empty() && word.chars().all(is_plain) => format!("{name}={word}"),
        _ => format!("{name}={value}"),
    });
    Vec::from_iter(pairs).join(" ")
}

/// Escapes, as JSON does, whatever would end the line, command a terminal or reorder the text.
fn on_one_line(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for c in text.chars() {
        let rearranges = matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        match c {
            '\n' => line.push_str("\\n"),
            _ if c.is_control() || rearranges => _ = write!(line, "\\u{:04x}", u32::from(c)),
            _ => line.push(c),
        }
    }
    line
}

impl Record {
    fn new(level: Level) -> Record {
        let time = SystemTime::now();
        Record { time, level, message: String::new(), fields: Vec::new(), library: None }
    }
}

impl Visit for Record {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            "message" => value.clone_into(&mut self.message),
            name => self.fields.push((name, value.into())),
        }
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.fields.push((field.name(), value.into()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str =
        "a\r\n1970-01-01T00:00:00.000Z  WARN \"b\" \\ \x1b[2J\u{85}\u{2028}\u{202e}é";

    fn line(format: LogFormat, message: &str) -> String {
        let logging = Logging { level: LogLevel::Notice, format, role: "node", port: 6379 };
        Output { logging, file: None, in_colour: false }.line(Record {
            time: SystemTime::UNIX_EPOCH,
            message: message.into(),
            fields: vec![("shard", "shard-1".into()), ("epoch", 2.into())],
            ..Record::new(Level::WARN)
        })
    }

    #[test]
    fn each_format_has_its_form() {
        assert_eq!(
            line(LogFormat::Text, "it is down"),
            "1970-01-01T00:00:00.000Z  WARN it is down"
        );
        assert_eq!(
            line(LogFormat::Json, "it is down"),
            r#"{"time":"1970-01-01T00:00:00.000Z","level":"warn","role":"node","port":6379,"message":"it is down","shard":"shard-1","epoch":2}"#
        );
        assert_eq!(
            line(LogFormat::Logfmt, "it is down"),
            r#"time=1970-01-01T00:00:00.000Z level=warn role=node port=6379 message="it is down" shard=shard-1 epoch=2"#
        );
    }

    #[test]
    fn no_text_breaks_a_line_or_reaches_the_terminal() {
        for format in [LogFormat::Text, LogFormat::Json, LogFormat::Logfmt] {
            let line = line(format, HOSTILE);
            assert!(line.chars().all(|c| c == 'é' || (' '..='~').contains(&c)), "{line}");
        }
        let record: Value = serde_json::from_str(&line(LogFormat::Json, HOSTILE)).unwrap();
        assert_eq!(record["message"], HOSTILE);
    }
}
