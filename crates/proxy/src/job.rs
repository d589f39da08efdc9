//! What has to be done for a request. It follows from the command table.

use skerry_engine::sort_leaves_slot;
use skerry_protocol::command::{
    AclCommand, Command, CommandId, ConnectionCommand, DiagnosticCommand, Flags, KeyCommand, Merge,
    Route, ScriptCommand, ServerCommand, StreamCommand, TransactionCommand,
};
use skerry_protocol::resp::Args;
use skerry_protocol::{Slot, hash_tag};

use crate::confinement::Scope;
use crate::scripts::Scripts;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Job {
    /// The front answers it.
    Local,
    /// One master does. There is no slot if it has no key, or if the cluster has no slots to cross.
    Forward(Option<Slot>),
    /// The same, but it may have to wait.
    Block(Option<Slot>),
    /// It needs several slots, or may. It may have to wait too.
    Across,
    /// It reads every key.
    Keyspace(Merge),
    Scan,
    /// It is about the scripts or functions that every master has.
    Code(Merge),
    /// It goes to every master, or to every node, on a line of its own.
    Masters(Merge),
    Nodes(Merge),
    Select,
    ReadFrom {
        replicas: bool,
    },
    Watch,
    Exec,
    Info,
    ConfigGet,
    EditUsers,
    /// It is refused.
    ForOneNode,
}

impl Job {
    #[inline]
    pub(crate) fn of(
        command: &Command,
        args: Args<'_>,
        is_unsharded: bool,
        scripts: &Scripts,
    ) -> Job {
        if command.keys.is_empty() || is_subscription(command) {
            return Job::without_keys(command, args, is_unsharded);
        }
        let slot = match command.slot(args) {
            _ if command.id == CommandId::Transaction(TransactionCommand::Watch) => {
                return Job::Watch;
            }
            slot if is_unsharded => slot.ok().flatten(),
            // If its keys cannot be found it is malformed, and any node can say how.
            Ok(slot) if !may_wander(command, args, scripts) => slot,
            _ => return Job::Across,
        };
        if may_block(command, args) { Job::Block(slot) } else { Job::Forward(slot) }
    }

    fn without_keys(command: &Command, args: Args<'_>, is_unsharded: bool) -> Job {
        use CommandId::*;
        use ConnectionCommand::{ReadOnly, ReadWrite, Select};
        use ScriptCommand::{FunctionKill, FunctionStats, ScriptKill};
        use ServerCommand::{BgRewriteAof, BgSave, ConfigGet, ConfigSet, LastSave, Save};

        match (command.id, command.route) {
            (Connection(Select), _) if &args[1] != b"0" => Job::Select,
            (Connection(ReadOnly), _) => Job::ReadFrom { replicas: true },
            (Connection(ReadWrite), _) => Job::ReadFrom { replicas: false },
            (Transaction(TransactionCommand::Exec), _) => Job::Exec,
            (Server(ServerCommand::Info), _) => Job::Info,
            (Server(ConfigGet), _) => Job::ConfigGet,
            (Acl(AclCommand::SetUser | AclCommand::DelUser | AclCommand::Load), _) => {
                Job::EditUsers
            }
            (Server(ConfigSet), _)
                if args.len() == 4 && args[2].eq_ignore_ascii_case(b"requirepass") =>
            {
                Job::EditUsers
            }
            (Acl(_), _) => Job::Local,
            (Connection(_) | Client(_) | Transaction(_) | Introspection(_) | Cluster(_), _) => {
                Job::Local
            }
            (Diagnostic(DiagnosticCommand::Monitor), _) => Job::Local,
            _ if command.name.starts_with("skerry.") => Job::ForOneNode,
            _ if is_subscription(command) || command.name.ends_with("|help") => Job::Local,

            (Key(_), _) if is_unsharded => Job::Forward(None),
            (Key(KeyCommand::Scan), _) => Job::Scan,
            _ if command.is_flush() => Job::Across,
            (Key(_), Route::AllShards(merge)) => Job::Keyspace(merge),
            (Script(ScriptKill | FunctionKill | FunctionStats), Route::AllShards(merge)) => {
                Job::Masters(merge)
            }
            // A change to the libraries waits for the sentinels.
            (Script(_), Route::AllShards(merge)) if command.may_write() && !is_unsharded => {
                Job::Masters(merge)
            }
            (Script(_), Route::AllShards(merge) | Route::AllNodes(merge)) => Job::Code(merge),
            (Server(Save | BgSave | BgRewriteAof), _) => Job::Masters(Merge::AllSucceeded),
            (Server(LastSave), _) => Job::Masters(Merge::Min),
            (_, Route::AllShards(merge)) => Job::Masters(merge),
            (_, Route::AllNodes(merge)) => Job::Nodes(merge),
            (Key(_) | Script(_) | PubSub(_), _) => Job::Forward(None),
            // The front's host answers some of the rest, and refuses those meant for one node.
            _ => Job::Local,
        }
    }
}

