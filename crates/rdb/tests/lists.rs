//! Lists, in each form that Redis has written them.

use skerry_rdb::{Cause, load};
use skerry_store::list::ListRef;
use skerry_store::{Bin, Keyspace, Layout, Time};

/// Each is a string that holds `hi` and 7.
const ZIPLIST: &[u8] = b"\x11\x11\0\0\0\x0e\0\0\0\x02\0\0\x02hi\x04\xf8\xff";
const LISTPACK: &[u8] = b"\x0d\x0d\0\0\0\x02\0\x82hi\x03\x07\x01\xff";

/// The elements of a snapshot's one list, with spaces between them.
fn loaded(value_type: u8, value: &[&[u8]]) -> Result<String, Cause> {
    let start = [b"REDIS0011", &[value_type][..], b"\x01k"].concat();
    let file = [&start[..], &value.concat(), b"\xff\0\0\0\0\0\0\0\0"].concat();
    let mut keyspace = Keyspace::new(Layout::Whole, 1, Bin::default());
    load(&file[..], &mut keyspace, Time(0)).map_err(|error| error.cause)?;
    let elements = keyspace[0].records().flat_map(|record| ListRef::new(record.body()).iter());
    Ok(elements.map(String::from_utf8_lossy).collect::<Vec<_>>().join(" "))
}

#[test]
fn every_encoding_is_read() {
    assert_eq!(loaded(1, &[b"\x02", b"\x02hi", b"\xc0\x07"]).unwrap(), "hi 7");
    assert_eq!(loaded(10, &[ZIPLIST]).unwrap(), "hi 7");
    assert_eq!(loaded(14, &[b"\x02", ZIPLIST, ZIPLIST]).unwrap(), "hi 7 hi 7");
    assert_eq!(loaded(18, &[b"\x02", b"\x01\x03big", b"\x02", LISTPACK]).unwrap(), "big hi 7");
}

#[test]
fn a_damaged_list_is_refused() {
    assert!(matches!(loaded(18, &[b"\x01", b"\x03", LISTPACK]), Err(Cause::Damaged(_))));
    assert!(matches!(loaded(18, &[b"\x01", b"\x02", ZIPLIST]), Err(Cause::Damaged(_))));
    assert!(loaded(1, &[b"\x81\xff\xff\xff\xff\xff\xff\xff\xff"]).is_err());
}
