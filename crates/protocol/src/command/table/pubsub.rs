use super::*;

group! {
    /// Commands that send messages to whoever is listening.
    PubSubCommand("pubsub");

    /// Listens to every channel that matches any of the patterns.
    PSubscribe("psubscribe", AtLeast(2), DENYOOM | PUBSUB | NOSCRIPT | LOADING | STALE,
        "pattern [pattern ...]");
    /// Sends a message to a channel's listeners on every node, and returns how many this node has.
    Publish("publish", Exactly(3), PUBSUB | LOADING | STALE | FAST | MAY_REPLICATE,
        "channel message");
    /// Tells what this node's clients listen to.
    PubSub("pubsub", AtLeast(2), , "subcommand");
    /// Lists the channels that have a subscriber.
    Channels("pubsub|channels", AtLeast(2), PUBSUB | LOADING | STALE, "[pattern]");
    /// Lists these subcommands.
    Help("pubsub|help", Exactly(2), LOADING | STALE, "");
    /// Counts the different patterns that have a subscriber.
    NumPat("pubsub|numpat", Exactly(2), PUBSUB | LOADING | STALE, "");
    /// Counts the subscribers of each channel.
    NumSub("pubsub|numsub", AtLeast(2), PUBSUB | LOADING | STALE, "[channel [channel ...]]");
    /// Lists the sharded channels that have a subscriber.
    ShardChannels("pubsub|shardchannels", AtLeast(2), PUBSUB | LOADING | STALE, "[pattern]");
    /// Counts the subscribers of each sharded channel.
    ShardNumSub("pubsub|shardnumsub", AtLeast(2), PUBSUB | LOADING | STALE,
        "[channel [channel ...]]");
    /// Stops listening to the patterns, or to all.
    PUnsubscribe("punsubscribe", AtLeast(1), PUBSUB | NOSCRIPT | LOADING | STALE,
        "[pattern [pattern ...]]");
    /// Sends a message to a sharded channel's listeners, and returns how many this node has.
    SPublish("spublish", Exactly(3), PUBSUB | LOADING | STALE | FAST | MAY_REPLICATE,
        "channel message") keys [at(1, KeyAccess::NOT_KEY)];
    /// Listens to sharded channels, which belong to a slot as keys do.
    SSubscribe("ssubscribe", AtLeast(2), DENYOOM | PUBSUB | NOSCRIPT | LOADING | STALE,
        "channel [channel ...]") keys [rest(1, KeyAccess::NOT_KEY)];
    /// Listens to channels.
    Subscribe("subscribe", AtLeast(2), DENYOOM | PUBSUB | NOSCRIPT | LOADING | STALE,
        "channel [channel ...]");
    /// Stops listening to the sharded channels, or to all.
    SUnsubscribe("sunsubscribe", AtLeast(1), PUBSUB | NOSCRIPT | LOADING | STALE,
        "[channel [channel ...]]") keys [rest(1, KeyAccess::NOT_KEY)];
    /// Stops listening to the channels, or to all.
    Unsubscribe("unsubscribe", AtLeast(1), PUBSUB | NOSCRIPT | LOADING | STALE,
        "[channel [channel ...]]");
}
