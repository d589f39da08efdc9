use crate::transcript::check;

#[test]
fn relative_times_are_logged_as_absolute_ones() {
    check(
        r#"
        SET a 1 EX 10 => OK
        log: SET a 1 PXAT 1000010000
        PEXPIRE a 1499 => 1
        log: PEXPIREAT a 1000001499
        TTL a => 1
        PEXPIRETIME a => 1000001499
        GETEX a PERSIST => "1"
        log: PERSIST a
        TTL a => -1
        EXPIRE a 0 => 1
        log: DEL a
        TTL a => -2
        "#,
    );
}

#[test]
fn conditions_compare_with_the_present_deadline() {
    check(
        r#"
        SET a 1 => OK
        EXPIRE a 10 XX => 0
        EXPIRE a 10 GT => 0
        EXPIRE a 10 LT => 1
        EXPIRE a 20 NX => 0
        EXPIRE a 20 LT => 0
        EXPIRE a 20 XX GT => 1
        EXPIRE a 20 NX GT => ERR NX and XX, GT or LT options at the same time are not compatible
        EXPIRE a 9223372036854775807 => ERR invalid expire time in 'expire' command
        SET a 2 KEEPTTL => OK
        APPEND a 3 => 2
        TTL a => 20
        SET a 4 => OK
        TTL a => -1
        "#,
    );
}

#[test]
fn a_write_to_an_expired_key_is_logged_with_its_removal_as_one() {
    check(
        r#"
        SET n 5 PX 10 => OK
        wait 10
        INCR n => 6
        wait 1
        INCR n => 1
        log: MULTI; DEL n; INCR n; EXEC
        "#,
    );
}

#[test]
fn a_replica_hides_an_expired_key_until_its_master_removes_it() {
    check(
        r#"
        SET a 1 PX 10 => OK
        SET b 1 PX 5 => OK
        replica> GET a => "1"
        wait 11
        replica> GET a => nil
        replica> KEYS * => []
        replica> DBSIZE => 2
        replica> DEL a => READONLY
        sweep
        log: DEL b; DEL a
        replica> DBSIZE => 0
        "#,
    );
}

#[test]
fn expired_keys_are_never_listed() {
    check(
        r#"
        SET a 1 PX 1 => OK
        wait 2
        SCAN 0 => ["0", []]
        SET a 1 PX 1 => OK
        wait 2
        RANDOMKEY => nil
        SET b 1 => OK
        RANDOMKEY => "b"
        "#,
    );
}
