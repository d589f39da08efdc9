use super::*;

group! {
    /// Commands on lists.
    ListCommand("list", LIST);

    /// Moves an element from one list to another, waiting for one if need be.
    BLMove("blmove", Exactly(6), WRITE | DENYOOM | BLOCKING,
        "source destination <LEFT | RIGHT> <LEFT | RIGHT> timeout")
        keys [at(1, TAKE), at(2, INSERT)];
    /// Takes elements from the first of several lists that has any, waiting for some if need be.
    BLMPop("blmpop", AtLeast(5), WRITE | BLOCKING,
        "timeout numkeys key [key ...] <LEFT | RIGHT> [COUNT count]")
        keys [counted(2, TAKE)];
    /// Takes the head of the first of several lists that has one, waiting for it if need be.
    BLPop("blpop", AtLeast(3), WRITE | BLOCKING, "key [key ...] timeout")
        keys [range(1, -2, 1, TAKE)];
    /// Takes the tail of the first of several lists that has one, waiting for it if need be.
    BRPop("brpop", AtLeast(3), WRITE | BLOCKING, "key [key ...] timeout")
        keys [range(1, -2, 1, TAKE)];
    /// An older form of BLMOVE with RIGHT LEFT.
    BRPopLPush("brpoplpush", Exactly(4), WRITE | DENYOOM | BLOCKING, "source destination timeout")
        keys [at(1, TAKE), at(2, INSERT)];
    /// Reads the element at an index.
    LIndex("lindex", Exactly(3), READONLY, "key index") keys [at(1, READ)];
    /// Adds an element beside the first that equals a pivot.
    LInsert("linsert", Exactly(5), WRITE | DENYOOM, "key <BEFORE | AFTER> pivot element")
        keys [at(1, INSERT)];
    /// Counts the elements of a list.
    LLen("llen", Exactly(2), READONLY | FAST, "key") keys [at(1, INSPECT)];
    /// Moves an element from an end of one list to an end of another.
    LMove("lmove", Exactly(5), WRITE | DENYOOM, "source destination <LEFT | RIGHT> <LEFT | RIGHT>")
        keys [at(1, TAKE), at(2, INSERT)];
    /// Takes elements from the first of several lists that has any.
    LMPop("lmpop", AtLeast(4), WRITE, "numkeys key [key ...] <LEFT | RIGHT> [COUNT count]")
        keys [counted(1, TAKE)];
    /// Takes elements from the head of a list.
    LPop("lpop", AtLeast(2), WRITE | FAST, "key [count]") keys [at(1, TAKE)];
    /// Finds the indexes at which an element occurs.
    LPos("lpos", AtLeast(3), READONLY, "key element [RANK rank] [COUNT count] [MAXLEN length]")
        keys [at(1, READ)];
    /// Adds elements at the head of a list, one after another.
    LPush("lpush", AtLeast(3), WRITE | DENYOOM | FAST, "key element [element ...]")
        keys [at(1, INSERT)];
    /// Adds elements at the head of a list, if it exists.
    LPushX("lpushx", AtLeast(3), WRITE | DENYOOM | FAST, "key element [element ...]")
        keys [at(1, INSERT)];
    /// Reads the elements between two indexes.
    LRange("lrange", Exactly(4), READONLY, "key start stop") keys [at(1, READ)];
    /// Removes copies of an element: all of them, or those nearest to one end.
    LRem("lrem", Exactly(4), WRITE, "key count element") keys [at(1, TRIM)];
    /// Replaces the element at an index.
    LSet("lset", Exactly(4), WRITE | DENYOOM, "key index element") keys [at(1, UPDATE)];
    /// Keeps only the elements between two indexes.
    LTrim("ltrim", Exactly(4), WRITE, "key start stop") keys [at(1, TRIM)];
    /// Takes elements from the tail of a list.
    RPop("rpop", AtLeast(2), WRITE | FAST, "key [count]") keys [at(1, TAKE)];
    /// An older form of LMOVE with RIGHT LEFT.
    RPopLPush("rpoplpush", Exactly(3), WRITE | DENYOOM, "source destination")
        keys [at(1, TAKE), at(2, INSERT)];
    /// Adds elements at the tail of a list.
    RPush("rpush", AtLeast(3), WRITE | DENYOOM | FAST, "key element [element ...]")
        keys [at(1, INSERT)];
    /// Adds elements at the tail of a list, if it exists.
    RPushX("rpushx", AtLeast(3), WRITE | DENYOOM | FAST, "key element [element ...]")
        keys [at(1, INSERT)];
}
