//! Hashes and sets in the forms that only Redis and Valkey write, whole and damaged.

use skerry_rdb::{Cause, Flavor, Writer, dump, load};
use skerry_store::hash::{HashMut, HashRef};
use skerry_store::set::SetRef;
use skerry_store::{Access, Bin, Content, Keep, Keyspace, Kind, Layout, Object, Packing, Time};

const REDIS: &[u8] = b"REDIS0012";
const VALKEY: &[u8] = b"VALKEY080";

fn loaded(magic: &[u8], value_type: u8, value: &[u8]) -> Result<String, Cause> {
    let file = [magic, &[value_type, 1, b'k'], value, b"\xff\0\0\0\0\0\0\0\0"].concat();
    let mut keyspace = Keyspace::new(Layout::Whole, 1, Bin::default());
    load(&file[..], &mut keyspace, Time(0)).map_err(|error| error.cause)?;
    let (record, mut items) = (keyspace[0].records().next().unwrap(), Vec::new());
    if record.kind() == Kind::Set {
        SetRef::new(record.body()).for_each(|it| items.push(it.escape_ascii().to_string()));
    } else {
        HashRef::new(record.body()).for_each(|it| {
            let deadline = it.deadline.map(|Time(at)| format!("@{at}")).unwrap_or_default();
            items.push(format!(
                "{}={}{deadline}",
                it.field.escape_ascii(),
                it.value.escape_ascii()
            ));
        });
    }
    items.sort();
    Ok(items.join(" "))
}

#[test]
fn every_encoding_is_read() {
    let cases: [(&[u8], u8, &[u8], &str); 9] = [
        (REDIS, 11, b"\x0c\x02\0\0\0\x02\0\0\0\xff\xff\x07\0", "-1 7"),
        (REDIS, 20, b"\x0c\x0c\0\0\0\x02\0\x81a\x02\x05\x01\xff", "5 a"),
        (REDIS, 9, b"\x07\x01\x01a\x01\0b\xff", "a=b"),
        (REDIS, 13, b"\x12\x12\0\0\0\x0c\0\0\0\x02\0\0\xf8\x02\x031.5\xff", "7=1.5"),
        (REDIS, 16, b"\x0c\x0c\0\0\0\x02\0\x81a\x02\x05\x01\xff", "a=5"),
        (REDIS, 24, b"\x09\0\0\0\0\0\0\0\x02\x03\x01a\x011\0\x01b\x012", "a=1@11 b=2"),
        (
            REDIS,
            25,
            b"\x01\0\0\0\0\0\0\0\x0e\x0e\0\0\0\x03\0\x81a\x02\x05\x01\x09\x01\xff",
            "a=5@9",
        ),
        (REDIS, 25, b"\x01\0\0\0\0\0\0\0\x0e\x0e\0\0\0\x03\0\x81a\x02\x05\x01\0\x01\xff", "a=5"),
        (
            VALKEY,
            22,
            b"\x02\x01a\x011\x09\0\0\0\0\0\0\0\x01b\x012\xff\xff\xff\xff\xff\xff\xff\xff",
            "a=1@9 b=2",
        ),
    ];
    for (magic, value_type, value, expected) in cases {
        assert_eq!(loaded(magic, value_type, value).unwrap(), expected, "type {value_type}");
    }
}

#[test]
fn repeats_loose_ends_and_bad_deadlines_are_refused() {
    // Too many for the packed form, of which the last repeats the first.
    let many = (0..600).map(|number| format!("\x03{:03}", number % 599)).collect::<String>();
    let cases: [(&[u8], u8, &[u8]); 9] = [
        (REDIS, 2, &[b"\x42\x58", many.as_bytes()].concat()),
        (REDIS, 2, b"\x03\x01a\x01b\x01a"),
        (REDIS, 24, b"\0\0\0\0\0\0\0\0\x02\0\x01a\x011\x02\x01a\x011"),
        (REDIS, 2, b"\x02\x011\xc0\x01"),
        (REDIS, 4, b"\x02\x01a\x011\x01a\x012"),
        (REDIS, 16, b"\x0a\x0a\0\0\0\x01\0\x81a\x02\xff"),
        (REDIS, 24, b"\xff\xff\xff\xff\xff\xff\xff\x7f\x01\x02\x01a\x011"),
        (REDIS, 25, b"\0\0\0\0\0\0\0\0\x0f\x0f\0\0\0\x03\0\x81a\x02\x05\x01\x81x\x02\xff"),
        (VALKEY, 22, b"\x01\x01a\x011\xfe\xff\xff\xff\xff\xff\xff\xff"),
    ];
    for (magic, value_type, value) in cases {
        let result = loaded(magic, value_type, value);
        assert!(matches!(result, Err(Cause::Damaged("a hash" | "a set"))), "{value:?}: {result:?}");
    }
}

#[test]
fn only_a_hash_that_has_a_deadline_now_is_written_in_the_newer_form() {
    let (mut object, packing) = (Object::empty(), Packing::default());
    HashMut::new(&mut object, &packing).insert(b"a", b"1", Some(Time(9)));
    assert!(
        dump(Kind::Hash, object.body()).starts_with(b"\x18\x09\0\0\0\0\0\0\0\x01\x01\x01a\x011")
    );
    HashMut::new(&mut object, &packing).set_deadline(b"a", None);
    assert!(dump(Kind::Hash, object.body()).starts_with(b"\x04\x01\x01a\x011"));
}

#[test]
fn a_file_is_of_version_11_unless_a_field_has_a_deadline() {
    let (mut keyspace, packing) =
        (Keyspace::new(Layout::Whole, 1, Bin::default()), Packing::default());
    let (key, mut object) = (Layout::Whole.key(b"k"), Object::empty());
    HashMut::new(&mut object, &packing).insert(b"a", b"1", Some(Time(9)));
    keyspace[0].put(key, None, Kind::Hash, Content::Object(object), None, Access::default());
    let check = |keyspace: &mut Keyspace, flavor, magic: &[u8], value: &[u8]| {
        let mut file = Vec::new();
        let mut writer = Writer::new(&mut file, &[], keyspace, flavor);
        keyspace.begin_snapshot();
        keyspace.step_snapshot(9).parts.iter().for_each(|part| writer.write_part(part).unwrap());
        writer.finish().unwrap();
        assert_eq!(file[..file.len() - 9], [magic, b"\xfe\0\xfb\x01\0", value].concat());
    };
    check(&mut keyspace, Flavor::Redis, REDIS, b"\x18\x01k\x09\0\0\0\0\0\0\0\x01\x01\x01a\x011");
    check(&mut keyspace, Flavor::Valkey, VALKEY, b"\x16\x01k\x01\x01a\x011\x09\0\0\0\0\0\0\0");

    let (found, _) = keyspace[0].find(key).unwrap();
    keyspace[0].edit(found, Access::default(), |object| {
        (HashMut::new(object, &packing).set_deadline(b"a", None), Keep::Yes)
    });
    for flavor in [Flavor::Redis, Flavor::Valkey] {
        check(&mut keyspace, flavor, b"REDIS0011", b"\x04\x01k\x01\x01a\x011");
    }
}
