//! Reads a segment at the start, and tells a torn end from damage.
//!
//! A crash leaves the last frame short. A power cut may also leave sectors of zeros, with sound
//! frames after them, or stray bytes after the last. None of these was ever synced, so cutting
//! there loses nothing that was promised. Anything else was once right and has since changed.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;

use skerry_protocol::Offset;

use super::frame::{self, HEADER, Header, MAX_PAYLOAD, PREAMBLE};
use super::segment::{Extent, Segment};

const SECTOR: u64 = 512;

pub(crate) struct Scanner {
    input: BufReader<File>,
    len: u64,
    start: Offset,
    extent: Extent,
}

/// Frames that count together.
#[derive(Default)]
pub(crate) struct Group {
    pub(crate) note: Option<Vec<u8>>,
    pub(crate) log: Vec<u8>,
}

/// What follows a segment's last whole group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum End {
    Clean,
    Torn,
    /// The frame at this position is not as it was written.
    Damaged(u64),
}

impl Scanner {
    /// Gives only an [`End`] for a file without a sound preamble.
    pub(crate) fn open(file: File) -> io::Result<Result<Scanner, End>> {
        let (len, preamble) = (file.metadata()?.len(), read_at(&file, 0, PREAMBLE)?);
        let Some(start) = frame::read_preamble(&preamble) else {
            let is_torn = preamble.len() < PREAMBLE
                || preamble == [0; PREAMBLE] && !has_frame_after(&file, 0, true)?;
            return Ok(Err(if is_torn { End::Torn } else { End::Damaged(0) }));
        };
        let mut input = BufReader::with_capacity(MAX_PAYLOAD, file);
        input.seek_relative(PREAMBLE as i64)?;
        Ok(Ok(Scanner { input, len, start, extent: Extent::new(start) }))
    }

    /// The log offset of the next group.
    pub(crate) fn offset(&self) -> Offset {
        self.extent.end.offset
    }

    /// Its position in the file.
    pub(crate) fn position(&self) -> u64 {
        self.extent.end.position
    }

    /// Reads the next group in place of `group`, unless there is no whole one.
    pub(crate) fn next(&mut self, group: &mut Group) -> io::Result<Result<(), End>> {
        (group.note, _) = (None, group.log.clear());
        let (mut at, mut passed) = (self.extent.end, Vec::new());
        if at.position == self.len {
            return Ok(Err(End::Clean));
        }
        loop {
            let Some(header) = self.frame(at.position, group)? else {
                return diagnose(self.input.get_ref(), at.position).map(Err);
            };
            at = at.after(header);
            if !header.is_continued {
                passed.into_iter().chain([at]).for_each(|place| self.extent.extend(place));
                return Ok(Ok(()));
            }
            passed.push(at);
        }
    }

    /// The segment as far as it has been read.
    pub(crate) fn finish(self) -> Segment {
        Segment::new(self.input.into_inner(), self.start, self.extent)
    }

    /// Adds the frame at `position` to `group`, if it is sound.
    fn frame(&mut self, position: u64, group: &mut Group) -> io::Result<Option<Header>> {
        let Some(room) = (self.len - position).checked_sub(HEADER as u64) else { return Ok(None) };
        let mut bytes = [0; HEADER];
        self.input.read_exact(&mut bytes)?;
        let header = Header::decode(&bytes, position).filter(|header| header.len as u64 <= room);
        let Some(header) = header else { return Ok(None) };
        let out = if header.is_note { group.note.insert(Vec::new()) } else { &mut group.log };
        let start = out.len();
        out.resize(start + header.len, 0);
        self.input.read_exact(&mut out[start..])?;
        Ok(header.matches(&out[start..]).then_some(header))
    }
}

/// Explains why there is no sound frame at `position`.
fn diagnose(file: &File, position: u64) -> io::Result<End> {
    let bytes = read_at(file, position, HEADER + MAX_PAYLOAD)?;
    let Some((head, rest)) = bytes.split_first_chunk() else { return Ok(End::Torn) };
    let header = Header::decode(head, position);
    if header.is_some_and(|header| header.len > rest.len()) {
        return Ok(End::Torn);
    }
    let is_damaged = if touches_hole(&bytes, position, header.map_or(0, |header| header.len)) {
        has_frame_after(file, position, true)?
    } else {
        // A last frame with a damaged header still agrees with its payload in one way or another.
        let claimed = Header::unchecked(head);
        let is_whole = !rest.is_empty() && (claimed.len == rest.len() || claimed.matches(rest));
        header.is_some() || is_whole || has_frame_after(file, position, false)?
    };
    Ok(if is_damaged { End::Damaged(position) } else { End::Torn })
}

/// Whether some sector in which a frame lies is all zeros, from the frame's start on.
fn touches_hole(bytes: &[u8], position: u64, payload_len: usize) -> bool {
    let first = ((SECTOR - position % SECTOR) as usize).min(bytes.len());
    let later = (HEADER + payload_len).saturating_sub(first).div_ceil(SECTOR as usize);
    let mut sectors =
        [&bytes[..first]].into_iter().chain(bytes[first..].chunks(SECTOR as usize).take(later));
    sectors.any(|sector| sector.iter().all(|&byte| byte == 0))
}

