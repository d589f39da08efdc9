use crate::transcript::{check, check_both};

#[test]
fn fields_are_written_read_and_removed() {
    check_both(
        r#"
        HSET h a 1 b 22 a 3 => 2
        HSET h a 1 b => ERR wrong number of arguments for 'hset' command
        HMSET h b 4444 => OK
        HSETNX h a 5 => 0
        log:
        HSETNX h "" "" => 1
        HMGET h a b "" z => ["3", "4444", "", nil]
        HSTRLEN h b => 4
        HEXISTS h z => 0
        HLEN h => 3
        HDEL h z => 0
        log:
        HDEL h a a "" => 2
        HGETALL h => ["b", "4444"]
        HKEYS h => ["b"]
        HVALS h => ["4444"]
        HGETDEL h FIELDS 3 b b z => ["4444", nil, nil]
        log: HDEL h b
        EXISTS h => 0
        HGETALL h => []
        HDEL h a => 0
        EXISTS h => 0
        "#,
    );
}

#[test]
fn a_small_hash_keeps_the_order_of_arrival() {
    check(
        r#"
        HSET h c 1 a 2 b 3 => 3
        HSET h a longer => 0
        HGETALL h => ["c", "1", "a", "longer", "b", "3"]
        HSCAN h 0 COUNT 1 NOVALUES => ["0", ["c", "a", "b"]]
        "#,
    );
}

#[test]
fn sums_keep_their_deadline_and_a_failed_one_changes_nothing() {
    check_both(
        r#"
        HINCRBYFLOAT h f inf => ERR value is NaN or Infinity
        EXISTS h => 0
        HINCRBY h n -9223372036854775808 => -9223372036854775808
        HINCRBY h n -1 => ERR increment or decrement would overflow
        HINCRBYFLOAT h f 0.1 => "0.1"
        log: HSET h f 0.1
        HINCRBY h f 1 => ERR hash value is not an integer
        HEXPIRE h 10 FIELDS 2 n f => [1, 1]
        HINCRBY h n 8 => -9223372036854775800
        HINCRBYFLOAT h f 0.2 => "0.3"
        log: MULTI; HSET h f 0.3; HPEXPIREAT h 1000010000 FIELDS 1 f; EXEC
        HTTL h FIELDS 2 n f => [10, 10]
        HSET h f x => 0
        HINCRBYFLOAT h f 1 => ERR hash value is not a float
        HTTL h FIELDS 2 n f => [10, -1]
        "#,
    );
}

#[test]
fn deadlines_are_logged_as_absolute_times_for_the_fields_that_took_them() {
    check_both(
        r#"
        HEXPIRE h 10 FIELDS 1 a => [-2]
        HSET h a 1 b 2 c 3 => 3
        HPEXPIRE h 1001 FIELDS 2 a z => [1, -2]
        log: HPEXPIREAT h 1000001001 FIELDS 1 a
        HTTL h FIELDS 3 a b z => [2, -1, -2]
        HEXPIRETIME h FIELDS 1 a => [1000002]
        HEXPIRE h 5 GT FIELDS 2 a b => [1, 0]
        HEXPIRE h 9 FIELDS 2 a b LT => [0, 1]
        log: HPEXPIREAT h 1000009000 FIELDS 1 b
        HPERSIST h FIELDS 3 b c z => [1, -1, -2]
        log: HPERSIST h FIELDS 1 b
        HEXPIRE h 0 NX FIELDS 3 a b b => [0, 2, -2]
        log: HDEL h b
        HGETEX h PX 7 FIELDS 2 c z => ["3", nil]
        log: HPEXPIREAT h 1000000007 FIELDS 1 c
        HGETEX h PERSIST FIELDS 1 c => ["3"]
        log: HPERSIST h FIELDS 1 c
        HGETEX h FIELDS 1 a => ["1"]
        log:
        "#,
    );
}

#[test]
fn hsetex_is_logged_in_older_commands() {
    check_both(
        r#"
        HSETEX h FXX FIELDS 1 a 1 => 0
        EXISTS h => 0
        HSETEX h FNX EX 10 FIELDS 2 a 1 b 2 => 1
        log: MULTI; HSET h a 1 b 2; HPEXPIREAT h 1000010000 FIELDS 2 a b; EXEC
        HSETEX h FNX FIELDS 2 c 1 b 2 => 0
        HSETEX h KEEPTTL FIELDS 2 a 3 c 4 => 1
        log: MULTI; HSET h a 3 c 4; HPEXPIREAT h 1000010000 FIELDS 1 a; EXEC
        HSETEX h FIELDS 1 b 5 => 1
        HTTL h FIELDS 3 a b c => [10, -1, -1]
        HSETEX gone EXAT 1 FIELDS 1 a 1 => 1
        EXISTS gone => 0
        "#,
    );
}

