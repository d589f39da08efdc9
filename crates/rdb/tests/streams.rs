//! Streams in each version of their format, whole and damaged.

use skerry_rdb::{Cause, load};
use skerry_store::stream::{Stream, StreamId};
use skerry_store::{Bin, Keyspace, Layout, Time};

/// What to put in the fields that only Redis 8 has.
#[derive(Default)]
struct Extras {
    released: u8,
    producers: u8,
}

/// A stream that was given 5-0 (since deleted), 6-0 and 7-1, of which 6-0 is pending.
fn value(version: u8, extras: Extras) -> Vec<u8> {
    let raw_id = |ms: u64| [ms.to_be_bytes(), [0; 8]].concat();
    let since = |first: u8, bytes: &[u8]| if version >= first { bytes.to_vec() } else { vec![] };
    // Each is a small integer, which is how a listpack holds such a string too.
    let elements =
        [&[2, 1, 1, 9, 0][..], &[3, 0, 0, 50, 4], &[2, 1, 0, 60, 4], &[0, 2, 1, 1, 8, 70, 6]];
    let elements = elements.concat();
    let size = 7 + 2 * elements.len() as u8;
    let mut listpack = vec![size, 0, 0, 0, elements.len() as u8, 0];
    listpack.extend(elements.iter().flat_map(|&number| [number, 1]).chain([0xff]));
    [
        [&[1, 16][..], &raw_id(5), &[size], &listpack, &[2, 7, 1]].concat(),
        since(19, &[6, 0, 5, 0, 3]),
        vec![1, 1, b'g', 6, 0],
        since(19, &[2]),
        [&[1][..], &raw_id(6), &100i64.to_le_bytes(), &[4]].concat(),
        [&[1, 1, b'c'][..], &300i64.to_le_bytes()].concat(),
        since(21, &200i64.to_le_bytes()),
        [&[1][..], &raw_id(6)].concat(),
        since(27, &[extras.released]),
        since(26, &[10, 10, extras.producers, 0, 0]),
    ]
    .concat()
}

fn loaded(version: u8, value: &[u8]) -> Result<Stream, Cause> {
    let file = [b"REDIS0014", &[version, 1, b's'][..], value, b"\xff\0\0\0\0\0\0\0\0"].concat();
    let mut keyspace = Keyspace::new(Layout::Whole, 1, Bin::default());
    load(&file[..], &mut keyspace, Time(0)).map_err(|error| error.cause)?;
    let (_, record) = keyspace[0].find(Layout::Whole.key(b"s")).unwrap();
    Ok(Stream::of(record.body()).clone())
}

fn entries(stream: &Stream) -> Vec<String> {
    let all = stream.entries.up_from(StreamId::ZERO);
    let fields = all.flat_map(|entry| entry.fields().map(move |field| (entry.id, field)));
    let show = |(id, (name, value)): (StreamId, (&[u8], &[u8]))| {
        format!("{}-{} {}={}", id.ms, id.seq, name.escape_ascii(), value.escape_ascii())
    };
    fields.map(show).collect()
}

#[test]
fn every_version_loads() {
    for version in [15, 19, 21, 26, 27] {
        let stream = loaded(version, &value(version, Extras::default())).unwrap();
        assert_eq!(entries(&stream), ["6-0 9=60", "7-1 8=70"]);
        let group = &stream.groups[&b"g"[..]];
        assert_eq!(group.position.lag(&stream.entries), Some(1));
        let (id, pending) = group.pending().iter().next().unwrap();
        assert_eq!((id.ms, pending.delivered, pending.deliveries), (6, Time(100), 4));
        let active = Time(if version >= 21 { 200 } else { 300 });
        assert_eq!(group.consumer(pending.owner).active, Some(active));
    }
}

#[test]
fn what_only_redis_8_can_hold_is_refused_by_name() {
    let refusal = |extras| loaded(27, &value(27, extras)).unwrap_err().to_string();
    assert!(refusal(Extras { released: 1, producers: 0 }).contains("XNACK"));
    assert!(refusal(Extras { released: 0, producers: 1 }).contains("IDMP"));
}

#[test]
fn a_damaged_stream_is_refused_or_is_well_formed() {
    let original = value(21, Extras::default());
    for (at, byte) in (0..original.len()).flat_map(|at| [0, 1, 3, 0x3f, 0xff].map(|b| (at, b))) {
        let mut damaged = original.clone();
        damaged[at] = byte;
        let Ok(stream) = loaded(21, &damaged) else { continue };
        let ids: Vec<_> = stream.entries.up_from(StreamId::ZERO).map(|entry| entry.id).collect();
        assert!(ids.is_sorted_by(|a, b| a < b), "{byte} at {at}");
        assert!(ids.last() <= Some(&stream.entries.history.last_id), "{byte} at {at}");
        assert_eq!(entries(&stream).len(), stream.entries.len(), "{byte} at {at}");
        for group in stream.groups.values() {
            let owned: usize = group.consumers().map(|consumer| consumer.pending_len()).sum();
            assert_eq!(owned, group.pending().len(), "{byte} at {at}");
        }
    }
}
