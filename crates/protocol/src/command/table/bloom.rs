use super::*;

group! {
    /// Commands on Bloom filters.
    BloomCommand("bf", BLOOM);

    /// Adds an item to a Bloom filter, and returns whether it was new.
    Add("bf.add", Exactly(3), WRITE | DENYOOM, "key item") keys [at(1, READ_UPDATE)];
    /// Counts the items that a Bloom filter has taken for new.
    Card("bf.card", Exactly(2), READONLY | FAST, "key") keys [at(1, INSPECT)];
    /// Tells whether an item may have been added to a Bloom filter.
    Exists("bf.exists", Exactly(3), READONLY | FAST, "key item") keys [at(1, READ)];
    /// Describes a Bloom filter.
    Info("bf.info", AtLeast(2), READONLY | FAST,
        "key [CAPACITY | SIZE | FILTERS | ITEMS | EXPANSION]") keys [at(1, INSPECT)];
    /// Adds items to a Bloom filter, and says how to create it if it is missing.
    Insert("bf.insert", AtLeast(4), WRITE | DENYOOM,
        "key [CAPACITY capacity] [ERROR error-rate] [EXPANSION expansion] [NOCREATE] [NONSCALING] \
         ITEMS item [item ...]") keys [at(1, READ_UPDATE)];
    /// Adds items to a Bloom filter, and returns whether each was new.
    MAdd("bf.madd", AtLeast(3), WRITE | DENYOOM, "key item [item ...]") keys [at(1, READ_UPDATE)];
    /// Tells whether each of several items may have been added to a Bloom filter.
    MExists("bf.mexists", AtLeast(3), READONLY, "key item [item ...]") keys [at(1, READ)];
    /// Creates an empty Bloom filter.
    Reserve("bf.reserve", AtLeast(4), WRITE | DENYOOM,
        "key error-rate capacity [EXPANSION expansion] [NONSCALING]") keys [at(1, INSERT)];
}
