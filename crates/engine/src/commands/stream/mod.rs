//! Streams and their consumer groups.

mod claim;
mod group;
mod id;
mod info;
mod read;
mod visit;
mod write;

use skerry_protocol::command::{StreamCommand, reply_help};
use skerry_protocol::resp::Reply;
use skerry_store::stream::{Entry, Stream};
use skerry_store::{Key, Kind};

use crate::{Context, Dataset, Outcome, Request};

pub(super) fn run(command: StreamCommand, cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    use StreamCommand::*;

    match command {
        Add => write::add(cx, req),
        Trim => write::trim(cx, req),
        Del => write::delete(cx, req),
        SetId => write::set_id(cx, req),
        Len => read::len(cx, req),
        Range => read::range(cx, req, false),
        RevRange => read::range(cx, req, true),
        Read => read::read(cx, req),
        ReadGroup => read::read_group(cx, req),
        Ack => claim::acknowledge(cx, req),
        Claim => claim::claim(cx, req),
        AutoClaim => claim::auto_claim(cx, req),
        GroupCreate => group::create(cx, req),
        GroupSetId => group::set_id(cx, req),
        GroupDestroy => group::destroy(cx, req),
        GroupCreateConsumer => group::create_consumer(cx, req),
        GroupDelConsumer => group::delete_consumer(cx, req),
        Pending => info::pending(cx, req),
        InfoStream => info::stream(cx, req),
        InfoGroups => info::groups(cx, req),
        InfoConsumers => info::consumers(cx, req),
        Group | GroupHelp | Info | InfoHelp => {
            reply_help(&req[0], cx.reply);
            Ok(())
        }
    }
}

impl Dataset {
    #[inline]
    fn stream(&mut self, key: Key<'_>) -> Outcome<Option<&Stream>> {
        Ok(self.body(key, Kind::Stream)?.map(Stream::of))
    }

    /// Looks at a stream without counting that as a read of it.
    fn peek_stream(&mut self, key: Key<'_>) -> Outcome<Option<&Stream>> {
        Ok(self.find_as(key, Kind::Stream)?.map(|found| Stream::of(self.record_of(found).body())))
    }

    /// Changes a stream, if the key exists.
    #[inline]
    fn modify_stream<R>(
        &mut self,
        key: Key<'_>,
        modify: impl FnOnce(&mut Stream) -> Outcome<R>,
    ) -> Outcome<Option<R>> {
        self.modify(key, Kind::Stream, |object, _| modify(Stream::of_mut(object)))?.transpose()
    }
}

#[inline]
fn reply_entry(reply: &mut Reply, entry: Entry<'_>) {
    let fields = entry.fields();
    reply.array(2);
    reply.bulk(id::text(entry.id));
    reply.array(2 * fields.len());
    for (name, value) in fields {
        reply.bulk(name);
        reply.bulk(value);
    }
}

#[inline]
fn reply_entries<'a>(reply: &mut Reply, entries: impl Iterator<Item = Entry<'a>>) {
    reply_each(reply, entries, reply_entry);
}

/// An array with one element for each item.
#[inline]
fn reply_each<T>(
    reply: &mut Reply,
    items: impl Iterator<Item = T>,
    mut write: impl FnMut(&mut Reply, T),
) {
    reply.counted(Reply::array, |reply| {
        items.fold(0, |len, item| {
            write(reply, item);
            len + 1
        })
    });
}

/// A limit of which zero, or less, means none.
fn limit_or_all(limit: i64) -> usize {
    if limit > 0 { limit as usize } else { usize::MAX }
}
