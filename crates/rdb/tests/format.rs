//! Snapshots written and read back, whole and damaged.

use std::collections::BTreeSet;

use skerry_rdb::{Cause, Flavor, Writer, load, read_aux};
use skerry_store::{Access, Bin, Content, Keyspace, Kind, Layout, Time};

type Entry = (usize, Vec<u8>, Vec<u8>, Option<Time>);

fn entries(keyspace: &Keyspace) -> BTreeSet<Entry> {
    let records = keyspace.dbs().iter().enumerate().flat_map(|(index, db)| {
        db.records().map(move |r| (index, r.key().into(), r.body().bytes().into(), r.deadline()))
    });
    records.collect()
}

fn sample(value_lens: &[usize]) -> Keyspace {
    let mut keyspace = Keyspace::new(Layout::Whole, 2, Bin::default());
    for (number, &len) in value_lens.iter().enumerate() {
        let (name, value) = (format!("key {number}"), vec![number as u8; len]);
        let (key, content) = (Layout::Whole.key(name.as_bytes()), Content::Bytes(&value));
        let deadline = (number % 3 == 0).then_some(Time(number as i64));
        keyspace[number % 2].put(key, None, Kind::String, content, deadline, Access::default());
    }
    keyspace
}

fn save(keyspace: &mut Keyspace) -> Vec<u8> {
    let mut file = Vec::new();
    let mut writer = Writer::new(&mut file, &[("fact", "1".to_owned())], keyspace, Flavor::Redis);
    keyspace.begin_snapshot();
    keyspace.step_snapshot(usize::MAX).parts.iter().for_each(|p| writer.write_part(p).unwrap());
    writer.finish().unwrap();
    file
}

fn loaded(file: &[u8]) -> Result<BTreeSet<Entry>, Cause> {
    let mut keyspace = Keyspace::new(Layout::Whole, 2, Bin::default());
    load(file, &mut keyspace, Time(0)).map(|_| entries(&keyspace)).map_err(|error| error.cause)
}

/// A file of the given items, with no checksum.
fn file_of(items: &[u8]) -> Vec<u8> {
    [b"REDIS0009", items, b"\xff\0\0\0\0\0\0\0\0"].concat()
}

#[test]
fn a_snapshot_loads_to_the_same_data() {
    let mut original = sample(&[0, 1, 63, 64, 300, 16_383, 16_384, 700_000].repeat(3));
    let file = save(&mut original);
    let mut copy = Keyspace::new(Layout::BySlot, 2, Bin::default());
    let extras = load(&[&file[..], b"and more"].concat()[..], &mut copy, Time(0)).unwrap();
    assert!(entries(&copy) == entries(&original));
    assert_eq!((&extras.aux["fact"][..], extras.len), (&b"1"[..], file.len() as u64));
    assert_eq!(read_aux(&file[..100]).unwrap(), extras.aux);
}

#[test]
fn numbers_and_compressed_strings_are_expanded() {
    let file = file_of(b"\0\xc0\xfb\xc1\x39\x30\0\x01z\xc3\x06\x0c\x01ab\xe0\x01\x01");
    let entry = |key: &str, value: &str| (0, key.into(), value.into(), None);
    assert_eq!(loaded(&file).unwrap(), [entry("-5", "12345"), entry("z", "abababababab")].into());
}

#[test]
fn any_cut_or_changed_byte_is_refused() {
    let file = save(&mut sample(&[3, 70, 5, 9]));
    for at in 0..file.len() {
        assert!(matches!(loaded(&file[..at]), Err(Cause::Truncated)), "cut at {at}");
        for bit in 0..8 {
            let mut damaged = file.clone();
            damaged[at] ^= 1 << bit;
            assert!(loaded(&damaged).is_err(), "bit {bit} of byte {at}");
        }
    }
}

