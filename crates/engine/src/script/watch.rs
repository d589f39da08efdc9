//! What can be known of a long script, and done about it, while it holds the engine.
//!
//! A script pays nothing for being watched. Another thread calls [`ScriptWatch::tick`], which makes
//! the interpreter look at the clock once, at its next loop or call.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use mlua::InterruptHandle;
use parking_lot::Mutex;
use skerry_access::{Access, Login, Place, Scene};
use skerry_protocol::CommandError;
use skerry_protocol::command::{
    CommandId, ConnectionCommand, ScriptCommand, ServerCommand, TransactionCommand,
};
use skerry_protocol::handshake::{ClientNames, Greeting, Hello};
use skerry_protocol::resp::{OwnedArgs, Protocol, Reply};

use super::library::Libraries;
use super::vm::Origin;
use crate::commands::aborted;
use crate::parse::keyword;
use crate::{Batch, Bell, ClientId, Context, Doorbell, Engine, Flow, Outcome, Request, Standing};

const UNKILLABLE: &str = "UNKILLABLE Sorry the script already executed write commands against the \
    dataset. You can either wait the script termination or kill the server in a hard way using \
    the SHUTDOWN NOSAVE command.";

#[derive(Default)]
pub struct ScriptWatch {
    interrupt: OnceLock<InterruptHandle>,
    /// Rung once, when there is an interpreter.
    attached: Bell,
    is_long: AtomicBool,
    /// One lock settles the race between a kill and the script's first write.
    busy: Mutex<Option<Busy>>,
}

/// A script that has run for longer than clients are made to wait.
pub(super) struct Busy {
    pub(super) origin: Origin,
    pub(super) name: String,
    pub(super) request: OwnedArgs,
    pub(super) counts: Counts,
    pub(super) greeting: Greeting,
    pub(super) access: Arc<Access>,
    /// Since the Unix epoch.
    pub(super) started: Duration,
    pub(super) elapsed: Duration,
    pub(super) has_written: bool,
    pub(super) is_killed: bool,
}

/// What has become of a client's session while the engine could not be told.
#[derive(Debug, Default)]
pub struct Missed {
    /// As `AUTH` and `HELLO` have set them.
    login: Option<Login>,
    protocol: Option<Protocol>,
    names: ClientNames,
    /// What has happened to its transaction, in this order.
    pub(crate) was_ended: bool,
    pub(crate) was_begun: bool,
    pub(crate) was_spoiled: bool,
}

impl Missed {
    fn end_transaction(&mut self) {
        (self.was_ended, self.was_begun, self.was_spoiled) = (true, false, false);
    }
}

impl Engine {
    pub fn catch_up(&mut self, client: ClientId, missed: Missed) {
        let Engine { db, services } = self;
        let mut session = services.clients.check_out(client).expect("one batch at a time");
        let reply = &mut Reply::default();
        Context { db, reply, session: &mut session, services }.catch_up_transaction(&missed);
        missed.protocol.inspect(|&protocol| services.clients.set_protocol(client, protocol));
        if !missed.names.name.is_empty() {
            session.names.name = missed.names.name;
        }
        if let Some(login) = missed.login {
            match services.users.access.renew(&login) {
                Some(login) => session.login = login,
                None => session.flow = Flow::Close,
            }
        }
        services.clients.check_in(session);
    }
}

/// What a connection is to do once the watch has answered its requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answered {
    Continue,
    Close,
    /// Stop the process.
    Shutdown,
}

impl ScriptWatch {
    /// How often to call [`ScriptWatch::tick`].
    pub const TICK: Duration = Duration::from_millis(10);

    pub fn tick(&self) {
        self.interrupt.get().map(InterruptHandle::arm);
    }

    /// Whether a script has been holding the engine for some milliseconds.
    #[inline]
    pub fn is_long(&self) -> bool {
        self.is_long.load(Ordering::Relaxed)
    }

    /// Whether clients are to be answered without the engine. A script that has been killed is
    /// about to end, so they wait for that.
    pub fn is_busy(&self) -> bool {
        self.busy.lock().as_ref().is_some_and(|busy| !busy.is_killed)
    }

    /// Answers and consumes requests for as long as a script is busy.
    pub fn answer(
        &self,
        batch: &mut Batch,
        reply: &mut Reply,
        missed: &mut Missed,
        standing: &mut Standing,
    ) -> Answered {
        let mut busy = self.busy.lock();
        let (mut count, mut next) = (0, Answered::Continue);
        while let Some(busy) = busy.as_mut().filter(|busy| !busy.is_killed)
            && count < batch.len()
            && next == Answered::Continue
        {
            missed.was_spoiled = true;
            let request = batch.request(count).ok_or_else(|| batch.fault(count));
            match request.and_then(|request| busy.answer(&request, reply, missed, standing)) {
                Ok(answered) => next = answered,
                Err(error) => reply.error(error.as_str()),
            }
            count += 1;
        }
        batch.consume(count);
        next
    }

    /// Until this completes, there is nothing to tick for. It is for one caller.
    pub async fn first_script(&self) {
        self.attached.rung().await;
    }

    pub(super) fn attach(&self, interrupt: InterruptHandle) {
        self.interrupt.set(interrupt).expect("an engine has one interpreter");
        self.attached.ring();
    }

