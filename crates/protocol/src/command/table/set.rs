use super::*;

group! {
    /// Commands on sets.
    SetCommand("set", SET);

    /// Adds members, and counts those that are new.
    SAdd("sadd", AtLeast(3), WRITE | DENYOOM | FAST, "key member [member ...]") keys [at(1, INSERT)];
    /// Counts the members of a set.
    SCard("scard", Exactly(2), READONLY | FAST, "key") keys [at(1, INSPECT)];
    /// Lists the members of the first set that are in none of the others.
    SDiff("sdiff", AtLeast(2), READONLY, "key [key ...]") keys [rest(1, READ)];
    /// Stores the members of the first set that are in none of the others.
    SDiffStore("sdiffstore", AtLeast(3), WRITE | DENYOOM, "destination key [key ...]")
        keys [at(1, OVERWRITE), rest(2, READ)];
    /// Lists the members that are in all of the sets.
    SInter("sinter", AtLeast(2), READONLY, "key [key ...]") keys [rest(1, READ)];
    /// Counts the members that are in all of the sets.
    SInterCard("sintercard", AtLeast(3), READONLY, "numkeys key [key ...] [LIMIT limit]")
        keys [counted(1, READ)];
    /// Stores the members that are in all of the sets.
    SInterStore("sinterstore", AtLeast(3), WRITE | DENYOOM, "destination key [key ...]")
        keys [at(1, OVERWRITE), rest(2, READ)];
    /// Tells whether a set has a member.
    SIsMember("sismember", Exactly(3), READONLY | FAST, "key member") keys [at(1, INSPECT)];
    /// Lists the members of a set.
    SMembers("smembers", Exactly(2), READONLY, "key") keys [at(1, READ)];
    /// Tells which of several members a set has.
    SMIsMember("smismember", AtLeast(3), READONLY | FAST, "key member [member ...]")
        keys [at(1, READ)];
    /// Moves a member from one set to another.
    SMove("smove", Exactly(4), WRITE | FAST, "source destination member")
        keys [at(1, TAKE), at(2, INSERT)];
    /// Removes members at random, and returns them.
    SPop("spop", AtLeast(2), WRITE | FAST, "key [count]") keys [at(1, TAKE)];
    /// Picks members at random. A negative count lets them repeat.
    SRandMember("srandmember", AtLeast(2), READONLY, "key [count]") keys [at(1, READ)];
    /// Removes members, and counts those that were there.
    SRem("srem", AtLeast(3), WRITE | FAST, "key member [member ...]") keys [at(1, TRIM)];
    /// Lists the members of a set, a few at a time.
    SScan("sscan", AtLeast(3), READONLY, "key cursor [MATCH pattern] [COUNT count]")
        keys [at(1, READ)];
    /// Lists the members that are in any of the sets.
    SUnion("sunion", AtLeast(2), READONLY, "key [key ...]") keys [rest(1, READ)];
    /// Stores the members that are in any of the sets.
    SUnionStore("sunionstore", AtLeast(3), WRITE | DENYOOM, "destination key [key ...]")
        keys [at(1, OVERWRITE), rest(2, READ)];
}
