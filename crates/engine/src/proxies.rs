//! What a node does for the proxies before it.
//!
//! A proxy's connection is shared by its clients, so nothing on it waits or keeps one client's
//! state. The proxy says whose each request is. A command that would block says what it would wait
//! for, and the proxy tries it again when told that a key has changed. Such [`Notice`]s come
//! between replies, as RESP3 pushes whatever the protocol.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use skerry_protocol::command::ProxyCommand;
use skerry_protocol::resp::{OwnedArgs, Protocol, Reply, content, elements};
use skerry_protocol::{CommandError, SlotSet};
use skerry_store::Time;

use crate::across::TxId;
use crate::blocking::Wait;
use crate::parse::count;
use crate::subscriptions::Topic;
use crate::{Context, Duty, Flow, Outcome, Request};

pub(crate) fn run(command: ProxyCommand, cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let client = cx.session.id;
    match command {
        ProxyCommand::Proxy => {
            cx.session.is_proxy = true;
            cx.services.clients.set_protocol(client, Protocol::Resp3);
        }
        _ if !cx.session.is_proxy => return Err("ERR only a proxy may send this command".into()),
        // The request that follows must not run as somebody else's.
        ProxyCommand::As => adopt(cx, req).inspect_err(|_| cx.session.flow = Flow::Close)?,
        ProxyCommand::Listen => {
            let (name, count) = (&req[2], count(&req[3])?);
            match Interest::ALL.into_iter().find(|it| it.word().eq_ignore_ascii_case(&req[1])) {
                Some(Interest::Topic(topic)) => {
                    cx.services.subscriptions.set_proxied(client, topic, name, count);
                }
                Some(Interest::Prefix) => {
                    cx.services.tracking.set_proxy_prefix(client, name, count > 0);
                }
                None => return Err(CommandError::SYNTAX),
            }
            cx.review_interest();
        }
        ProxyCommand::Owned => {
            let owned = match &cx.services.duty {
                Duty::Master(slots) => slots,
                _ => &SlotSet::default(),
            };
            cx.reply.bulk(owned.to_string());
            return Ok(());
        }
        ProxyCommand::Track => {
            cx.services.tracking.enrol_proxy(client);
            req.from(1).for_each(|key| cx.services.remember_reader(client, key));
            cx.review_interest();
        }
    }
    cx.reply.ok();
    Ok(())
}

/// What a node has to know of the client whose request a proxy passes on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sender {
    pub db: usize,
    /// Comes back in the notices of its writes. 0 if that is of no interest.
    pub author: u64,
    /// The number that its watches go by, or 0, and how many of them this node must have.
    pub watcher: u64,
    pub watched: usize,
    pub no_touch: bool,
    pub accepts_stale: bool,
    /// Set if its user is restricted.
    pub user: Option<Named>,
}

/// A user, as a proxy knows it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Named {
    pub(crate) name: Arc<str>,
    /// That of the proxy's catalog.
    pub(crate) revision: u64,
}

impl Sender {
    /// No node numbers its own clients this high.
    pub const AUTHORS: Range<u64> = 1 << 62..1 << 63;
    pub const WATCHERS: Range<u64> = 1 << 63..u64::MAX;

    pub fn request(&self) -> OwnedArgs {
        let Sender { db, author, watcher, watched, no_touch, accepts_stale, ref user } = *self;
        let numbers =
            [db as u64, author, watcher, watched as u64, no_touch.into(), accepts_stale.into()];
        let words = std::iter::once("SKERRY.AS".to_owned()).chain(numbers.map(|n| n.to_string()));
        let user = user
            .iter()
            .flat_map(|Named { name, revision }| [name.to_string(), revision.to_string()]);
        OwnedArgs::new(&words.chain(user).collect::<Vec<_>>())
    }
}

fn adopt(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let at = |index| number(&req[index]).ok_or(CommandError::NOT_AN_INTEGER);
    let db = Some(at(1)? as usize).filter(|&db| db < cx.db.keyspace.dbs().len());
    cx.db.selected = db.ok_or("ERR DB index is out of range")?;
    let session = &mut *cx.session;
    let own = session.id.number;
    let or_own = |number| if number == 0 { own } else { number };
    (session.author, session.watcher) = (or_own(at(2)?), or_own(at(3)?));
    session.watched = at(4)? as usize;
    (session.no_touch, session.accepts_stale) = (at(5)? != 0, at(6)? != 0);
    let user = match req.len() {
        7 => None,
        9 => {
            let name = String::from_utf8_lossy(&req[7]).into();
            Some(Named { name, revision: at(8)? })
        }
        _ => return Err(CommandError::SYNTAX),
    };
    session.act_for(user, &cx.services.users);
    cx.db.set_touching(!session.no_touch);
    Ok(())
}

/// Whether a reply is a node's word that it has not run a request, and that another try may do
/// better.
#[inline]
pub fn is_refusal(reply: &[u8]) -> bool {
    reply.strip_prefix(b"-").and_then(|error| error.strip_suffix(b"\r\n"))
        == Some(const { &CommandError::ELSEWHERE }.as_str().as_bytes())
}

