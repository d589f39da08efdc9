//! The interpreter, and the sandbox that `prelude.luau` builds in it.

use std::cell::Cell;
use std::sync::{Arc, Weak};

use mlua::chunk::{ChunkMode, Compiler};
use mlua::state::{GcIncParams, GcMode};
use mlua::{
    Error, Function, IntoLua, IntoLuaMulti, Lua, LuaOptions, RegistryKey, StdLib, Table, Value,
    VmState,
};

use super::convert::Fields;
use super::library::Loading;
use super::libs::{self, Arguments, native};
use super::{ScriptWatch, api, run};

/// Luau looks a read-only global up once, as it loads a script, so these cannot be globals.
const SCRIPT_PREFIX: &[u8] = b"local KEYS, ARGV = ...; ";

/// The collector takes one step for an allocation of any size. With small steps, a few dozen large
/// strings would fill the memory before it had finished one cycle.
const GC_STEP_KIB: i32 = 128;

pub(super) struct Vm {
    pub(super) lua: Lua,
    pub(super) fields: Fields,
    /// The globals of libraries: empty, and backed by `loading_globals` and then by the usual ones.
    library_globals: Table,
    loading_globals: Table,
    /// The prelude's two ways to call code and catch what it raises.
    call: Function,
    call_spread: Function,
    gcinfo: Function,
    memory_limit: Cell<usize>,
}

/// How code came to the node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    Script,
    Function,
}

impl Origin {
    /// What error messages call the code.
    pub(super) fn chunk_name(self) -> &'static str {
        match self {
            Origin::Script => "@user_script",
            Origin::Function => "@user_function",
        }
    }
}

/// An error that Lua code did not catch.
pub(super) struct Raised {
    /// As an error reply, beginning with its code.
    pub(super) text: Vec<u8>,
    /// It is a command's, and so in the statistics already.
    pub(super) is_counted: bool,
}

impl Vm {
    pub(super) fn new(watch: &Arc<ScriptWatch>) -> mlua::Result<Vm> {
        let used = StdLib::COROUTINE | StdLib::TABLE | StdLib::OS | StdLib::STRING | StdLib::MATH;
        let lua = Lua::new_with(used, LuaOptions::new())?;
        lua.gc_set_mode(GcMode::Incremental(GcIncParams::default().step_size(GC_STEP_KIB)));
        let fields = Fields::new(&lua)?;

        let (natives, bare, builtins) = (lua.create_table()?, lua.create_table()?, lua.globals());
        libs::define(&lua, &natives)?;
        api::define(&lua, &natives, &fields)?;
        bare.set("command", api::command(&lua, fields.clone())?)?;
        bare.set("compile", native(&lua, "loadstring", load_string)?)?;
        bare.set("locate_error", lua.create_function(run::locate_error)?)?;
        natives.set("bare", bare)?;
        builtins.set_safeenv(true);
        let prelude = compile(&lua, include_bytes!("prelude.luau"), "=prelude", builtins.clone())?;
        let (globals, loading_globals, call, call_spread): (Table, _, _, _) =
            prelude.call(natives)?;
        globals.set_safeenv(true);
        // Luau binds a chunk's global names from here, whatever table the chunk is given.
        lua.set_globals(globals)?;

        let library_globals = lua.create_table()?;
        library_globals.set_metatable(Some(lua.create_table()?))?;
        library_globals.set_readonly(true);
        let watcher = Arc::downgrade(watch);
        watch.attach(lua.set_interrupt_oneshot(move |lua| on_tick(lua, &watcher)));
        Ok(Vm {
            fields,
            library_globals,
            loading_globals,
            call,
            call_spread,
            gcinfo: builtins.get("gcinfo")?,
            memory_limit: 0.into(),
            lua,
        })
    }

    #[inline]
    pub(super) fn limit_memory(&self, limit: usize) {
        if self.memory_limit.get() != limit {
            self.memory_limit.set(limit);
            self.lua.set_memory_limit(limit).expect("the interpreter has its own allocator");
        }
    }

    pub(super) fn memory_in_use(&self) -> usize {
        self.gcinfo.call(()).map_or_else(|_| self.lua.used_memory(), |kib: usize| kib << 10)
    }

    pub(super) fn collect_garbage(&self) {
        // Collecting moves stacks and tables to smaller blocks, and so it too allocates.
        self.lua.expire_registry_values();
        self.without_limit(|| self.lua.gc_collect());
    }

    /// Runs a step that could fail only for lack of memory.
    fn without_limit(&self, step: impl FnOnce() -> mlua::Result<()>) {
        let limit = self.memory_limit.get();
        self.limit_memory(0);
        step().expect("only an allocation could fail");
        self.limit_memory(limit);
    }

    pub(super) fn compile_script(&self, source: &[u8]) -> Result<RegistryKey, String> {
        self.lua.expire_registry_values();
        let (source, name) = ([SCRIPT_PREFIX, source].concat(), Origin::Script.chunk_name());
        compile(&self.lua, &source, name, self.lua.globals())
            .and_then(|function| self.lua.create_registry_value(function))
            .map_err(|error| self.explain(&error))
    }

    pub(super) fn compile_library(&self, source: &[u8]) -> Result<Function, String> {
        self.lua.expire_registry_values();
        compile(&self.lua, source, Origin::Function.chunk_name(), self.library_globals.clone())
            .map_err(|error| self.explain(&error))
    }

