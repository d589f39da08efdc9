//! One run of a script or a function, and the commands that it calls.

use std::time::Duration;

use bstr::BStr;
use mlua::{Lua, LuaString, RegistryKey, Value, Variadic};
use scoped_tls_hkt::{ReborrowMut, scoped_thread_local};
use skerry_protocol::command::{Command, Flags, Unresolved, resolve};
use skerry_protocol::resp::{Args, OwnedArgs, Protocol, Reply};
use skerry_protocol::{CommandError, Slot, SlotRange};

use super::convert::ReplyWriter;
use super::libs::LibraryState;
use super::shebang::ScriptFlags;
use super::vm::{Origin, Raised, Vm};
use super::watch::{Busy, Counts};
use crate::across::Reach;
use crate::memory::OUT_OF_MEMORY;
use crate::session::Caller;
use crate::{Context, Flow, Host, Outcome, Request, is_refusal};

/// A script that has run this long lets the host serve its sockets elsewhere.
const LONG: Duration = Duration::from_millis(5);
/// The buffers keep this much of their memory between scripts.
const KEPT_BUFFER: usize = 64 * 1024;

/// The most arguments that are passed on Lua's stack.
const MAX_SPREAD: usize = 1000;

const CROSS_SLOT: &str = "ERR Script attempted to access keys that do not hash to the same slot";

/// Code that a client can call.
pub(super) struct Program {
    pub(super) name: String,
    pub(super) origin: Origin,
    /// `None` for a script without a shebang, which is judged only by the commands that it calls.
    pub(super) flags: Option<ScriptFlags>,
    pub(super) code: RegistryKey,
}

/// The request and the reply of the command that a script is calling.
#[derive(Default)]
pub(super) struct Buffers {
    request: OwnedArgs,
    reply: Vec<u8>,
}

/// All that the functions which Lua calls have to work with.
pub(super) struct Run<'a> {
    /// Its reply goes to the script, in the protocol that the script has chosen.
    pub(super) cx: Context<'a>,
    host: &'a mut dyn Host,
    program: &'a Program,
    request: Args<'a>,
    pub(super) state: &'a mut State,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) libraries: LibraryState,
    request: OwnedArgs,
    started: Duration,
    is_read_only: bool,
    /// On a sharded node, the slot of its keys so far.
    slot: Option<Slot>,
    has_written: bool,
    is_long: bool,
    is_busy: bool,
    is_killed: bool,
    /// The line on which an error was raised.
    line: Option<usize>,
}

// Lua's functions outlive any borrow. Lending them the run this way makes no closure for each call.
scoped_thread_local!(static mut RUN: for<'a> Run<'a>);

impl<'a, 'b: 'a> ReborrowMut<'a> for Run<'b> {
    type Result = Run<'a>;

    #[inline]
    fn reborrow_mut(&'a mut self) -> Run<'a> {
        let Run { cx: Context { db, reply, session, services }, host, program, request, state } =
            self;
        let cx = Context { db, reply, session, services };
        Run { cx, host: &mut **host, program, request: *request, state }
    }
}

/// Lends the run to `work`, which must not run any Lua code.
#[inline]
pub(super) fn with_run<R>(work: impl for<'a> FnOnce(Run<'a>) -> R) -> R {
    RUN.with(work)
}

/// Checks the number of keys that a request claims to have.
pub(super) fn key_count(req: &Request<'_>, claimed: i64) -> Outcome<usize> {
    match usize::try_from(claimed) {
        Ok(count) if count <= req.len() - 3 => Ok(count),
        Ok(_) => Err("ERR Number of keys can't be greater than number of args".into()),
        Err(_) => Err("ERR Number of keys can't be negative".into()),
    }
}

impl Program {
    /// Once the code has begun, even its failure is a reply: what it has done stays done.
    pub(super) fn run(
        &self,
        cx: &mut Context<'_>,
        req: &Request<'_>,
        key_count: usize,
        host: &mut dyn Host,
    ) -> Outcome {
        let slot = (req.has_key() && cx.is_sharded()).then(|| req.slot());
        let is_read_only = self.admit(cx, req.command, slot, host)?;
        let (vm, started) = (cx.services.vm(), cx.services.start_timing());
        let Buffers { request, reply } = std::mem::take(&mut cx.services.scripts.buffers);
        let mut state = State { request, started, is_read_only, slot, ..State::default() };
        let mut reply = Reply { bytes: reply, protocol: Protocol::Resp2 };

        let selected = cx.db.selected;
        let caller = std::mem::replace(&mut cx.session.caller, Caller::Script);
        let inner =
            Context { db: cx.db, reply: &mut reply, session: cx.session, services: cx.services };
        let run = Run { cx: inner, host, program: self, request: req.args, state: &mut state };
        let result = RUN.set(run, || self.call(&vm, req.args, key_count));
        (cx.db.selected, cx.session.caller) = (selected, caller);

        if state.is_long {
            state.is_killed |= cx.services.scripts.watch.end();
            // The time at which this batch began is too stale for the rest of its requests.
            if caller == Caller::Client && cx.session.flow == Flow::Continue {
                cx.session.flow = Flow::Pause;
            }
        }
        let result = if state.is_killed { Err(killed()) } else { result };
        let (room, reply_start) = (cx.services.limits.script_memory, cx.reply.bytes.len());
        let written = result.and_then(|value| {
            ReplyWriter::new(&vm, cx.reply, &mut cx.services.stats, reply.protocol, room)
                .write_all(&value)
        });
        let is_error = written.unwrap_or_else(|raised| {
            self.report(cx, raised, state.line);
            true
        });
        // A proxy would believe it, and run the script again.
        if is_refusal(&cx.reply.bytes[reply_start..]) {
            cx.reply.bytes.splice(reply_start + 1..reply_start + 1, *b"ERR ");
        }
        cx.services.stats.of(req.command).failed += u64::from(is_error);

        if reply.bytes.capacity().max(state.request.capacity()) <= KEPT_BUFFER {
            cx.services.scripts.buffers = Buffers { request: state.request, reply: reply.bytes };
        }
        Ok(())
    }

