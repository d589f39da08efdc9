use crate::transcript::{check, check_unpacked};

/// With all the entries in one chunk, and with two to a chunk.
#[track_caller]
fn check_both(transcript: &str) {
    check(transcript);
    check_unpacked(transcript);
}

/// A transcript that begins with five entries in `s`, which group `g` has yet to read.
fn after_five(transcript: &str) -> String {
    let add = |n| format!("XADD s {n} n {n} => \"{n}-0\"\n");
    (1..=5).map(add).collect::<String>() + "XGROUP CREATE s g 0 => OK\n" + transcript
}

#[test]
fn ids_rise_and_are_logged_as_they_were_chosen() {
    check_both(
        r#"
        XADD s NOMKSTREAM * a 1 => nil
        XADD s 0 a 1 => ERR The ID specified in XADD must be greater than 0-0
        XADD s * a 1 b => ERR wrong number of arguments for 'xadd' command
        XADD s 1-x a 1 => ERR Invalid stream ID...
        EXISTS s => 0
        XADD s 0-* a 1 => "0-1"
        log: XADD s 0-1 a 1
        XADD s * a 1 => "1000000000-0"
        XADD s * b 2 c 3 => "1000000000-1"
        log: XADD s 1000000000-1 b 2 c 3
        XADD s 5-* a 1 => ERR The ID specified in XADD is equal or smaller...
        XADD s 2000000000-18446744073709551615 a 1 => "2000000000-18446744073709551615"
        XADD s 2000000000-* a 1 => ERR The ID specified in XADD is equal or smaller...
        XADD s * a 1 => "2000000001-0"
        XSETID s 18446744073709551615-18446744073709551615 => OK
        XADD s * a 1 => ERR The stream has exhausted the last possible ID...
        XLEN s => 5
        SET k v => OK
        XADD k * a 1 => WRONGTYPE...
        "#,
    );
}

