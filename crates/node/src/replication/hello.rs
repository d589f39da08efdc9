//! What a replica says about itself, with `REPLCONF`, before it asks for the log.

use std::fmt;
use std::str::FromStr;

use skerry_engine::Outcome;
use skerry_engine::parse::keyword;
use skerry_protocol::{Address, ClusterId, CommandError, Epoch, Member, SlotSet, excerpt};

#[derive(Debug, Default)]
pub(crate) struct ReplicaHello {
    pub(super) host: Option<String>,
    pub(super) port: u16,
    /// It can take a snapshot whose length is not known in advance.
    pub(super) takes_end_mark: bool,
    /// It expects the replication id along with `+CONTINUE`.
    pub(super) takes_new_id: bool,
    pub(super) wants_snapshot_only: bool,
    /// One that wants only a snapshot may want only these slots in it.
    pub(super) slots: Option<SlotSet>,
    /// It is to be told when a snapshot could begin at once, and then says when.
    pub(super) gives_cue: bool,
    /// It has stated a version, which only Valkey does, and one that has hash-field deadlines.
    pub(super) takes_valkey_format: bool,
    pub(crate) credentials: Option<Credentials>,
}

/// Shows that a replica belongs to the shard, in the epoch that its acknowledgements count for.
/// A node that relays messages introduces itself with these too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Credentials {
    pub(crate) cluster: ClusterId,
    pub(crate) epoch: Epoch,
    pub(crate) member: Member,
}

impl Credentials {
    pub(crate) const OPTION: &str = "skerry-member";
}

impl ReplicaHello {
    pub(crate) fn set(&mut self, option: &[u8], value: &[u8]) -> Outcome {
        match (&*keyword(option), &*keyword(value)) {
            (b"listening-port", _) => {
                self.port = parse(value).ok_or(CommandError::NOT_AN_INTEGER)?
            }
            (b"ip-address", _) => {
                let host = parse(value).filter(|host: &String| Address::is_host(host));
                self.host = Some(host.ok_or("ERR REPLCONF ip-address is not a host")?);
            }
            (b"capa", b"eof") => self.takes_end_mark = true,
            (b"capa", b"psync2") => self.takes_new_id = true,
            // Offers that a master may ignore.
            (b"capa", _) => {}
            (b"version", _) => {
                let major = value.split(|&byte| byte == b'.').next().and_then(parse::<u32>);
                self.takes_valkey_format = major >= Some(9);
            }
            (b"rdb-only", flag) => self.wants_snapshot_only = flag == b"1",
            (b"skerry-slots", _) => self.slots = Some(parse(value).ok_or("ERR malformed slots")?),
            (b"skerry-cue", flag) => self.gives_cue = flag == b"1",
            (name, _) if name == Credentials::OPTION.as_bytes() => {
                self.credentials = Some(parse(value).ok_or("ERR malformed member credentials")?);
            }
            _ => {
                return Err(format!("ERR Unrecognized REPLCONF option: {}", excerpt(option)).into());
            }
        }
        Ok(())
    }
}

pub(crate) fn parse<T: FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text).ok()?.parse().ok()
}

impl fmt::Display for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Credentials { cluster, epoch, member } = self;
        write!(f, "{cluster} {epoch} {} {}", member.node, member.incarnation)
    }
}

impl FromStr for Credentials {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Credentials> {
        let [cluster, epoch, node, incarnation] = text.split(' ').collect::<Vec<_>>()[..] else {
            anyhow::bail!("expected four words");
        };
        let member = Member { node: node.parse()?, incarnation: incarnation.parse()? };
        Ok(Credentials { cluster: cluster.parse()?, epoch: Epoch(epoch.parse()?), member })
    }
}
