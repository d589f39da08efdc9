//! Sorted sets.

use skerry_protocol::number::parse_double_leniently;
use skerry_store::sorted_set::{self, SortedSetRef};
use skerry_store::{Body, Object, Packing};

use crate::Cause;
use crate::compact::{Entry, listpack, ziplist};
use crate::input::Input;
use crate::output::Output;

pub(super) const TEXT_SCORES: u8 = 3;
pub(super) const BINARY_SCORES: u8 = 5;
pub(super) const ZIPLIST: u8 = 12;
pub(super) const LISTPACK: u8 = 17;

const DAMAGED: Cause = Cause::Damaged("a sorted set");

/// Writes the form of [`BINARY_SCORES`], highest first: the order that Redis loads fastest.
pub(super) fn write(out: &mut Output<'_>, body: Body<'_>) {
    let set = SortedSetRef::new(body);
    out.length(set.len() as u64);
    for (member, score) in set.iter().rev() {
        out.string(member);
        out.raw(&score.to_le_bytes());
    }
}

pub(super) fn read(
    value_type: u8,
    input: &mut Input<'_>,
    packing: &Packing,
) -> Result<Object, Cause> {
    // The members end to end, and the length and score of each.
    let (mut members, mut scores) = (Vec::new(), Vec::new());
    let mut add = |member: &[u8], score: f64| {
        members.extend_from_slice(member);
        scores.push((member.len(), score));
        if score.is_nan() { Err(DAMAGED) } else { Ok(()) }
    };
    if let ZIPLIST | LISTPACK = value_type {
        let decode = if value_type == ZIPLIST { ziplist::entries } else { listpack::entries };
        for pair in decode(&input.owned_string()?)?.chunks(2) {
            match pair {
                [member, Entry::Integer(score)] => add(&member.bytes(), *score as f64)?,
                [member, Entry::Bytes(score)] => add(&member.bytes(), parse(score)?)?,
                _ => return Err(DAMAGED),
            }
        }
    } else {
        let mut member = Vec::new();
        for _ in 0..input.length()? {
            input.string(&mut member)?;
            let score = match value_type {
                TEXT_SCORES => text_score(input)?,
                _ => f64::from_le_bytes(input.array()?),
            };
            add(&member, score)?;
        }
    }
    let mut rest = &members[..];
    let entries = scores
        .into_iter()
        .map(|(len, score)| (rest.split_off(..len).expect("each member has been added"), score));
    sorted_set::load(entries.collect(), packing).ok_or(DAMAGED)
}

/// A length and that much text. The three greatest lengths are values themselves.
fn text_score(input: &mut Input<'_>) -> Result<f64, Cause> {
    match input.byte()? {
        253 => Ok(f64::NAN),
        254 => Ok(f64::INFINITY),
        255 => Ok(f64::NEG_INFINITY),
        len => parse(&(0..len).map(|_| input.byte()).collect::<Result<Vec<_>, _>>()?),
    }
}

fn parse(score: &[u8]) -> Result<f64, Cause> {
    parse_double_leniently(score).ok_or(DAMAGED)
}
