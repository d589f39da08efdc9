//! Members chosen at random.

use std::ops::ControlFlow;

use skerry_protocol::CommandError;
use skerry_store::Draw;

use super::{Listing, read};
use crate::parse::integer;
use crate::{Context, Outcome, Request};

const OUT_OF_RANGE: CommandError = CommandError::new("ERR value is out of range");

/// The reply to an empty string.
const SHORTEST_MEMBER: usize = b"$0\r\n\r\n".len();

pub(super) fn members(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let count = req.get(2).map(integer).transpose()?;
    if count == Some(i64::MIN) {
        let max = i64::MAX;
        return Err(
            format!("ERR value is out of range, value must between -{max} and {max}").into()
        );
    }
    let with_scores = req.len() == 4 && req[3].eq_ignore_ascii_case(b"withscores");
    if req.len() > 3 && !with_scores {
        return Err(CommandError::SYNTAX);
    }
    let magnitude = count.unwrap_or(1).unsigned_abs() as usize;
    if with_scores && magnitude > i64::MAX as usize / 2 {
        return Err(OUT_OF_RANGE);
    }
    let set = read(cx.db, req.key(1))?;
    let (draw, room) = match count {
        Some(..0) if !set.is_empty() => (Draw::Repeated(magnitude), cx.services.limits.string_len),
        _ => (Draw::Distinct(magnitude.min(set.len())), usize::MAX),
    };
    if draw.count() > room / SHORTEST_MEMBER {
        return Err(OUT_OF_RANGE);
    }
    let (listing, start) = (Listing::new(with_scores, cx.reply), cx.reply.bytes.len());
    if count.is_some() {
        listing.header(cx.reply, draw.count());
    } else if set.is_empty() {
        cx.reply.null();
    }
    let flow = set.draw(draw, &mut cx.services.rng, |entry| {
        listing.entry(cx.reply, entry);
        let has_room = cx.reply.bytes.len() - start <= room;
        if has_room { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
    if flow.is_break() {
        cx.reply.bytes.truncate(start);
        return Err(OUT_OF_RANGE);
    }
    Ok(())
}
