use crate::transcript::{check, check_with};

#[test]
fn hello_changes_the_protocol_only_if_it_succeeds() {
    check(
        r#"
        HELLO 4 => NOPROTO unsupported protocol version
        HELLO 3 SETNAME "a b" => ERR Client names cannot contain spaces...
        HELLO => ["server", "redis", "version", "7.4.0", "proto", 2, "id", 1, "mode", "standalone"...
        HELLO 3 AUTH default any SETNAME one => {"server": "redis", "version": "7.4.0", "proto": 3...
        CLIENT GETNAME => "one"
        RESET => RESET
        HELLO => ["server"...
        CLIENT GETNAME => nil
        "#,
    );
}

#[test]
fn clients_are_listed_and_killed() {
    check(
        r#"
        CLIENT SETINFO LIB-NAME lib => OK
        other> CLIENT SETNAME victim => OK
        CLIENT LIST ID 2 => "id=2 addr=127.0.0.1:2 laddr=127.0.0.1:6379 name=victim age=0 idle=0...
        CLIENT KILL 127.0.0.1:9 => ERR No such client
        CLIENT KILL TYPE normal => 1
        other> SET a 1 => (closed)
        GET a => nil
        QUIT => OK (closed)
        "#,
    );
}

#[test]
fn command_tells_clients_where_the_keys_are() {
    check(
        r#"
        COMMAND GETKEYS MSET a 1 b 2 => ["a", "b"]
        COMMAND GETKEYS PING => ERR The command has no key arguments
        COMMAND GETKEYSANDFLAGS RENAME a b => [["a", [RW, access, delete]], ["b", [OW, update]]]
        COMMAND INFO get => [["get", 2, [readonly, fast], 1, 1, 1, [@read, @string, @fast], [], ...
        COMMAND INFO rename nope => [["rename", 3, [write], 1, 2, 1...
        COMMAND LIST FILTERBY PATTERN getr* => ["getrange"]
        "#,
    );
}

#[test]
fn a_pause_holds_back_writes_and_expiry_but_not_reads() {
    check(
        r#"
        SET a 1 PX 5 => OK
        CLIENT PAUSE 100 WRITE => OK
        other> SET b 1 => (blocked)
        wait 50
        GET a => nil
        DBSIZE => 1
        wait 50
        other> => OK
        "#,
    );
}

#[test]
fn a_write_in_the_batch_that_ends_a_pause_is_logged() {
    check(
        r#"
        CLIENT PAUSE 100 WRITE => OK
        CLIENT UNPAUSE && SET a 1 => OK OK
        log: SET a 1
        "#,
    );
}

#[test]
fn replies_can_be_turned_off() {
    check(
        r#"
        CLIENT REPLY SKIP =>
        INCR n =>
        INCR n => 2
        CLIENT REPLY OFF =>
        NONSENSE =>
        CLIENT REPLY ON => OK
        "#,
    );
}

#[test]
fn a_monitor_sees_commands_but_no_passwords() {
    check(
        r#"
        monitor> MONITOR => OK
        SET a "x\ny" => OK
        AUTH default secret => OK
        monitor> => 1000000.000000 [0 127.0.0.1:2] "SET" "a" "x\ny" 1000000.000000 [0 127.0.0.1:2] "AUTH" "(redacted)" "(redacted)"
        "#,
    );
}

#[test]
fn slow_commands_are_logged() {
    check_with(
        |engine| engine.services.limits.slow_from = Some(std::time::Duration::ZERO),
        r#"
        SET a 1 => OK
        SLOWLOG GET 1 => [[0, 1000000, 0, ["SET", "a", "1"], "127.0.0.1:1", ""]]
        SLOWLOG LEN => 2
        "#,
    );
}

#[test]
fn an_http_request_runs_nothing() {
    check("POST / => (closed)\nSET a 1 => (closed)\nother> EXISTS a => 0");
}

#[test]
fn the_options_of_a_request_decide_what_it_does_with_its_key() {
    check(
        r#"
        COMMAND GETKEYSANDFLAGS SET k get => [["k", [OW, update]]]
        COMMAND GETKEYSANDFLAGS SET k v GET => [["k", [RW, access, update]]]
        "#,
    );
}
