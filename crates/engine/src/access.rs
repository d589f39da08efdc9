//! Holds each client to what its user may do.
//!
//! A session has its user as that was when the users last changed, so a check takes no lock, and an
//! unrestricted user's costs one branch. Each batch begins by looking whether they have changed.

use std::sync::Arc;
use std::time::Duration;

use skerry_access::{Access, Denial, Login, Place, Refusal, Scene, User};
use skerry_protocol::CommandError;
use skerry_protocol::command::{Command, CommandId, resolve};
use skerry_protocol::resp::{Args, OwnedArgs};
use skerry_store::Time;

use crate::commands::describe_clients;
use crate::monitors::Monitor;
use crate::session::Caller;
use crate::subscriptions::Topic;
use crate::{
    ClientId, ClientKind, Clients, Context, Flow, Named, Outcome, Request, Services, Session,
};

/// A client that has not signed in, and leaves this much unread, is disconnected.
const MAX_ANONYMOUS_OUTPUT: usize = 1 << 20;

/// The process's users, and how far the sessions have been brought up to date with them.
pub struct Users {
    pub access: Arc<Access>,
    /// How long a new client is kept waiting by a member that has yet to hear who its users are.
    pub patience: Duration,
    generation: u64,
    /// That of the cluster's catalog.
    pub(crate) revision: u64,
}

/// What a connection knows of its own rights, for when it cannot ask the engine.
#[derive(Clone, Debug)]
pub struct Standing {
    pub login: Login,
    pub is_member: bool,
}

/// The user of the client whose requests a proxy is passing on. The proxy has checked those, so
/// this is only for what they lead to: a script's commands, and the keys that `SORT` looks up.
#[derive(Debug)]
pub(crate) struct Principal {
    user: Arc<User>,
    named: Named,
}

impl Default for Users {
    fn default() -> Users {
        let patience = Duration::from_secs(1);
        Users { access: Arc::default(), patience, generation: 0, revision: 0 }
    }
}

impl Standing {
    #[inline]
    pub fn is_anonymous(&self) -> bool {
        self.login.is_anonymous() && !self.is_member
    }
}

impl Clients {
    /// For a client whose commands are not running.
    #[inline]
    pub fn update_standing(&mut self, id: ClientId, standing: &mut Standing) {
        let session = self.session_mut(id);
        standing.is_member = session.is_member;
        if standing.login != session.login {
            standing.login = session.login.clone();
        }
    }
}

impl Session {
    /// Whether its own requests need no check.
    #[inline(always)]
    pub(crate) fn is_exempt(&self) -> bool {
        (self.login.is_unrestricted() | self.is_member) & !self.is_ahead
    }

    /// Its login, unless it is no user's.
    pub(crate) fn as_user(&self) -> Option<&Login> {
        (!self.is_member && self.kind != ClientKind::Master).then_some(&self.login)
    }

    #[inline(never)]
    pub(crate) fn permits(&self, request: &Request<'_>) -> bool {
        !self.is_ahead && self.login.check(request.command, request.args).is_ok()
    }

    /// The users whose rules bind whatever its request leads to.
    #[inline]
    fn bound_by(&self) -> impl Iterator<Item = &Arc<User>> {
        let own = self.as_user().filter(|login| !login.is_unrestricted()).map(Login::user);
        own.into_iter().chain(self.principal.as_ref().map(|principal| &principal.user))
    }

    /// The user that keeps a script from making this request, and why.
    #[inline]
    pub(crate) fn objection(&self, command: &Command, args: Args<'_>) -> Option<(&User, Denial)> {
        self.bound_by().find_map(|user| Some((&**user, user.check(command, args).err()?)))
    }

    pub(crate) fn may_read_any_key(&self, request: &Request<'_>) -> bool {
        self.bound_by().all(|user| user.may_read_any_key(request.command, request.args))
    }

    /// Takes up the user that a proxy has named. One that is not known here may do nothing.
    pub(crate) fn act_for(&mut self, named: Option<Named>, users: &Users) {
        self.is_ahead = named.as_ref().is_some_and(|named| named.revision > users.revision);
        self.principal = named.map(|named| {
            let known = users.access.users().get(named.name.as_bytes()).cloned();
            Principal { user: known.unwrap_or_else(|| User::powerless(&named.name).into()), named }
        });
    }

    /// Returns whether its user still exists.
    fn renew(&mut self, users: &Users) -> bool {
        if let Some(Principal { named, .. }) = self.principal.take() {
            self.act_for(Some(named), users);
        }
        let Some(login) = users.access.renew(&self.login) else {
            self.login.revoke();
            return false;
        };
        self.login = login;
        true
    }
}

impl Services {
    /// Holds the clients to the users as they are now, and closes those whose user has been deleted
    /// or may no longer hear what they listen to. No client's commands may be running.
    #[inline]
    pub fn follow_users(&mut self) {
        if self.users.access.generation() != self.users.generation {
            self.renew_sessions();
        }
    }