    /// Whether what it has declared lets it run here. Returns whether it may only read.
    fn admit(
        &self,
        cx: &Context<'_>,
        command: &Command,
        slot: Option<Slot>,
        host: &dyn Host,
    ) -> Outcome<bool> {
        let is_asked_to_read = command.has(Flags::READONLY);
        let Some(flags) = self.flags else { return Ok(is_asked_to_read) };
        if flags.contains(ScriptFlags::NO_CLUSTER) && cx.is_sharded() && !cx.db.reach.is_wide() {
            return Err("ERR Can not run script on cluster, 'no-cluster' flag is set.".into());
        }
        if flags.contains(ScriptFlags::NO_WRITES) {
            return Ok(true);
        }
        cx.admit_flags(Flags::WRITE, slot, host)?;
        cx.services.pass(Flags::WRITE)?;
        if is_asked_to_read {
            return Err("ERR Can not execute a script with write flag using *_ro command.".into());
        }
        if cx.services.is_out_of_memory && !flags.contains(ScriptFlags::ALLOW_OOM) {
            return Err(OUT_OF_MEMORY);
        }
        Ok(false)
    }

    #[inline]
    fn call(&self, vm: &Vm, args: Args<'_>, key_count: usize) -> Result<Value, Raised> {
        if args.len() <= MAX_SPREAD {
            let words: Variadic<_> = args.from(3).map(BStr::new).collect();
            return vm.call_spread(&self.code, key_count, words);
        }
        let list = |first, count| {
            vm.lua.create_sequence_from(args.from(first).take(count).map(LuaString::wrap))
        };
        let lists =
            list(3, key_count).and_then(|keys| Ok((keys, list(3 + key_count, args.len())?)));
        vm.call(&self.code, lists.map_err(|error| vm.raised(Value::Error(error.into())))?)
    }

    #[cold]
    fn report(&self, cx: &mut Context<'_>, raised: Raised, line: Option<usize>) {
        let Raised { mut text, is_counted } = raised;
        if let Some(line) = line {
            let place = format!(" script: {}, on {}:{line}.", self.name, self.origin.chunk_name());
            text.extend_from_slice(place.as_bytes());
        }
        cx.reply.error(&text);
        if !is_counted {
            cx.services.stats.count_error(&String::from_utf8_lossy(&text));
        }
    }
}