    pub(super) fn begin(&self) {
        self.is_long.store(true, Ordering::Relaxed);
    }

    pub(super) fn declare(&self, busy: Busy) {
        *self.busy.lock() = Some(busy);
    }

    /// Returns whether the script has been killed.
    pub(super) fn update(&self, elapsed: Duration) -> bool {
        self.busy.lock().as_mut().is_some_and(|busy| {
            busy.elapsed = elapsed;
            busy.is_killed
        })
    }

    /// Returns whether the script may write, which it may not once it has been killed.
    pub(super) fn begin_writing(&self) -> bool {
        self.busy.lock().as_mut().is_none_or(|busy| {
            busy.has_written = !busy.is_killed;
            busy.has_written
        })
    }

    /// Returns whether the script has been killed.
    pub(super) fn end(&self) -> bool {
        self.is_long.store(false, Ordering::Relaxed);
        self.busy.lock().take().is_some_and(|busy| busy.is_killed)
    }
}

impl Busy {
    fn answer(
        &mut self,
        req: &Request<'_>,
        reply: &mut Reply,
        missed: &mut Missed,
        standing: &mut Standing,
    ) -> Outcome<Answered> {
        use ScriptCommand::{FunctionKill, FunctionStats, ScriptKill};
        use TransactionCommand::{Discard, Exec, Multi};

        let Standing { login, is_member } = standing;
        if !*is_member {
            let Some(renewed) = self.access.renew(login) else { return Ok(Answered::Close) };
            *login = renewed;
            if let Err(refusal) = login.check(req.command, req.args) {
                let scene = || self.scene(req, login);
                return Err(self.access.refuse(
                    login.user(),
                    refusal,
                    (req.command, req.args),
                    scene,
                ));
            }
        }
        match (req.command.id, self.origin) {
            (CommandId::Script(ScriptKill), Origin::Script)
            | (CommandId::Script(FunctionKill), Origin::Function) => {
                if self.has_written {
                    return Err(UNKILLABLE.into());
                }
                self.is_killed = true;
            }
            (CommandId::Script(FunctionStats), Origin::Function) => {
                self.counts.write_stats(Some(self), reply);
                return Ok(Answered::Continue);
            }
            (CommandId::Server(ServerCommand::Shutdown), _)
                if req.from(1).any(|mode| &*keyword(mode) == b"nosave") =>
            {
                return Ok(Answered::Shutdown);
            }
            // Some clients must get through their handshake before they can send a kill.
            (CommandId::Connection(ConnectionCommand::Hello), _) => {
                let hello = Hello::parse(req.args)?;
                if hello.credentials.is_some() || !*is_member {
                    *login = self.access.greet(&hello, login, || self.scene(req, login))?;
                    missed.login = Some(login.clone());
                }
                hello.answer(&mut missed.names, self.greeting, reply);
                missed.protocol = Some(reply.protocol);
                return Ok(Answered::Continue);
            }
            (CommandId::Connection(ConnectionCommand::Auth), _) => {
                *login = self.access.auth(req.args, || self.scene(req, login))?;
                missed.login = Some(login.clone());
            }
            (CommandId::Connection(ConnectionCommand::Quit), _) => {
                reply.ok();
                return Ok(Answered::Close);
            }
            // A pipelined transaction whose `MULTI` was refused would run in part, and unprotected.
            (CommandId::Transaction(Multi), _) if !missed.was_begun => {
                (missed.was_begun, missed.was_spoiled) = (true, false);
            }
            (CommandId::Transaction(Discard), _) => missed.end_transaction(),
            (CommandId::Transaction(Exec), _) => {
                missed.end_transaction();
                return Err(aborted(&self.refusal()));
            }
            _ => return Err(self.refusal()),
        }
        reply.ok();
        Ok(Answered::Continue)
    }

    /// Only the engine knows more of the client.
    fn scene(&self, req: &Request<'_>, login: &Login) -> Scene {
        let client = format!("cmd={} user={}", req.command.name, login.user().name());
        Scene { now: self.started + self.elapsed, place: Place::TopLevel, client }
    }

    fn refusal(&self) -> CommandError {
        let kind = if self.origin == Origin::Script { "SCRIPT" } else { "FUNCTION" };
        format!(
            "BUSY Redis is busy running a script. You can only call {kind} KILL or SHUTDOWN NOSAVE."
        )
        .into()
    }
}

#[derive(Clone, Copy)]
pub(super) struct Counts {
    libraries: usize,
    functions: usize,
}

impl Counts {
    pub(super) fn of(libraries: &Libraries) -> Counts {
        Counts { libraries: libraries.iter().len(), functions: libraries.function_count() }
    }

    /// The reply to `FUNCTION STATS`.
    pub(super) fn write_stats(self, running: Option<&Busy>, reply: &mut Reply) {
        reply.map(2);
        reply.bulk("running_script");
        if let Some(busy) = running {
            reply.map(3);
            reply.field("name").bulk(&busy.name);
            reply.field("command").bulks(busy.request.args().from(0));
            reply.field("duration_ms").count(busy.elapsed.as_millis() as usize);
        } else {
            reply.null();
        }
        reply.field("engines").map(1);
        reply.field("LUA").map(2);
        reply.field("libraries_count").count(self.libraries);
        reply.field("functions_count").count(self.functions);
    }
}
