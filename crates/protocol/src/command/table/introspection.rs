use super::*;

group! {
    /// `COMMAND` and its subcommands, which need nothing but this table.
    IntrospectionCommand("server", CONNECTION);

    /// Describes every command.
    Command("command", AtLeast(1), LOADING | STALE, "");
    /// Counts the commands.
    Count("command|count", Exactly(2), LOADING | STALE, "");
    /// Documents the named commands, or all.
    Docs("command|docs", AtLeast(2), LOADING | STALE, "[name [name ...]]");
    /// Picks out the keys of a request.
    GetKeys("command|getkeys", AtLeast(3), LOADING | STALE, "command [arg [arg ...]]");
    /// Picks out the keys of a request, with how each is used.
    GetKeysAndFlags("command|getkeysandflags", AtLeast(3), LOADING | STALE,
        "command [arg [arg ...]]");
    /// Lists these subcommands.
    Help("command|help", Exactly(2), LOADING | STALE, "");
    /// Describes the named commands, or all.
    Info("command|info", AtLeast(2), LOADING | STALE, "[name [name ...]]");
    /// Names the commands.
    List("command|list", AtLeast(2), LOADING | STALE,
        "[FILTERBY <MODULE name | ACLCAT category | PATTERN pattern>]");
}
