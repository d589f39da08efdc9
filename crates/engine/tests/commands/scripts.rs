//! Lua scripts and function libraries.

use crate::transcript::{check, with_script_stack};

#[test]
fn a_script_is_logged_as_its_effects_even_if_it_then_fails() {
    check(
        r#"
        EVAL "redis.call('set', KEYS[1], ARGV[1], 'px', 5) return redis.call('incr', 'n')" 1 k v => 1
        log: MULTI; SET k v PXAT 1000000005; incr n; EXEC
        EVAL "return redis.call('get', KEYS[1])" 1 k => "v"
        log:
        EVAL "redis.call('incr', 'n')\nredis.call('incr', 'k')" 0 => ERR value is not an integer or out of range script: ...
        log: incr n
        EVAL "redis.set_repl(redis.REPL_NONE) return redis.call('incr', 'n')" 0 => 3
        log: incr n
        "#,
    );
}

#[test]
fn a_script_leaves_its_client_as_it_was() {
    check(
        r#"
        EVAL "redis.setresp(3) redis.call('select', 1) return redis.call('set', 'k', 'v')" 0 => OK
        GET k => nil
        EVAL "return redis.call('get', 'k') == false" 0 => 1
        MULTI => OK
        EVAL "return redis.call('blpop', 'list', 0)" 0 => QUEUED
        BLPOP list 0 => QUEUED
        EXEC => [nil, nil]
        BLPOP list 0 => (blocked)
        other> EVAL "redis.call('rpush', 'list', 'a') return redis.call('llen', 'list')" 0 => 1
        => ["list", "a"]
        "#,
    );
}

