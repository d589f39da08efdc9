use crate::transcript::check;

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
