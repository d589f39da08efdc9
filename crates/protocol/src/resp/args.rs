//! One request: a command's name and its arguments.

use std::fmt;
use std::ops::Index;

use super::{put_bulk, put_header};

/// A request, borrowed from the buffer that it arrived in. Argument 0 is the command's name.
#[derive(Clone, Copy)]
pub struct Args<'a> {
    pub(super) resp: &'a [u8],
    pub(super) spans: &'a [Span],
}

/// Where an argument lies within its request.
#[derive(Clone, Copy, Debug)]
pub(super) struct Span {
    pub(super) start: u32,
    pub(super) end: u32,
}

impl<'a> Args<'a> {
    /// The number of arguments, the name included. Never zero.
    #[inline]
    #[expect(clippy::len_without_is_empty, reason = "a request always has a name")]
    pub fn len(&self) -> usize {
        self.spans.len()
    }

    /// Like indexing, but borrows from the request's buffer and not from `self`.
    #[inline]
    pub fn at(&self, index: usize) -> &'a [u8] {
        self.slice(self.spans[index])
    }

    #[inline]
    pub fn get(&self, index: usize) -> Option<&'a [u8]> {
        self.spans.get(index).map(|&span| self.slice(span))
    }

    /// The arguments from `index` on.
    #[inline]
    pub fn from(
        self,
        index: usize,
    ) -> impl ExactSizeIterator<Item = &'a [u8]> + DoubleEndedIterator + Clone {
        self.spans.get(index..).unwrap_or_default().iter().map(move |&span| self.slice(span))
    }

    /// The arguments from `index` on, two at a time. An odd one at the end is left out.
    #[inline]
    pub fn pairs_from(
        self,
        index: usize,
    ) -> impl ExactSizeIterator<Item = (&'a [u8], &'a [u8])> + Clone {
        let pairs = self.spans.get(index..).unwrap_or_default().chunks_exact(2);
        pairs.map(move |pair| (self.slice(pair[0]), self.slice(pair[1])))
    }

    /// The whole request as an array of bulk strings, even if it was typed inline.
    #[inline]
    pub fn resp(&self) -> &'a [u8] {
        self.resp
    }

    pub fn to_owned(self) -> OwnedArgs {
        OwnedArgs { resp: self.resp.to_vec(), spans: self.spans.to_vec() }
    }

    #[inline]
    fn slice(&self, span: Span) -> &'a [u8] {
        &self.resp[span.start as usize..span.end as usize]
    }
}

impl Index<usize> for Args<'_> {
    type Output = [u8];

    #[inline]
    fn index(&self, index: usize) -> &[u8] {
        self.at(index)
    }
}

impl fmt::Debug for Args<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries((*self).from(0).map(String::from_utf8_lossy)).finish()
    }
}

/// A request that outlives the buffer it arrived in, or that never was in one.
#[derive(Clone, Debug, Default)]
pub struct OwnedArgs {
    resp: Vec<u8>,
    spans: Vec<Span>,
}

impl OwnedArgs {
    pub fn new<A: AsRef<[u8]>>(args: &[A]) -> OwnedArgs {
        let mut owned = OwnedArgs::default();
        owned.set(args);
        owned
    }

    /// Replaces the request, keeping the memory. Its size must be under 4 GiB.
    pub fn set<A: AsRef<[u8]>>(&mut self, args: &[A]) {
        self.resp.clear();
        self.spans.clear();
        encode_with_spans(&mut self.resp, &mut self.spans, args);
    }

    /// The size of the largest request that fits in the memory it has.
    pub fn capacity(&self) -> usize {
        self.resp.capacity()
    }

    #[inline]
    pub fn args(&self) -> Args<'_> {
        Args { resp: &self.resp, spans: &self.spans }
    }
}

/// Appends a request to `out`.
#[inline]
pub fn encode_request<A: AsRef<[u8]>>(out: &mut Vec<u8>, args: &[A]) {
    put_header(out, b'*', args.len());
    for arg in args {
        put_bulk(out, arg.as_ref());
    }
}

pub(super) fn encode_with_spans<A: AsRef<[u8]>>(
    out: &mut Vec<u8>,
    spans: &mut Vec<Span>,
    args: &[A],
) {
    let base = out.len();
    put_header(out, b'*', args.len());
    for arg in args {
        put_bulk(out, arg.as_ref());
        let end = u32::try_from(out.len() - 2 - base).expect("a request is under 4 GiB");
        spans.push(Span { start: end - arg.as_ref().len() as u32, end });
    }
}
