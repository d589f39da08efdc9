use std::ops::Range;

use super::*;
use crate::resp::Args;

group! {
    /// Commands on sorted sets whose scores are positions on the Earth.
    GeoCommand("geo", GEO);

    /// Gives members their positions, adding those that are new.
    GeoAdd("geoadd", AtLeast(5), WRITE | DENYOOM,
        "key [NX | XX] [CH] longitude latitude member [longitude latitude member ...]")
        keys [at(1, UPDATE)];
    /// Measures the distance between two members.
    GeoDist("geodist", AtLeast(4), READONLY, "key member1 member2 [M | KM | FT | MI]")
        keys [at(1, READ)];
    /// Reads the positions of members as standard geohash strings.
    GeoHash("geohash", AtLeast(2), READONLY, "key [member ...]") keys [at(1, READ)];
    /// Reads the longitudes and latitudes of members.
    GeoPos("geopos", AtLeast(2), READONLY, "key [member ...]") keys [at(1, READ)];
    /// An older form of GEOSEARCH and GEOSEARCHSTORE, for a circle around a position.
    GeoRadius("georadius", AtLeast(6), WRITE | DENYOOM,
        "key longitude latitude radius <M | KM | FT | MI> [WITHCOORD] [WITHDIST] [WITHHASH] \
         [COUNT count [ANY]] [ASC | DESC] [STORE key | STOREDIST key]")
        keys [at(1, READ), destination::<6>()];
    /// GEORADIUS without the options that write.
    GeoRadiusRo("georadius_ro", AtLeast(6), READONLY,
        "key longitude latitude radius <M | KM | FT | MI> [WITHCOORD] [WITHDIST] [WITHHASH] \
         [COUNT count [ANY]] [ASC | DESC]") keys [at(1, READ)];
    /// An older form of GEOSEARCH and GEOSEARCHSTORE, for a circle around a member.
    GeoRadiusByMember("georadiusbymember", AtLeast(5), WRITE | DENYOOM,
        "key member radius <M | KM | FT | MI> [WITHCOORD] [WITHDIST] [WITHHASH] \
         [COUNT count [ANY]] [ASC | DESC] [STORE key | STOREDIST key]")
        keys [at(1, READ), destination::<5>()];
    /// GEORADIUSBYMEMBER without the options that write.
    GeoRadiusByMemberRo("georadiusbymember_ro", AtLeast(5), READONLY,
        "key member radius <M | KM | FT | MI> [WITHCOORD] [WITHDIST] [WITHHASH] \
         [COUNT count [ANY]] [ASC | DESC]") keys [at(1, READ)];
    /// Lists the members within a circle or a box.
    GeoSearch("geosearch", AtLeast(7), READONLY,
        "key <FROMMEMBER member | FROMLONLAT longitude latitude> \
         <BYRADIUS radius <M | KM | FT | MI> | BYBOX width height <M | KM | FT | MI>> \
         [ASC | DESC] [COUNT count [ANY]] [WITHCOORD] [WITHDIST] [WITHHASH]") keys [at(1, READ)];
    /// Stores the members within a circle or a box.
    GeoSearchStore("geosearchstore", AtLeast(8), WRITE | DENYOOM,
        "destination source <FROMMEMBER member | FROMLONLAT longitude latitude> \
         <BYRADIUS radius <M | KM | FT | MI> | BYBOX width height <M | KM | FT | MI>> \
         [ASC | DESC] [COUNT count [ANY]] [STOREDIST]") keys [at(1, OVERWRITE), at(2, READ)];
}

/// The key after the last `STORE` or `STOREDIST`, among the options that start at `FIRST`.
const fn destination<const FIRST: usize>() -> KeySpec {
    fn find<const FIRST: usize>(args: Args<'_>) -> Range<usize> {
        let (mut found, mut index) = (0..0, FIRST);
        while index + 1 < args.len() {
            let is = |option: &[u8]| args[index].eq_ignore_ascii_case(option);
            if is(b"store") || is(b"storedist") {
                index += 1;
                found = index..index + 1;
            }
            index += 1;
        }
        found
    }
    let keyword = &Keyword { words: &["STORE", "STOREDIST"], from: FIRST as u8, takes_half: false };
    KeySpec { search: KeySearch::Introduced(keyword, find::<FIRST>), access: OVERWRITE }
}