#[test]
fn ranges_are_read_in_both_directions_around_deletions() {
    check_both(&after_five(
        r#"
        XADD s 5-1 other x n y => "5-1"
        XDEL s 3 4 bad => ERR Invalid stream ID...
        XDEL s 3 4 4 9 => 2
        XRANGE s (1 5 => [["2-0", ["n", "2"]], ["5-0", ["n", "5"]], ["5-1", ["other", "x", "n", "y"]]]
        XREVRANGE s (5-1 - COUNT 2 => [["5-0", ["n", "5"]], ["2-0", ["n", "2"]]]
        XRANGE s 3 4 => []
        XRANGE s + - => []
        XRANGE s - + COUNT 0 => nil
        XRANGE s - (0-0 => ERR invalid end ID for the interval
        XRANGE missing - + => []
        "#,
    ));
}

#[test]
fn a_stream_outlives_its_last_entry() {
    check_both(&after_five(
        r#"
        XSETID s 4 => ERR The ID specified in XSETID is smaller than the target stream top item
        XSETID s 9 ENTRIESADDED 4 => ERR The entries_added specified in XSETID is smaller...
        XDEL s 5 => 1
        XTRIM s MINID 3 => 2
        XTRIM s MAXLEN 0 => 2
        TYPE s => stream
        XADD s 5 a 1 => ERR The ID specified in XADD is equal or smaller...
        XSETID s 4 => ERR The ID specified in XSETID is smaller than current max_deleted_entry_id
        XINFO STREAM s => ["length", 0, "radix-tree-keys", 0, "radix-tree-nodes", 1, "last-generated-id", "5-0", "max-deleted-entry-id", "5-0", "entries-added", 5, "recorded-first-entry-id", "0-0", "groups", 1, "first-entry", nil, "last-entry", nil]
        "#,
    ));
}

#[test]
fn an_approximate_trim_takes_whole_chunks_and_is_logged_exactly() {
    check_unpacked(&after_five(
        r#"
        XTRIM s MAXLEN ~ 4 => 0
        log:
        XTRIM s MAXLEN 0 LIMIT 3 => ERR syntax error, LIMIT cannot be used without the special ~ option
        XTRIM s MAXLEN ~ 0 LIMIT 3 => 2
        log: XTRIM s MAXLEN = 3
        XADD s MINID ~ 6 6 n 6 => "6-0"
        log: XADD s MAXLEN = 2 6-0 n 6
        XADD s MAXLEN ~ 2 7 n 7 => "7-0"
        log: XADD s 7-0 n 7
        XADD s MAXLEN 2 8 n 8 => "8-0"
        XLEN s => 2
        "#,
    ));
}

#[test]
fn several_streams_are_read_after_their_ids() {
    check_both(&after_five(
        r#"
        XREAD COUNT 1 STREAMS s missing s 2 0 + => [["s", [["3-0", ["n", "3"]]]], ["s", [["5-0", ["n", "5"]]]]]
        XREAD STREAMS s s $ 5 => nil
        XREAD STREAMS s s 0 bad => ERR Invalid stream ID...
        XREAD STREAMS s s 0 => ERR Unbalanced 'xread' list of streams...
        XDEL s 5 => 1
        HELLO 3 => {...
        XREAD STREAMS s + => {"s": [["4-0", ["n", "4"]]]}
        COMMAND GETKEYS XREADGROUP GROUP streams streams NOACK COUNT 1 STREAMS a b 0 0 => ["a", "b"]
        "#,
    ));
}

#[test]
fn a_waiting_reader_gets_what_is_added_after_it_began() {
    check(
        r#"
        XADD s 1 n 1 => "1-0"
        a> XREAD BLOCK 0 STREAMS t s $ $ => (blocked)
        b> XREAD BLOCK 50 STREAMS s 9 => (blocked)
        DEL s => 1
        a> => (blocked)
        XADD s 2 n 2 => "2-0"
        a> => [["s", [["2-0", ["n", "2"]]]]]
        b> => (blocked)
        wait 50
        b> => nil
        MULTI => OK
        XREAD BLOCK 0 STREAMS s $ => QUEUED
        EXEC => [nil]
        "#,
    );
}

#[test]
fn waiting_consumers_are_served_in_turn_and_told_when_their_group_goes() {
    check(
        r#"
        XGROUP CREATE s g $ MKSTREAM => OK
        a> XREADGROUP GROUP g a BLOCK 0 STREAMS s > => (blocked)
        log: XGROUP CREATECONSUMER s g a
        b> XREADGROUP GROUP g b BLOCK 0 STREAMS s > => (blocked)
        XADD s 1 n 1 => "1-0"
        a> => [["s", [["1-0", ["n", "1"]]]]]
        b> => (blocked)
        XGROUP DESTROY s g => 1
        b> => NOGROUP...
        "#,
    );
}

#[test]
fn deliveries_reach_the_replica_with_their_times_and_counts() {
    check_both(&after_five(
        r#"
        XREADGROUP GROUP g a COUNT 1 STREAMS s > => [["s", [["1-0", ["n", "1"]]]]]
        log: MULTI; XCLAIM s g a 0 1-0 TIME 1000000000 RETRYCOUNT 1 FORCE JUSTID; XGROUP SETID s g 1-0 ENTRIESREAD 1; EXEC
        XREADGROUP GROUP g b NOACK COUNT 1 STREAMS s > => [["s", [["2-0", ["n", "2"]]]]]
        log: MULTI; XGROUP CREATECONSUMER s g b; XGROUP SETID s g 2-0 ENTRIESREAD 2; EXEC
        XREADGROUP GROUP g a COUNT 2 STREAMS s > => [["s", [["3-0"...
        XACK s g 3 3 2 => 1
        XDEL s 4 => 1
        wait 10
        XREADGROUP GROUP g a STREAMS s 0 => [["s", [["1-0", ["n", "1"]], ["4-0", nil]]]]
        wait 5
        replica> XPENDING s g - + 10 => [["1-0", "a", 5, 2], ["4-0", "a", 15, 1]]
        XPENDING s g IDLE 6 - + 10 a => [["4-0", "a", 15, 1]]
        XPENDING s g => [2, "1-0", "4-0", [["a", "2"]]]
        XINFO CONSUMERS s g => [["name", "a", "pending", 2, "idle", 5, "inactive", 15], ["name", "b", "pending", 0, "idle", 15, "inactive", -1]]
        XGROUP DELCONSUMER s g a => 2
        XPENDING s g => [0, nil, nil, nil]
        "#,
    ));
}

#[test]
fn a_fault_in_a_later_stream_leaves_the_earlier_unread() {
    check(&after_five(
        r#"
        XREADGROUP GROUP g a STREAMS s missing > > => NOGROUP No such key 'missing'...
        XREADGROUP GROUP g a STREAMS s s > $ => ERR The $ ID is meaningless...
        XINFO GROUPS s => [["name", "g", "consumers", 0, "pending", 0, "last-delivered-id", "0-0", "entries-read", nil, "lag", 5]]
        "#,
    ));
}

#[test]
fn idle_entries_are_claimed_and_deleted_ones_are_given_up() {
    check_both(&after_five(
        r#"
        XREADGROUP GROUP g a COUNT 4 STREAMS s > => [["s"...
        XCLAIM s g b 10 1 => []
        log: XGROUP CREATECONSUMER s g b
        wait 10
        XCLAIM s g b 10 1 5 => [["1-0", ["n", "1"]]]
        log: XCLAIM s g b 0 1-0 TIME 1000000010 RETRYCOUNT 2 FORCE JUSTID
        XCLAIM s g b 10 5 FORCE JUSTID IDLE 3 RETRYCOUNT 7 LASTID 5 => ["5-0"]
        XCLAIM s g b 0 1 IDLE => ERR Unrecognized XCLAIM option 'IDLE'
        XDEL s 2 => 1
        XAUTOCLAIM s g c 10 - COUNT 2 JUSTID => ["4-0", ["3-0"], ["2-0"]]
        log: MULTI; XCLAIM s g c 0 3-0 TIME 1000000010 RETRYCOUNT 1 FORCE JUSTID; XACK s g 2-0; EXEC
        XAUTOCLAIM s g c 10 4 => ["0-0", [["4-0", ["n", "4"]]], []]
        replica> XPENDING s g - + 9 => [["1-0", "b", 0, 2], ["3-0", "c", 0, 1], ["4-0", "c", 0, 2], ["5-0", "b", 3, 7]]
        "#,
    ));
}

#[test]
fn lag_is_unknown_while_a_deletion_lies_ahead() {
    let group = |last: u8, read: &str, lag: &str| {
        let start = r#"XINFO GROUPS s => [["name", "g", "consumers", 1, "pending", 0"#;
        format!(
            r#"{start}, "last-delivered-id", "{last}-0", "entries-read", {read}, "lag", {lag}]]"#
        )
    };
    let read = |count: u8| format!("XREADGROUP GROUP g a NOACK COUNT {count} STREAMS s > => [[...");
    let steps = [
        read(1),
        group(1, "1", "4"),
        "XDEL s 3 => 1".to_owned(),
        group(1, "1", "nil"),
        read(1),
        group(2, "nil", "nil"),
        read(2),
        group(5, "5", "0"),
        "XGROUP SETID s g 4 ENTRIESREAD 99 => OK".to_owned(),
        group(4, "5", "0"),
        read(1),
        group(5, "6", "-1"),
    ];
    check_both(&after_five(&steps.join("\n")));
}

#[test]
fn only_a_change_of_entries_spoils_a_watch() {
    check(&after_five(
        r#"
        WATCH s t => OK
        b> XREADGROUP GROUP g a COUNT 1 STREAMS s > => [["s"...
        b> XACK s g 1 => 1
        b> XGROUP CREATE s h $ => OK
        MULTI => OK
        EXEC => []
        WATCH s t => OK
        b> XGROUP CREATE t h $ MKSTREAM => OK
        MULTI => OK
        EXEC => nil
        "#,
    ));
}