impl Run<'_> {
    /// Runs a command. Its reply is then all that `cx.reply` holds.
    #[inline]
    pub(super) fn call(&mut self, words: &[impl AsRef<[u8]>]) -> Outcome {
        self.admit_size(words)?;
        let mut buffer = std::mem::take(&mut self.state.request);
        buffer.set(words);
        self.cx.reply.bytes.clear();
        let outcome = match Request::resolve(buffer.args(), self.cx.db) {
            Ok(request) => self
                .admit(&request)
                .inspect_err(|_| self.cx.services.stats.of(request.command).rejected += 1)
                .and_then(|()| self.cx.call(&request, self.host)),
            Err(_) => Err(unresolved(buffer.args())),
        };
        self.state.request = buffer;
        outcome
    }

    /// A script could pass one large string a great many times.
    #[inline]
    pub(super) fn admit_size(&self, words: &[impl AsRef<[u8]>]) -> Outcome {
        let size: usize = words.iter().map(|word| word.as_ref().len() + 16).sum();
        if size > self.cx.services.limits.transaction_len {
            return Err("ERR the command is larger than client-query-buffer-limit".into());
        }
        Ok(())
    }

    #[inline]
    fn admit(&mut self, request: &Request<'_>) -> Outcome {
        let (command, duty) = (request.command, &self.cx.services.duty);
        if command.has(Flags::NOSCRIPT) {
            return Err("ERR This Redis command is not allowed from script".into());
        }
        self.cx.authorize_in_script(request)?;
        if self.state.is_read_only && command.has(Flags::WRITE | Flags::MAY_REPLICATE) {
            return Err("ERR Write commands are not allowed from read-only scripts.".into());
        }
        let is_log_full = self.cx.db.effects.size() > self.cx.services.limits.transaction_len;
        if is_log_full && command.has(Flags::WRITE | Flags::MAY_REPLICATE) {
            return Err("ERR the script's writes are larger than client-query-buffer-limit".into());
        }
        if !duty.admits(command.flags, None, false) {
            return Err(self.host.refuse(duty, None));
        }
        if self.cx.is_sharded() && !self.cx.db.reach.is_wide() {
            self.admit_slot(request)?;
        }
        if command.has(Flags::WRITE) && !self.state.has_written {
            self.cx.services.pass(command.flags)?;
            // Only its first write is refused, so that a script is never left half done.
            let is_undeclared = self.program.flags.is_none();
            if self.cx.services.is_out_of_memory && is_undeclared && command.has(Flags::DENYOOM) {
                return Err(OUT_OF_MEMORY);
            }
            if self.state.is_busy && !self.cx.services.scripts.watch.begin_writing() {
                return Err("ERR the script has been killed".into());
            }
            self.state.has_written = true;
        }
        Ok(())
    }

    #[inline]
    fn admit_slot(&mut self, request: &Request<'_>) -> Outcome {
        const IN_USE: &str =
            "ERR Script attempted to access a slot that is locked or changing hands";

        let (command, services) = (request.command, &*self.cx.services);
        if !request.has_key() {
            let is_barred = command.is_flush()
                && !SlotRange::ALL.slots().all(|slot| services.may_touch(slot, command));
            return if is_barred { Err(IN_USE.into()) } else { Ok(()) };
        }
        let slot = request.slot();
        // Never `MOVED`, which would invite the client to run the whole script again.
        if !services.duty.admits(command.flags, Some(slot), self.cx.session.accepts_stale) {
            return Err("ERR Script attempted to access a non local key in a cluster node".into());
        }
        let may_cross = |flags: ScriptFlags| flags.contains(ScriptFlags::ALLOW_CROSS_SLOT_KEYS);
        if *self.state.slot.get_or_insert(slot) != slot && !self.program.flags.is_none_or(may_cross)
        {
            return Err(CROSS_SLOT.into());
        }
        services.may_touch(slot, command).then_some(()).ok_or(IN_USE.into())
    }

    fn tick(&mut self) -> bool {
        let (services, state) = (&*self.cx.services, &mut *self.state);
        let (watch, elapsed) =
            (&services.scripts.watch, (services.clock)().saturating_sub(state.started));
        let is_overdue = elapsed >= services.limits.busy_after;
        let reach = &mut self.cx.db.reach;
        if reach.is_in_vain() || matches!(reach, Reach::Scratch(_)) {
            return reach.must_stop(state.started + elapsed) || reach.is_in_vain();
        }
        if !state.is_long && (elapsed >= LONG || is_overdue) {
            state.is_long = true;
            watch.begin();
            self.host.step_aside();
        }
        if state.is_busy {
            state.is_killed = watch.update(elapsed);
        } else if is_overdue {
            state.is_busy = true;
            tracing::warn!("the script {} has been running for {elapsed:.0?}", self.program.name);
            watch.declare(Busy {
                origin: self.program.origin,
                name: self.program.name.clone(),
                request: self.request.to_owned(),
                counts: Counts::of(&services.scripts.libraries),
                // Only the engine gives clients their numbers.
                greeting: self.cx.greeting(0),
                access: services.users.access.clone(),
                started: state.started,
                elapsed,
                has_written: state.has_written,
                is_killed: false,
            });
        }
        state.is_killed
    }
}

fn killed() -> Raised {
    Raised { text: "ERR Script killed by user with SCRIPT KILL...".into(), is_counted: false }
}

#[cold]
fn unresolved(args: Args<'_>) -> CommandError {
    CommandError::new(match resolve(args) {
        Err(Unresolved::Unknown(_)) => "ERR Unknown Redis command called from script",
        Err(Unresolved::WrongArity(_)) => {
            "ERR Wrong number of args calling Redis command from script"
        }
        Ok(_) => CROSS_SLOT,
    })
}

/// Looks at the time. Returns whether the running script, if there is one, is to stop.
pub(super) fn on_tick() -> bool {
    RUN.is_set() && with_run(|mut run| run.tick())
}

/// Notes the line on which an error was raised, while the stack still shows it.
pub(super) fn locate_error(lua: &Lua, error: Value) -> mlua::Result<Value> {
    if RUN.is_set() {
        let name = with_run(|run| run.program.origin.chunk_name());
        let line_in_program = |frame: &mlua::debug::Debug| {
            frame.current_line().filter(|_| frame.source().source.as_deref() == Some(name))
        };
        let line =
            (1..).map_while(|level| lua.inspect_stack(level, line_in_program)).flatten().next();
        with_run(|run| run.state.line = line);
    }
    Ok(error)
}
