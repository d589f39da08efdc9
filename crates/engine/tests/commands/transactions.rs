use crate::transcript::{check, check_unpacked};

#[test]
fn an_error_at_run_time_leaves_the_other_commands_to_run() {
    check_unpacked(
        r#"
        MULTI => OK
        MULTI => ERR MULTI calls can not be nested
        SET a x => QUEUED
        INCR a => QUEUED
        SELECT 2 => QUEUED
        SET b y EX 1 => QUEUED
        other> GET a => nil
        EXEC => [OK, ERR value is not an integer or out of range, OK, OK]
        log: MULTI; SET a x; SELECT 2; SET b y PXAT 1000001000; EXEC
        EXEC => ERR EXEC without MULTI
        "#,
    );
}

#[test]
fn an_error_at_queueing_time_aborts_the_transaction() {
    check(
        r#"
        MULTI => OK
        SET a 1 => QUEUED
        GET => ERR wrong number of arguments for 'get' command
        EXEC => EXECABORT Transaction discarded because of previous errors.
        EXISTS a => 0
        replica> MULTI => OK
        replica> SET a 1 => READONLY
        replica> EXEC => EXECABORT...
        "#,
    );
}

#[test]
fn any_change_to_a_watched_key_stops_the_transaction() {
    for change in ["SET a 2 => OK", "EXPIRE a 9 => 1", "FLUSHALL => OK", "SWAPDB 0 1 => OK"] {
        check(&format!(
            "SET a 1 => OK\nWATCH a => OK\nother> {change}\nMULTI => OK\nEXEC => nil
             MULTI => OK\nEXEC => []"
        ));
    }
}

#[test]
fn expiry_is_a_change_only_if_it_comes_after_the_watch() {
    check(
        r#"
        SET early 1 PX 1 => OK
        SET late 1 PX 50 => OK
        wait 10
        WATCH early missing => OK
        other> FLUSHDB now => ERR syntax error
        other> DEL missing => 0
        MULTI => OK
        EXEC => []
        WATCH late => OK
        wait 100
        MULTI => OK
        EXEC => nil
        "#,
    );
}