/// A kind of thing that a proxy's clients can listen to.
#[derive(Clone, Copy)]
pub(crate) enum Interest {
    Topic(Topic),
    Prefix,
}

impl Interest {
    const ALL: [Interest; 4] = [
        Interest::Topic(Topic::Channel),
        Interest::Topic(Topic::Pattern),
        Interest::Topic(Topic::ShardChannel),
        Interest::Prefix,
    ];

    pub(crate) fn word(self) -> &'static [u8] {
        match self {
            Interest::Topic(Topic::Channel) => b"CHANNEL",
            Interest::Topic(Topic::Pattern) => b"PATTERN",
            Interest::Topic(Topic::ShardChannel) => b"SHARD",
            Interest::Prefix => b"PREFIX",
        }
    }
}

/// What a node tells a proxy unasked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice<'a> {
    Message {
        is_sharded: bool,
        channel: &'a [u8],
        payload: &'a [u8],
    },
    /// A tracked key has changed. It is tracked no longer, unless a proxy has named the author.
    Changed {
        key: &'a [u8],
        author: Option<u64>,
    },
    /// The groups of a tracked stream have changed.
    Stirred {
        key: &'a [u8],
    },
    Broadcast {
        prefix: &'a [u8],
        key: &'a [u8],
        author: Option<u64>,
    },
    /// Any key may have changed, and none is tracked any longer.
    Everything,
    /// A transaction that was waiting for a lock has it.
    Granted(TxId),
}

impl<'a> Notice<'a> {
    pub(crate) fn write(self, out: &mut Reply) {
        let mut buffer = itoa::Buffer::new();
        let digits = buffer.format(self.author().unwrap_or(0)).as_bytes();
        let words: &[&[u8]] = match self {
            Notice::Message { is_sharded: false, channel, payload } => &[b"m", channel, payload],
            Notice::Message { is_sharded: true, channel, payload } => &[b"s", channel, payload],
            Notice::Changed { key, .. } => &[b"c", key, digits],
            Notice::Stirred { key } => &[b"g", key],
            Notice::Broadcast { prefix, key, .. } => &[b"b", key, digits, prefix],
            Notice::Everything => &[b"e"],
            Notice::Granted(id) => &[b"l", &id.to_bytes()],
        };
        out.push(words.len());
        words.iter().for_each(|word| out.bulk(word));
    }

    pub fn read(push: &'a [u8]) -> Option<Notice<'a>> {
        let mut words = elements(push).map(content);
        let mut next = || words.next().flatten();
        Some(match next()? {
            kind @ (b"m" | b"s") => {
                Notice::Message { is_sharded: kind == b"s", channel: next()?, payload: next()? }
            }
            b"c" => Notice::Changed { key: next()?, author: number(next()?) },
            b"g" => Notice::Stirred { key: next()? },
            b"b" => Notice::Broadcast { key: next()?, author: number(next()?), prefix: next()? },
            b"e" => Notice::Everything,
            b"l" => Notice::Granted(TxId::read(next()?)?),
            _ => return None,
        })
    }

    fn author(self) -> Option<u64> {
        match self {
            Notice::Changed { author, .. } | Notice::Broadcast { author, .. } => author,
            _ => None,
        }
    }
}

/// The reply of a command that would have blocked. It is an attribute, which no other reply is.
#[derive(Debug)]
pub struct Blocked {
    /// `None` for no limit.
    pub timeout: Option<Duration>,
    /// What `TYPE` calls the kind of value that it waits for.
    pub kind: Vec<u8>,
    /// Whether the wait also ends when a key is removed or becomes something else.
    pub minds_removal: bool,
    pub keys: Vec<Vec<u8>>,
    /// What to run again.
    pub request: OwnedArgs,
}

impl Blocked {
    pub(crate) fn write<'k>(
        wait: Wait<'_, impl Iterator<Item = &'k [u8]>>,
        now: Time,
        reply: &mut Reply,
    ) {
        reply.bytes.extend_from_slice(b"|2\r\n");
        reply.bulk_or_null(
            (wait.deadline != Time::NEVER).then(|| (wait.deadline.0 - now.0).max(0).to_string()),
        );
        reply.bulk(wait.kind.name());
        reply.flag(wait.minds_removal);
        reply.counted(Reply::array, |reply| wait.keys.map(|key| reply.bulk(key)).count());
        reply.bytes.extend_from_slice(wait.request.resp());
    }

    pub fn read(reply: &[u8]) -> Option<Blocked> {
        let mut parts = elements(Some(reply).filter(|reply| reply.starts_with(b"|"))?);
        Some(Blocked {
            timeout: content(parts.next()?).and_then(number).map(Duration::from_millis),
            kind: content(parts.next()?)?.to_vec(),
            minds_removal: content(parts.next()?)? == b"1",
            keys: elements(parts.next()?).filter_map(content).map(<[u8]>::to_vec).collect(),
            request: OwnedArgs::new(&Vec::from_iter(elements(parts.next()?).filter_map(content))),
        })
    }
}

fn number(digits: &[u8]) -> Option<u64> {
    str::from_utf8(digits).ok()?.parse().ok()
}
