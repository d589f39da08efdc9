//! Lua scripts and function libraries.
//!
//! A script runs while the engine is held, so it is atomic, and the log gets the effects of its
//! commands and never the script. The interpreter is Luau, the maintained descendant of Lua 5.1:
//! it has read-only tables, and can be stopped inside a coroutine or a pattern match.

mod api;
mod cache;
mod convert;
mod eval;
mod function;
mod library;
mod libs;
mod run;
mod sharing;
mod shebang;
mod vm;
mod watch;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

pub use sharing::LibraryChanges;
use skerry_protocol::command::{CommandId, Flags, ScriptCommand, reply_help};
pub use watch::{Answered, Missed, ScriptWatch};

use self::cache::Cache;
use self::library::{Libraries, Library, Patience};
use self::shebang::ScriptFlags;
use self::vm::Vm;
use crate::{Context, Engine, Host, Outcome, Request, Services};

/// The stack of a thread that runs scripts: room for one that nests calls, and within them tables
/// or source, as deeply as it may.
pub const SCRIPT_STACK: usize = 32 << 20;

/// Past this many, a scratch engine forgets the libraries that it has loaded.
const MAX_BORROWED: usize = 64;

/// A node's scripts and libraries, and the interpreter that they share.
#[derive(Default)]
pub(crate) struct Scripts {
    vm: Interpreter,
    cache: Cache,
    libraries: Libraries,
    /// On a scratch engine, those that it has had lately, by their code.
    borrowed: BTreeMap<Vec<u8>, Arc<Library>>,
    sharing: sharing::Sharing,
    watch: Arc<ScriptWatch>,
    buffers: run::Buffers,
}

/// Made when it is first needed.
#[derive(Default)]
struct Interpreter(Option<Rc<Vm>>);

// SAFETY: Luau keeps nothing by thread, so only the counts of its handles need guarding. Between
// commands every handle is in here: programs keep registry keys, which are `Send`, and whatever
// else holds one lives within a call that has the engine's `&mut`. So all of them change threads
// together.
#[allow(unsafe_code, reason = "mlua's own locking was a fifth of a short script's time")]
unsafe impl Send for Interpreter {}

pub(crate) fn run(
    command: ScriptCommand,
    cx: &mut Context<'_>,
    req: &Request<'_>,
    host: &mut dyn Host,
) -> Outcome {
    use ScriptCommand::*;

    match command {
        Eval | EvalRo => eval::eval(cx, req, host)?,
        EvalSha | EvalShaRo => eval::eval_sha(cx, req, host)?,
        FCall | FCallRo => function::call(cx, req, host)?,
        Script | ScriptHelp | Function | FunctionHelp => reply_help(&req[0], cx.reply),
        // While a script runs, it is the watch that answers these.
        ScriptKill | FunctionKill => {
            return Err("NOTBUSY No scripts in execution right now.".into());
        }
        ScriptDebug => eval::debug(cx, req)?,
        ScriptExists => eval::exists(cx, req),
        ScriptShow => eval::show(cx, req)?,
        ScriptFlush | ScriptLoad => {
            let done =
                if command == ScriptLoad { eval::load(cx, req) } else { eval::flush(cx, req) };
            // So that a successor has the scripts. One that has no room goes without.
            if !cx.db.is_replaying() {
                done?;
            }
            if cx.db.effects.is_replicated() {
                cx.db.log(&Vec::from_iter(req.from(0)));
            }
        }
        FunctionDelete => function::delete(cx, req)?,
        FunctionDump => function::dump(cx),
        FunctionFlush => function::flush(cx, req)?,
        FunctionList => function::list(cx, req)?,
        FunctionLoad => function::load(cx, req)?,
        FunctionRestore => function::restore(cx, req)?,
        FunctionStats => function::stats(cx),
    }
    Ok(())
}

