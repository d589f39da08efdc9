use crate::transcript::check;

#[test]
fn a_renamed_or_copied_key_keeps_its_deadline() {
    check(
        r#"
        SET a 1 EX 10 => OK
        SET b 2 => OK
        RENAME missing b => ERR no such key
        RENAME a a => OK
        RENAMENX a b => 0
        RENAME a b => OK
        COPY b c => 1
        COPY b c => 0
        COPY b b => ERR source and destination objects are the same
        MGET a b c => [nil, "1", "1"]
        TTL c => 10
        EXISTS a b b => 2
        DEL a b b c => 2
        "#,
    );
}

#[test]
fn databases_are_separate_on_the_replica_too() {
    check(
        r#"
        MSET a 1 b 2 => OK
        MOVE a 3 => 1
        COPY b c DB 3 => 1
        SELECT 16 => ERR DB index is out of range
        SELECT 3 => OK
        APPEND a x => 2
        log: SELECT 3; APPEND a x
        other> GET a => nil
        SWAPDB 0 3 => OK
        other> MGET a c => ["1x", "2"]
        FLUSHDB now => ERR syntax error
        FLUSHDB ASYNC => OK
        other> DBSIZE => 2
        "#,
    );
}

#[test]
fn scan_filters_by_pattern_and_type() {
    check(
        r#"
        MSET ab 1 cd 2 => OK
        SCAN 0 MATCH a* TYPE STRING => ["0", ["ab"]]
        SCAN 0 TYPE list => ["0", []]
        SCAN 18446744073709551615 => ["0", []]
        SCAN x => ERR invalid cursor
        SCAN 0 COUNT 0 => ERR syntax error
        KEYS ?d => ["cd"]
        TYPE ab => string
        "#,
    );
}
