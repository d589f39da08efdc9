use crate::transcript::check;

#[test]
fn clients_are_served_in_the_order_in_which_they_came() {
    check(
        r#"
        first> BLPOP other q q 0 => (blocked)
        second> BRPOP q 0 => (blocked)
        third> BLPOP q 0 => (blocked)
        RPUSH q a b => 2
        log: RPUSH q a b; LPOP q; RPOP q
        third> => (blocked)
        second> => ["q", "b"]
        first> => ["q", "a"]
        RPUSH other x => 1
        LLEN other => 1
        "#,
    );
}

#[test]
fn a_wait_ends_at_its_deadline_and_later_requests_follow() {
    check(
        r#"
        waiter> BLPOP q 0.05 => (blocked)
        waiter> PING => (blocked)
        wait 49
        waiter> => (blocked)
        wait 1
        waiter> => nil PONG
        RPUSH q a => 1
        log: RPUSH q a
        "#,
    );
}

#[test]
fn a_transaction_neither_waits_nor_is_interrupted() {
    check(
        r#"
        waiter> BLPOP q 0 => (blocked)
        MULTI => OK
        BLPOP q 0 => QUEUED
        BLMOVE q r LEFT LEFT 0 => QUEUED
        RPUSH q a => QUEUED
        DEL q => QUEUED
        SET q text => QUEUED
        EXEC => [nil, nil, 1, 1, OK]
        waiter> => (blocked)
        RPUSH r b => 1
        RENAME r q => OK
        waiter> => ["q", "b"]
        "#,
    );
}

#[test]
fn a_move_wakes_the_clients_of_its_target_or_fails_without_loss() {
    check(
        r#"
        SET text x => OK
        failing> BLMOVE a text LEFT LEFT 0 => (blocked)
        mover> BLMOVE a b LEFT LEFT 0 => (blocked)
        taker> BLPOP b 0 => (blocked)
        RPUSH a job => 1
        log: RPUSH a job; LMOVE a b LEFT LEFT; LPOP b
        failing> => WRONGTYPE...
        mover> => "job"
        taker> => ["b", "job"]
        "#,
    );
}

#[test]
fn a_client_waits_in_its_own_database() {
    check(
        r#"
        waiter> SELECT 1 => OK
        waiter> BLPOP q 0 => (blocked)
        RPUSH q a => 1
        waiter> => (blocked)
        SWAPDB 0 1 => OK
        log: SWAPDB 0 1; SELECT 1; LPOP q
        waiter> => ["q", "a"]
        "#,
    );
}

#[test]
fn a_client_that_was_killed_is_handed_nothing() {
    check(
        r#"
        waiter> BLPOP q 0 => (blocked)
        CLIENT KILL 127.0.0.1:1 => OK
        RPUSH q a => 1
        LLEN q => 1
        waiter> => (closed)
        "#,
    );
}

#[test]
fn a_reply_that_was_declined_stays_unsent_after_a_wait() {
    check(
        r#"
        waiter> CLIENT REPLY SKIP =>
        waiter> BLPOP q 0 => (blocked)
        RPUSH q a => 1
        waiter> PING => PONG
        waiter> CLIENT REPLY OFF =>
        waiter> BLPOP q 1 => (blocked)
        wait 1000
        waiter> CLIENT REPLY ON => OK
        "#,
    );
}
