//! The generated protobuf types, the helpers for converting them, and the topology's conversions.
//!
//! Every other message is converted in the module that declares it.
//!
//! Decoding checks everything that our types promise, and fails with `INVALID_ARGUMENT`.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;

use skerry_protocol::{Epoch, Member, Node, Shard, Slot, SlotRange, Topology, Version};
use tonic::{Result, Status};

pub mod proto {
    tonic::include_proto!("skerry.v1");
}

pub fn malformed(cause: impl Display) -> Status {
    Status::invalid_argument(format!("malformed message: {cause}"))
}

pub fn encode_all<T, P: From<T>>(values: impl IntoIterator<Item = T>) -> Vec<P> {
    values.into_iter().map(P::from).collect()
}

pub fn decode_all<P, T: TryFrom<P, Error = Status>, C: FromIterator<T>>(all: Vec<P>) -> Result<C> {
    all.into_iter().map(T::try_from).collect()
}

pub fn render_all<T: Display>(values: impl IntoIterator<Item = T>) -> Vec<String> {
    values.into_iter().map(|value| value.to_string()).collect()
}

pub fn parse_all<T: FromStr<Err: Display>, C: FromIterator<T>>(texts: &[String]) -> Result<C> {
    texts.iter().map(|text| parse(text)).collect()
}

pub(super) fn parse<T: FromStr<Err: Display>>(text: &str) -> Result<T> {
    text.parse().map_err(malformed)
}

pub(super) fn required<P, T: TryFrom<P, Error = Status>>(
    field: Option<P>,
    name: &str,
) -> Result<T> {
    field.ok_or_else(|| malformed(format_args!("it has no {name}")))?.try_into()
}

impl From<&Topology> for proto::Topology {
    fn from(topology: &Topology) -> Self {
        let nodes = topology.nodes.iter().map(|(&id, node)| proto::Node {
            member: Some((&Member { node: id, incarnation: node.incarnation }).into()),
            address: node.address.to_string(),
            down: node.down,
        });
        Self {
            cluster: topology.cluster.to_string(),
            version: topology.version.0,
            sentinels: render_all(&topology.sentinels),
            nodes: nodes.collect(),
            shards: encode_all(&topology.shards),
            migrations: encode_all(&topology.migrations),
            removed: render_all(&topology.removed),
            catalog: Some((&topology.catalog).into()),
            external: topology
                .external
                .iter()
                .map(|(a, b)| (a.to_string(), b.to_string()))
                .collect(),
        }
    }
}

impl TryFrom<proto::Topology> for Topology {
    type Error = Status;

    fn try_from(topology: proto::Topology) -> Result<Self> {
        let nodes = topology.nodes.into_iter().map(|node| {
            let Member { node: id, incarnation } = required(node.member, "member")?;
            Ok((id, Node { incarnation, address: parse(&node.address)?, down: node.down }))
        });
        let external =
            topology.external.iter().map(|(own, outer)| Ok((parse(own)?, parse(outer)?)));
        let topology = Self {
            cluster: parse(&topology.cluster)?,
            version: Version(topology.version),
            sentinels: parse_all(&topology.sentinels)?,
            nodes: nodes.collect::<Result<_>>()?,
            shards: decode_all(topology.shards)?,
            migrations: decode_all(topology.migrations)?,
            removed: parse_all(&topology.removed)?,
            catalog: topology.catalog.unwrap_or_default().into(),
            external: external.collect::<Result<_>>()?,
        };
        let mut placed = topology.shards.iter().flat_map(Shard::nodes);
        if let Some(id) = placed.find(|id| !topology.nodes.contains_key(id)) {
            return Err(malformed(format_args!("a shard has the unregistered node {id}")));
        }
        drop(placed);
        Ok(topology)
    }
}

/// A catalog and an amendment have the same fields, and share a message.
macro_rules! like_a_catalog {
    ($($type:ident),+) => {$(
        impl From<&skerry_protocol::$type> for proto::Catalog {
            fn from(it: &skerry_protocol::$type) -> Self {
                let copy = |map: &BTreeMap<String, String>| map.clone().into_iter().collect();
                let (users, libraries) = (copy(&it.users), copy(&it.libraries));
                Self { revision: it.revision, users, libraries }
            }
        }

        impl From<proto::Catalog> for skerry_protocol::$type {
            fn from(proto::Catalog { revision, users, libraries }: proto::Catalog) -> Self {
                let users = users.into_iter().collect();
                let libraries = libraries.into_iter().collect();
                Self { revision, users, libraries }
            }
        }
    )+};
}