#[test]
fn what_cannot_be_loaded_is_named() {
    let check = |items: &[u8], expected: &str| {
        let mut keyspace = Keyspace::new(Layout::Whole, 2, Bin::default());
        let error = load(&file_of(items)[..], &mut keyspace, Time(0)).unwrap_err();
        assert_eq!(error.to_string(), expected);
    };
    check(
        b"\x1c\x01v",
        r#"Skerry does not have arrays (ARSET): key "v" of database 0, at byte 12"#,
    );
    check(
        b"\xfe\x01\x63\x01v",
        r#"Skerry does not have values of RDB type 99: key "v" of database 1, at byte 14"#,
    );
    check(b"\xfe\x05", "the snapshot uses database 5, and this node has only 2, at byte 11");
    check(b"\0\x81\x7f\xff\xff\xff\xff\xff\xff\xff", "the snapshot ends too soon, at byte 28");
    check(&b"\0\x01k\0".repeat(300), r#"a key comes twice: key "k" of database 0, at byte 1218"#);
}

#[test]
fn the_state_of_a_module_is_skipped_and_reported() {
    let id = b"\xf7\x81\xb1\xc7\x6d\xca\x97\xb4\xd0\x02";
    let fields = b"\x02\x02\x01\x05\x03abcd\x04abcdefgh\x05\x02hi\0";
    let file = file_of(&[&id[..], fields, b"\0\x01k\x01v"].concat());
    let mut keyspace = Keyspace::new(Layout::Whole, 1, Bin::default());
    let extras = load(&file[..], &mut keyspace, Time(0)).unwrap();
    assert_eq!((extras.skipped_modules, keyspace.key_count()), (["scdtype00".into()].into(), 1));
}

/// The engine's tests mutate the encodings that Skerry writes. These are mostly the others.
#[test]
fn a_mutated_file_is_refused_or_can_be_saved_and_loaded_again() {
    const ZIPLIST: &[u8] = b"\x12\x12\0\0\0\x0c\0\0\0\x02\0\0\xf8\x02\x031.5\xff";
    const LISTPACK: &[u8] = b"\x0c\x0c\0\0\0\x02\0\x81a\x02\x05\x01\xff";
    let items: [&[&[u8]]; 12] = [
        &[b"\xfa\x01a\x01b\xf5\x02hi\xfe\x01\xfb\x01\x01\xf4\x01\x01\x01\0\xc0\xfb\xc1\x39\x30"],
        &[b"\xfc\x09\0\0\0\0\0\0\0\xf8\x05\0\x01a\x01b\xfd\x09\0\0\0\xf9\x07\0\x01b\xc2abcd"],
        &[b"\0\x01z\xc3\x06\x0c\x01ab\xe0\x01\x01"],
        &[b"\xf7\x81\xb1\xc7\x6d\xca\x97\xb4\xd0\x02\x02\x02\x01\x05\x03abcd\x05\x02hi\0"],
        &[b"\x01\x01a\x02\x02hi\xc0\x07\x02\x01b\x02\x01x\x01y\x04\x01c\x01\x01f\x01v"],
        &[b"\x03\x01a\x03\x01a\x031.5\x01b\xfe\x01c\xff\x05\x01b\x01\x01m\0\0\0\0\0\0\xf0\x3f"],
        &[b"\x09\x01a\x07\x01\x01a\x01\0b\xff\x0b\x01b\x0c\x02\0\0\0\x02\0\0\0\xff\xff\x07\0"],
        &[b"\x0a\x01a", ZIPLIST, b"\x0c\x01b", ZIPLIST, b"\x0d\x01c", ZIPLIST],
        &[b"\x0e\x01a\x01", ZIPLIST, b"\x12\x01b\x02\x01\x03big\x02", LISTPACK],
        &[b"\x10\x01a", LISTPACK, b"\x11\x01b", LISTPACK, b"\x14\x01c", LISTPACK],
        &[b"\x18\x01a\x09\0\0\0\0\0\0\0\x02\x03\x01a\x011\0\x01b\x012"],
        &[b"\x19\x01a\x01\0\0\0\0\0\0\0\x0e\x0e\0\0\0\x03\0\x81a\x02\x05\x01\x09\x01\xff"],
    ];
    let mut samples = Vec::from_iter(items.map(|parts| file_of(&parts.concat())));
    samples.push(b"VALKEY080\x16\x01a\x01\x01a\x011\x09\0\0\0\0\0\0\0\xff\0\0\0\0\0\0\0\0".into());
    skerry_fuzz::fuzz(&samples, |file| {
        let mut keyspace = Keyspace::new(Layout::Whole, 2, Bin::default());
        if load(file, &mut keyspace, Time(0)).is_err() {
            return false;
        }
        let mut copy = keyspace.empty_like();
        load(&save(&mut keyspace)[..], &mut copy, Time(0)).unwrap();
        assert_eq!(copy.key_count(), keyspace.key_count());
        true
    });
}
