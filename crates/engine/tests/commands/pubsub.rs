use crate::transcript::{check, check_with};

#[test]
fn a_message_reaches_channels_and_patterns_here_and_on_the_replica() {
    check(
        r#"
        a> SUBSCRIBE news news sport => ["subscribe", "news", 1] ["subscribe", "news", 1] ["subscribe", "sport", 2]
        a> PSUBSCRIBE n* => ["psubscribe", "n*", 3]
        replica> SUBSCRIBE news => ["subscribe", "news", 1]
        PUBLISH news hello => 2
        log: PUBLISH news hello
        a> => ["message", "news", "hello"] ["pmessage", "n*", "news", "hello"]
        replica> => ["message", "news", "hello"]
        PUBSUB CHANNELS s* => ["sport"]
        PUBSUB NUMSUB news none => ["news", 1, "none", 0]
        PUBSUB NUMPAT => 1
        a> UNSUBSCRIBE => ["unsubscribe", "news", 2] ["unsubscribe", "sport", 1]
        a> UNSUBSCRIBE => ["unsubscribe", nil, 1]
        a> PUNSUBSCRIBE x n* => ["punsubscribe", "x", 1] ["punsubscribe", "n*", 0]
        PUBLISH news again => 0
        PUBSUB CHANNELS => []
        "#,
    );
}

#[test]
fn sharded_channels_have_names_and_counts_of_their_own() {
    check(
        r#"
        a> PSUBSCRIBE * => ["psubscribe", "*", 1]
        a> SSUBSCRIBE news => ["ssubscribe", "news", 1]
        replica> SSUBSCRIBE news => ["ssubscribe", "news", 1]
        SPUBLISH news hello => 1
        log: SPUBLISH news hello
        a> => ["smessage", "news", "hello"]
        replica> => ["smessage", "news", "hello"]
        PUBSUB CHANNELS => []
        PUBSUB SHARDCHANNELS => ["news"]
        PUBSUB SHARDNUMSUB news => ["news", 1]
        a> SUNSUBSCRIBE => ["sunsubscribe", "news", 0]
        "#,
    );
}

#[test]
fn a_resp2_subscriber_may_only_subscribe_ping_and_leave() {
    check(
        r#"
        SUBSCRIBE a => ["subscribe", "a", 1]
        GET a => ERR Can't execute 'get': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are allowed in this context
        PING => ["pong", ""]
        PING x => ["pong", "x"]
        other> CLIENT LIST TYPE pubsub => "id=1 addr=127.0.0.1:1 laddr=127.0.0.1:6379 name= age=0 idle=0 flags=P db=0 sub=1 psub=0 ssub=0 ...
        RESET => RESET
        PING => PONG
        PUBLISH a lost => 0
        SUBSCRIBE a => ["subscribe", "a", 1]
        other> CLIENT KILL TYPE pubsub => 1
        "#,
    );
}

#[test]
fn a_message_to_oneself_follows_the_whole_reply() {
    check(
        r#"
        HELLO 3 => {...
        SUBSCRIBE a => >["subscribe", "a", 1]
        PING => PONG
        MULTI => OK
        PUBLISH a hello => QUEUED
        SET k v => QUEUED
        EXEC => [1, OK] >["message", "a", "hello"]
        log: MULTI; PUBLISH a hello; SET k v; EXEC
        "#,
    );
}

#[test]
fn the_channel_of_the_log_is_closed_to_clients() {
    check(
        r#"
        PUBLISH "\x00skerry" "epoch 9" => ERR this channel is reserved
        log:
        SUBSCRIBE a "\x00skerry" => ERR this channel is reserved
        PING => PONG
        "#,
    );
}

#[test]
fn a_renamed_key_is_new_even_in_the_place_of_another() {
    check_with(
        |engine| engine.services.limits.keyspace_events = "Kgn".parse().unwrap(),
        r#"
        MSET a 1 b 2 => OK
        ear> PSUBSCRIBE * => ["psubscribe", "*", 1]
        RENAME a b => OK
        ear> => ["pmessage", "*", "__keyspace@0__:b", "new"] ["pmessage", "*", "__keyspace@0__:a", "rename_from"] ["pmessage", "*", "__keyspace@0__:b", "rename_to"]
        "#,
    );
}

#[test]
fn changes_of_the_chosen_classes_are_published() {
    check_with(
        |engine| engine.services.limits.keyspace_events = "Egxnm".parse().unwrap(),
        r#"
        a> PSUBSCRIBE * => ["psubscribe", "*", 1]
        SET k v => OK
        a> => ["pmessage", "*", "__keyevent@0__:new", "k"]
        PEXPIRE k 5 => 1
        log: PEXPIREAT k 1000000005
        a> => ["pmessage", "*", "__keyevent@0__:expire", "k"]
        wait 10
        sweep
        GET k => nil
        a> => ["pmessage", "*", "__keyevent@0__:expired", "k"] ["pmessage", "*", "__keyevent@0__:keymiss", "k"]
        "#,
    );
    check_with(
        |engine| engine.services.limits.keyspace_events = "KEA".parse().unwrap(),
        r#"
        replica> SUBSCRIBE __keyspace@2__:k __keyevent@2__:set => ["subscribe"...
        SELECT 2 => OK
        SET k v => OK
        replica> => ["message", "__keyspace@2__:k", "set"] ["message", "__keyevent@2__:set", "k"]
        "#,
    );
}
