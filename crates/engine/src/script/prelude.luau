-- Builds all that scripts can see. Nothing else is within their reach, and none of it can be changed.

type Library = { [string]: any }

local native: { [string]: Library } = ...
local freeze, format = table.freeze, string.format

-- A function written in Rust returns whether it succeeded, and then its results or its complaint.
-- The complaint is raised from here, so that a script catches a plain Lua value.

local function raise_text(ok: boolean, ...: any): ...any
	if ok then
		return ...
	end
	error((...), 3)
end

local function raise_reply(ok: boolean, ...: any): ...any
	if ok then
		return ...
	end
	error({ err = "ERR " .. (...) })
end

local function raising(library: Library, raise: (boolean, ...any) -> ...any, into: Library?): Library
	local wrapped: Library = into or {}
	for name, member in pairs(library) do
		wrapped[name] = if type(member) ~= "function"
			then member
			else function(...)
				return raise(member(...))
			end
	end
	return wrapped
end

local function strict(names: Library): Library
	local function refuse(_, name: any)
		error(format("Script attempted to access nonexistent global variable '%s'", tostring(name)), 2)
	end
	return freeze(setmetatable(names, freeze({ __index = refuse })) :: any)
end

local command, compile = native.bare.command, native.bare.compile

local redis = raising(native.running, raise_reply, raising(native.always, raise_reply))

function redis.call(...)
	local reply, failed = command(...)
	if failed then
		error(reply)
	end
	return if failed == nil then { ok = "OK" } else reply
end

function redis.pcall(...)
	local reply, failed = command(...)
	return if failed == nil then { ok = "OK" } else reply
end

-- What Lua 5.1 has and Luau lacks, or does differently.

local function unwrap_reply(ok: boolean, first: any, ...: any): ...any
	if not ok and type(first) == "table" and type(rawget(first, "err")) == "string" then
		return false, first.err
	end
	return ok, first, ...
end

local function caught(ok: boolean, ...: any): ...any
	if ok then
		return true, ...
	end
	return unwrap_reply(false, ...)
end

local function protected_call(...: any): ...any
	return caught(pcall(...))
end

local function to_string(value: any): string
	if type(value) == "number" and (value % 1 ~= 0 or math.abs(value) >= 1e14) then
		return format("%.14g", value)
	end
	return tostring(value)
end

-- A script may not stop or tune the collector, which all scripts share.
local function collect_garbage(option: string?): any
	if option == nil or option == "collect" or option == "step" or option == "count" then
		return (collectgarbage :: any)(option) or 0
	end
	return 0
end

local function load_string(source: string, name: string?): ...any
	return raise_text(compile(source, name or source))
end

local function load_pieces(read: () -> string?, name: string?): ...any
	local pieces = {}
	for piece in read do
		if piece == "" then
			break
		end
		table.insert(pieces, piece)
	end
	return load_string(table.concat(pieces), name or "=(load)")
end

local strings: Library = string
strings.gfind = string.gmatch
freeze(getmetatable("") :: any)

local numbers = raising(native.math, raise_text, table.clone(math :: any))
numbers.mod = math.fmod

local cjson = raising(native.cjson, raise_text)
function cjson.new()
	return cjson
end

local globals: Library = {
	_VERSION = "Lua 5.1",
	assert = assert,
	bit = freeze(raising(native.bit, raise_text)),
	cjson = freeze(cjson),
	cmsgpack = freeze(raising(native.cmsgpack, raise_text)),
	collectgarbage = collect_garbage,
	coroutine = freeze(coroutine),
	error = error,
	gcinfo = gcinfo,
	getmetatable = getmetatable,
	ipairs = ipairs,
	load = load_pieces,
	loadstring = load_string,
	math = freeze(numbers),
	next = next,
	os = freeze({ clock = os.clock }),
	pairs = pairs,
	pcall = protected_call,
	rawequal = rawequal,
	rawget = rawget,
	rawset = rawset,
	redis = freeze(redis),
	select = select,
	server = redis, -- Valkey's name for it.
	setmetatable = setmetatable,
	string = freeze(strings),
	struct = freeze(raising(native.struct, raise_text)),
	table = freeze(table),
	tonumber = tonumber,
	tostring = to_string,
	type = type,
	unpack = unpack,
	xpcall = xpcall,
}
globals._G = globals

local registrar = raising(native.loading, raise_reply, raising(native.always, raise_reply))

local loading: Library = { redis = strict(registrar), server = registrar }
loading._G = loading

local locate_error = native.bare.locate_error

local function call(code: any, ...: any): ...any
	return xpcall(code, locate_error, ...)
end

-- Under a memory limit each table that Rust makes costs a protected call, so these are made here.
local function call_spread(code: any, key_count: number, ...: any): ...any
	local keys = if key_count == 1 then { (...) } else table.move({ ... }, 1, key_count, 1, {})
	return xpcall(code, locate_error, keys, { select(key_count + 1, ...) })
end

return strict(globals), strict(loading), call, call_spread