#[test]
fn bad_arguments_come_after_a_wrong_type() {
    check(
        r#"
        SET s 1 => OK
        HEXPIRE s x y z w => WRONGTYPE...
        HSETEX s x y z w => ERR unknown argument: x
        HEXPIRE h -1 FIELDS 1 a => ERR invalid expire time, must be >= 0
        HPEXPIREAT h 70368744177664 FIELDS 1 a => ERR invalid expire time in 'hpexpireat' command
        HEXPIRE h 1 NX XX FIELDS 1 a => ERR Multiple condition flags specified
        HEXPIRE h 1 FIELDS 2 a => ERR wrong number of arguments
        HTTL h FIELDS 9223372036854775807 a => ERR The `numfields` parameter must match...
        HSETEX h FIELDS 9223372036854775807 a 1 => ERR invalid number of fields
        HGETEX h FIELDS 1 a EX => ERR missing expire time
        "#,
    );
}

#[test]
fn a_command_that_meets_an_expired_field_logs_its_removal_first() {
    check(
        r#"
        HSETEX h PX 10 FIELDS 1 n 5 => 1
        wait 10
        HINCRBY h n 1 => 6
        wait 1
        HINCRBY h n 1 => 1
        log: MULTI; HDEL h n; HINCRBY h n 1; EXEC
        HPEXPIRE h 1 FIELDS 1 n => [1]
        wait 2
        HGET h n => nil
        log: HDEL h n
        EXISTS h => 0
        "#,
    );
}

#[test]
fn a_replica_hides_an_expired_field_until_its_master_removes_it() {
    check(
        r#"
        HSET h a 1 b 2 c 3 => 3
        HPEXPIRE h 9 FIELDS 1 a => [1]
        HPEXPIRE h 5 FIELDS 1 b => [1]
        wait 10
        replica> HGET h a => nil
        replica> HLEN h => 1
        replica> HGETALL h => ["c", "3"]
        replica> HTTL h FIELDS 1 b => [-2]
        replica> HSCAN h 0 => ["0", ["c", "3"]]
        replica> HRANDFIELD h => "c"
        replica> HRANDFIELD h 3 => ["c"]
        replica> HRANDFIELD h -3 => ["c", "c", "c"]
        sweep
        log: HDEL h b a
        HPEXPIRE h 5 FIELDS 1 c => [1]
        wait 6
        replica> HRANDFIELD h => nil
        replica> HRANDFIELD h -3 => []
        "#,
    );
}

#[test]
fn fields_are_swept_wherever_their_hash_has_gone() {
    check(
        r#"
        HSETEX h PX 5 FIELDS 1 a 1 => 1
        HSETEX h PX 50 FIELDS 1 b 1 => 1
        COPY h copy => 1
        RENAME h moved => OK
        HPERSIST copy FIELDS 1 a => [1]
        wait 6
        sweep
        log: HDEL moved a
        wait 50
        sweep
        KEYS * => ["copy"]
        HKEYS copy => ["a"]
        "#,
    );
}

#[test]
fn more_fields_than_one_step_removes_are_hidden_and_then_all_swept() {
    let pairs: String = (0..900).map(|field| format!(" {field} 1")).collect();
    let fill: String =
        (0..6).map(|key| format!("HSETEX {key} PX 5 FIELDS 900{pairs} => 1\n")).collect();
    check(&format!(
        r#"
        {fill}
        HSET 0 last 1 => 1
        wait 6
        HSETNX 1 899 2 => 1
        HRANDFIELD 0 -2 => ["last", "last"]
        HLEN 0 => 1
        sweep
        DBSIZE => 2
        HGETALL 1 => ["899", "2"]
        "#
    ));
}

#[test]
fn random_fields_come_with_their_values_and_within_a_limit() {
    check_both(
        r#"
        HRANDFIELD h => nil
        HSET h a 1 => 1
        HRANDFIELD h 0 => []
        HRANDFIELD h 9223372036854775807 => ["a"]
        HRANDFIELD h -2 WITHVALUES => ["a", "1", "a", "1"]
        HRANDFIELD h -9223372036854775807 => ERR value is out of range
        HRANDFIELD h -100000 WITHVALUES => ERR value is out of range
        HELLO 3 => ...
        HRANDFIELD h 2 WITHVALUES => [["a", "1"]]
        HGETALL h => {"a": "1"}
        "#,
    );
}
