//! An engine in a proxy, on which requests that span shards run against copies of their keys.
//!
//! What counts is their replies and their effects. A run that touches something which has not been
//! fetched goes on as if that did not exist, to find out what else it lacks, and is then played
//! again from the start: at the same time and with the same luck, so that it takes the same course.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use ahash::{HashMap, HashSet};
use skerry_access::Access;
use skerry_protocol::command::{CommandId, Flags, KeyCommand, ServerCommand};
use skerry_protocol::number::parse_integer;
use skerry_protocol::resp::{Args, OwnedArgs, Protocol, Reply, content, elements};
use skerry_protocol::{CommandError, Slot, SlotSet, excerpt, glob};
use skerry_store::{Bin, Keyspace, Layout, Time};

use super::undo::Saved;
use super::{Extent, Need, Reach};
use crate::call::is_constant_time;
use crate::dataset::Authority;
use crate::parse::is_flush_mode;
use crate::session::Caller;
use crate::{
    Bell, ClientId, ClientKind, Clock, Context, Dataset, Duty, Engine, Host, HostCommand, Limits,
    Named, Outcome, Request, ScriptWatch,
};

pub struct Scratch {
    engine: Engine,
    client: ClientId,
    rehearsal: Rehearsal,
    values: HashMap<Vec<u8>, Saved>,
    libraries: BTreeSet<Vec<u8>>,
    /// The engine has it during a run.
    known: Box<Known>,
}

/// What is to be run, and as whom.
#[derive(Default)]
pub struct Rehearsal {
    pub requests: Vec<OwnedArgs>,
    pub protocol: Protocol,
    /// It is one request, and no transaction.
    pub may_block: bool,
    pub user: Option<Named>,
    /// How many bytes its values may grow by, beyond what the requests bring.
    pub room: usize,
    pub seed: u64,
}

/// What one request has come to.
#[derive(Debug, Default)]
pub struct Played {
    pub reply: Vec<u8>,
    /// Requests that each keep to a slot, end to end.
    pub effects: Vec<u8>,
}

#[derive(Debug)]
pub enum Shortfall {
    Needs(Vec<Need>),
    /// It has run for longer than `busy_after`.
    TooSlow,
    /// The values have outgrown their room.
    TooLarge,
    /// The effects and the replies are larger than `transaction_len`.
    TooMuchWork,
}

/// What the scratch engine has been told of the cluster.
#[derive(Debug, Default)]
pub(crate) struct Known {
    keys: HashSet<Vec<u8>>,
    /// It has every key that matches one of these.
    patterns: Vec<Vec<u8>>,
    audiences: BTreeMap<Need, usize>,
    run: Run,
}

/// What lasts for only one run.
#[derive(Debug, Default)]
struct Run {
    has_flushed: bool,
    lacking: RefCell<BTreeSet<Need>>,
    room: usize,
    deadline: Duration,
    /// Why it has been stopped.
    shortfall: Option<Shortfall>,
}

impl Scratch {
    /// `clock` only times its scripts.
    pub fn new(limits: Limits, access: Arc<Access>, clock: Clock) -> Scratch {
        let keyspace = Keyspace::new(Layout::Whole, 1, Bin::default());
        let mut engine = Engine::new(keyspace, Duty::Master(SlotSet::all()), limits, clock);
        engine.services.users.access = access;
        engine.db.effects.start_recording();
        engine.db.effects.set_selected_db(Some(0));
        let nowhere = ([0, 0, 0, 0], 0).into();
        let client = engine.connect(ClientKind::Normal, [nowhere; 2], Arc::new(Bell::default()));
        engine.admit_member(client);
        let (rehearsal, values, libraries, known) = Default::default();
        Scratch { engine, client, rehearsal, values, libraries, known }
    }

    /// To be ticked while it plays.
    pub fn script_watch(&self) -> Arc<ScriptWatch> {
        self.engine.script_watch()
    }

    /// Forgets all that it has been told.
    pub fn begin(&mut self, rehearsal: Rehearsal) {
        (self.values, self.libraries, *self.known) = Default::default();
        self.rehearsal = rehearsal;
    }

