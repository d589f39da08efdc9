use crate::transcript::{check, check_unpacked};

fn check_both(transcript: &str) {
    check(transcript);
    check_unpacked(transcript);
}

#[test]
fn both_ends_are_pushed_and_popped() {
    check_both(
        r#"
        LPUSHX l a => 0
        log:
        LPUSH l c b a => 3
        RPUSHX l d e f => 6
        LPOP l => "a"
        RPOP l 2 => ["f", "e"]
        LPOP l 0 => []
        log:
        LPOP l -1 => ERR value is out of range, must be positive
        LPOP l 1 2 => ERR wrong number of arguments for 'lpop' command
        LPOP l 9223372036854775807 => ["b", "c", "d"]
        EXISTS l => 0
        RPOP l => nil
        SET s x => OK
        RPUSH s x => WRONGTYPE...
        LPOP s 0 => WRONGTYPE...
        "#,
    );
}

#[test]
fn indexes_count_from_either_end() {
    check_both(
        r#"
        LINDEX l x => nil
        LSET l x y => ERR no such key
        RPUSH l a b c d e => 5
        LINDEX l -2 => "d"
        LINDEX l 5 => nil
        LINDEX l -9223372036854775808 => nil
        LSET l 5 x => ERR index out of range
        LSET l -3 longer => OK
        LRANGE l 1 -2 => ["b", "longer", "d"]
        LRANGE l 5 9 => []
        LRANGE l 0 -6 => []
        LTRIM l 1 9223372036854775807 => OK
        LTRIM l -9223372036854775808 -2 => OK
        LRANGE l 0 -1 => ["b", "longer", "d"]
        LTRIM l 2 1 => OK
        EXISTS l => 0
        "#,
    );
}

#[test]
fn elements_are_found_by_value() {
    check_both(
        r#"
        LINSERT l BEFORE a x => 0
        RPUSH l a b a c a => 5
        LPOS l a RANK 2 => 2
        LPOS l a RANK -1 COUNT 0 => [4, 2, 0]
        LPOS l a RANK -2 COUNT 5 MAXLEN 3 => [2]
        LPOS l c MAXLEN 3 => nil
        LPOS l a RANK 0 => ERR RANK can't be zero...
        LPOS missing a COUNT 1 => []
        LINSERT l AFTER z x => -1
        log:
        LINSERT l AFTER a x => 6
        LINSERT l BEFORE a y => 7
        LREM l -9223372036854775808 a => ERR value is out of range...
        LREM l -2 a => 2
        LRANGE l 0 -1 => ["y", "a", "x", "b", "c"]
        LREM l 0 z => 0
        log:
        "#,
    );
}

#[test]
fn a_move_is_whole_or_nothing() {
    check_both(
        r#"
        RPUSH from a b c => 3
        SET s x => OK
        LMOVE from s LEFT LEFT => WRONGTYPE...
        LMOVE missing s LEFT LEFT => nil
        LMOVE from from LEFT RIGHT => "a"
        BRPOPLPUSH from to 0 => "a"
        log: RPOPLPUSH from to
        PEXPIRE to 100 => 1
        BLMOVE to to LEFT RIGHT 0 => "a"
        log: LMOVE to to LEFT RIGHT
        PTTL to => 100
        LRANGE from 0 -1 => ["b", "c"]
        "#,
    );
}

#[test]
fn a_pop_from_several_keys_is_logged_as_the_pop_that_it_made() {
    check_both(
        r#"
        RPUSH b 1 2 3 4 => 4
        BRPOP a b 0 => ["b", "4"]
        log: RPOP b
        LMPOP 2 a b LEFT => ["b", ["1"]]
        BLMPOP 0 2 a b RIGHT COUNT 9 => ["b", ["3", "2"]]
        log: RPOP b 2
        LMPOP 2 a b LEFT => nil
        LMPOP 0 a LEFT => ERR numkeys should be greater than 0
        LMPOP 9223372036854775807 a LEFT => ERR syntax error
        LMPOP 1 a LEFT COUNT 0 => ERR count should be greater than 0
        LMPOP 1 a LEFT COUNT 1 COUNT 1 => ERR syntax error
        BLPOP a -1 => ERR timeout is negative
        "#,
    );
}

#[test]
fn the_encoding_changes_back_only_at_half_the_limit() {
    let [medium, large] = [2000, 9000].map(|len| "x".repeat(len));
    check(&format!(
        r#"
        RPUSH l {medium} {medium} {medium} => 3
        OBJECT ENCODING l => "listpack"
        RPUSH l {large} => 4
        LTRIM l 0 2 => OK
        OBJECT ENCODING l => "quicklist"
        LTRIM l 0 1 => OK
        OBJECT ENCODING l => "listpack"
        "#
    ));
}
