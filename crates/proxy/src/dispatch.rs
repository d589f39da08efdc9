//! Which commands may share a connection with other clients' commands.

use skerry_protocol::command::{Categories, Command, Flags, Route};

/// Whether `command` works on the keys that it names, and does nothing else. One that blocks, or
/// that leaves state on its connection, would stall or mislead every other client of a link.
///
/// Scripts are kept out as well: they can write and then return any error, so their errors do
/// not show that running them again is safe.
#[inline]
pub(crate) fn is_forwarded(command: &Command) -> bool {
    let categories = command.acl | command.id.group().categories;
    matches!(command.route, Route::ByKeys | Route::SplitByKeys(_))
        && !command.keys.is_empty()
        && command.has(Flags::WRITE | Flags::READONLY)
        && !command.has(Flags::BLOCKING | Flags::PUBSUB | Flags::ADMIN | Flags::NOSCRIPT)
        && !categories.intersects(
            Categories::CONNECTION
                | Categories::TRANSACTION
                | Categories::SCRIPTING
                | Categories::BLOCKING
                | Categories::PUBSUB,
        )
}

#[cfg(test)]
mod tests {
    use skerry_protocol::command::by_name;

    use super::*;

    #[test]
    fn only_commands_on_named_keys_are_forwarded() {
        let forwarded = |name: &str| is_forwarded(by_name(name.as_bytes()).unwrap());
        for name in ["get", "set", "mset", "del", "rename", "ttl"] {
            assert!(forwarded(name), "{name}");
        }
        for name in ["select", "readonly", "wait", "psync", "flushall", "scan", "swapdb", "time"] {
            assert!(!forwarded(name), "{name}");
        }
    }
}