    /// Takes in a shard's answer to a need.
    pub fn learn(&mut self, need: &Need, answer: &[u8]) {
        match need {
            Need::Limits => return self.engine.adopt_limits(answer),
            Need::Key(name, _) => _ = self.known.keys.insert(name.clone()),
            Need::Matching(pattern) if self.known.patterns.contains(pattern) => {}
            Need::Matching(pattern) => self.known.patterns.push(pattern.clone()),
            Need::Function(_) => return self.libraries.extend(content(answer).map(<[u8]>::to_vec)),
            Need::Audience { .. } => {
                let count = content(answer).and_then(parse_integer).unwrap_or(0);
                self.known.audiences.insert(need.clone(), count as usize);
                return;
            }
        }
        let mut words = elements(answer).map(content);
        while let (Some(Some(name)), Some(deadline), Some(Some(payload))) =
            (words.next(), words.next(), words.next())
        {
            let restored = skerry_rdb::restore(payload, &self.engine.db.keyspace.packing);
            let (kind, value) = restored.expect("a member's payload is valid");
            let deadline = deadline.and_then(parse_integer).map(Time);
            self.values
                .insert(name.to_vec(), Saved { kind, value, deadline, access: Default::default() });
        }
    }

    /// `time` must be no earlier than that of any lock, or a shard could find that a deadline which
    /// is set here has already passed.
    pub fn play(&mut self, time: Time) -> Result<Vec<Played>, Shortfall> {
        let Scratch { engine: Engine { db, services }, rehearsal, .. } = self;
        db.begin(0, time, Authority::Master);
        self.values.iter().for_each(|(name, saved)| db.reinstate(name, Some(saved.clone())));
        services.rng.seed(rehearsal.seed);
        services.borrow_libraries(&self.libraries);
        let mut session = services.clients.check_out(self.client).expect("one run at a time");
        session.act_for(rehearsal.user.clone(), &services.users);
        session.caller = if rehearsal.may_block { Caller::Client } else { Caller::Transaction };
        // So that a request which would block says so.
        session.is_proxy = true;

        let deadline = (services.clock)() + services.limits.busy_after;
        self.known.run = Run { room: rehearsal.room, deadline, ..Run::default() };
        db.reach = Reach::Scratch(std::mem::take(&mut self.known));
        let (mut room, reply) =
            (services.limits.transaction_len, &mut Reply::new(rehearsal.protocol));
        let mut cx = Context { db, reply, session: &mut session, services };
        let played = rehearsal.requests.iter().map(|request| {
            let played = cx.rehearse(request.args());
            room = room.checked_sub(played.effects.len() + played.reply.len())?;
            Some(played)
        });
        let played: Option<Vec<_>> = played.collect();
        services.clients.check_in(session);
        db.keyspace.flush(0);

        let Reach::Scratch(known) = std::mem::take(&mut db.reach) else {
            unreachable!("it was set")
        };
        self.known = known;
        let Run { lacking, shortfall, .. } = std::mem::take(&mut self.known.run);
        match lacking.into_inner() {
            lacking if !lacking.is_empty() => Err(Shortfall::Needs(Vec::from_iter(lacking))),
            _ => shortfall.map_or(played.ok_or(Shortfall::TooMuchWork), Err),
        }
    }
}

