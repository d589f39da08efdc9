//! The users of a node that is in no cluster.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use tempfile::{NamedTempFile, TempDir};

use super::{NO_AUTH, assert_tight_limits, signed_in};
use crate::harness::{Node, Signal, address, assert_contains, skerry, wait_until};

#[test]
fn a_node_serves_only_those_who_have_its_password() {
    let mut node = Node::start(&["--requirepass", "hunter2"]);
    assert_eq!(node.client().pipeline(&["GET a", "INFO", "SYNC", "SHUTDOWN"]), [NO_AUTH; 4]);
    assert_tight_limits(node.port());
    // The limits are lifted for the very next request.
    let (mut client, large) = (node.client(), format!("SET a {}", "x".repeat(2 << 20)));
    let pipeline = ["AUTH hunter2", &large, "DEL 1 2 3 4 5 6 7 8 9 10 11"];
    assert_eq!(client.pipeline(&pipeline), ["OK", "OK", "0"]);

    let master = address(node.port()).to_string();
    let replica = Node::start(&["--replicaof", &master, "--masterauth", "hunter2"]);
    wait_until("the replica has the key", || replica.client().say("EXISTS a") == "1");

    assert_eq!(client.say("CONFIG SET requirepass hunter3"), "OK");
    assert_eq!(client.say("CONFIG GET requirepass user"), "requirepass hunter3");
    assert_contains(&node.client().say("AUTH hunter2"), "-WRONGPASS");
    assert_eq!(signed_in(node.port(), "hunter3").info("acl_access_denied_auth"), "1");
    assert!(!client.say("INFO everything").contains("hunter"));
    assert!(!node.stop(Signal::TERM).stderr.contains("hunter"));
}

#[test]
fn a_busy_script_is_killed_only_by_one_who_may() {
    let reader = "reader on >r +@read ~*";
    let node =
        Node::start(&["--requirepass", "pw", "--user", reader, "--busy-reply-threshold", "10"]);
    let [mut runner, mut other] = [(); 2].map(|()| signed_in(node.port(), "pw"));
    runner.send(&["EVAL", "while true do end", "0"]);
    wait_until("the node is busy", || other.say("PING").starts_with("-BUSY"));

    let [mut reader, mut killer] = [(); 2].map(|()| node.client());
    assert_eq!(reader.pipeline(&["SCRIPT KILL", "SHUTDOWN NOSAVE"]), [NO_AUTH; 2]);
    assert_contains(&reader.say("AUTH wrong"), "-WRONGPASS");
    assert_eq!(reader.say("AUTH reader r"), "OK");
    assert_contains(&reader.say("SCRIPT KILL"), "-NOPERM");
    assert_contains(&reader.say("SHUTDOWN NOSAVE"), "-NOPERM");
    assert_tight_limits(node.port());
    assert_contains(&killer.say("HELLO 3 AUTH default pw"), "proto 3");
    assert_eq!(killer.say("SCRIPT KILL"), "OK");
    assert_contains(&runner.hear(), "killed by user");

    // Each is still who it signed in as.
    assert_eq!(killer.say("ACL WHOAMI"), "default");
    assert_eq!(reader.say("GET a"), "nil");
    assert_contains(&reader.say("SET a 1"), "-NOPERM User reader");
}

#[test]
fn an_acl_file_is_loaded_whole_or_not_at_all() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("users.acl");
    fs::write(&file, "user default off\nuser admin on >hunter2 +@all -debug ~*\n").unwrap();
    fs::set_permissions(&file, fs::Permissions::from_mode(0o600)).unwrap();
    let mut node = Node::start_in(folder, &mut skerry(&["node", "--aclfile", "users.acl"]));
    assert_eq!(node.client().say("GET a"), NO_AUTH);
    let mut admin = signed_in(node.port(), "admin hunter2");
    assert_eq!(admin.pipeline(&["ACL SETUSER ann on >hunter3 +ping", "ACL SAVE"]), ["OK"; 2]);
    let (saved, listed) = (fs::read_to_string(&file).unwrap(), admin.say("ACL LIST"));
    assert!(!saved.contains("hunter") && saved.replace('\n', " ").trim() == listed, "{saved}");
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);

    assert_eq!(admin.say("ACL SETUSER bob on >b +ping"), "OK");
    let mut bob = signed_in(node.port(), "bob b");
    fs::write(&file, format!("{saved}user cy on hunter4\n")).unwrap();
    assert_contains(&admin.say("ACL LOAD"), "line 4: rule 2 of user 'cy': Syntax error");
    assert_eq!(bob.say("PING"), "PONG");
    fs::write(&file, &saved).unwrap();
    assert_eq!(admin.pipeline(&["ACL LOAD", "ACL LIST"]), ["OK", &listed]);
    assert_eq!(bob.receive(), None);

    node.stop(Signal::TERM);
    assert_contains(&node.refusal_to_start(&["--aclfile", "missing"]), "cannot load the ACL file");
    let both = node.refusal_to_start(&["--aclfile", "users.acl", "--user", "ann on"]);
    assert_contains(&both, "choose one");
}

#[test]
fn a_rewritten_file_gives_the_next_start_the_same_users() {
    for text in [
        "requirepass pw\nuser ann on >hunter2 +get \"~it's\"\nuser bob on nopass (+set ~b)\n",
        "requirepass = 'pw'\nuser = [\"ann on >hunter2 +get ~it's\", 'bob on nopass (+set ~b)']\n",
    ] {
        let file = NamedTempFile::new().unwrap();
        fs::write(&file, text).unwrap();
        let path = file.path().to_str().unwrap();
        let mut node = Node::start(&[path]);
        assert_eq!(signed_in(node.port(), "ann hunter2").say("GET it's"), "nil");
        let mut admin = signed_in(node.port(), "pw");
        let changes = ["ACL DELUSER bob", "ACL SETUSER cy on >c ( +del ~\"c\" )", "CONFIG REWRITE"];
        assert_eq!(admin.pipeline(&changes), ["1", "OK", "OK"]);
        let (listed, written) = (admin.say("ACL LIST"), fs::read_to_string(path).unwrap());
        assert!(!written.contains("hunter2") && !written.contains("default"), "{written}");

        node.stop(Signal::TERM);
        node.start_again(&[path]);
        assert_eq!(signed_in(node.port(), "pw").say("ACL LIST"), listed);
    }
}