    #[cold]
    fn renew_sessions(&mut self) {
        // Read first, so that the users are at least this new.
        self.users.generation = self.users.access.generation();
        self.users.revision = self.users.access.revision().unwrap_or_default();
        for id in Vec::from_iter(self.clients.sessions().map(|session| session.id)) {
            let mut session = self.clients.check_out(id).expect("it has just been listed");
            let is_waiting = session.as_user().is_some_and(|login| !login.is_signed_in());
            let may_stay = self.renew(&mut session);
            self.clients.check_in(session);
            if !may_stay {
                self.forget(id);
                self.clients.close(id);
            } else if is_waiting {
                // It may be waiting to be let in, and its connection's limits may have to change.
                self.clients.ring(id);
            }
        }
    }

    /// Returns whether it may stay.
    fn renew(&self, session: &mut Session) -> bool {
        let has_user = session.renew(&self.users);
        let Some(login) = session.as_user() else { return true };
        let may_listen = |topic| {
            let names = self.subscriptions.names_of(session.id, topic);
            names.iter().all(|name| login.user().may_listen(name, topic == Topic::Pattern))
        };
        let may_monitor = || {
            let request = OwnedArgs::new(&["MONITOR"]);
            resolve(request.args()).is_ok_and(|it| login.check(it, request.args()).is_ok())
        };
        let is_monitor = matches!(self.monitors.get(&session.id), Some(Monitor::Commands));
        has_user && Topic::ALL.into_iter().all(may_listen) && (!is_monitor || may_monitor())
    }
}

impl Context<'_> {
    /// For after a command that may have changed the users.
    pub fn follow_users(&mut self) {
        self.services.renew_sessions();
        if !self.services.renew(self.session) {
            self.session.flow = Flow::Close;
        }
    }

    /// Until when a request must wait for this member to hear who its users are.
    pub(crate) fn awaits_users(&self, request: &Request<'_>) -> Option<Time> {
        let is_early = self.session.as_user().is_some_and(Login::is_early);
        let until = Time(self.session.opened.0 + self.services.users.patience.as_millis() as i64);
        (is_early && request.command.name != "ping" && self.db.now() < until).then_some(until)
    }

    /// Whether the client may make a request of its own. A refusal is logged.
    pub(crate) fn authorize(&mut self, command: &'static Command, args: Args<'_>) -> Outcome {
        if self.session.is_ahead && matches!(command.id, CommandId::Script(_) | CommandId::Sort(_))
        {
            return Err(CommandError::ELSEWHERE);
        }
        let Some(Err(refusal)) = self.session.as_user().map(|it| it.check(command, args)) else {
            return Ok(());
        };
        if !self.session.login.is_signed_in() && self.reply.bytes.len() > MAX_ANONYMOUS_OUTPUT {
            self.session.flow = Flow::Close;
        }
        self.session.last_command = Some(command);
        Err(self.refuse(self.session.login.user(), refusal, command, args))
    }

    /// The same for one that was allowed when it was queued.
    #[inline]
    pub(crate) fn authorize_again(&mut self, request: &Request<'_>) -> Outcome {
        if self.session.is_exempt() {
            return Ok(());
        }
        let checked = self.session.as_user().map(|it| it.check(request.command, request.args));
        let Some(Err(refusal)) = checked else { return Ok(()) };
        self.services.stats.of(request.command).rejected += 1;
        self.refuse(self.session.login.user(), refusal, request.command, request.args);
        let reason = match refusal {
            Refusal::Denied(Denial::Key(_)) => "to touch the specified keys",
            Refusal::Denied(Denial::Channel(_)) => {
                "to access one of the channels used as arguments"
            }
            _ => "to execute the command or subcommand",
        };
        Err(CommandError::from(format!(
            "NOPERM ACLs rules changed between the moment the transaction was accumulated and the \
             EXEC call. This command is no longer allowed for the following reason: no permission \
             {reason}"
        )))
    }

    /// The same for one that has been blocked, which then counts as never having run.
    pub(crate) fn authorize_after_wait(
        &mut self,
        command: &'static Command,
        args: Args<'_>,
    ) -> Outcome {
        self.authorize(command, args).inspect_err(|_| self.services.stats.of(command).withdraw())
    }

    /// The same for one that a script makes.
    #[inline]
    pub(crate) fn authorize_in_script(&self, request: &Request<'_>) -> Outcome {
        let Request { command, args, .. } = *request;
        let Some((user, denial)) = self.session.objection(command, args) else { return Ok(()) };
        let error = self.refuse(user, Refusal::Denied(denial), command, args);
        Err(error.as_str().replacen("NOPERM", "ERR ACL failure in script:", 1).into())
    }

    fn refuse(&self, user: &User, why: Refusal, command: &Command, args: Args<'_>) -> CommandError {
        self.services.users.access.refuse(user, why, (command, args), || self.scene())
    }

    pub(crate) fn scene(&self) -> Scene {
        let place = match self.session.caller {
            Caller::Script => Place::Script,
            Caller::Client if self.session.transaction.is_none() => Place::TopLevel,
            Caller::Client | Caller::Transaction => Place::Transaction,
        };
        let client = describe_clients(self, [&*self.session]);
        Scene { now: (self.services.clock)(), place, client }
    }
}
