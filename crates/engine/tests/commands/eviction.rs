//! The memory limit. Here each key takes 1,000 bytes, whatever it holds.

use skerry_engine::{Engine, MemoryLimit};
use skerry_store::{Counting, Order, Policy, Scope};

use crate::transcript::check_with;

const LFU: Order = Order::LeastFrequent(Counting { log_factor: 0, decay_minutes: 1 });
const ORDERS: [Order; 4] = [Order::LeastRecent, LFU, Order::Random, Order::SoonestToExpire];

/// Three keys fit, and a fourth takes memory over the limit.
fn limit(policy: Option<Policy>) -> impl Fn(&mut Engine) {
    move |engine| {
        engine.services.gauge = |keyspace| 1000 * keyspace.key_count();
        engine.services.limits.memory = MemoryLimit { bytes: 3500, policy, samples: 64 };
        engine.services.limits.keyspace_events = "Ee".parse().unwrap();
    }
}

fn evicting(scope: Scope, order: Order) -> impl Fn(&mut Engine) {
    limit(Some(Policy { scope, order }))
}

#[test]
fn lru_tells_apart_uses_within_a_second_and_across_databases() {
    check_with(
        evicting(Scope::AllKeys, Order::LeastRecent),
        r#"
        SET a 1 => OK
        wait 10
        SELECT 9 && SET b 2 && SELECT 0 => OK OK OK
        wait 10
        SET c 3 && GET a && SET d 4 => OK "1" OK
        replica> DBSIZE && MULTI && GET a && EXEC => 3 OK QUEUED ["1"]
        SET d 5 => OK
        log: SELECT 9; DEL b; SELECT 0; SET d 5
        "#,
    );
}

#[test]
fn lfu_keeps_what_is_used_most_until_that_has_decayed() {
    check_with(
        evicting(Scope::AllKeys, LFU),
        r#"
        MSET a 1 b 1 c 1 => OK
        GET a && INCR a && SET a 3 && GET c => "1" 2 OK "1"
        OBJECT FREQ a && OBJECT FREQ b => 8 5
        OBJECT IDLETIME a => ERR An LFU maxmemory policy is selected, idle time not tracked...
        RENAME c d && OBJECT FREQ d => OK 7
        SET b 1 && SET e 1 => OK OK
        sweep
        log: DEL e
        wait 180000
        OBJECT FREQ a => 5
        SET f 1 => OK
        sweep
        log: DEL b
        "#,
    );
}

#[test]
fn restore_takes_a_frequency_only_where_one_is_kept() {
    let payload = crate::payloads::HI;
    check_with(
        evicting(Scope::AllKeys, LFU),
        &format!(
            "RESTORE a 0 {payload} FREQ 100 && OBJECT FREQ a => OK 100
            RESTORE b 0 {payload} IDLETIME 1000 && OBJECT FREQ b => OK 5"
        ),
    );
    check_with(
        evicting(Scope::AllKeys, Order::LeastRecent),
        &format!("RESTORE a 0 {payload} FREQ 100 && OBJECT IDLETIME a => OK 0"),
    );
}

#[test]
fn the_key_that_would_expire_soonest_goes_first() {
    check_with(
        evicting(Scope::Volatile, Order::SoonestToExpire),
        "
        SET a 1 EX 300 && SET b 1 EX 100 && SET c 1 EX 200 && SET d 1 => OK OK OK OK
        SET e 1 => OK
        log: DEL b; SET e 1
        SET f 1 => OK
        log: DEL c; SET f 1
        sweep
        log: DEL a
        ",
    );
}

#[test]
fn a_volatile_policy_never_takes_a_key_without_a_deadline() {
    for order in ORDERS {
        check_with(
            evicting(Scope::Volatile, order),
            "
            SET a 1 EX 100 && MSET b 1 c 1 d 1 => OK OK
            SET e 1 => OK
            log: DEL a; SET e 1
            SET f 1 => OOM command not allowed when used memory > 'maxmemory'.
            DBSIZE => 4
            ",
        );
    }
}

#[test]
fn without_room_only_what_could_use_more_is_refused() {
    check_with(
        limit(None),
        r##"
        early> MULTI && SET a 2 => OK QUEUED
        script> MULTI && EVAL "#!lua\nreturn 1" 0 => OK QUEUED
        reader> MULTI && GET a => OK QUEUED
        MULTI && MSET a 1 b 1 c 1 d 1 && SET e 1 && EXEC => OK QUEUED QUEUED [OK, OK]
        SET a 2 => OOM...
        early> EXEC => EXECABORT Transaction discarded because of: OOM...
        script> EXEC => EXECABORT Transaction discarded because of: OOM...
        reader> EXEC => ["1"]
        MULTI && GET a && SET a 2 => OK QUEUED OOM...
        EXEC => EXECABORT Transaction discarded because of previous errors.
        EVAL "return redis.call('get', 'a')" 0 => "1"
        EVAL "return redis.call('set', 'a', 2)" 0 => OOM...
        EVAL "redis.call('del', 'a') return redis.call('set', 'a', 2)" 0 => OK
        EVAL "#!lua\nreturn 1" 0 => OOM...
        EVAL "#!lua flags=allow-oom\nreturn redis.call('set', 'a', 3)" 0 => OK
        DEL a b && SET a 1 => 2 OK
        "##,
    );
}

#[test]
fn an_eviction_is_announced_like_any_other_change() {
    check_with(
        evicting(Scope::Volatile, Order::Random),
        r#"
        SET a 1 EX 100 => OK
        listener> SUBSCRIBE __keyevent@0__:evicted => ["subscribe", "__keyevent@0__:evicted", 1]
        watcher> WATCH a && MULTI => OK OK
        cache> HELLO 3 => {...
        cache> CLIENT TRACKING ON && GET a => OK "1"
        MSET b 1 c 1 d 1 => OK
        sweep
        listener> => ["message", "__keyevent@0__:evicted", "a"]
        watcher> EXEC => nil
        cache> => >["invalidate", ["a"]]
        "#,
    );
}

#[test]
fn nothing_is_evicted_while_writes_are_paused() {
    check_with(
        evicting(Scope::Volatile, Order::Random),
        "
        SET a 1 EX 100 => OK
        MULTI && MSET b 1 c 1 d 1 && CLIENT PAUSE 1000 WRITE && EXEC => OK QUEUED QUEUED [OK, OK]
        sweep
        DBSIZE => 4
        wait 1000
        DBSIZE => 3
        log: DEL a
        ",
    );
}

#[test]
fn an_idle_time_outlasts_the_precise_clock() {
    check_with(
        evicting(Scope::AllKeys, Order::LeastRecent),
        "
        SET a 1 => OK
        wait 3600000
        sweep
        wait 82800000
        OBJECT IDLETIME a => 86400
        ",
    );
}