like_a_catalog!(Catalog, Amendment);

impl From<&Member> for proto::Member {
    fn from(member: &Member) -> Self {
        Self { node: member.node.to_string(), incarnation: member.incarnation.to_string() }
    }
}

impl TryFrom<proto::Member> for Member {
    type Error = Status;

    fn try_from(member: proto::Member) -> Result<Self> {
        Ok(Self { node: parse(&member.node)?, incarnation: parse(&member.incarnation)? })
    }
}

impl From<&Shard> for proto::Shard {
    fn from(shard: &Shard) -> Self {
        Self {
            name: shard.name.clone(),
            slots: encode_all(&shard.slots),
            epoch: shard.epoch.0,
            master: Some((&shard.master).into()),
            replicas: render_all(&shard.replicas),
            in_sync: encode_all(&shard.in_sync),
            in_sync_version: shard.in_sync_version.0,
        }
    }
}

impl TryFrom<proto::Shard> for Shard {
    type Error = Status;

    fn try_from(shard: proto::Shard) -> Result<Self> {
        Ok(Self {
            name: shard.name,
            slots: decode_all(shard.slots)?,
            epoch: Epoch(shard.epoch),
            master: required(shard.master, "master")?,
            replicas: parse_all(&shard.replicas)?,
            in_sync: decode_all(shard.in_sync)?,
            in_sync_version: Version(shard.in_sync_version),
        })
    }
}

impl From<&SlotRange> for proto::SlotRange {
    fn from(range: &SlotRange) -> Self {
        Self { first: u16::from(range.first).into(), last: u16::from(range.last).into() }
    }
}

impl TryFrom<proto::SlotRange> for SlotRange {
    type Error = Status;

    fn try_from(proto::SlotRange { first, last }: proto::SlotRange) -> Result<Self> {
        if first > last {
            return Err(malformed(format_args!("the slot range {first}-{last} runs backwards")));
        }
        let slot = |number: u32| Slot::try_from(i64::from(number)).map_err(malformed);
        Ok(Self { first: slot(first)?, last: slot(last)? })
    }
}

#[cfg(test)]
mod tests {
    use skerry_protocol::{Address, ClusterId, Incarnation, NodeId};

    use super::*;

    fn topology() -> Topology {
        let [master, replica] =
            [1, 2].map(|n| Member { node: NodeId([n; 20]), incarnation: Incarnation([n + 2; 20]) });
        let node = |member: Member, port, down| {
            let address = Address::new("::1", port);
            (member.node, Node { incarnation: member.incarnation, address, down })
        };
        Topology {
            catalog: skerry_protocol::Catalog {
                revision: 3,
                users: [("ann".into(), "on".into())].into(),
                libraries: [("gone".into(), String::new())].into(),
            },
            migrations: Vec::new(),
            removed: [NodeId([8; 20])].into(),
            cluster: ClusterId([9; 20]),
            version: Version(7),
            sentinels: vec![Address::new("sentinel-1", 26379)],
            nodes: [node(master, 7101, false), node(replica, 7102, true)].into(),
            external: [(Address::new("::1", 7101), Address::new("localhost", 8101))].into(),
            shards: vec![Shard {
                name: "shard-1".into(),
                slots: SlotRange::divide(2).collect(),
                epoch: Epoch(3),
                master,
                replicas: [replica.node].into(),
                in_sync: [master, replica].into(),
                in_sync_version: Version(5),
            }],
        }
    }

    #[test]
    fn a_topology_arrives_as_it_was_sent() {
        assert_eq!(Topology::try_from(proto::Topology::from(&topology())).unwrap(), topology());
    }

    #[test]
    fn a_malformed_topology_is_refused_with_the_cause() {
        let check = |damage: fn(&mut proto::Topology), cause: &str| {
            let mut message = proto::Topology::from(&topology());
            damage(&mut message);
            let status = Topology::try_from(message).unwrap_err();
            assert!(status.message().contains(cause), "{status}");
        };
        check(|t| t.cluster = "abc".into(), "not an id");
        check(|t| t.nodes[0].address = "7101".into(), "not an address");
        check(|t| t.nodes.truncate(1), "unregistered node");
        check(|t| t.shards[0].master = None, "no master");
        check(|t| t.shards[0].slots[0].last = 16_384, "16384");
        check(|t| t.shards[0].slots[1].last = 0, "backwards");
    }
}
