use crate::transcript::{check, check_with};

#[test]
fn a_reader_is_told_once_of_a_write_an_expiry_or_a_flush() {
    check(
        r#"
        HELLO 3 => {...
        CLIENT TRACKING ON => OK
        MGET a b => [nil, nil]
        other> SET a 1 => OK
        other> SET a 2 PX 5 => OK
        => >["invalidate", ["a"]]
        GET a => "2"
        wait 10
        sweep
        => >["invalidate", ["a"]]
        other> FLUSHALL => OK
        other> SET b 1 => OK
        => >["invalidate", nil]
        GET b => "1"
        other> SWAPDB 0 1 => OK
        => >["invalidate", nil]
        GET b => nil
        RESET => RESET
        other> SET b 1 => OK
        CLIENT GETREDIR => -1
        "#,
    );
}

#[test]
fn a_key_that_expires_as_it_is_read_stays_tracked() {
    check(
        r#"
        HELLO 3 => {...
        SET a 1 PX 5 => OK
        CLIENT TRACKING ON NOLOOP => OK
        GET a => "1"
        wait 10
        GET a => nil >["invalidate", ["a"]]
        other> SET a 2 => OK
        GET a => >["invalidate", ["a"]] "2"
        SET a 3 => OK
        "#,
    );
}

#[test]
fn a_replica_tells_of_its_masters_writes() {
    check(
        r#"
        replica> HELLO 3 => {...
        replica> CLIENT TRACKING ON => OK
        replica> GET a => nil
        SET a 1 => OK
        replica> => >["invalidate", ["a"]]
        "#,
    );
}

#[test]
fn caching_covers_one_command_or_one_transaction() {
    check(
        r#"
        HELLO 3 => {...
        CLIENT TRACKING ON OPTIN => OK
        CLIENT CACHING NO => ERR CLIENT CACHING NO is only valid when tracking is enabled in OPTOUT mode.
        CLIENT CACHING YES => OK
        MULTI => OK
        GET a => QUEUED
        GET b => QUEUED
        EXEC => [nil, nil]
        GET c => nil
        MSET c 1 a 1 b 1 => OK >["invalidate", ["a"]] >["invalidate", ["b"]]
        CLIENT TRACKING OFF => OK
        CLIENT TRACKING ON OPTOUT => OK
        CLIENT CACHING NO => OK
        GET a => "1"
        CLIENT CACHING NO => OK
        GET => ERR wrong number...
        GET b => "1"
        DEL a b => 2 >["invalidate", ["b"]]
        "#,
    );
}

#[test]
fn a_broadcast_names_the_keys_of_each_prefix_together() {
    check(
        r#"
        HELLO 3 => {...
        CLIENT TRACKING ON BCAST PREFIX ab PREFIX a => ERR Prefix 'ab' overlaps with another provided prefix 'a'...
        CLIENT TRACKING ON BCAST PREFIX a: => OK
        CLIENT TRACKING ON BCAST PREFIX a:1 => ERR Prefix 'a:1' overlaps with an existing prefix 'a:'...
        CLIENT TRACKING ON => ERR You can't switch BCAST mode...
        CLIENT TRACKING ON BCAST PREFIX b: NOLOOP => OK
        CLIENT TRACKINGINFO => {"flags": ~["on", "bcast", "noloop"], "redirect": 0, "prefixes": ["a:", "b:"]}
        SET a:0 mine => OK
        other> MSET a:2 x b:1 x c:1 x a:1 x => OK
        => >["invalidate", ["a:1", "a:2"]] >["invalidate", ["b:1"]]
        "#,
    );
}

#[test]
fn invalidations_go_to_a_resp2_subscriber_until_it_leaves() {
    check(
        r#"
        ear> SUBSCRIBE __redis__:invalidate => ["subscribe"...
        HELLO 3 => {...
        CLIENT TRACKING ON REDIRECT 9 => ERR The client ID you want redirect to does not exist
        CLIENT TRACKING ON REDIRECT 1 => OK
        MGET a b => [nil, nil]
        SET a 1 => OK
        ear> QUIT => ["message", "__redis__:invalidate", ["a"]] OK (closed)
        SET b 1 => OK >["tracking-redir-broken", 1]
        CLIENT TRACKINGINFO => {"flags": ~["on", "broken_redirect"], "redirect": 1, "prefixes": []}
        "#,
    );
}

#[test]
fn a_key_that_the_table_has_no_room_for_is_invalidated() {
    check_with(
        |engine| engine.services.limits.tracked_keys = 1,
        r#"
        HELLO 3 => {...
        CLIENT TRACKING ON => OK
        GET a => nil
        GET a => nil
        GET b => nil >["invalidate", ["...
        MSET a 1 b 1 => OK >["invalidate", ["...
        "#,
    );
}

#[test]
fn a_blocked_command_gets_its_reply_before_what_it_invalidates() {
    check(
        r#"
        HELLO 3 => {...
        CLIENT TRACKING ON => OK
        LLEN to => 0
        BLMOVE from to LEFT LEFT 0 => (blocked)
        other> RPUSH from x => 1
        => "x" >["invalidate", ["to"]]
        "#,
    );
}

#[test]
fn a_script_counts_for_the_keys_that_it_reads() {
    check(
        r#"
        HELLO 3 => {...
        CLIENT TRACKING ON => OK
        EVAL_RO "return redis.call('get', 'b')" 2 a b => nil
        MSET a 1 b 1 => OK >["invalidate", ["b"]]
        "#,
    );
}
