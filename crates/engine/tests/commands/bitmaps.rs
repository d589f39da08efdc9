use crate::transcript::check;

#[test]
fn setting_a_bit_is_logged_only_if_the_string_changes() {
    check(
        r#"
        SETBIT a 9 0 => 0
        log: SETBIT a 9 0
        SETBIT a 9 0 => 0
        log:
        SETBIT a 1 1 => 0
        SETBIT a 1 1 => 1
        GET a => "@\x00"
        GETBIT a 1 => 1
        GETBIT a 99999 => 0
        SETBIT a 1 2 => ERR bit is not an integer or out of range
        SETBIT a 8388608 1 => ERR bit offset is not an integer or out of range
        replica> GETBIT a -1 => ERR bit offset is not an integer or out of range
        "#,
    );
}

#[test]
fn spans_count_in_bytes_or_bits_from_either_end() {
    check(
        r#"
        SET a "\xff\xf0\xff" => OK
        BITCOUNT a => 20
        BITCOUNT a 1 => 12
        BITCOUNT a 1 -2 => 4
        BITCOUNT a 5 12 BIT => 7
        BITCOUNT a 0 -100 => 8
        BITCOUNT a -100 -101 => 0
        BITCOUNT a -9223372036854775808 9223372036854775807 => 20
        BITCOUNT a 0 x WORD => ERR value is not an integer or out of range
        BITPOS a 0 0 x WORD => ERR syntax error
        BITPOS a 0 => 12
        BITPOS a 1 12 -1 BIT => 16
        BITPOS a 0 2 => 24
        BITPOS a 0 2 2 => -1
        BITPOS a 0 9223372036854775807 => -1
        BITPOS a 2 => ERR The bit argument must be 1 or 0.
        BITPOS missing 0 => 0
        BITPOS missing 1 => -1
        "#,
    );
}

#[test]
fn an_operation_replaces_its_destination_or_deletes_it() {
    check(
        r#"
        MSET a "\x0f\x0f" b "\x3c" => OK
        SET c old EX 100 => OK
        BITOP AND c a b => 2
        GET c => "\x0c\x00"
        TTL c => -1
        BITOP XOR a a b missing => 2
        GET a => "3\x0f"
        BITOP NOT c a b => ERR BITOP NOT must be called with a single source key.
        BITOP NOT c missing => 0
        EXISTS c => 0
        BF.ADD filter x => 1
        BITOP OR c a filter => WRONGTYPE...
        "#,
    );
}

#[test]
fn fields_wrap_saturate_or_fail() {
    check(
        r#"
        BITFIELD a SET u8 #1 250 INCRBY u8 8 10 GET i4 12 => [0, 4, 4]
        BITFIELD a OVERFLOW SAT INCRBY i8 8 -200 SET u8 8 -1 GET u8 8 => [-128, 128, 255]
        BITFIELD a OVERFLOW FAIL INCRBY u8 8 1 => [nil]
        log:
        BITFIELD b SET i64 3 9223372036854775807 INCRBY i64 3 1 => [0, -9223372036854775808]
        BITFIELD c OVERFLOW SAT SET i8 0 -9223372036854775808 GET i8 0 => [0, 127]
        replica> BITFIELD_RO a GET u63 100 GET i1 8 => [0, -1]
        "#,
    );
}

#[test]
fn a_string_that_grows_for_a_failed_write_grows_on_the_replica_too() {
    check(
        r#"
        BITFIELD a OVERFLOW FAIL SET u2 100 9 => [nil]
        replica> STRLEN a => 13
        "#,
    );
}

#[test]
fn one_bad_step_stops_them_all() {
    check(
        r#"
        BITFIELD a SET u8 0 1 GET u64 0 => ERR Invalid bitfield type...
        BITFIELD a SET u8 0 1 SET x y => ERR syntax error
        BITFIELD a SET u8 0 1 OVERFLOW NEVER => ERR Invalid OVERFLOW type specified
        BITFIELD a SET u8 #2305843009213693952 1 => ERR bit offset is not an integer or out of range
        BITFIELD_RO a SET u8 0 1 => ERR BITFIELD_RO only supports the GET subcommand
        BITFIELD a GET u8 0 => [0]
        EXISTS a => 0
        "#,
    );
}
