use crate::transcript::{check, check_both};

#[test]
fn members_are_added_found_and_removed() {
    check_both(
        r#"
        SADD s 1 2 1 => 2
        SADD s 2 => 0
        log:
        SMISMEMBER s 1 01 a => [1, 0, 0]
        SADD s a 01 => 2
        SISMEMBER s 1 => 1
        SCARD s => 4
        SREM s 1 2 a z => 3
        SMEMBERS s => ["01"]
        SSCAN s 0 MATCH 0* => ["0", ["01"]]
        SREM s 01 => 1
        EXISTS s => 0
        "#,
    );
}

#[test]
fn a_small_set_of_integers_ascends() {
    check(
        r#"
        SADD s 10 -1 9223372036854775807 300 -9223372036854775808 => 5
        SMEMBERS s => ["-9223372036854775808", "-1", "10", "300", "9223372036854775807"]
        SADD a 3 1 => 2
        SADD b 2 => 1
        SUNION a b => ["1", "2", "3"]
        "#,
    );
}

#[test]
fn a_move_checks_both_keys_before_it_changes_either() {
    check_both(
        r#"
        SET text 1 => OK
        SADD from a => 1
        SMOVE missing text a => 0
        SMOVE from text a => WRONGTYPE...
        SMOVE from from a => 1
        log:
        SMOVE from to z => 0
        SMOVE from to a => 1
        EXISTS from => 0
        SMEMBERS to => ["a"]
        "#,
    );
}

#[test]
fn pops_are_logged_as_what_they_removed() {
    let members: String = (0..3000).map(|member| format!(" {member}")).collect();
    check_both(&format!(
        r#"
        SPOP s => nil
        SPOP s 1 => []
        SADD s a => 1
        SPOP s 0 => []
        log:
        SPOP s => "a"
        log: SREM s a
        SADD s a => 1
        SPOP s 2 => ["a"]
        log: DEL s
        SADD s a b c d => 4
        SPOP s 2 => ...
        SADD large{members} => 3000
        SPOP large 2500 => ...
        SCARD large => 500
        "#
    ));
}

#[test]
fn random_members_repeat_only_when_asked_and_within_a_limit() {
    check_both(
        r#"
        SRANDMEMBER s => nil
        SRANDMEMBER s -9223372036854775807 => []
        SADD s 7 => 1
        SRANDMEMBER s => "7"
        SRANDMEMBER s 3 => ["7"]
        SRANDMEMBER s -3 => ["7", "7", "7"]
        SRANDMEMBER s -9223372036854775807 => ERR value is out of range
        SRANDMEMBER s -9223372036854775808 => ERR value is out of range, value must between...
        "#,
    );
}

#[test]
fn sets_are_combined() {
    check_both(
        r#"
        SADD a 1 2 x => 3
        SADD b 2 x y => 3
        SADD c x => 1
        SET text 1 EX 10 => OK
        SINTER a b c => ["x"]
        SINTER a missing => []
        SINTER missing text => WRONGTYPE...
        SDIFF a b missing => ["1"]
        SDIFF a missing c missing c missing missing b missing missing missing => ["1"]
        SDIFF a a => []
        SINTERCARD 2 a b => 2
        SINTERCARD 2 a b LIMIT 1 => 1
        SINTERCARD 3 a b => ERR Number of keys can't be greater than number of args
        SUNIONSTORE text a b => 4
        TTL text => -1
        SADD text new => 1
        SCARD b => 3
        SINTERSTORE a a b => 2
        SDIFFSTORE c a b => 0
        EXISTS c => 0
        "#,
    );
}
