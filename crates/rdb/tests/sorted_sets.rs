//! Sorted sets in the forms that only Redis writes, whole and damaged.

use skerry_rdb::{Cause, load};
use skerry_store::sorted_set::SortedSetRef;
use skerry_store::{Bin, Keyspace, Layout, Time};

fn loaded(value_type: u8, value: &[u8]) -> Result<String, Cause> {
    let file = [b"REDIS0009", &[value_type, 1, b'z'][..], value, b"\xff\0\0\0\0\0\0\0\0"].concat();
    let mut keyspace = Keyspace::new(Layout::Whole, 1, Bin::default());
    load(&file[..], &mut keyspace, Time(0)).map_err(|error| error.cause)?;
    let entries = keyspace[0].records().flat_map(|record| SortedSetRef::new(record.body()).iter());
    Ok(entries.map(|(member, score)| format!("{}={score} ", member.escape_ascii())).collect())
}

#[test]
fn every_encoding_is_read() {
    assert_eq!(loaded(3, b"\x03\x01a\x031.5\x01b\xfe\x01c\xff").unwrap(), "c=-inf a=1.5 b=inf ");
    let ziplist = b"\x12\x12\0\0\0\x0c\0\0\0\x02\0\0\xf8\x02\x031.5\xff";
    assert_eq!(loaded(12, ziplist).unwrap(), "7=1.5 ");
    assert_eq!(loaded(17, b"\x0c\x0c\0\0\0\x02\0\x81a\x02\x05\x01\xff").unwrap(), "a=5 ");
}

#[test]
fn a_repeated_member_or_a_bad_score_is_refused() {
    let damaged: [(u8, &[u8]); 5] = [
        (3, b"\x02\x01a\x011\x01a\x012"),
        (3, b"\x01\x01a\xfd"),
        (3, b"\x01\x01a\x01x"),
        (5, b"\x01\x01a\0\0\0\0\0\0\xf8\x7f"),
        (17, b"\x0a\x0a\0\0\0\x01\0\x81a\x02\xff"),
    ];
    for (value_type, value) in damaged {
        let result = loaded(value_type, value);
        assert!(matches!(result, Err(Cause::Damaged("a sorted set"))), "{value:?}: {result:?}");
    }
}