/// Whether a frame follows `position`, which with `must_vouch` proves that it had been synced.
fn has_frame_after(file: &File, position: u64, must_vouch: bool) -> io::Result<bool> {
    let mut from = position + 1;
    loop {
        let window = read_at(file, from, MAX_PAYLOAD)?;
        let Some(last) = window.len().checked_sub(HEADER) else { return Ok(false) };
        let proves = |index: usize| {
            let at = from + index as u64;
            Header::decode(&window[index..], at)
                .is_some_and(|header| !must_vouch || header.vouches_for(at, position))
        };
        if (0..=last).any(proves) {
            return Ok(true);
        }
        from += last as u64 + 1;
    }
}

fn read_at(file: &File, position: u64, most: usize) -> io::Result<Vec<u8>> {
    let available = file.metadata()?.len().saturating_sub(position);
    let mut bytes = vec![0; available.min(most as u64) as usize];
    file.read_exact_at(&mut bytes, position).map(|()| bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: Offset = Offset(1000);

    fn byte_at(offset: u64) -> u8 {
        (offset % 251) as u8 + 1
    }

    /// A segment with a group of each length, synced after the first `synced`. Also returns the
    /// position at which each group ends.
    fn segment(lengths: &[u64], synced: usize) -> (Segment, Vec<u8>, Vec<u64>) {
        let file = tempfile::tempfile().unwrap();
        let segment = Segment::create(file.try_clone().unwrap(), START).unwrap();
        let append = |(index, len): (usize, &u64)| {
            if index == synced {
                segment.sync().unwrap();
            }
            let fill = |from: Offset, to: Offset, out: &mut Vec<u8>| {
                out.extend((from.0..to.0).map(byte_at));
                Ok(())
            };
            let (note, end) = ((index == 1).then_some(&b"note"[..]), segment.end().0 + len);
            segment.append(&mut Vec::new(), note, Offset(end), fill).unwrap();
            segment.size()
        };
        let ends = lengths.iter().enumerate().map(append).collect();
        (segment, read_at(&file, 0, usize::MAX).unwrap(), ends)
    }

    /// How many groups are read from a file of these bytes, and what follows them.
    fn scan(bytes: &[u8]) -> (usize, End) {
        let file = tempfile::tempfile().unwrap();
        file.write_all_at(bytes, 0).unwrap();
        let mut scanner = match Scanner::open(file).unwrap() {
            Ok(scanner) => scanner,
            Err(end) => return (0, end),
        };
        let (mut group, mut count) = (Group::default(), 0);
        loop {
            let from = scanner.offset().0;
            if let Err(end) = scanner.next(&mut group).unwrap() {
                return (count, end);
            }
            assert!(group.log.iter().copied().eq((from..scanner.offset().0).map(byte_at)));
            assert_eq!(group.note.is_some(), count == 1);
            count += 1;
        }
    }

    #[test]
    fn a_file_cut_anywhere_keeps_its_whole_groups() {
        let (_, bytes, ends) = segment(&[30, 100, 600], 3);
        for len in 0..=bytes.len() {
            let whole = ends.iter().filter(|&&end| end <= len as u64).count();
            let is_clean = len == PREAMBLE || ends.contains(&(len as u64));
            let end = if is_clean { End::Clean } else { End::Torn };
            assert_eq!(scan(&bytes[..len]), (whole, end), "cut at {len}");
        }
    }

    #[test]
    fn a_flipped_bit_anywhere_is_damage() {
        let (_, bytes, _) = segment(&[30, 100, 600], 3);
        for at in 0..bytes.len() {
            let mut damaged = bytes.clone();
            damaged[at] ^= 1 << (at % 8);
            let end = scan(&damaged).1;
            assert!(matches!(end, End::Damaged(frame) if frame <= at as u64), "{end:?} at {at}");
        }
    }

    #[test]
    fn stray_bytes_after_the_last_frame_are_a_torn_end() {
        let (_, bytes, _) = segment(&[30, 100], 2);
        for stray in [&[0; 5000][..], b"*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$5\r\nva", &bytes[PREAMBLE..]]
        {
            assert_eq!(scan(&[&bytes, stray].concat()), (2, End::Torn));
        }
    }

    #[test]
    fn a_sector_of_zeros_is_damage_only_if_it_had_been_synced() {
        for (synced, is_damage) in [(1, false), (2, true)] {
            let (_, mut bytes, _) = segment(&[30, 2000, 2000], synced);
            bytes[1024..1536].fill(0);
            let (groups, end) = scan(&bytes);
            assert_eq!((groups, end != End::Torn), (1, is_damage));
        }
    }

    #[test]
    fn a_group_of_several_frames_counts_only_when_it_is_whole() {
        let (segment, bytes, ends) = segment(&[30, 2_500_000, 40], 3);
        assert_eq!(scan(&bytes), (3, End::Clean));
        assert_eq!(scan(&bytes[..ends[1] as usize - 1]), (1, End::Torn));

        let mut from = Offset(START.0 + 7);
        while from < segment.end() {
            let log = segment.read(from).unwrap();
            assert!(log.iter().copied().eq((from.0..).map(byte_at).take(log.len().max(1))));
            from.0 += log.len() as u64;
        }
        assert_eq!(from, segment.end());
    }

    #[test]
    fn a_mutated_file_yields_only_groups_that_were_written() {
        let samples = [segment(&[30, 100, 600], 3).1, segment(&[5, 1, 20, 9], 1).1];
        skerry_fuzz::fuzz(&samples, |bytes| !matches!(scan(bytes).1, End::Damaged(_)));
    }
}
