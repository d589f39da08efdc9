//! The packed form of a set of nothing but integers.
//!
//! ```text
//! 0 | width | integer | integer | ...
//! ```
//!
//! They ascend, and each takes the same one to eight bytes: as many as the widest has needed.

use crate::strings::resize;

/// No packed strings start with it.
const MARK: u8 = 0;
const HEADER: usize = 2;

#[derive(Clone, Copy, Debug)]
pub(super) struct Integers<'a> {
    width: usize,
    bytes: &'a [u8],
}

impl<'a> Integers<'a> {
    /// `None` if the set is packed as strings. An empty set is one of integers.
    #[inline]
    pub(super) fn new(packed: &'a [u8]) -> Option<Integers<'a>> {
        match *packed {
            [] => Some(Integers { width: 1, bytes: packed }),
            [MARK, width, ref bytes @ ..] => Some(Integers { width: width.into(), bytes }),
            _ => None,
        }
    }

    #[inline]
    pub(super) fn len(self) -> usize {
        self.bytes.len() / self.width
    }

    #[inline]
    pub(super) fn at(self, index: usize) -> i64 {
        let rest = &self.bytes[index * self.width..];
        let word = match rest.first_chunk() {
            Some(&word) => i64::from_le_bytes(word),
            None => rest.iter().rfold(0, |high, &byte| high << 8 | i64::from(byte)),
        };
        let spare_bits = 64 - 8 * self.width;
        word << spare_bits >> spare_bits
    }

    #[inline]
    pub(super) fn iter(self) -> impl Iterator<Item = i64> {
        (0..self.len()).map(move |index| self.at(index))
    }

    /// The index that the number has, or else the one that it would have.
    #[inline]
    pub(super) fn search(self, number: i64) -> Result<usize, usize> {
        let (mut low, mut len) = (0, self.len());
        if len == 0 {
            return Err(0);
        }
        while len > 1 {
            let middle = low + len / 2;
            low = std::hint::select_unpredictable(self.at(middle) <= number, middle, low);
            len -= len / 2;
        }
        let nearest = self.at(low);
        if nearest == number { Ok(low) } else { Err(low + usize::from(nearest < number)) }
    }
}

/// `index` is the one that [`Integers::search`] has given.
#[inline]
pub(super) fn insert(packed: &mut Vec<u8>, index: usize, number: i64) {
    let needed = (65 - (number ^ number >> 63).leading_zeros() as usize).div_ceil(8);
    if packed.is_empty() {
        resize(packed, 0..0, HEADER).copy_from_slice(&[MARK, needed as u8]);
    } else if needed > packed[1].into() {
        widen(packed, needed);
    }
    let width = usize::from(packed[1]);
    let at = HEADER + index * width;
    resize(packed, at..at, width).copy_from_slice(&number.to_le_bytes()[..width]);
}

#[inline]
pub(super) fn remove(packed: &mut Vec<u8>, index: usize) {
    let width = usize::from(packed[1]);
    let at = HEADER + index * width;
    resize(packed, at..at + width, 0);
    if packed.len() == HEADER {
        packed.clear();
    }
}

fn widen(packed: &mut Vec<u8>, width: usize) {
    let numbers: Vec<i64> = Integers::new(packed).into_iter().flat_map(Integers::iter).collect();
    packed[1] = width as u8;
    let places = resize(packed, HEADER..packed.len(), numbers.len() * width);
    for (place, number) in places.chunks_exact_mut(width).zip(numbers) {
        place.copy_from_slice(&number.to_le_bytes()[..width]);
    }
}
