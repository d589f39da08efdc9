use super::*;

group! {
    /// Commands that estimate how many distinct elements have been seen.
    HyperLogLogCommand("hyperloglog", HYPERLOGLOG);

    /// Shows elements to a HyperLogLog, and returns whether that changed it.
    PfAdd("pfadd", AtLeast(2), WRITE | DENYOOM | FAST, "key [element ...]") keys [at(1, INSERT)];
    /// Estimates how many distinct elements one or more HyperLogLogs have seen.
    PfCount("pfcount", AtLeast(2), READONLY | MAY_REPLICATE, "key [key ...]")
        keys [rest(1, KeyAccess::RW.union(KeyAccess::ACCESS))];
    /// Adds to a HyperLogLog all that others have seen.
    PfMerge("pfmerge", AtLeast(2), WRITE | DENYOOM, "destination [source ...]")
        keys [at(1, INSERT.union(KeyAccess::ACCESS)), rest(2, READ)];
}
