//! The text of `INFO`, and the parts of it that are the same for every role.

use std::fmt::{Display, Write};

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeVal;
use skerry_protocol::handshake::{REDIS_VERSION, SKERRY_VERSION};
use skerry_protocol::resp::Args;

/// One section of the reply of a role whose state is an `S`.
pub struct Section<S: ?Sized> {
    pub title: &'static str,
    /// Whether a bare `INFO` includes it.
    pub by_default: bool,
    pub write: fn(&S, &mut Info),
}

#[derive(Default)]
pub struct Info(String);

impl Info {
    /// The sections that an `INFO` request asks for.
    pub fn report<S: ?Sized>(sections: &[Section<S>], state: &S, args: Args<'_>) -> String {
        let named = |name: &str| args.from(1).any(|arg| arg.eq_ignore_ascii_case(name.as_bytes()));
        let (all, defaults) =
            (named("all") || named("everything"), args.len() == 1 || named("default"));
        let mut info = Info::default();
        for section in sections.iter().filter(|s| all || defaults && s.by_default || named(s.title))
        {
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
        let usage = getrusage(UsageWho::RUSAGE_SELF).expect("a process may ask about itself");
        let seconds = |time: TimeVal| format!("{}.{:06}", time.tv_sec(), time.tv_usec());
        self.field("used_cpu_sys", seconds(usage.system_time()));
        self.field("used_cpu_user", seconds(usage.user_time()));
    }

    pub fn into_text(self) -> String {
        self.0
    }
}
