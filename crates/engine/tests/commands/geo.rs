use crate::transcript::check_both;

#[track_caller]
fn check_with_cities(transcript: &str) {
    check_both(&format!(
        "GEOADD g 10.7522 59.9139 Oslo 5.3221 60.3913 Bergen 18.0686 59.3293 Stockholm => 3
        {transcript}"
    ));
}

#[test]
fn positions_and_distances_are_those_of_redis() {
    check_with_cities(
        r#"
        ZSCORE g Oslo => "3684363714920782"
        GEOPOS g Oslo none => [["10.752200782299042", "59.91389982425302"], nil]
        GEOHASH g Bergen none => ["u4ez91gkvf0", nil]
        GEODIST g Oslo Bergen km => "305.1528"
        GEODIST g Oslo Oslo => "0.0000"
        GEODIST g Oslo none => nil
        GEOADD g 1 1 a 181 0 b => ERR invalid longitude,latitude pair 181.000000,0.000000
        GEOADD g XX CH 0 0 Oslo 0 0 a => 1
        "#,
    );
}

#[test]
fn a_search_finds_what_lies_in_its_shape() {
    check_with_cities(
        r#"
        GEOSEARCH g FROMMEMBER Oslo BYRADIUS 310 km DESC WITHDIST => [["Bergen", "305.1528"], ["Oslo", "0.0000"]]
        GEOSEARCH g FROMLONLAT 14 59.5 BYBOX 600 100 km ASC => ["Oslo", "Stockholm"]
        GEORADIUS g 18 59 inf m COUNT 1 WITHHASH WITHCOORD => [["Stockholm", 3692276754812027, ["18.0686017870903", "59.32929934022657"]]]
        GEORADIUSBYMEMBER_RO g Oslo 0 m => ["Oslo"]
        GEORADIUS_RO g 0 0 1 m STORE near => ERR syntax error
        GEOSEARCH g FROMMEMBER none BYRADIUS 1 m => ERR could not decode requested zset member
        GEOSEARCH none FROMMEMBER none BYRADIUS 1 m => []
        GEOSEARCH g FROMMEMBER Oslo BYRADIUS 1 m ANY => ERR the ANY argument requires COUNT argument
        "#,
    );
}

#[test]
fn a_search_crosses_the_date_line() {
    check_with_cities(
        r#"
        GEOADD g 179.999 0 west -179.999 0 east => 2
        GEORADIUSBYMEMBER g west 1 km ASC => ["west", "east"]
        "#,
    );
}

#[test]
fn a_stored_search_replaces_its_destination() {
    check_with_cities(
        r#"
        GEOSEARCHSTORE near g FROMMEMBER Bergen BYRADIUS 400 km STOREDIST => 2
        ZRANGE near 0 -1 => ["Bergen", "Oslo"]
        ZSCORE near Bergen => "0"
        GEORADIUS g 0 0 1 km STORE near => 0
        EXISTS near => 0
        "#,
    );
}
