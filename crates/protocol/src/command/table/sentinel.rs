use super::*;

group! {
    /// `SENTINEL` and its subcommands, which only sentinels know.
    SentinelCommand("sentinel");

    /// Tells where each shard's master and replicas are.
    Sentinel("sentinel", AtLeast(2), , "subcommand");
    /// Checks that this sentinel hears from enough others for a failover.
    CkQuorum("sentinel|ckquorum", Exactly(3), ADMIN, "name");
    /// Hands a shard over to an in-sync replica, and answers when that is done.
    Failover("sentinel|failover", Exactly(3), ADMIN, "name");
    /// Returns the host and port of a shard's master.
    GetMasterAddrByName("sentinel|get-master-addr-by-name", Exactly(3), ADMIN, "name");
    /// Lists these subcommands.
    Help("sentinel|help", Exactly(2), LOADING | STALE, "");
    /// Describes a shard's master.
    Master("sentinel|master", Exactly(3), ADMIN, "name");
    /// Describes every shard's master.
    Masters("sentinel|masters", Exactly(2), ADMIN, "");
    /// Returns this sentinel's id.
    MyId("sentinel|myid", Exactly(2), ADMIN, "");
    /// Describes the scripts that are running or waiting to.
    PendingScripts("sentinel|pending-scripts", Exactly(2), ADMIN, "");
    /// Describes a shard's replicas.
    Replicas("sentinel|replicas", Exactly(3), ADMIN, "name");
    /// Describes the other sentinels.
    Sentinels("sentinel|sentinels", Exactly(3), ADMIN, "name");
    /// The older name of REPLICAS.
    Slaves("sentinel|slaves", Exactly(3), ADMIN, "name");
}
