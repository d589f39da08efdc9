//! The text of `INFO`, and the parts of it that are the same for every role.

use std::fmt::{Display, Write};
use std::time::SystemTime;

use skerry_protocol::command::{ServerCommand, reply_help};
use skerry_protocol::handshake::{REDIS_VERSION, SKERRY_VERSION};
use skerry_protocol::resp::{Args, Reply};

/// Answers a server command if every server gives the same answer to it.
pub fn answer_alike(command: ServerCommand, args: Args<'_>, reply: &mut Reply) -> Option<()> {
    use ServerCommand::*;

    match command {
        Config | ConfigHelp | Module | ModuleHelp => reply_help(&args[0], reply),
        ModuleList => reply.array(0),
        Lolwut => reply.text(&format!("Skerry ver. {SKERRY_VERSION}\n")),
        Time => {
            let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            reply.bulks([time.as_secs(), time.subsec_micros().into()].map(|n| n.to_string()));
        }
        _ => return None,
    }
    Some(())
}

/// One section of the reply of a role whose state is an `S`.
pub struct Section<S: ?Sized> {
    pub title: &'static str,
    /// Whether a bare `INFO` includes it.
    pub by_default: bool,
    pub write: fn(&S, &mut Info),
}

impl<S: ?Sized> Section<S> {
    pub fn is_asked_for(&self, args: Args<'_>) -> bool {
        let named = |name: &str| args.from(1).any(|arg| arg.eq_ignore_ascii_case(name.as_bytes()));
        [self.title, "all", "everything"].into_iter().any(named)
            || self.by_default && (args.len() == 1 || named("default"))
    }
}

#[derive(Default)]
pub struct Info(String);

impl Info {
    /// The sections that an `INFO` request asks for.
    pub fn report<S: ?Sized>(sections: &[Section<S>], state: &S, args: Args<'_>) -> String {
        let mut info = Info::default();
        for section in sections.iter().filter(|section| section.is_asked_for(args)) {
            let gap = if info.0.is_empty() { "" } else { "\r\n" };
            let _ = write!(info.0, "{gap}# {}\r\n", section.title);
            (section.write)(state, &mut info);
        }
        info.0
    }

    pub fn field(&mut self, name: impl Display, value: impl Display) -> &mut Info {
        let _ = write!(self.0, "{name}:{value}\r\n");
        self
    }

    pub fn fields(
        &mut self,
        fields: impl IntoIterator<Item = (impl Display, impl Display)>,
    ) -> &mut Info {
        fields.into_iter().fold(self, |info, (name, value)| info.field(name, value))
    }

    /// An amount of memory, in bytes and for people.
    pub fn memory(&mut self, name: &str, bytes: usize) -> &mut Info {
        let human = match bytes.max(1).ilog(1024) as usize {
            0 => format!("{bytes}B"),
            power => {
                let unit = &" KMGTPE"[power..=power];
                format!("{:.2}{unit}", bytes as f64 / 1024f64.powi(power as i32))
            }
        };
        self.field(name, bytes).field(format_args!("{name}_human"), human)
    }

    /// The fields that open the server section.
    pub fn process(&mut self, mode: &str, port: u16, uptime_seconds: u64) -> &mut Info {
        self.field("redis_version", REDIS_VERSION)
            .field("skerry_version", SKERRY_VERSION)
            .field("redis_mode", mode)
            .field("arch_bits", usize::BITS)
            .field("process_id", std::process::id())
            .field("tcp_port", port)
            .field("uptime_in_seconds", uptime_seconds)
            .field("uptime_in_days", uptime_seconds / (24 * 3600))
    }

    /// The CPU section.
    pub fn cpu(&mut self) {
        let [system, user] =
            crate::process::cpu_times().map(|it| format!("{:.6}", it.as_secs_f64()));
        self.field("used_cpu_sys", system).field("used_cpu_user", user);
    }

    pub(crate) fn into_text(self) -> String {
        self.0
    }
}
