//! What the commands that pick elements at random have in common.

use std::ops::ControlFlow;

use skerry_protocol::CommandError;
use skerry_protocol::resp::Reply;
use skerry_store::Draw;

use crate::parse::integer;
use crate::{Outcome, Request};

const OUT_OF_RANGE: CommandError = CommandError::new("ERR value is out of range");
/// The bytes that an empty string takes in a reply.
const LEAST_ELEMENT: usize = 6;

/// A negative count allows repeats.
pub(super) fn parse(count: &[u8]) -> Outcome<Draw> {
    match integer(count)? {
        i64::MIN => {
            Err(format!("{OUT_OF_RANGE}, value must between {} and {}", -i64::MAX, i64::MAX).into())
        }
        count @ 0.. => Ok(Draw::Distinct(count as usize)),
        count => Ok(Draw::Repeated(-count as usize)),
    }
}

/// `key count [OPTION]`, where the option pairs each element with its value or its score.
pub(super) fn parse_with_option(
    count: &[u8],
    req: &Request<'_>,
    option: &[u8],
) -> Outcome<(Draw, bool)> {
    let (draw, has_option) = (parse(count)?, req.len() > 3);
    if has_option && (req.len() > 4 || !req[3].eq_ignore_ascii_case(option)) {
        return Err(CommandError::SYNTAX);
    }
    if has_option && draw.count() > i64::MAX as usize / 2 {
        return Err(OUT_OF_RANGE);
    }
    Ok((draw, has_option))
}

/// The array that answers a draw. Repeats could make it any size, so they are held to a limit.
pub(super) struct Drawn<'a> {
    reply: &'a mut Reply,
    len: usize,
    end: usize,
}

impl Drawn<'_> {
    /// Replies with what `fill` adds, unless repeats make that more than `limit` bytes.
    pub(super) fn reply(
        reply: &mut Reply,
        draw: Draw,
        limit: usize,
        fill: impl FnOnce(&mut Drawn<'_>) -> ControlFlow<()>,
    ) -> Outcome {
        let (start, mut is_cut_short) = (reply.bytes.len(), false);
        let end = match draw {
            Draw::Distinct(_) => usize::MAX,
            // Too many, whatever they are: the first one ends it.
            Draw::Repeated(count) if count > limit / LEAST_ELEMENT => start,
            Draw::Repeated(_) => start.saturating_add(limit),
        };
        reply.counted(Reply::array, |reply| {
            let mut drawn = Drawn { reply, len: 0, end };
            is_cut_short = fill(&mut drawn).is_break();
            drawn.len
        });
        if is_cut_short {
            reply.bytes.truncate(start);
            return Err(OUT_OF_RANGE);
        }
        Ok(())
    }

    #[inline]
    pub(super) fn add(&mut self, element: &[u8]) -> ControlFlow<()> {
        self.reply.bulk(element);
        self.count_added()
    }

    #[inline]
    pub(super) fn add_pair(&mut self, name: &[u8], value: &[u8]) -> ControlFlow<()> {
        self.begin_pair(name);
        self.add(value)
    }

    #[inline]
    pub(super) fn add_scored(&mut self, member: &[u8], score: f64) -> ControlFlow<()> {
        self.begin_pair(member);
        self.reply.double(score);
        self.count_added()
    }

    /// In RESP3 a pair is an array of its own.
    #[inline]
    fn begin_pair(&mut self, name: &[u8]) {
        if self.reply.is_resp3() {
            self.reply.array(2);
        } else {
            self.len += 1;
        }
        self.reply.bulk(name);
    }

    #[inline]
    fn count_added(&mut self) -> ControlFlow<()> {
        self.len += 1;
        if self.reply.bytes.len() > self.end {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    }
}
