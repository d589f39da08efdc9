use crate::transcript::{check, check_unpacked};

#[test]
fn elements_are_sorted_as_numbers_or_as_bytes() {
    for check in [check, check_unpacked] {
        check(
            r#"
            RPUSH l 10 2 -1.5 2.0 inf => 5
            SORT l => ["-1.5", "2", "2.0", "10", "inf"]
            SORT_RO l DESC LIMIT 1 2 => ["10", "2.0"]
            SORT l ALPHA LIMIT -3 2 => ["-1.5", "10"]
            SORT l LIMIT 4 9223372036854775807 => ["inf"]
            SORT l LIMIT 5 -1 => []
            SORT l BY nothing DESC LIMIT 1 2 => ["2.0", "-1.5"]
            RPUSH l text => 6
            SORT l LIMIT 0 0 => ERR One or more scores can't be converted into double
            SORT missing => []
            SORT_RO l STORE x => ERR syntax error
            "#,
        );
    }
}

#[test]
fn patterns_lead_to_live_strings() {
    check(
        r#"
        RPUSH l c a b => 3
        MSET w:a 2 w:b 1 w:c 3 n:a-> arrow => OK
        SORT l BY w:* GET # GET w:* => ["b", "1", "a", "2", "c", "3"]
        SORT l BY none:* ALPHA DESC GET n:*-> GET w:a => [nil, nil, "arrow", nil, nil, nil]
        PEXPIRE w:c 1 => 1
        wait 2
        SORT l BY w:* GET w:* STORE l => 3
        log: MULTI; DEL l; RPUSH l  1 2; EXEC
        SORT missing STORE l => 0
        log: DEL l
        SORT missing STORE l => 0
        log:
        COMMAND GETKEYS SORT l GET store STORE store STORE to => ["l", "to"]
        "#,
    );
}

#[test]
fn sets_sorted_sets_and_hashes_take_part() {
    for check in [check, check_unpacked] {
        check(
            r#"
            SADD s 10 9 200 => 3
            SORT s => ["9", "10", "200"]
            SORT s BY nothing STORE l => 3
            log: RPUSH l 10 200 9
            ZADD z 1 b 2 c 3 a => 3
            SORT z BY nothing DESC LIMIT 0 2 => ["a", "c"]
            HSET h:a rank 5 name x => 2
            HSET h:b rank 6 name y => 2
            SORT z BY h:*->rank GET h:*->name GET h:* => [nil, nil, "x", nil, "y", nil]
            HPEXPIRE h:b 1 FIELDS 1 rank => [1]
            wait 2
            SORT z BY h:*->rank => ["b", "c", "a"]
            SORT h:a => WRONGTYPE...
            "#,
        );
    }
}

#[test]
fn a_result_of_unreasonable_size_is_refused() {
    check(
        r#"
        SETRANGE big:a 400000 x => 400001
        RPUSH l a a a => 3
        SORT l BY nothing GET big:* STORE to => ERR the result of SORT would exceed...
        EXISTS to => 0
        "#,
    );
}
