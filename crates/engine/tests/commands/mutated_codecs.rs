//! A script may hand its codecs any bytes, and what they decode must be safe to encode again.

use skerry_fuzz::fuzz;
use skerry_protocol::resp::Value;

use crate::transcript::{Lone, with_script_stack};

/// The script is given the input as `ARGV[1]`, and fails to refuse it.
fn fuzz_script(script: &'static str, samples: &'static [&[u8]]) {
    with_script_stack(move || {
        let mut node = Lone::new();
        fuzz(samples, |input| node.ask(&[b"EVAL", script.as_bytes(), b"0", input]) == Value::Null);
    });
}

#[test]
fn cjson_survives_mutated_text() {
    fuzz_script(
        "local value = cjson.decode(ARGV[1]) cmsgpack.pack(value) pcall(cjson.encode, value)",
        &[
            br#"{"a": [1, -2.5e3, 0x1f, true, false, null], "b": {"c": {}, "d": [[]]}}"#,
            br#"["\u00e9\ud83d\ude00\n\\\/", 1e-7, 123456789012345678, -inf, nan]"#,
        ],
    );
}

#[test]
fn cmsgpack_survives_mutated_bytes() {
    fuzz_script(
        "local values = {cmsgpack.unpack(ARGV[1])} cmsgpack.pack(values) \
         cmsgpack.unpack_limit(ARGV[1], 2, 0) pcall(cjson.encode, values)",
        &[
            b"\x82\xa1a\x93\x01\xff\xc0\x02\x91\x90\xc3\xc2\xd9\x02hi\xc5\0\x01x",
            b"\xdc\0\x02\xcd\x01\0\xd1\xff\0\xdf\0\0\0\x01\xca\x3f\xc0\0\0\xcb\x40\0\0\0\0\0\0\x01",
            b"\x81\xcf\0\0\0\0\0\0\0\x01\xd3\x80\0\0\0\0\0\0\0\xdd\0\0\0\x01\xdb\0\0\0\x01x",
        ],
    );
}

#[test]
fn struct_survives_mutated_formats_offsets_and_data() {
    fuzz_script(
        "local format, offset, data = string.match(ARGV[1], '^([^|]*)|([^|]*)|(.*)') \
         pcall(struct.size, format) \
         pcall(struct.pack, format, struct.unpack(format, data, offset)) \
         struct.unpack(format, data, offset)",
        &[
            b">bBhH<i3I16lT|1|0123456789012345678901234567890123456789012345",
            b"!4 bxf!d c3|2|0123456789012345678901234567890",
            b"Bc0si0|1|\x02hithere\0",
        ],
    );
}
