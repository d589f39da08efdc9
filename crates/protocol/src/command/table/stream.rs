use std::ops::Range;

use super::*;
use crate::resp::Args;

group! {
    /// Commands on streams and their consumer groups.
    StreamCommand("stream", STREAM);

    /// Takes entries off a group's pending list.
    Ack("xack", AtLeast(4), WRITE | FAST, "key group id [id ...]") keys [at(1, UPDATE)];
    /// Appends an entry, perhaps trims the stream, and returns the entry's id.
    Add("xadd", AtLeast(5), WRITE | DENYOOM | FAST,
        "key [NOMKSTREAM] [<MAXLEN | MINID> [= | ~] threshold [LIMIT count]] <* | id> \
         field value [field value ...]") keys [at(1, UPDATE)];
    /// Walks a group's pending list, and gives a consumer the entries that have been idle too long.
    AutoClaim("xautoclaim", AtLeast(6), WRITE | FAST,
        "key group consumer min-idle-time start [COUNT count] [JUSTID]") keys [at(1, TRIM)];
    /// Gives a consumer these pending entries, if they have been idle too long.
    Claim("xclaim", AtLeast(6), WRITE | FAST,
        "key group consumer min-idle-time id [id ...] [IDLE milliseconds] [TIME unix-milliseconds] \
         [RETRYCOUNT count] [FORCE] [JUSTID] [LASTID last-id]") keys [at(1, UPDATE)];
    /// Deletes entries by id.
    Del("xdel", AtLeast(3), WRITE | FAST, "key id [id ...]") keys [at(1, TRIM)];
    /// Manages consumer groups.
    Group("xgroup", AtLeast(2), , "subcommand");
    /// Makes a group, which will read the entries after an id.
    GroupCreate("xgroup|create", AtLeast(5), WRITE | DENYOOM,
        "key group <id | $> [MKSTREAM] [ENTRIESREAD entries-read]") keys [at(2, INSERT)];
    /// Adds a consumer to a group.
    GroupCreateConsumer("xgroup|createconsumer", Exactly(5), WRITE | DENYOOM, "key group consumer")
        keys [at(2, INSERT)];
    /// Removes a consumer and its pending entries from a group, and returns how many it had.
    GroupDelConsumer("xgroup|delconsumer", Exactly(5), WRITE, "key group consumer")
        keys [at(2, TRIM)];
    /// Removes a group.
    GroupDestroy("xgroup|destroy", Exactly(4), WRITE, "key group") keys [at(2, TRIM)];
    /// Lists these subcommands.
    GroupHelp("xgroup|help", Exactly(2), LOADING | STALE, "");
    /// Moves a group, so that it reads the entries after an id.
    GroupSetId("xgroup|setid", AtLeast(5), WRITE, "key group <id | $> [ENTRIESREAD entries-read]")
        keys [at(2, UPDATE)];
    /// Describes streams, groups and consumers.
    Info("xinfo", AtLeast(2), , "subcommand");
    /// Describes each consumer of a group.
    InfoConsumers("xinfo|consumers", Exactly(4), READONLY, "key group") keys [at(2, READ)];
    /// Describes each group of a stream, with how far behind it is.
    InfoGroups("xinfo|groups", Exactly(3), READONLY, "key") keys [at(2, READ)];
    /// Lists these subcommands.
    InfoHelp("xinfo|help", Exactly(2), LOADING | STALE, "");
    /// Describes a stream. In full, with its entries, groups and pending lists.
    InfoStream("xinfo|stream", AtLeast(3), READONLY, "key [FULL [COUNT count]]") keys [at(2, READ)];
    /// Counts a stream's entries.
    Len("xlen", Exactly(2), READONLY | FAST, "key") keys [at(1, INSPECT)];
    /// Sums up, or lists, the entries that a group has delivered and not had acknowledged.
    Pending("xpending", AtLeast(3), READONLY,
        "key group [[IDLE min-idle-time] start end count [consumer]]") keys [at(1, READ)];
    /// Reads the entries between two ids, oldest first.
    Range("xrange", AtLeast(4), READONLY, "key start end [COUNT count]") keys [at(1, READ)];
    /// Reads what follows an id in each of several streams, and can wait for it.
    Read("xread", AtLeast(4), READONLY | BLOCKING,
        "[COUNT count] [BLOCK milliseconds] STREAMS key [key ...] id [id ...]") keys [streams::<1>()];
    /// Delivers a group's next entries to a consumer, and can wait for them; or rereads its
    /// pending ones.
    ReadGroup("xreadgroup", AtLeast(7), WRITE | BLOCKING,
        "GROUP group consumer [COUNT count] [BLOCK milliseconds] [NOACK] STREAMS key [key ...] \
         id [id ...]") keys [streams::<4>()];
    /// Reads the entries between two ids, newest first.
    RevRange("xrevrange", AtLeast(4), READONLY, "key end start [COUNT count]") keys [at(1, READ)];
    /// Sets a stream's last id, and what it remembers of entries that are gone.
    SetId("xsetid", AtLeast(3), WRITE | DENYOOM | FAST,
        "key last-id [ENTRIESADDED entries-added] [MAXDELETEDID max-deleted-id]")
        keys [at(1, UPDATE)];
    /// Removes a stream's oldest entries.
    Trim("xtrim", AtLeast(4), WRITE, "key <MAXLEN | MINID> [= | ~] threshold [LIMIT count]")
        keys [at(1, TRIM)];
}

/// The keys after `STREAMS`, which can stand no earlier than `FROM`.
const fn streams<const FROM: u8>() -> KeySpec {
    let keyword = &Keyword { words: &["STREAMS"], from: FROM, takes_half: true };
    KeySpec { search: KeySearch::Introduced(keyword, stream_keys), access: READ }
}

/// The first half of what follows `STREAMS`. A group or a consumer may have that name too, so the
/// options must be stepped over.
fn stream_keys(args: Args<'_>) -> Range<usize> {
    let mut at = 1;
    while let Some(word) = args.get(at) {
        let is = |keyword: &str| word.eq_ignore_ascii_case(keyword.as_bytes());
        at += 1;
        if is("streams") && (args.len() - at).is_multiple_of(2) {
            return at..at + (args.len() - at) / 2;
        } else if is("count") || is("block") {
            at += 1;
        } else if is("group") {
            at += 2;
        } else if !is("noack") {
            break;
        }
    }
    0..0
}