impl Context<'_> {
    /// Runs a command on a scratch engine.
    pub(super) fn call_on_copies(&mut self, request: &Request<'_>, host: &mut dyn Host) -> Outcome {
        let (command, Reach::Scratch(known)) = (request.command, &mut self.db.reach) else {
            unreachable!("only a scratch engine has copies");
        };
        if known.is_stopped() {
            return Err("ERR the run has been stopped".into());
        }
        known.require(request);
        // Measuring takes time, and the others add no more than they bring.
        let may_swell = command.has(Flags::DENYOOM)
            && (!is_constant_time(command) || matches!(command.id, CommandId::Bloom(_)));
        let size = |db: &Dataset| -> usize {
            let keys = command.key_positions(request.args).filter(|_| may_swell);
            keys.filter_map(|at| Some(db.raw().find(request.key(at))?.1.memory_usage())).sum()
        };
        let (before, outcome) =
            (size(self.db) + request.resp().len(), self.call_narrowly(request, host));
        let growth = size(self.db).saturating_sub(before);
        if let Reach::Scratch(known) = &mut self.db.reach {
            known.grow(growth);
        }
        outcome
    }

    fn rehearse(&mut self, args: Args<'_>) -> Played {
        if self.db.reach.must_stop((self.services.clock)()) {
            return Played::default();
        }
        let (mark, request) = (self.db.effects.mark(), Request::resolve(args, self.db));
        if let Err(error) = request.and_then(|request| self.call(&request, &mut Nowhere)) {
            self.fail(&error);
        }
        let reply = std::mem::take(&mut self.reply.bytes);
        Played { reply, effects: self.db.effects.take_since(mark) }
    }
}

impl Known {
    pub(super) fn is_lacking(&self) -> bool {
        !self.run.lacking.borrow().is_empty()
    }

    pub(super) fn must_stop(&mut self, now: Duration) -> bool {
        if now > self.run.deadline {
            self.run.shortfall.get_or_insert(Shortfall::TooSlow);
        }
        self.run.shortfall.is_some()
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.run.shortfall.is_some()
    }

    fn grow(&mut self, bytes: usize) {
        match self.run.room.checked_sub(bytes) {
            Some(room) => self.run.room = room,
            None => self.run.shortfall = Some(Shortfall::TooLarge),
        }
    }

    /// Notes whatever a request that is about to run needs, and has not been fetched.
    fn require(&mut self, request: &Request<'_>) {
        let (command, args) = (request.command, request.args);
        command.key_positions(args).for_each(|at| self.require_key(&args[at]));
        let pattern = match command.id {
            _ if !command.is_about_every_key() || self.run.has_flushed => return,
            _ if command.is_flush() => {
                self.run.has_flushed = args.len() <= 2 && args.from(1).all(is_flush_mode);
                // Nothing matches but the empty name. It is for the locks.
                b""
            }
            CommandId::Key(KeyCommand::Keys) => &args[1],
            CommandId::Key(KeyCommand::Scan) => {
                let options =
                    args.pairs_from(2).filter(|(it, _)| it.eq_ignore_ascii_case(b"match"));
                options.last().map_or(&b"*"[..], |(_, pattern)| pattern)
            }
            _ => b"*",
        };
        if !self.patterns.iter().any(|it| it == pattern) {
            self.run.lacking.get_mut().insert(Need::Matching(pattern.to_vec()));
        }
    }

    pub(super) fn require_key(&self, key: &[u8]) {
        let is_matched = || self.patterns.iter().any(|pattern| glob::matches(pattern, key));
        if !(self.run.has_flushed || self.keys.contains(key) || is_matched()) {
            self.run.lacking.borrow_mut().insert(Need::Key(key.to_vec(), Extent::Whole));
        }
    }

    pub(super) fn audience(&mut self, need: Need) -> usize {
        self.audiences.get(&need).copied().unwrap_or_else(|| {
            self.run.lacking.get_mut().insert(need);
            0
        })
    }
}

/// The host of a scratch engine, which is no server.
struct Nowhere;

impl Host for Nowhere {
    fn serve(&mut self, command: HostCommand, cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
        let HostCommand::Server(ServerCommand::Time) = command else {
            let name = excerpt(&args[0]).to_lowercase();
            return Err(
                format!("ERR '{name}' is about one node, and this script spans shards").into()
            );
        };
        let time = Duration::from_millis(cx.db.now().0 as u64);
        cx.reply.bulks([time.as_secs(), time.subsec_micros().into()].map(|it| it.to_string()));
        Ok(())
    }

    fn refuse(&self, _: &Duty, _: Option<Slot>) -> CommandError {
        unreachable!("a scratch engine is the master of every slot")
    }
}
