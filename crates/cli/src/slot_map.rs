//! A server's reply to `CLUSTER SLOTS`.

use skerry_protocol::resp::Value;
use skerry_protocol::{Address, Slot, SlotRange};

/// Each range, with its master. `None` if the reply is malformed.
pub(crate) fn read(reply: &Value, asked: &Address) -> Option<Vec<(SlotRange, Address)>> {
    let slot = |value: &Value| Slot::try_from(value.as_integer()?).ok();
    let ranges = reply.as_array()?.iter().map(|entry| {
        let [first, last, master, ..] = entry.as_array()? else { return None };
        let [host, port, ..] = master.as_array()? else { return None };
        // A node that does not know its own host means the one at which it was reached.
        let host = host.as_str().filter(|host| !host.is_empty()).unwrap_or(&asked.host);
        let master = Address::new(host, port.as_integer()?.try_into().ok()?);
        let range = SlotRange { first: slot(first)?, last: slot(last)? };
        (range.first <= range.last).then_some((range, master))
    });
    ranges.collect()
}
