use super::*;

group! {
    /// Commands on the bits of strings.
    BitmapCommand("bitmap", BITMAP);

    /// Counts the ones in a string, or in part of it.
    BitCount("bitcount", AtLeast(2), READONLY, "key [start [end [BYTE | BIT]]]") keys [at(1, READ)];
    /// Reads, writes and adds to integers of any width, at any bit of a string.
    BitField("bitfield", AtLeast(2), WRITE | DENYOOM,
        "key [GET encoding offset | SET encoding offset value | INCRBY encoding offset increment \
         | OVERFLOW WRAP | OVERFLOW SAT | OVERFLOW FAIL ...]")
        keys [at(1, READ_UPDATE.union(KeyAccess::VARIABLE_FLAGS))];
    /// Reads integers of any width, at any bit of a string.
    BitFieldRo("bitfield_ro", AtLeast(2), READONLY | FAST, "key [GET encoding offset ...]")
        keys [at(1, READ)];
    /// Combines strings bit by bit, and stores the result.
    BitOp("bitop", AtLeast(4), WRITE | DENYOOM, "<AND | OR | XOR | NOT> destination key [key ...]")
        keys [at(2, OVERWRITE), rest(3, READ)];
    /// Finds the first one or zero in a string, or in part of it.
    BitPos("bitpos", AtLeast(3), READONLY, "key bit [start [end [BYTE | BIT]]]") keys [at(1, READ)];
    /// Reads one bit of a string.
    GetBit("getbit", Exactly(3), READONLY | FAST, "key offset") keys [at(1, READ)];
    /// Writes one bit of a string, and returns the old one.
    SetBit("setbit", Exactly(4), WRITE | DENYOOM, "key offset value") keys [at(1, READ_UPDATE)];
}