#[inline]
fn is_subscription(command: &Command) -> bool {
    command.has(Flags::PUBSUB) && command.name.ends_with("subscribe")
}

/// Whether a request whose keys share a slot may touch keys of other slots. A hash tag is taken as
/// its author's word that the keys which a script computes have it too.
#[inline]
fn may_wander(command: &Command, args: Args<'_>, scripts: &Scripts) -> bool {
    let CommandId::Script(script) = command.id else { return sort_leaves_slot(command, args) };
    let is_tagged = |at| hash_tag(&args[at]) != &args[at];
    match scripts.scope(script, args) {
        Scope::Declared => false,
        Scope::Computed => !command.key_positions(args).any(is_tagged),
        Scope::Cluster => true,
    }
}

#[inline]
pub(crate) fn may_block(command: &Command, args: Args<'_>) -> bool {
    use StreamCommand::{Read, ReadGroup};

    command.has(Flags::BLOCKING)
        && (!matches!(command.id, CommandId::Stream(Read | ReadGroup))
            || args.from(1).any(|arg| arg.eq_ignore_ascii_case(b"block")))
}

/// Whether a replica's answer will do. A cursor would start over each time that it met another
/// node.
#[inline]
pub(crate) fn suits_replica(command: &Command) -> bool {
    command.has(Flags::READONLY) && !command.name.ends_with("scan")
}

#[cfg(test)]
mod tests {
    use skerry_protocol::command::{all, resolve};
    use skerry_protocol::resp::OwnedArgs;

    use super::*;

    #[test]
    fn the_front_runs_no_command_about_data() {
        for command in all().filter(|command| command.has(Flags::WRITE | Flags::READONLY)) {
            let args = OwnedArgs::new(&[command.name, "1", "1", "1", "1", "1", "1", "1"]);
            for is_unsharded in [false, true] {
                let is_local =
                    Job::of(command, args.args(), is_unsharded, &Scripts::default()) == Job::Local;
                assert_eq!(is_local, command.name == "lolwut", "{}", command.name);
            }
        }
    }

    #[test]
    fn nothing_that_waits_or_leaves_state_is_forwarded() {
        for request in ["wait 1 0", "blpop a 0", "xread block 0 streams a $", "watch a", "select 1"]
            .into_iter()
            .chain(["multi", "subscribe a", "ssubscribe a", "monitor", "psync ? -1", "readonly"])
            .chain(["client reply off", "hello 3", "skerry.proxy", "save", "replicaof no one"])
        {
            let args = OwnedArgs::new(&request.split(' ').collect::<Vec<_>>());
            let job =
                Job::of(resolve(args.args()).unwrap(), args.args(), true, &Scripts::default());
            assert!(!matches!(job, Job::Forward(_)), "{request}");
        }
    }
}
