use super::*;

group! {
    /// `ACL` and its subcommands.
    AclCommand("server");

    /// Manages users, and what each may do.
    Acl("acl", AtLeast(2), , "subcommand");
    /// Lists the categories, or the commands in one.
    Cat("acl|cat", AtLeast(2), NOSCRIPT | LOADING | STALE, "[category]");
    /// Deletes users and closes their connections. In a cluster, it does so on every member.
    DelUser("acl|deluser", AtLeast(3), ADMIN | NOSCRIPT | LOADING | STALE,
        "username [username ...]") route(Route::AllNodes(Merge::AllSucceeded));
    /// Tells whether a user may make a request, without running it.
    DryRun("acl|dryrun", AtLeast(4), ADMIN | NOSCRIPT | LOADING | STALE,
        "username command [arg [arg ...]]");
    /// Returns a random password, of 256 bits by default.
    GenPass("acl|genpass", AtLeast(2), NOSCRIPT | LOADING | STALE, "[bits]");
    /// Describes a user.
    GetUser("acl|getuser", Exactly(3), ADMIN | NOSCRIPT | LOADING | STALE, "username");
    /// Lists these subcommands.
    Help("acl|help", Exactly(2), LOADING | STALE, "");
    /// Returns the rules of every user, as lines of an ACL file.
    List("acl|list", Exactly(2), ADMIN | NOSCRIPT | LOADING | STALE, "");
    /// Reads the `aclfile` again. In a cluster, its users reach every member.
    Load("acl|load", Exactly(2), ADMIN | NOSCRIPT | LOADING | STALE, "");
    /// Returns or forgets the latest refusals.
    Log("acl|log", AtLeast(2), ADMIN | NOSCRIPT | LOADING | STALE, "[count | RESET]");
    /// Writes this process's users to its `aclfile`.
    Save("acl|save", Exactly(2), ADMIN | NOSCRIPT | LOADING | STALE, "")
        route(Route::AllNodes(Merge::AllSucceeded));
    /// Creates or changes a user. In a cluster, it does so on every member.
    SetUser("acl|setuser", AtLeast(3), ADMIN | NOSCRIPT | LOADING | STALE,
        "username [rule [rule ...]]") route(Route::AllNodes(Merge::AllSucceeded));
    /// Lists the users' names.
    Users("acl|users", Exactly(2), ADMIN | NOSCRIPT | LOADING | STALE, "");
    /// Returns the name of this connection's user.
    WhoAmI("acl|whoami", Exactly(2), NOSCRIPT | LOADING | STALE, "");
}
