use crate::transcript::check;

#[test]
fn set_obeys_its_conditions_and_logs_only_what_it_changes() {
    check(
        r#"
        SET a 1 XX => nil
        log:
        SET a 1 NX GET => nil
        SET a 2 NX GET => "1"
        SET a 3 XX GET => "1"
        GETSET a 4 => "3"
        log: SET a 4
        SETNX a 5 => 0
        SET a 6 NX XX => ERR syntax error
        SET a 6 EX 1 PX 1 => ERR syntax error
        SET a 6 KEEPTTL EX 1 => ERR syntax error
        SET a 6 EX => ERR syntax error
        SET a 6 EX 0 => ERR invalid expire time in 'set' command
        SETEX a 9223372036854775807 6 => ERR invalid expire time in 'setex' command
        GETDEL a => "4"
        log: DEL a
        GET a => nil
        "#,
    );
}

#[test]
fn several_strings_are_written_together_or_not_at_all() {
    check(
        r#"
        MSET a 1 b 2 a 3 => OK
        MSET a 1 b => ERR wrong number of arguments for 'mset' command
        MSETNX c 1 b 9 => 0
        MSETNX c 1 d 2 => 1
        MGET a b c missing => ["3", "2", "1", nil]
        "#,
    );
}

#[test]
fn parts_of_a_string_are_read_and_written() {
    check(
        r#"
        SETRANGE a 5 "" => 0
        EXISTS a => 0
        SETRANGE a 2 cd => 4
        APPEND a ef => 6
        GET a => "\x00\x00cdef"
        GETRANGE a -3 100 => "def"
        GETRANGE a 4 2 => ""
        GETRANGE a -20 -30 => ""
        GETRANGE a 0 -30 => "\x00"
        GETRANGE a 0 9223372036854775807 => "\x00\x00cdef"
        SETRANGE a -1 x => ERR offset is out of range
        SETRANGE a 9223372036854775807 x => ERR string exceeds maximum allowed size...
        SETRANGE a 70000 x => 70001
        STRLEN a => 70001
        "#,
    );
}

#[test]
fn counters_refuse_what_they_cannot_hold() {
    check(
        r#"
        INCR n => 1
        DECRBY n 5 => -4
        DECRBY n -9223372036854775808 => ERR decrement would overflow
        INCRBY n -9223372036854775805 => ERR increment or decrement would overflow
        SET n " 1" => OK
        INCR n => ERR value is not an integer or out of range
        INCRBYFLOAT n 1 => ERR value is not a valid float
        SET n 0.1 PX 5000 => OK
        INCRBYFLOAT n 0.2 => "0.3"
        log: SET n 0.3 KEEPTTL
        INCRBYFLOAT n inf => ERR increment would produce NaN or Infinity
        PTTL n => 5000
        "#,
    );
}

#[test]
fn the_longest_common_subsequence_is_located() {
    check(
        r#"
        MSET a lighthouse b nightmouse => OK
        LCS a b => "ightouse"
        LCS a b LEN => 8
        LCS a b IDX WITHMATCHLEN => ["matches", [[[6, 9], [6, 9], 4], [[1, 4], [1, 4], 4]], "len", 8]
        LCS a b IDX MINMATCHLEN 5 => ["matches", [], "len", 8]
        LCS a missing => ""
        SETRANGE big 600 x => 601
        LCS big big => ERR Insufficient memory...
        "#,
    );
}
