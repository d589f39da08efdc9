use super::*;

group! {
    /// Commands on sorted sets.
    SortedSetCommand("sorted-set", SORTEDSET);

    /// Takes members from one end of the first sorted set that exists, or waits for one.
    BZMPop("bzmpop", AtLeast(5), WRITE | BLOCKING,
        "timeout numkeys key [key ...] <MIN | MAX> [COUNT count]") keys [counted(2, TAKE)];
    /// Takes the highest member of the first sorted set that exists, or waits for one.
    BZPopMax("bzpopmax", AtLeast(3), WRITE | BLOCKING | FAST, "key [key ...] timeout")
        keys [range(1, -2, 1, TAKE)];
    /// Takes the lowest member of the first sorted set that exists, or waits for one.
    BZPopMin("bzpopmin", AtLeast(3), WRITE | BLOCKING | FAST, "key [key ...] timeout")
        keys [range(1, -2, 1, TAKE)];
    /// Gives members their scores, adding those that are new.
    ZAdd("zadd", AtLeast(4), WRITE | DENYOOM | FAST,
        "key [NX | XX] [GT | LT] [CH] [INCR] score member [score member ...]") keys [at(1, UPDATE)];
    /// Counts the members of a sorted set.
    ZCard("zcard", Exactly(2), READONLY | FAST, "key") keys [at(1, INSPECT)];
    /// Counts the members between two scores.
    ZCount("zcount", Exactly(4), READONLY | FAST, "key min max") keys [at(1, READ)];
    /// Lists the members of the first set that are in none of the others.
    ZDiff("zdiff", AtLeast(3), READONLY, "numkeys key [key ...] [WITHSCORES]")
        keys [counted(1, READ)];
    /// Stores the members of the first set that are in none of the others.
    ZDiffStore("zdiffstore", AtLeast(4), WRITE | DENYOOM, "destination numkeys key [key ...]")
        keys [at(1, OVERWRITE), counted(2, READ)];
    /// Adds to a member's score.
    ZIncrBy("zincrby", Exactly(4), WRITE | DENYOOM | FAST, "key increment member")
        keys [at(1, READ_UPDATE)];
    /// Lists the members that are in all of the sets.
    ZInter("zinter", AtLeast(3), READONLY,
        "numkeys key [key ...] [WEIGHTS weight [weight ...]] [AGGREGATE <SUM | MIN | MAX>] \
         [WITHSCORES]") keys [counted(1, READ)];
    /// Counts the members that are in all of the sets.
    ZInterCard("zintercard", AtLeast(3), READONLY, "numkeys key [key ...] [LIMIT limit]")
        keys [counted(1, READ)];
    /// Stores the members that are in all of the sets.
    ZInterStore("zinterstore", AtLeast(4), WRITE | DENYOOM,
        "destination numkeys key [key ...] [WEIGHTS weight [weight ...]] \
         [AGGREGATE <SUM | MIN | MAX>]") keys [at(1, OVERWRITE), counted(2, READ)];
    /// Counts the members between two strings, in a set whose scores are all equal.
    ZLexCount("zlexcount", Exactly(4), READONLY | FAST, "key min max") keys [at(1, READ)];
    /// Takes members from one end of the first sorted set that exists.
    ZMPop("zmpop", AtLeast(4), WRITE, "numkeys key [key ...] <MIN | MAX> [COUNT count]")
        keys [counted(1, TAKE)];
    /// Reads the scores of several members.
    ZMScore("zmscore", AtLeast(3), READONLY | FAST, "key member [member ...]") keys [at(1, READ)];
    /// Takes the highest members.
    ZPopMax("zpopmax", AtLeast(2), WRITE | FAST, "key [count]") keys [at(1, TAKE)];
    /// Takes the lowest members.
    ZPopMin("zpopmin", AtLeast(2), WRITE | FAST, "key [count]") keys [at(1, TAKE)];
    /// Picks members at random. With a negative count, one may come more than once.
    ZRandMember("zrandmember", AtLeast(2), READONLY, "key [count [WITHSCORES]]") keys [at(1, READ)];
    /// Lists the members between two ranks, scores or strings.
    ZRange("zrange", AtLeast(4), READONLY,
        "key start stop [BYSCORE | BYLEX] [REV] [LIMIT offset count] [WITHSCORES]")
        keys [at(1, READ)];
    /// An older form of ZRANGE with BYLEX.
    ZRangeByLex("zrangebylex", AtLeast(4), READONLY, "key min max [LIMIT offset count]")
        keys [at(1, READ)];
    /// An older form of ZRANGE with BYSCORE.
    ZRangeByScore("zrangebyscore", AtLeast(4), READONLY,
        "key min max [WITHSCORES] [LIMIT offset count]") keys [at(1, READ)];
    /// Stores the members between two ranks, scores or strings.
    ZRangeStore("zrangestore", AtLeast(5), WRITE | DENYOOM,
        "destination source start stop [BYSCORE | BYLEX] [REV] [LIMIT offset count]")
        keys [at(1, OVERWRITE), at(2, READ)];
    /// Counts the members below a member.
    ZRank("zrank", AtLeast(3), READONLY | FAST, "key member [WITHSCORE]") keys [at(1, READ)];
    /// Removes members from a sorted set.
    ZRem("zrem", AtLeast(3), WRITE | FAST, "key member [member ...]") keys [at(1, TRIM)];
    /// Removes the members between two strings, in a set whose scores are all equal.
    ZRemRangeByLex("zremrangebylex", Exactly(4), WRITE, "key min max") keys [at(1, TRIM)];
    /// Removes the members between two ranks.
    ZRemRangeByRank("zremrangebyrank", Exactly(4), WRITE, "key start stop") keys [at(1, TRIM)];
    /// Removes the members between two scores.
    ZRemRangeByScore("zremrangebyscore", Exactly(4), WRITE, "key min max") keys [at(1, TRIM)];
    /// An older form of ZRANGE with REV.
    ZRevRange("zrevrange", AtLeast(4), READONLY, "key start stop [WITHSCORES]") keys [at(1, READ)];
    /// An older form of ZRANGE with BYLEX and REV.
    ZRevRangeByLex("zrevrangebylex", AtLeast(4), READONLY, "key max min [LIMIT offset count]")
        keys [at(1, READ)];
    /// An older form of ZRANGE with BYSCORE and REV.
    ZRevRangeByScore("zrevrangebyscore", AtLeast(4), READONLY,
        "key max min [WITHSCORES] [LIMIT offset count]") keys [at(1, READ)];
    /// Counts the members above a member.
    ZRevRank("zrevrank", AtLeast(3), READONLY | FAST, "key member [WITHSCORE]") keys [at(1, READ)];
    /// Lists members and their scores, a few at a time.
    ZScan("zscan", AtLeast(3), READONLY, "key cursor [MATCH pattern] [COUNT count] [NOSCORES]")
        keys [at(1, READ)];
    /// Reads a member's score.
    ZScore("zscore", Exactly(3), READONLY | FAST, "key member") keys [at(1, READ)];
    /// Lists the members that are in any of the sets.
    ZUnion("zunion", AtLeast(3), READONLY,
        "numkeys key [key ...] [WEIGHTS weight [weight ...]] [AGGREGATE <SUM | MIN | MAX>] \
         [WITHSCORES]") keys [counted(1, READ)];
    /// Stores the members that are in any of the sets.
    ZUnionStore("zunionstore", AtLeast(4), WRITE | DENYOOM,
        "destination numkeys key [key ...] [WEIGHTS weight [weight ...]] \
         [AGGREGATE <SUM | MIN | MAX>]") keys [at(1, OVERWRITE), counted(2, READ)];
}
