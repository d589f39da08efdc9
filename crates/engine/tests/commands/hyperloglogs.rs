use crate::transcript::{check, check_unpacked};

#[test]
fn the_bytes_are_those_that_redis_writes() {
    check(
        r#"
        PFADD h a b c => 1
        GET h => "HYLL\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x80`\xf3\x80P\xb1\x84K\xfb\x80BZ"
        PFCOUNT h => 3
        PFADD g c d a-much-longer-element => 1
        PFMERGE h g => OK
        GET h => "HYLL\x01\x00\x00\x00\x03\x00\x00\x00\x00\x00\x00\x80N\xcd\x80M\xac\x80Dv\x80P\xb1\x84K\xfb\x80BZ"
        "#,
    );
}

#[test]
fn unions_count_each_element_once() {
    let transcript = r#"
        PFADD a => 1
        PFADD a => 0
        PFADD a 1 2 3 => 1
        PFADD a 3 => 0
        log:
        PFADD b 3 4 => 1
        PFCOUNT a b missing => 4
        log:
        PFMERGE c a b => OK
        PFCOUNT c => 4
        PFCOUNT missing => 0
        "#;
    check(transcript);
    check_unpacked(transcript);
}

#[test]
fn only_a_master_caches_an_estimate() {
    check(
        r#"
        PFADD h a b => 1
        replica> PFCOUNT h => 2
        replica> GETRANGE h 15 15 => "\x80"
        PFCOUNT h => 2
        log: PFCOUNT h
        replica> GETRANGE h 15 15 => "\x00"
        PFCOUNT h => 2
        log:
        "#,
    );
}

#[test]
fn a_damaged_string_is_refused_and_left_alone() {
    check(
        r#"
        SET s text => OK
        PFADD s a => WRONGTYPE Key is not a valid HyperLogLog string value.
        PFADD h a b c => 1
        APPEND h more => ...
        PFCOUNT h => INVALIDOBJ Corrupted HLL object detected
        PFMERGE new h => INVALIDOBJ Corrupted HLL object detected
        EXISTS new => 0
        SET half "HYLL\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x80\x6f\xff" => OK
        PFADD half c a => INVALIDOBJ Corrupted HLL object detected
        STRLEN half => 18
        "#,
    );
}
