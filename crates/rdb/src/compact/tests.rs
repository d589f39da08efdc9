use super::Entry::{Bytes, Integer};
use super::*;

const LISTPACK: &[u8] = b"\x15\0\0\0\x04\0\x82hi\x03\x07\x01\xdf\xff\x02\xf2\0\0\x01\x04\xff";
const ZIPLIST: &[u8] =
    b"\x19\0\0\0\x13\0\0\0\x04\0\0\x02hi\x04\xf8\x02\xfe\xff\x03\xf0\0\0\x01\xff";
const ENTRIES: [Entry<'_>; 4] = [Bytes(b"hi"), Integer(7), Integer(-1), Integer(65536)];
const ZIPMAP: &[u8] = b"\x01\x01f\x02\x01hi?\xff";
const INTSET: &[u8] = b"\x02\0\0\0\x02\0\0\0\xff\xff\x07\0";

#[test]
fn each_encoding_is_read() {
    assert_eq!(listpack::entries(LISTPACK).unwrap(), ENTRIES);
    assert_eq!(ziplist::entries(ZIPLIST).unwrap(), ENTRIES);
    assert_eq!(zipmap::entries(ZIPMAP).unwrap(), [Bytes(b"f"), Bytes(b"hi")]);
    assert_eq!(intset::entries(INTSET).unwrap(), [-1, 7]);
}

#[test]
fn a_listpack_is_written_as_redis_writes_it() {
    let mut builder = listpack::Builder::new();
    ENTRIES.iter().for_each(|entry| builder.push_bytes(&entry.bytes()));
    assert_eq!(builder.finish(), LISTPACK);
}

#[test]
fn a_listpack_holds_entries_of_every_size_and_more_than_it_can_count() {
    let text = vec![b'x'; 20_000];
    let strings = [0, 63, 64, 125, 126, 4095, 4096, 16_377, 16_378, 16_379].map(|n| &text[..n]);
    let edges = (0..64).map(|bits| i64::MAX >> bits).flat_map(|n| [n, n.wrapping_add(1), !n, -n]);
    let integers: Vec<_> = edges.chain(0..70_000).collect();

    let mut builder = listpack::Builder::new();
    strings.iter().for_each(|string| builder.push_bytes(string));
    integers.iter().for_each(|&number| builder.push_integer(number));
    let expected = strings.map(Bytes).into_iter().chain(integers.into_iter().map(Integer));
    assert!(listpack::entries(&builder.finish()).unwrap().into_iter().eq(expected));
}

#[test]
fn damage_is_refused_or_read_but_never_panics() {
    type Accepts = fn(&[u8]) -> bool;
    let readers: [(&[u8], Accepts); 4] = [
        (LISTPACK, |bytes| listpack::entries(bytes).is_ok()),
        (ZIPLIST, |bytes| ziplist::entries(bytes).is_ok()),
        (ZIPMAP, |bytes| zipmap::entries(bytes).is_ok()),
        (INTSET, |bytes| intset::entries(bytes).is_ok()),
    ];
    for (sound, accepts) in readers {
        assert!(!accepts(&[sound, &[END]].concat()), "a byte was left over");
        for at in 0..sound.len() {
            assert!(!accepts(&sound[..at]), "it was cut at byte {at}");
            for byte in 0..=u8::MAX {
                accepts(&[&sound[..at], &[byte], &sound[at + 1..]].concat());
            }
        }
    }
}

#[test]
fn an_intset_out_of_order_is_refused() {
    assert!(intset::entries(b"\x02\0\0\0\x02\0\0\0\x07\0\x07\0").is_err());
}

#[test]
fn the_longest_two_byte_back_length_may_take_three() {
    for back_length in [&b"\x7f\xff"[..], b"\0\xff\xff"] {
        let text = [b'x'; 16_378];
        let rest = [b"\x01\0\xf0\xfa\x3f\0\0", &text[..], back_length, &[END]].concat();
        let listpack = [&(rest.len() as u32 + 4).to_le_bytes(), &rest[..]].concat();
        assert_eq!(listpack::entries(&listpack).unwrap(), [Bytes(&text)]);
    }
}
