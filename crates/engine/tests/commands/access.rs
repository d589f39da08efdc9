//! Users, and what they may do.

use skerry_protocol::resp::Value;

use crate::transcript::{Lone, check};

#[test]
fn a_password_shuts_out_new_connections_only() {
    check(
        r#"
        AUTH x => ERR AUTH <password> called without any password configured...
        ACL SETUSER default >one >two => OK
        SET a 1 => OK
        new> GET a => NOAUTH Authentication required.
        new> HELLO 3 => NOAUTH HELLO must be called with the client already authenticated...
        new> MULTI && EXEC => NOAUTH Authentication required. EXECABORT Transaction discarded because of: NOAUTH...
        new> HELLO 3 AUTH default three SETNAME me => WRONGPASS invalid username-password pair or user is disabled.
        new> AUTH two && CLIENT GETNAME && GET a => OK nil "1"
        new> AUTH wrong && GET a => WRONGPASS invalid username-password pair or user is disabled. "1"
        new> RESET && GET a => RESET NOAUTH Authentication required.
        new> HELLO 3 AUTH default one => {"server": "redis"...
        ACL SETUSER default <one off => OK
        other> AUTH two => WRONGPASS...
        ACL SETUSER default on nopass => OK
        other> GET a => "1"
        "#,
    );
}

#[test]
fn a_user_is_held_to_its_commands_keys_and_channels() {
    check(
        r#"
        ACL SETUSER ann on >pw +@string +publish +acl|whoami ~a* %R~r* &news (+del ~d*) => OK
        ann> AUTH ann pw && ACL WHOAMI => OK "ann"
        ann> SET a 1 && GET r && DEL d && PUBLISH news x => OK nil 0 0
        ann> SET r 1 => NOPERM No permissions to access a key
        ann> MSET a 2 b 2 => NOPERM No permissions to access a key
        ann> DEL a => NOPERM No permissions to access a key
        ann> PUBLISH other x => NOPERM No permissions to access a channel
        ann> ACL USERS => NOPERM User ann has no permissions to run the 'acl|users' command
        GET a => "1"
        ACL DRYRUN ann SET r 1 => "User ann has no permissions to access the \'r\' key"
        ACL LOG 1 => [["count", 1, "reason", "command", "context", "toplevel", "object", "acl|users", "username", "ann"...
        ACL SETUSER ann +@all nonsense => ERR Error in ACL SETUSER modifier 'nonsense': Syntax error
        ann> PING => NOPERM...
        CLIENT KILL USER bob => ERR No such user 'bob'
        CLIENT KILL USER ann => 1
        ann> => (closed)
        "#,
    );
}

#[test]
fn a_transaction_is_checked_as_it_is_queued_and_again_as_it_runs() {
    check(
        r#"
        ACL SETUSER ann on nopass +@all ~a ~b => OK
        ann> AUTH ann x && MULTI && SET a 1 && SET c 1 => OK OK QUEUED NOPERM No permissions to access a key
        ann> EXEC => EXECABORT Transaction discarded because of previous errors.
        ann> MULTI && SET a 1 && SET b 1 => OK QUEUED QUEUED
        ACL SETUSER ann resetkeys ~a => OK
        ann> EXEC => [OK, NOPERM ACLs rules changed between the moment the transaction was accumulated...
        log: SET a 1
        "#,
    );
}

#[test]
fn a_script_and_a_sort_reach_no_further_than_their_caller() {
    check(
        r##"
        ACL SETUSER ann on nopass +@all -del ~a => OK
        FUNCTION LOAD "#!lua name=l\nredis.register_function('f', function() return redis.call('get', 'b') end)" => "l"
        RPUSH a 2 1 && SET b secret => 2 OK
        ann> AUTH ann x => OK
        ann> EVAL "return 1" 1 b => NOPERM No permissions to access a key
        ann> EVAL "return redis.call('get', 'b')" 0 => ERR ACL failure in script: No permissions to access a key...
        ann> EVAL "return redis.pcall('del', 'a')" 1 a => ERR ACL failure in script: User ann has no permissions to run the 'del' command
        ann> FCALL f 0 => ERR ACL failure in script...
        ann> EVAL "return {redis.acl_check_cmd('get', 'a'), redis.acl_check_cmd('get', 'b')}" 0 => [1, nil]
        ACL LOG 1 => [["count", 2, "reason", "key", "context", "lua", "object", "b"...
        ann> SORT a BY nosort GET # => ["2", "1"]
        ann> SORT a BY w* => ERR BY option of SORT denied due to insufficient ACL permissions.
        ann> EVAL "return redis.call('sort', 'a', 'get', '*')" 0 => ERR GET option of SORT denied...
        ann> SORT a STORE b => NOPERM No permissions to access a key
        ACL SETUSER ann %R~* => OK
        ann> SORT a GET x* => [nil, nil]
        "##,
    );
}

#[test]
fn what_is_withdrawn_is_withdrawn_from_those_who_wait() {
    check(
        r#"
        ACL SETUSER ann on nopass +@all ~* &a &b* => OK
        blocked> AUTH ann x && BLPOP list 0 => OK (blocked)
        next> BLPOP list 0 => (blocked)
        channel> AUTH ann x && SUBSCRIBE a => OK ["subscribe", "a", 1]
        pattern> AUTH ann x && PSUBSCRIBE b* => OK ["psubscribe", "b*", 1]
        monitor> AUTH ann x && MONITOR => OK OK
        ACL SETUSER ann resetkeys resetchannels &a &b? -monitor => OK
        RPUSH list x && PUBLISH a 1 && PUBLISH bb 1 => 1 1 0
        blocked> => NOPERM No permissions to access a key
        next> => ["list", "x"]
        channel> => ["message", "a", "1"]
        pattern> => (closed)
        monitor> => (closed)
        blocked> ACL DELUSER ann nobody && PING => 1 (closed)
        channel> => (closed)
        ACL DELUSER default => ERR The 'default' user cannot be removed
        "#,
    );
}

#[test]
fn a_masters_log_is_not_checked() {
    check(
        r#"
        replica> ACL SETUSER default -@write resetkeys => OK
        SET a 1 => OK
        replica> GET a => NOPERM No permissions to access a key
        replica> ACL SETUSER default +@all allkeys && GET a => OK "1"
        "#,
    );
}

#[test]
fn no_password_is_shown_again() {
    let mut lone = Lone::new();
    lone.engine.services.limits.slow_from = Some(Default::default());
    let mut shown = String::new();
    for request in [
        "ACL SETUSER ann on >hunter2 +@all",
        "ACL SETUSER ann <hunter22",
        "ACL SETUSER ann #hunter2",
        "ACL SETUSER ann (>hunter2)",
        "ACL DRYRUN ann AUTH hunter2",
        "CONFIG SET user ann on >hunter2",
        "CONFIG SET requirepass hunter2 cluster-secret hunter2 TLS-KEY-FILE-PASS hunter2",
        "AUTH ann hunter22",
        "HELLO 3 AUTH ann hunter22",
        "AUTH ann hunter2",
        "ACL LIST",
        "ACL GETUSER ann",
        "ACL LOG",
        "SLOWLOG GET 100",
    ] {
        flatten(&lone.ask(&Vec::from_iter(request.split(' '))), &mut shown);
    }
    assert!(shown.contains("(redacted)") && !shown.contains("hunter2"), "{shown}");
}

fn flatten(value: &Value, text: &mut String) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| flatten(item, text)),
        Value::Bulk(bytes) => text.push_str(&String::from_utf8_lossy(bytes)),
        other => text.push_str(&format!("{other:?}")),
    }
}