impl Services {
    fn vm(&mut self) -> Rc<Vm> {
        let Scripts { vm, watch, .. } = &mut self.scripts;
        let vm = vm.0.get_or_insert_with(|| Rc::new(Vm::new(watch).expect("the sandbox is valid")));
        vm.limit_memory(self.limits.script_memory);
        vm.clone()
    }

    /// The command's flags, and `DENYOOM` if it runs a script that has declared that it may write.
    pub(crate) fn flags_of(&mut self, req: &Request<'_>) -> Flags {
        use ScriptCommand::{Eval, EvalSha, FCall};

        let Scripts { cache, libraries, .. } = &mut self.scripts;
        let declared = match req.command.id {
            CommandId::Script(Eval) => shebang::of_script(&req[1]).ok().and_then(|(it, _)| it),
            CommandId::Script(EvalSha) => cache.find(&req[1]).and_then(|it| it.program.flags),
            CommandId::Script(FCall) => libraries.function(&req[1]).and_then(|it| it.program.flags),
            _ => None,
        };
        let exempt = ScriptFlags::NO_WRITES | ScriptFlags::ALLOW_OOM;
        let may_grow = declared.is_some_and(|flags| !flags.intersects(exempt));
        req.command.flags | if may_grow { Flags::DENYOOM } else { Flags::empty() }
    }

    /// The code of the library that has a function.
    pub(crate) fn library_with(&self, function: &[u8]) -> Option<&[u8]> {
        let (name, mut all) = (function.to_ascii_lowercase(), self.scripts.libraries.iter());
        all.find(|library| library.functions.contains_key(&name)).map(|library| &*library.code)
    }

    /// Gives a scratch engine just these libraries. One that does not load is left out.
    pub(crate) fn borrow_libraries(&mut self, codes: &BTreeSet<Vec<u8>>) {
        self.scripts.libraries = Libraries::default();
        if self.scripts.borrowed.len() > MAX_BORROWED {
            self.scripts.borrowed.clear();
        }
        for code in codes {
            let known = self.scripts.borrowed.get(code).cloned();
            let load = || Library::load(&self.vm(), code, Patience::Endless).ok().map(Arc::new);
            if let Some(library) = known.or_else(load) {
                self.scripts.borrowed.entry(code.clone()).or_insert_with(|| library.clone());
                _ = self.scripts.libraries.replace(library);
            }
        }
    }

    /// What scripts take up, under the names that `INFO` uses.
    pub fn script_counts(&self) -> [(&'static str, usize); 5] {
        let Scripts { vm, cache, libraries, .. } = &self.scripts;
        [
            ("used_memory_lua", vm.0.as_deref().map_or(0, Vm::memory_in_use)),
            ("used_memory_scripts_eval", cache.bytes()),
            ("number_of_cached_scripts", cache.len()),
            ("number_of_functions", libraries.function_count()),
            ("number_of_libraries", libraries.iter().len()),
        ]
    }
}

impl Engine {
    pub fn script_watch(&self) -> Arc<ScriptWatch> {
        self.services.scripts.watch.clone()
    }

    /// The code of each function library, for a snapshot.
    pub fn libraries(&self) -> impl Iterator<Item = &[u8]> {
        self.services.scripts.libraries.iter().map(|library| &*library.code)
    }

    /// The digest and the text of each script that `SCRIPT LOAD` has added.
    pub fn loaded_scripts(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.services.scripts.cache.kept()
    }

    /// Adds a script from a snapshot. One that does not fit is left for a client to send again.
    pub fn load_script(&mut self, body: &[u8]) {
        if let Ok(script) = self.services.script(body, false) {
            self.services.scripts.cache.keep(&script);
        }
    }

    /// Takes over the libraries of a master's snapshot: all of them, or none.
    pub fn replace_libraries(&mut self, codes: &[Vec<u8>]) -> Outcome {
        self.services.scripts.libraries =
            Libraries::load(&mut self.services, codes, Patience::Endless)?;
        Ok(())
    }
}
