//! `DUMP`, `RESTORE`, `OBJECT` and `MEMORY`.

use crate::transcript::check;

/// The string `hi`, at version 11.
pub(crate) const HI: &str = r#""\x00\x02hi\x0b\x00\xc6\xb4\"\x9bs\xae\xf2\x9d""#;

#[test]
fn a_dumped_value_is_restored() {
    check(&format!(
        r#"
        SET a hi => OK
        DUMP a => {HI}
        DUMP b => nil
        RESTORE b 0 {HI} => OK
        GET b => "hi"
        TTL b => -1
        RESTORE b 0 {HI} => BUSYKEY Target key name already exists.
        RESTORE b 0 {HI} REPLACE FREQ 5 => OK
        "#
    ));
}

#[test]
fn a_relative_lifetime_is_logged_as_a_deadline() {
    let logged = HI.trim_matches('"');
    check(&format!(
        r#"
        RESTORE a 500 {HI} => OK
        log: RESTORE a 1000000500 {logged} ABSTTL
        RESTORE b 1000000700 {HI} ABSTTL => OK
        PTTL b => 700
        RESTORE b 1 {HI} ABSTTL REPLACE => OK
        log: DEL b
        RESTORE b 1 {HI} ABSTTL => OK
        log:
        "#
    ));
}

#[test]
fn a_field_is_restored_with_no_later_deadline_than_the_log_can_state() {
    // From Valkey: a field that expires at 2^47.
    let payload = r#""\x16\x01\x01\x61\x01\x31\x00\x00\x00\x00\x00\x80\x00\x00\x50\x00\x64\x75\x40\xbd\xce\x96\xef\x5c""#;
    check(&format!(
        r#"
        RESTORE h 0 {payload} => OK
        HPEXPIRETIME h FIELDS 1 a => [70368744177663]
        "#
    ));
}

#[test]
fn a_bad_restore_changes_nothing() {
    check(&format!(
        r#"
        SET a old => OK
        RESTORE a -1 {HI} REPLACE => ERR Invalid TTL value, must be >= 0
        RESTORE a 9223372036854775807 {HI} REPLACE => ERR invalid expire time in 'restore' command
        RESTORE a 0 {HI} REPLACE IDLETIME -1 => ERR Invalid IDLETIME value, must be >= 0
        RESTORE a 0 {HI} REPLACE FREQ 256 => ERR Invalid FREQ value, must be >= 0 and <= 255
        RESTORE a 0 {HI} REPLACE FREQ 1 IDLETIME 1 => ERR syntax error
        RESTORE a 0 0123456789ab REPLACE => ERR DUMP payload version or checksum are wrong
        RESTORE a 0 "\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00" REPLACE => ERR Bad data format
        GET a => "old"
        "#
    ));
}

#[test]
fn idle_time_runs_from_the_last_use() {
    check(&format!(
        r#"
        RESTORE a 0 {HI} IDLETIME 100 => OK
        wait 5000
        OBJECT ENCODING a => "embstr"
        MEMORY USAGE a => 9
        OBJECT IDLETIME a => 105
        GET a => "hi"
        OBJECT IDLETIME a => 0
        RESTORE b 0 {HI} IDLETIME 9223372036854775807 => OK
        OBJECT IDLETIME b => 4194303
        "#
    ));
}

#[test]
fn a_value_is_described() {
    check(
        r#"
        MSET n -12 long 0123456789012345678901234567890123456789abcde => OK
        OBJECT ENCODING n => "int"
        OBJECT ENCODING long => "raw"
        OBJECT REFCOUNT n => 1
        OBJECT FREQ n => ERR An LFU maxmemory policy is not selected...
        OBJECT FREQ absent => nil
        MEMORY USAGE long SAMPLES 0 => 55
        MEMORY USAGE long SAMPLES -1 => ERR syntax error
        MEMORY USAGE absent => nil
        "#,
    );
}
