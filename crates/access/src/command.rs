//! `ACL`, which every role answers alike.

use std::time::Duration;

use skerry_protocol::command::{
    AclCommand, Categories, Unresolved, reply_help, resolve, resolve_on_sentinel,
};
use skerry_protocol::number::parse_integer;
use skerry_protocol::resp::{Args, OwnedArgs, Reply};
use skerry_protocol::{CommandError, excerpt};

use crate::commands::{category, members};
use crate::{Access, Edit, Login, password};

const DEFAULT_BITS: i64 = 256;
const DEFAULT_LOG_COUNT: i64 = 10;

/// What is left of a command, for one who has files and sockets. That one also replies.
#[derive(Debug)]
pub enum Chore {
    /// The sentinels are to record it.
    Share(Edit),
    Load,
    Save,
}

impl Access {
    /// `now` is the time since the Unix epoch.
    pub fn answer(
        &self,
        (command, args): (AclCommand, Args<'_>),
        login: &Login,
        now: Duration,
        reply: &mut Reply,
    ) -> Result<Option<Chore>, CommandError> {
        use AclCommand::*;

        let users = self.users();
        match command {
            Cat | GenPass | Log if args.len() > 3 => {
                return Err(CommandError::subcommand_syntax(args));
            }
            Acl | Help => reply_help(&args[0], reply),
            WhoAmI => reply.bulk(login.user().name()),
            Users => reply.bulks(users.iter().map(|user| user.name())),
            List => reply.bulks(users.lines()),
            GetUser => match users.get(&args[2]) {
                Some(user) => user.write(reply),
                None => reply.null(),
            },
            Cat => list_category(args.get(2), reply)?,
            GenPass => reply.bulk(generate_password(args.get(2))?),
            DryRun => self.dry_run(args, reply)?,
            Log => self.show_log(args.get(2), now, reply)?,
            SetUser | DelUser if self.is_member() => {
                return Ok(Some(Chore::Share(Edit::asked_by(command, args)?)));
            }
            SetUser | DelUser => self.edit(&Edit::asked_by(command, args)?)?.write(reply),
            Load => return Ok(Some(Chore::Load)),
            Save => return Ok(Some(Chore::Save)),
        }
        Ok(None)
    }

    fn dry_run(&self, args: Args<'_>, reply: &mut Reply) -> Result<(), CommandError> {
        let (users, request) = (self.users(), OwnedArgs::new(&Vec::from_iter(args.from(3))));
        let (user, request) = (users.get(&args[2]), request.args());
        let user = user.ok_or_else(|| format!("ERR User '{}' not found", excerpt(&args[2])))?;
        let is_for_sentinel = request[0].eq_ignore_ascii_case(b"sentinel");
        let command = if is_for_sentinel { resolve_on_sentinel(request) } else { resolve(request) };
        let command = command.map_err(|error| match error {
            Unresolved::Unknown(_) => format!("ERR Command '{}' not found", excerpt(&request[0])),
            Unresolved::WrongArity(_) => error.to_string(),
        })?;
        match user.check(command, request) {
            Ok(()) => reply.ok(),
            Err(denial) => reply.bulk(denial.explain(user, command, request)),
        }
        Ok(())
    }

    fn show_log(
        &self,
        option: Option<&[u8]>,
        now: Duration,
        reply: &mut Reply,
    ) -> Result<(), CommandError> {
        let entries = &mut self.log.lock().entries;
        if option.is_some_and(|option| option.eq_ignore_ascii_case(b"reset")) {
            entries.clear();
            reply.ok();
            return Ok(());
        }
        let count = option.map_or(Some(DEFAULT_LOG_COUNT), parse_integer);
        let count = count.ok_or(CommandError::NOT_AN_INTEGER)?.clamp(0, entries.len() as i64);
        reply.array(count as usize);
        entries.iter().take(count as usize).for_each(|entry| entry.write(now, reply));
        Ok(())
    }
}

fn list_category(name: Option<&[u8]>, reply: &mut Reply) -> Result<(), CommandError> {
    let names: Vec<_> = match name.map(excerpt) {
        None => Categories::all().iter_names().map(|(name, _)| name.to_ascii_lowercase()).collect(),
        Some(name) => {
            let wanted = category(&name).ok_or_else(|| format!("ERR Unknown category '{name}'"))?;
            members(wanted).map(|command| command.name.to_owned()).collect()
        }
    };
    reply.bulks(names);
    Ok(())
}

fn generate_password(bits: Option<&[u8]>) -> Result<String, CommandError> {
    match bits.map_or(Some(DEFAULT_BITS), parse_integer).ok_or(CommandError::NOT_AN_INTEGER)? {
        bits @ 1..=4096 => password::generate(bits as usize)
            .map_err(|error| format!("ERR the system gives no random bytes: {error}").into()),
        _ => Err("ERR ACL GENPASS argument must be the number of bits for the output password, a \
                  positive number up to 4096"
            .into()),
    }
}
