//! Function libraries: named Lua code that registers functions as it is loaded.

use std::collections::BTreeMap;
use std::sync::Arc;

use ahash::AHashMap;
use mlua::{Lua, Table, Value};

use super::ScriptWatch;
use super::libs::{Arguments, fail, text_of};
use super::run::Program;
use super::shebang::{self, ScriptFlags};
use super::vm::{Origin, Vm};
use crate::{Outcome, Services};

/// Half a second.
const BRIEF_TICKS: u128 = 500 / ScriptWatch::TICK.as_millis();

#[derive(Clone, Default)]
pub(super) struct Libraries {
    by_name: BTreeMap<String, Arc<Library>>,
    /// The functions of them all, by their names in lower case.
    functions: AHashMap<Vec<u8>, Arc<Function>>,
}

pub(super) struct Library {
    pub(super) name: String,
    pub(super) code: Box<[u8]>,
    /// By their names in lower case.
    pub(super) functions: BTreeMap<Vec<u8>, Arc<Function>>,
}

pub(super) struct Function {
    pub(super) program: Program,
    pub(super) description: Option<Vec<u8>>,
}

/// How long a library may take to load.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Patience {
    Brief,
    /// What a master has loaded is not its replica's to refuse.
    Endless,
}

impl Libraries {
    pub(super) fn load(
        services: &mut Services,
        codes: &[Vec<u8>],
        patience: Patience,
    ) -> Outcome<Libraries> {
        let mut libraries = Libraries::default();
        for code in codes {
            let library = Library::load(&services.vm(), code, patience)?;
            if libraries.contains(&library.name) {
                return Err(format!("ERR Library '{}' already exists", library.name).into());
            }
            libraries.replace(library.into())?;
        }
        Ok(libraries)
    }

    pub(super) fn iter(&self) -> impl ExactSizeIterator<Item = &Arc<Library>> + Clone {
        self.by_name.values()
    }

    pub(super) fn contains(&self, name: &str) -> bool {
        self.by_name.contains_key(name)
    }

    pub(super) fn code(&self, name: &str) -> Option<&[u8]> {
        self.by_name.get(name).map(|library| &*library.code)
    }

    pub(super) fn code_len(&self) -> usize {
        self.iter().map(|library| library.code.len()).sum()
    }

    pub(super) fn function_count(&self) -> usize {
        self.functions.len()
    }

    pub(super) fn function(&self, name: &[u8]) -> Option<Arc<Function>> {
        let found = self.functions.get(name);
        found.or_else(|| self.functions.get(&name.to_ascii_lowercase())).cloned()
    }

    /// Adds a library in place of any of the same name, unless another has one of its functions.
    pub(super) fn replace(&mut self, library: Arc<Library>) -> Outcome {
        let old = self.by_name.get(&library.name);
        for (key, function) in &library.functions {
            let is_replaced = old.is_some_and(|old| old.functions.contains_key(key));
            if self.functions.contains_key(key) && !is_replaced {
                let name = &function.program.name;
                return Err(format!("ERR Function {name} already exists").into());
            }
        }
        self.remove(&library.name);
        self.functions.extend(library.functions.clone());
        self.by_name.insert(library.name.clone(), library);
        Ok(())
    }

    pub(super) fn remove(&mut self, name: &str) -> Option<Arc<Library>> {
        let library = self.by_name.remove(name)?;
        library.functions.keys().for_each(|key| _ = self.functions.remove(key));
        Some(library)
    }
}

impl Library {
    pub(super) fn load(vm: &Vm, code: &[u8], patience: Patience) -> Outcome<Library> {
        if patience == Patience::Endless {
            // What a master has accepted is not its replica's to refuse.
            vm.limit_memory(0);
        }
        let (name, source) = shebang::of_library(code)?;
        let chunk = vm
            .compile_library(source)
            .map_err(|why| format!("ERR Error compiling function: {why}"))?;
        vm.lua.set_app_data(Loading {
            patience,
            ticks: 0,
            text_len: 0,
            functions: BTreeMap::new(),
        });
        let ran = vm.run_library(chunk);
        let loading: Loading = vm.lua.remove_app_data().expect("it was set above");
        let ran = if loading.is_overdue() { Err("ERR FUNCTION LOAD timeout".into()) } else { ran };
        ran.map_err(|why| format!("ERR Error registering functions: {why}"))?;
        if loading.functions.is_empty() {
            return Err("ERR No functions registered".into());
        }
        Ok(Library { name, code: code.into(), functions: loading.functions })
    }
}

