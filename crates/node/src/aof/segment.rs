//! One file of the log. One thread at a time appends to it, while others sync it and read it.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use parking_lot::Mutex;
use skerry_protocol::Offset;

use super::frame::{self, HEADER, Header, MAX_PAYLOAD, PREAMBLE};

/// About how many bytes of the file lie between two landmarks.
const LANDMARK_SPACING: u64 = 512 * 1024;

#[derive(Debug)]
pub(crate) struct Segment {
    file: File,
    pub(crate) start: Offset,
    extent: Mutex<Extent>,
    /// The kernel reports a failed sync once and then forgets the data, so a later one would lie.
    /// Holding this also keeps two syncs from sharing one report.
    has_failed_sync: Mutex<bool>,
}

/// How far a segment's whole groups reach.
#[derive(Debug)]
pub(super) struct Extent {
    pub(super) end: Place,
    synced: u64,
    /// Frames at which a reader can begin.
    landmarks: Vec<Place>,
}

/// A boundary between frames.
#[derive(Clone, Copy, Debug)]
pub(super) struct Place {
    pub(super) offset: Offset,
    pub(super) position: u64,
}

impl Extent {
    pub(super) fn new(start: Offset) -> Extent {
        let end = Place { offset: start, position: PREAMBLE as u64 };
        Extent { end, synced: 0, landmarks: vec![end] }
    }

    /// Takes in one more frame.
    pub(super) fn extend(&mut self, end: Place) {
        self.end = end;
        if self.landmarks.last().is_none_or(|last| end.position - last.position >= LANDMARK_SPACING)
        {
            self.landmarks.push(end);
        }
    }
}

impl Place {
    pub(super) fn after(self, header: Header) -> Place {
        let log_bytes = if header.is_note { 0 } else { header.len as u64 };
        let position = self.position + (HEADER + header.len) as u64;
        Place { offset: Offset(self.offset.0 + log_bytes), position }
    }
}

impl Segment {
    /// Makes the empty `file` a segment for the log from `start` on.
    pub(crate) fn create(file: File, start: Offset) -> io::Result<Segment> {
        file.write_all_at(&frame::preamble(start), 0)?;
        Ok(Segment::new(file, start, Extent::new(start)))
    }

    pub(super) fn new(file: File, start: Offset, extent: Extent) -> Segment {
        Segment { file, start, extent: Mutex::new(extent), has_failed_sync: Mutex::new(false) }
    }

    pub(crate) fn end(&self) -> Offset {
        self.extent.lock().end.offset
    }

    /// The file's length.
    pub(crate) fn size(&self) -> u64 {
        self.extent.lock().end.position
    }

    /// Appends one group: `note`, and the log up to `end`. `fill` adds to a buffer the log between
    /// two offsets. After an error the segment is as it was.
    pub(crate) fn append(
        &self,
        buffer: &mut Vec<u8>,
        mut note: Option<&[u8]>,
        end: Offset,
        mut fill: impl FnMut(Offset, Offset, &mut Vec<u8>) -> io::Result<()>,
    ) -> io::Result<()> {
        let (mut at, synced) = {
            let extent = self.extent.lock();
            (extent.end, extent.synced)
        };
        // Only a large group has more than one frame, and pays for an allocation.
        let mut passed = Vec::new();
        while note.is_some() || at.offset < end {
            buffer.clear();
            buffer.resize(HEADER, 0);
            let is_note = note.take().map(|note| buffer.extend_from_slice(note)).is_some();
            let room = if is_note { 0 } else { MAX_PAYLOAD as u64 };
            let until = end.min(Offset(at.offset.0 + room));
            let written = fill(at.offset, until, buffer).and_then(|()| {
                let header =
                    Header::new(&buffer[HEADER..], is_note, until < end, at.position - synced);
                buffer[..HEADER].copy_from_slice(&header.encode(at.position));
                self.file.write_all_at(buffer, at.position).map(|()| header)
            });
            // Should this fail too, what is left is a torn end, which the next group overwrites.
            let header = written.inspect_err(|_| _ = self.cut())?;
            at = at.after(header);
            passed.extend(header.is_continued.then_some(at));
        }
        let mut extent = self.extent.lock();
        passed.into_iter().chain([at]).for_each(|place| extent.extend(place));
        Ok(())
    }

    /// Drops whatever follows the last whole group.
    pub(crate) fn cut(&self) -> io::Result<()> {
        self.file.set_len(self.size())
    }

    /// Returns the offset up to which the segment is on disk. Once it has failed, it always does.
    pub(crate) fn sync(&self) -> io::Result<Offset> {
        let mut has_failed = self.has_failed_sync.lock();
        if *has_failed {
            return Err(io::Error::other("an earlier sync of this file failed"));
        }
        let end = self.extent.lock().end;
        if let Err(error) = self.file.sync_data() {
            *has_failed = true;
            // So that a restart reads what the disk has, not what the cache took for written.
            #[cfg(target_os = "linux")]
            let _ = rustix::fs::fadvise(&self.file, 0, None, rustix::fs::Advice::DontNeed);
            return Err(error);
        }
        self.extent.lock().synced = end.position;
        Ok(end.offset)
    }

    /// Some of the log from `from` on, which must be in the segment.
    pub(crate) fn read(&self, from: Offset) -> io::Result<Vec<u8>> {
        let (first, last) = {
            let Extent { landmarks, end, .. } = &*self.extent.lock();
            let beyond = landmarks.partition_point(|place| place.offset <= from);
            (landmarks[beyond - 1], *landmarks.get(beyond).unwrap_or(end))
        };
        let mut frames = vec![0; (last.position - first.position) as usize];
        self.file.read_exact_at(&mut frames, first.position)?;

        let (mut at, mut log) = (first, Vec::with_capacity(frames.len()));
        while at.position < last.position {
            let rest = &frames[(at.position - first.position) as usize..];
            let (header, payload) = Header::decode(rest, at.position)
                .and_then(|header| Some((header, rest[HEADER..].get(..header.len)?)))
                .filter(|(header, payload)| header.matches(payload))
                .ok_or_else(|| io::Error::other("a frame fails its checksum"))?;
            if !header.is_note {
                log.extend_from_slice(payload);
            }
            at = at.after(header);
        }
        log.drain(..(from.0 - first.offset.0) as usize);
        Ok(log)
    }
}
