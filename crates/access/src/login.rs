//! Who a connection is, how it comes to be so, and what it is told when it may not do something.

use std::sync::Arc;

use skerry_protocol::CommandError;
use skerry_protocol::command::{Command, CommandId, ConnectionCommand, Flags};
use skerry_protocol::handshake::Hello;
use skerry_protocol::resp::Args;

use crate::log::Reason;
use crate::{Access, DEFAULT, Denial, Scene, User};

const NO_AUTH: CommandError = CommandError::new("NOAUTH Authentication required.");
const UNINFORMED: CommandError =
    CommandError::new("LOADING this member has yet to hear from the sentinels who its users are");

#[derive(Clone, Debug)]
pub struct Login {
    user: Arc<User>,
    stage: Stage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    /// The process does not know its users yet.
    Early,
    Anonymous,
    Restricted,
    Unrestricted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    Early,
    Anonymous,
    Denied(Denial),
}

impl Login {
    fn of(user: &Arc<User>) -> Login {
        let stage = if user.is_unrestricted() { Stage::Unrestricted } else { Stage::Restricted };
        Login { user: user.clone(), stage }
    }

    /// For a connection whose user has been deleted.
    pub fn revoke(&mut self) {
        self.stage = Stage::Anonymous;
    }

    /// `default`, until it has signed in.
    #[inline]
    pub fn user(&self) -> &Arc<User> {
        &self.user
    }

    #[inline]
    pub fn is_signed_in(&self) -> bool {
        matches!(self.stage, Stage::Restricted | Stage::Unrestricted)
    }

    /// Whether it is expected to sign in before anything else.
    #[inline]
    pub fn is_anonymous(&self) -> bool {
        self.stage == Stage::Anonymous || self.stage == Stage::Early && !self.user.is_open()
    }

    /// Whether the process has yet to learn who its users are.
    pub fn is_early(&self) -> bool {
        self.stage == Stage::Early
    }

    /// Whether none of its requests need be checked.
    #[inline]
    pub fn is_unrestricted(&self) -> bool {
        self.stage == Stage::Unrestricted
    }

    /// For a request of valid arity.
    #[inline]
    pub fn check(&self, command: &Command, args: Args<'_>) -> Result<(), Refusal> {
        match self.stage {
            Stage::Unrestricted => Ok(()),
            Stage::Restricted => self.user.check(command, args).map_err(Refusal::Denied),
            _ if command.has(Flags::NO_AUTH) => Ok(()),
            Stage::Anonymous => Err(Refusal::Anonymous),
            // It tells only that the process is alive, which whoever has started it needs to know.
            Stage::Early if command.id == CommandId::Connection(ConnectionCommand::Ping) => Ok(()),
            Stage::Early => Err(Refusal::Early),
        }
    }
}

impl PartialEq for Login {
    #[inline]
    fn eq(&self, other: &Login) -> bool {
        Arc::ptr_eq(&self.user, &other.user) && self.stage == other.stage
    }
}

impl Access {
    /// That of a new connection.
    pub fn welcome(&self) -> Login {
        let (users, is_informed) = self.view();
        match (users.default_user().clone(), is_informed) {
            (user, false) => Login { user, stage: Stage::Early },
            (user, true) if user.is_open() => Login::of(&user),
            (user, true) => Login { user, stage: Stage::Anonymous },
        }
    }

    /// The same login, with its user as that is now. `None` if it has been deleted.
    pub fn renew(&self, login: &Login) -> Option<Login> {
        if !login.is_signed_in() {
            return Some(self.welcome());
        }
        let (users, earlier) = (self.users(), &login.user);
        users
            .get(earlier.name().as_bytes())
            .filter(|it| it.birth() == earlier.birth())
            .map(Login::of)
    }

    /// Who a connection is after `AUTH`.
    pub fn auth(
        &self,
        args: Args<'_>,
        scene: impl FnOnce() -> Scene,
    ) -> Result<Login, CommandError> {
        let (users, is_informed) = self.view();
        match args.len() {
            2 if is_informed && users.default_user().takes_any_password() => {
                Err("ERR AUTH <password> called without any password configured for the default \
                     user. Are you sure your configuration is correct?"
                    .into())
            }
            2 => self.sign_in([DEFAULT.as_bytes(), &args[1]], scene),
            3 => self.sign_in([&args[1], &args[2]], scene),
            _ => Err(CommandError::SYNTAX),
        }
    }

    /// Who a connection is after `HELLO`, which is not for those who stay anonymous.
    pub fn greet(
        &self,
        hello: &Hello<'_>,
        login: &Login,
        scene: impl FnOnce() -> Scene,
    ) -> Result<Login, CommandError> {
        match (hello.credentials, login.stage) {
            (Some(credentials), _) => self.sign_in(credentials, scene),
            (None, Stage::Restricted | Stage::Unrestricted) => Ok(login.clone()),
            (None, Stage::Early) => Err(UNINFORMED),
            (None, Stage::Anonymous) => Err(CommandError::new(
                "NOAUTH HELLO must be called with the client already authenticated, otherwise the \
                 HELLO <proto> AUTH <user> <pass> option can be used to authenticate the client \
                 and select the RESP protocol version at the same time",
            )),
        }
    }

    fn sign_in(
        &self,
        [name, password]: [&[u8]; 2],
        scene: impl FnOnce() -> Scene,
    ) -> Result<Login, CommandError> {
        let (users, true) = self.view() else { return Err(UNINFORMED) };
        let Some(user) = users.verify(name, password) else {
            self.note(Reason::Auth, [b"AUTH", name], scene());
            return Err("WRONGPASS invalid username-password pair or user is disabled.".into());
        };
        Ok(Login::of(user))
    }

    /// Logs a refusal. Returns the error that the client is to get, which names no key or channel.
    #[cold]
    pub fn refuse(
        &self,
        user: &User,
        refusal: Refusal,
        (command, args): (&Command, Args<'_>),
        scene: impl FnOnce() -> Scene,
    ) -> CommandError {
        let (reason, object, why) = match refusal {
            Refusal::Early => return UNINFORMED,
            Refusal::Anonymous => return NO_AUTH,
            Refusal::Denied(denial @ Denial::Command) => {
                (Reason::Command, command.name.as_bytes(), denial.explain(user, command, args))
            }
            Refusal::Denied(Denial::Key(at)) => {
                (Reason::Key, &args[at], "No permissions to access a key".to_owned())
            }
            Refusal::Denied(Denial::Channel(at)) => {
                (Reason::Channel, &args[at], "No permissions to access a channel".to_owned())
            }
        };
        self.note(reason, [object, user.name().as_bytes()], scene());
        format!("NOPERM {why}").into()
    }
}

impl Denial {
    pub(crate) fn explain(self, user: &User, command: &Command, args: Args<'_>) -> String {
        let text = |at: usize| String::from_utf8_lossy(args.at(at));
        let what = match self {
            Denial::Command => format!("run the '{}' command", command.name),
            Denial::Key(at) => format!("access the '{}' key", text(at)),
            Denial::Channel(at) => format!("access the '{}' channel", text(at)),
        };
        format!("User {} has no permissions to {what}", user.name())
    }
}
