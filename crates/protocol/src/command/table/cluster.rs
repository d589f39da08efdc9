use super::*;

group! {
    /// `CLUSTER` and its subcommands.
    ClusterCommand("cluster");

    /// Describes a sharded cluster.
    Cluster("cluster", AtLeast(2), , "subcommand");
    /// Counts the keys that this node holds in a slot.
    CountKeysInSlot("cluster|countkeysinslot", Exactly(3), STALE, "slot");
    /// Makes this replica the master of its shard, with no loss.
    Failover("cluster|failover", AtLeast(2), ADMIN | NOSCRIPT | STALE | NO_MULTI, "[FORCE]");
    /// Lists keys that this node holds in a slot.
    GetKeysInSlot("cluster|getkeysinslot", Exactly(4), STALE, "slot count");
    /// Lists these subcommands.
    Help("cluster|help", Exactly(2), LOADING | STALE, "");
    /// Reports whether every slot is served.
    Info("cluster|info", Exactly(2), LOADING | STALE, "");
    /// Computes the slot of a key.
    KeySlot("cluster|keyslot", Exactly(3), LOADING | STALE, "key");
    /// Returns this node's id.
    MyId("cluster|myid", Exactly(2), LOADING | STALE, "");
    /// Lists the nodes, one to a line.
    Nodes("cluster|nodes", Exactly(2), LOADING | STALE, "");
    /// Lists each shard with its slots and nodes.
    Shards("cluster|shards", Exactly(2), LOADING | STALE, "");
    /// Counts the keys and bytes of each slot in a range that this shard owns. There is no
    /// `ORDERBY`.
    SlotStats("cluster|slot-stats", AtLeast(4), LOADING | STALE, "SLOTSRANGE first last");
    /// Lists each range of slots with the nodes that serve it.
    Slots("cluster|slots", Exactly(2), LOADING | STALE, "");
}