/// Names and descriptions are kept outside the interpreter, and so outside its limit.
const MAX_TEXT: usize = 16 << 20;

/// What the interpreter holds while a library's own code runs.
pub(super) struct Loading {
    patience: Patience,
    ticks: u128,
    text_len: usize,
    functions: BTreeMap<Vec<u8>, Arc<Function>>,
}

impl Loading {
    /// Returns whether the load is to stop.
    pub(super) fn tick(&mut self) -> bool {
        self.ticks += 1;
        self.is_overdue()
    }

    fn is_overdue(&self) -> bool {
        self.patience == Patience::Brief && self.ticks > BRIEF_TICKS
    }
}

/// `redis.register_function`.
pub(super) fn register_function(lua: &Lua, args: Arguments) -> mlua::Result<()> {
    if lua.app_data_ref::<Loading>().is_none() {
        return fail("redis.register_function can only be called on FUNCTION LOAD command");
    }
    let registration = match &args[..] {
        [Value::Table(fields)] => Registration::from_fields(lua, fields)?,
        [_] => {
            return fail(
                "calling redis.register_function with a single argument is only applicable to \
                 Lua table (representing named arguments).",
            );
        }
        [name, callback] => Registration {
            name: Some(string(lua, name, "first argument")?),
            callback: Some(function(callback, "second argument")?),
            ..Registration::default()
        },
        _ => return fail("wrong number of arguments to redis.register_function"),
    };
    let Registration { name, callback, description, flags } = registration;
    let Some(name) = name else {
        return fail("redis.register_function must get a function name argument");
    };
    let Some(callback) = callback else {
        return fail("redis.register_function must get a callback argument");
    };
    let program = Program {
        name: shebang::checked_name(&name).or_else(fail)?,
        origin: Origin::Function,
        flags: Some(flags.unwrap_or(ScriptFlags::empty())),
        code: lua.create_registry_value(callback)?,
    };
    let mut loading = lua.app_data_mut::<Loading>().expect("it was there above");
    loading.text_len += name.len() + description.as_ref().map_or(0, Vec::len);
    if loading.text_len > MAX_TEXT {
        return fail("the names and descriptions of a library are limited to 16 MiB");
    }
    let key = name.to_ascii_lowercase();
    if loading.functions.contains_key(&key) {
        return fail("Function already exists in the library");
    }
    loading.functions.insert(key, Arc::new(Function { program, description }));
    Ok(())
}

#[derive(Default)]
struct Registration {
    name: Option<Vec<u8>>,
    callback: Option<mlua::Function>,
    description: Option<Vec<u8>>,
    flags: Option<ScriptFlags>,
}

impl Registration {
    fn from_fields(lua: &Lua, fields: &Table) -> mlua::Result<Registration> {
        let mut it = Registration::default();
        fields.for_each(|key: Value, value: Value| {
            let Some(key) = text_of(lua, &key)? else {
                return fail("named argument key given to redis.register_function is not a string");
            };
            match &*key.to_ascii_lowercase() {
                b"function_name" => {
                    it.name = Some(string(lua, &value, "function_name argument given")?);
                }
                b"description" => {
                    it.description = Some(string(lua, &value, "description argument given")?);
                }
                b"callback" => it.callback = Some(function(&value, "callback argument given")?),
                b"flags" => it.flags = Some(flags(&value)?),
                _ => return fail("unknown argument given to redis.register_function"),
            }
            Ok(())
        })?;
        Ok(it)
    }
}

fn string(lua: &Lua, value: &Value, what: &str) -> mlua::Result<Vec<u8>> {
    match text_of(lua, value)? {
        Some(text) => Ok(text.to_vec()),
        None => fail(format!("{what} to redis.register_function must be a string")),
    }
}

fn function(value: &Value, what: &str) -> mlua::Result<mlua::Function> {
    match value {
        Value::Function(function) => Ok(function.clone()),
        _ => fail(format!("{what} to redis.register_function must be a function")),
    }
}

fn flags(names: &Value) -> mlua::Result<ScriptFlags> {
    let Value::Table(names) = names else {
        return fail(
            "flags argument to redis.register_function must be a table representing function flags",
        );
    };
    let flag = |name: mlua::Result<Value>| {
        let name = name?.as_string().map(|name| name.as_bytes().to_ascii_lowercase());
        name.and_then(|name| ScriptFlags::named(&name)).map_or(fail("unknown flag given"), Ok)
    };
    names.sequence_values().map(flag).collect()
}