    /// Runs a library's own code, which can do little but register functions.
    pub(super) fn run_library(&self, chunk: Function) -> Result<(), String> {
        self.back_library_globals(&self.loading_globals, false);
        let ran = self.call(chunk, ());
        self.back_library_globals(&self.lua.globals(), true);
        ran.map(drop).map_err(|raised| String::from_utf8_lossy(&raised.text).into_owned())
    }

    /// Unless they are final, Luau is kept from using what it has bound in advance.
    fn back_library_globals(&self, globals: &Table, are_final: bool) {
        let metatable = self.library_globals.metatable().expect("it was made with one");
        self.without_limit(|| metatable.raw_set("__index", globals));
        self.library_globals.set_safeenv(are_final);
    }

    #[inline]
    pub(super) fn call(
        &self,
        function: impl IntoLua,
        args: impl IntoLuaMulti,
    ) -> Result<Value, Raised> {
        self.outcome(self.call.call((function, args)))
    }

    /// Calls with two tables: the first `key_count` of `words`, and the rest.
    #[inline]
    pub(super) fn call_spread(
        &self,
        function: impl IntoLua,
        key_count: usize,
        words: impl IntoLuaMulti,
    ) -> Result<Value, Raised> {
        self.outcome(self.call_spread.call((function, key_count, words)))
    }

    #[inline]
    fn outcome(&self, called: mlua::Result<(bool, Value)>) -> Result<Value, Raised> {
        match called {
            Ok((true, result)) => Ok(result),
            Ok((false, error)) => Err(self.raised(error)),
            Err(error) => Err(self.raised(Value::Error(error.into()))),
        }
    }

    #[cold]
    pub(super) fn raised(&self, error: Value) -> Raised {
        let why = match error {
            Value::Table(table) => match self.fields.error_in(&table) {
                Ok(Some(raised)) => return raised,
                _ => "unknown error".to_owned(),
            },
            Value::Error(error) => self.explain(&error),
            other => {
                let text = other.as_string().map(|text| text.to_string_lossy());
                let text = text.unwrap_or_else(|| other.to_string().unwrap_or_default());
                self.explain(&Error::RuntimeError(text))
            }
        };
        Raised { text: format!("ERR {why}").into_bytes(), is_counted: false }
    }

    fn explain(&self, error: &Error) -> String {
        match error {
            Error::CallbackError { cause, .. } => self.explain(cause),
            Error::MemoryError(_) => self.out_of_memory(),
            Error::RuntimeError(text) if text.ends_with("not enough memory") => {
                self.out_of_memory()
            }
            Error::RuntimeError(text) | Error::SyntaxError { message: text, .. } => text
                .replace("attempt to modify a readonly", "Attempt to modify a readonly")
                .replace("invalid argument #", "bad argument #"),
            other => other.to_string(),
        }
    }

    /// Luau does not collect when an allocation fails, so the next script would fail as well.
    fn out_of_memory(&self) -> String {
        self.collect_garbage();
        "not enough memory: scripts may use no more than lua-memory-limit".to_owned()
    }
}

/// The only way in for code, and it takes only source: Luau trusts bytecode to be sound.
fn compile(lua: &Lua, source: &[u8], name: &str, globals: Table) -> mlua::Result<Function> {
    let compiler = Compiler::new().set_disabled_builtins(["pcall", "tostring"]);
    let refusal = |why: &str| Error::SyntaxError {
        message: format!("{}:{why}", name.trim_start_matches(['@', '='])),
        incomplete_input: false,
    };
    // Luau would take it for the end, and silently run only what precedes it.
    if source.contains(&0) {
        return Err(refusal(" the source holds a zero byte, which must be written as \\0"));
    }
    let bytecode = compiler.compile(source).map_err(|error| match error {
        Error::SyntaxError { message, .. } => refusal(&message),
        other => other,
    })?;
    let chunk = lua.load(bytecode).set_mode(ChunkMode::Binary);
    chunk.set_name(name).set_environment(globals).into_function()
}

/// `loadstring`, given the source and a name for it.
fn load_string(lua: &Lua, args: Arguments) -> mlua::Result<(Option<Function>, Option<String>)> {
    let (source, name) = (args.string(lua, 0)?, args.string(lua, 1)?);
    let name = skerry_protocol::excerpt(&name).replace('\0', " ");
    match compile(lua, &source, &name, lua.globals()) {
        Ok(function) => Ok((Some(function), None)),
        Err(Error::SyntaxError { message, .. }) => Ok((None, Some(message))),
        Err(error) => Err(error),
    }
}

/// Runs at the first loop, call or step of a pattern match after each tick of the watch.
fn on_tick(lua: &Lua, watch: &Weak<ScriptWatch>) -> mlua::Result<VmState> {
    let must_stop = match lua.app_data_mut::<Loading>() {
        Some(mut loading) => loading.tick(),
        None => run::on_tick(),
    };
    if !must_stop {
        return Ok(VmState::Continue);
    }
    // The script can catch the error, so it is raised again at every step until the script is gone.
    watch.upgrade().inspect(|watch| watch.tick());
    Err(Error::runtime("the script was stopped"))
}