#[test]
fn values_convert_in_both_protocols() {
    check(
        r#"
        EVAL "return {1.9, 'a', true, false, {ok = 'x'}, {double = 1.5}, {map = {a = 1}}, nil, 2}" 0 => [1, "a", 1, nil, x, "1.5", ["a", 1]]
        EVAL "return {redis.call('echo', 0.1), redis.call('echo', 1e15), 1e30}" 0 => ["0.1", "1000000000000000", -9223372036854775808]
        ZADD z 1.5 a => 1
        HELLO 3 => {...
        EVAL "return {true, false, {set = {a = 1}}, {big_number = '12'}}" 0 => [1, nil, ~["a"], 12]
        EVAL "redis.setresp(3) return {true, redis.call('zscore', 'z', 'a'), redis.call('get', 'k') == nil}" 0 => [true, 1.5, true]
        "#,
    );
}

#[test]
fn errors_reach_a_script_as_plain_values() {
    check(
        r#"
        EVAL "return redis.pcall('select', 99).err" 0 => "ERR DB index is out of range"
        EVAL "return select(2, pcall(redis.call, 'nope'))" 0 => "ERR Unknown Redis command called from script"
        EVAL "return select(2, pcall(function() cjson.decode('[') end))" 0 => "user_script:1: Expected value but found T_END at character 2"
        EVAL "return redis.error_reply('oops')" 0 => ERR oops
        EVAL "\nerror('x')" 0 => ERR user_script:2: x script: ...
        EVAL "return redis.pcall('multi')" 0 => ERR This Redis command is not allowed from script
        EVAL "-- \x00\nreturn 1" 0 => ERR Error compiling script ...
        EVAL "return 1" 1 => ERR Number of keys can't be greater than number of args
        "#,
    );
}

#[test]
fn nothing_passes_from_one_script_to_the_next() {
    check(
        r#"
        EVAL "return KEYS[1]" 1 a => "a"
        EVAL "return KEYS[1]" 1 b => "b"
        EVAL "a = 1" 0 => ERR user_script:1: Attempt to modify a readonly table ...
        EVAL "rawset(_G, 'a', 1)" 0 => ERR Attempt to modify a readonly table ...
        EVAL "getmetatable('').__index.rep = 1" 0 => ERR user_script:1: Attempt to modify a readonly table ...
        EVAL "loadstring('redis.call = 1')()" 0 => ERR ...
        EVAL "return require" 0 => ERR user_script:1: Script attempted to access nonexistent global variable 'require' ...
        EVAL "return loadstring('return getfenv')()" 0 => ERR ...
        EVAL "return cjson.encode_max_depth(1)" 0 => 1
        EVAL "return cjson.encode_max_depth()" 0 => 1000
        "#,
    );
}

#[test]
fn a_script_writes_only_where_it_may() {
    check(
        r##"
        EVAL_RO "return redis.pcall('del', 'k')" 0 => ERR Write commands are not allowed from read-only scripts.
        EVAL "#!lua flags=no-writes\nreturn redis.pcall('publish', 'c', 'm')" 0 => ERR Write commands are not allowed from read-only scripts.
        EVAL_RO "#!lua\nreturn 1" 0 => ERR Can not execute a script with write flag using *_ro command.
        replica> EVAL "return redis.call('exists', 'k')" 0 => 0
        replica> EVAL "return redis.pcall('del', 'k')" 0 => READONLY
        replica> EVAL "#!lua\nreturn 1" 0 => READONLY
        "##,
    );
}

#[test]
fn memory_is_bounded_and_comes_back() {
    check(
        r#"
        EVAL "local t = {} for i = 1, 1e9 do t[i] = ('x'):rep(1e5) .. i end" 0 => ERR not enough memory...
        EVAL "return #('x'):rep(4e6)" 0 => 4000000
        EVAL "for i = 1, 100 do local garbage = ('x'):rep(5e5) .. i end" 0 => nil
        EVAL "local t = ('x'):rep(1e5) for i = 1, 40 do t = {t, t} end return t" 0 => ERR the script's reply is larger than lua-memory-limit
        EVAL "local t = ('x'):rep(1e5) for i = 1, 15 do t = {t, t} end cmsgpack.pack(t)" 0 => ERR not enough memory...
        "#,
    );
}

#[test]
fn only_scripts_that_were_never_loaded_are_evicted() {
    let evals: String = (3..503).map(|n| format!("EVAL \"return {n}\" 0 => {n}\n")).collect();
    check(&format!(
        r#"
        SCRIPT LOAD "return 1" => "e0e1f9fabfc9d4800c877a703b823ac0578ff8db"
        EVAL "return 2" 0 => 2
        EVALSHA 7F923F79FE76194C868D7E1D0820DE36700EB649 0 => 2
        {evals}
        SCRIPT EXISTS e0e1f9fabfc9d4800c877a703b823ac0578ff8db 7f923f79fe76194c868d7e1d0820de36700eb649 => [1, 0]
        SCRIPT FLUSH => OK
        EVALSHA e0e1f9fabfc9d4800c877a703b823ac0578ff8db 0 => NOSCRIPT ...
        "#
    ));
}

#[test]
fn the_libraries_give_the_bytes_that_redis_gives() {
    check(
        r#"
        EVAL "return cjson.encode({1, {}, 'a/\\1', 1e15, 0.1, 1e-5, cjson.null})" 0 => "[1,{},\"a\\/\\u0001\",1e+15,0.1,1e-05,null]"
        EVAL "return cjson.decode(ARGV[1]).a" 0 '{"a": [-2e1, "\ud83d\ude00", true]}' => [-20, "\xf0\x9f\x98\x80", 1]
        EVAL "return cmsgpack.pack({}, -129, 256, 1.5, {a = false})" 0 => "\x90\xd1\xff\x7f\xcd\x01\x00\xca?\xc0\x00\x00\x81\xa1a\xc2"
        EVAL "return {cmsgpack.unpack_one(cmsgpack.pack(0, {-2^40, 'a'}), 1)}" 0 => [-1, [-1099511627776, "a"]]
        EVAL "return struct.pack('>i2sc0!4i', 1, 'a', 'bc', 2)" 0 => "\x00\x01a\x00bc\x00\x00\x00\x00\x00\x02"
        EVAL "return {struct.unpack('<hBc0', '\\254\\255\\2ab')}" 0 => [-2, "ab", 6]
        EVAL "return {bit.tohex(-1, -3), bit.bor(1, 2, 4), bit.rshift(-1, 28), bit.tobit(2^32 - 1)}" 0 => ["FFF", 7, 15, -1]
        EVAL "math.randomseed(7) return {math.random(100), tostring(0.1 + 0.2)}" 0 => [27, "0.3"]
        "#,
    );
}

#[test]
fn endless_nesting_is_refused() {
    let transcript = r#"
        EVAL "local t = {} t[1] = t return cjson.encode(t)" 0 => ERR user_script:1: Cannot serialise, excessive nesting (1001) ...
        EVAL "cjson.decode_max_depth(1e9) cjson.decode(('['):rep(1e6))" 0 => ERR user_script:1: Found too many nested ...
        EVAL "cmsgpack.unpack(('\\145'):rep(1e6))" 0 => ERR user_script:1: Too many nested ...
        EVAL "local function f() return 1 + f() end f()" 0 => ERR user_script:1: stack overflow ...
        "#;
    with_script_stack(|| check(transcript));
}

#[test]
fn libraries_are_data() {
    check(
        r##"
        FUNCTION LOAD "#!lua name=a\nredis.register_function('Add', function(k, a) return redis.call('incrby', k[1], math.abs(a[1])) end)" => "a"
        FCALL add 1 n -2 => 2
        log: incrby n 2
        FCALL_RO add 1 n 2 => ERR Can not execute a script with write flag using *_ro command.
        FUNCTION LOAD "#!lua name=b\nredis.register_function{function_name = 'get', flags = {'no-writes'}, callback = function(k) return redis.call('get', k[1]) end}" => "b"
        FLUSHALL => OK
        replica> FCALL get 1 n => nil
        replica> FUNCTION DELETE b => READONLY
        FUNCTION DELETE a => OK
        log: FUNCTION DELETE a
        FUNCTION LIST => [["library_name", "b", "engine", "LUA", "functions", [["name", "get", "description", nil, "flags", [no-writes]]]]]
        "##,
    );
}

#[test]
fn a_library_that_fails_to_load_changes_nothing() {
    check(
        r##"
        FUNCTION LOAD "#!lua name=a\nredis.register_function('f', function() return 1 end)" => "a"
        FUNCTION LOAD "#!lua name=a\n" => ERR Library 'a' already exists
        FUNCTION LOAD "#!lua name=b\nredis.register_function('F', function() end)" => ERR Function F already exists
        FUNCTION LOAD REPLACE "#!lua name=a\nreturn" => ERR No functions registered
        FUNCTION LOAD REPLACE "#!lua name=a\nredis.call('ping')" => ERR Error registering functions: ERR user_function:2: Script attempted to access nonexistent global variable 'call'
        log:
        FUNCTION RESTORE nonsense FLUSH => ERR DUMP payload version or checksum are wrong
        FCALL f 0 => 1
        "##,
    );
}

#[test]
fn a_payload_of_libraries_is_restored_by_its_policy() {
    let payload = r#""\xf5@B#!lua name=a\x0aredis.register_function('f', function() return 1 end)\x0b\x00\x8a\x0e\x04\xf0\xe4k\x0a\x0d""#;
    check(&format!(
        r##"
        FUNCTION RESTORE {payload} => OK
        FUNCTION DUMP => "\xf5...
        FUNCTION RESTORE {payload} => ERR Library a already exists
        FUNCTION RESTORE {payload} REPLACE => OK
        FUNCTION DELETE a => OK
        FUNCTION LOAD "#!lua name=b\nredis.register_function('f', function() return 2 end)" => "b"
        FUNCTION RESTORE {payload} REPLACE => ERR Function f already exists
        FCALL f 0 => 2
        FUNCTION RESTORE {payload} FLUSH => OK
        FCALL f 0 => 1
        "##
    ));
}

#[test]
fn a_few_shared_tables_cannot_spell_an_endless_reply() {
    check(
        r#"
        EVAL "local t = {1} for i = 1, 40 do t = {t, t} end return t" 0 => ERR the script's reply...
        "#,
    );
}

#[test]
fn a_script_cannot_fill_memory_with_its_log() {
    check(
        r#"
        EVAL "local s = ('x'):rep(1e5) while true do redis.call('set', 'a', s) end" 0 => ERR the script's writes...
        "#,
    );
}
