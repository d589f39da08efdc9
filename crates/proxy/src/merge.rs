//! Makes one reply of those of several nodes, without decoding the values in them.

use skerry_protocol::command::Merge;
use skerry_protocol::number::parse_integer;
use skerry_protocol::resp::{Reply, content, elements};

use crate::round::Failure;

const IN_PART: &str = "ERR outcome unknown: a shard did not do its part, and the write may \
                       have run on others. It said: ";

pub(crate) fn error(error: impl ToString) -> Vec<u8> {
    let mut reply = Reply::default();
    reply.error(error.to_string());
    reply.bytes
}

pub(crate) fn is_error(reply: &[u8]) -> bool {
    reply.starts_with(b"-")
}

/// The first error among `replies`. That of a write does not claim that nothing was done if
/// something was.
pub(crate) fn first_error(replies: &[&[u8]], is_write: bool) -> Option<Vec<u8>> {
    let first = replies.iter().find(|reply| is_error(reply))?;
    if is_write && replies.len() > 1 && replies.iter().any(|reply| may_have_written(reply)) {
        let cause = String::from_utf8_lossy(content(first).unwrap_or_default());
        return Some(error(format_args!("{IN_PART}{cause}")));
    }
    Some(first.to_vec())
}

fn may_have_written(reply: &[u8]) -> bool {
    let unsure = [Failure::OutcomeUnknown, Failure::ReplyTooLarge];
    !is_error(reply) || unsure.into_iter().any(|failure| reply == error(failure))
}

/// There is at least one reply.
pub(crate) fn merge(how: Merge, replies: &[&[u8]], is_write: bool) -> Vec<u8> {
    if how == Merge::OneSucceeded {
        let rank = |reply: &&&[u8]| (is_error(reply), reply.starts_with(b"-NOTBUSY"));
        return replies.iter().min_by_key(rank).expect("there is a reply").to_vec();
    }
    if let Some(error) = first_error(replies, is_write) {
        return error;
    }
    let mut merged = Reply::default();
    match how {
        Merge::Sum => merged.integer(replies.iter().map(|reply| integer(reply)).sum()),
        Merge::Min | Merge::And if replies[0].starts_with(b"*") => {
            let mut least: Vec<_> = elements(replies[0]).map(integer).collect();
            for reply in replies {
                least.iter_mut().zip(elements(reply)).for_each(|(a, b)| *a = integer(b).min(*a));
            }
            merged.array(least.len());
            least.into_iter().for_each(|number| merged.integer(number));
        }
        Merge::Min | Merge::And => {
            merged.integer(replies.iter().map(|reply| integer(reply)).min().unwrap_or(0));
        }
        Merge::Concatenate => merged.counted(Reply::array, |merged| {
            let all = replies.iter().flat_map(|reply| elements(reply));
            all.map(|element| merged.bytes.extend_from_slice(element)).count()
        }),
        // `FUNCTION STATS` is longest where a function is running.
        Merge::Special => return replies.iter().max_by_key(|it| it.len()).expect("some").to_vec(),
        Merge::AllSucceeded | Merge::OneSucceeded => return replies[0].to_vec(),
    }
    merged.bytes
}

pub(crate) fn integer(reply: &[u8]) -> i64 {
    content(reply).and_then(parse_integer).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(how: Merge, is_write: bool, replies: &[&str], expected: &str) {
        let lines = |text: &str| text.replace('|', "\r\n") + "\r\n";
        let replies: Vec<_> = replies.iter().map(|reply| lines(reply)).collect();
        let merged = merge(how, &Vec::from_iter(replies.iter().map(String::as_bytes)), is_write);
        assert_eq!(String::from_utf8(merged).unwrap(), lines(expected));
    }

    #[test]
    fn replies_merge_as_the_table_says() {
        check(Merge::Sum, false, &[":1", ":2"], ":3");
        check(Merge::Min, false, &[":2", ":1"], ":1");
        check(Merge::And, false, &["*2|:1|:0", "*2|:1|:1"], "*2|:1|:0");
        check(Merge::Concatenate, false, &["*1|$1|a", "*0", "*1|$1|b"], "*2|$1|a|$1|b");
        check(Merge::OneSucceeded, false, &["-NOTBUSY", "+OK"], "+OK");
        check(Merge::OneSucceeded, false, &["-NOTBUSY", "-UNKILLABLE"], "-UNKILLABLE");
    }

    #[test]
    fn a_write_that_ran_in_part_says_so() {
        check(Merge::AllSucceeded, true, &["-OOM", "-OOM"], "-OOM");
        check(Merge::AllSucceeded, true, &["+OK", "-OOM"], &format!("-{IN_PART}OOM"));
        let unknown = format!("-{}", Failure::OutcomeUnknown);
        check(Merge::Sum, true, &["-CLUSTERDOWN", &unknown], &format!("-{IN_PART}CLUSTERDOWN"));
        check(Merge::Sum, false, &[":1", "-CLUSTERDOWN"], "-CLUSTERDOWN");
    }
}
