//! Commands on sorted sets whose scores are positions on the Earth.

mod area;
mod position;
mod search;

use skerry_protocol::CommandError;
use skerry_protocol::command::GeoCommand;
use skerry_protocol::resp::Reply;
use skerry_store::sorted_set::SortedSetRef;

use self::position::Position;
use super::sorted_set::add::{self, Options};
use super::sorted_set::read;
use crate::parse::{double, keyword};
use crate::{Context, Outcome, Request};

pub(super) fn run(command: GeoCommand, cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    use GeoCommand::*;
    match command {
        GeoAdd => add(cx, req),
        GeoDist => distance(cx, req),
        GeoHash => each_member(cx, req, |reply, position| {
            reply.bulk_or_null(position.map(Position::geohash));
        }),
        GeoPos => each_member(cx, req, |reply, position| match position {
            Some(position) => reply_position(reply, position),
            None => reply.null_array(),
        }),
        GeoRadius | GeoRadiusRo | GeoRadiusByMember | GeoRadiusByMemberRo | GeoSearch
        | GeoSearchStore => search::run(command, cx, req),
    }
}

fn add(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let (mut options, mut first) = (Options::default(), 2);
    for arg in req.from(2) {
        match &*keyword(arg) {
            b"nx" => options.only_new = true,
            b"xx" => options.only_existing = true,
            b"ch" => options.counts_changes = true,
            _ => break,
        }
        first += 1;
    }
    let rest = req.len() - first;
    if rest == 0 || !rest.is_multiple_of(3) || (options.only_new && options.only_existing) {
        return Err(CommandError::SYNTAX);
    }
    let entry = |at: usize| Ok((req.at(at + 2), position(&req[at], &req[at + 1])?.score()));
    let entries: Outcome<Vec<_>> = (first..req.len()).step_by(3).map(entry).collect();
    add::add(cx, req.key(1), options, &entries?)
}

fn distance(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    if req.len() > 5 {
        return Err(CommandError::SYNTAX);
    }
    let unit = req.get(4).map_or(Ok(1.0), unit)?;
    let set = read(cx.db, req.key(1))?;
    match locate(set, &req[2]).zip(locate(set, &req[3])) {
        Some((from, to)) => reply_distance(cx.reply, from.distance_to(to) / unit),
        None => cx.reply.null(),
    }
    Ok(())
}

fn each_member(
    cx: &mut Context<'_>,
    req: &Request<'_>,
    write: impl Fn(&mut Reply, Option<Position>),
) -> Outcome {
    let set = read(cx.db, req.key(1))?;
    cx.reply.array(req.len() - 2);
    req.from(2).for_each(|member| write(cx.reply, locate(set, member)));
    Ok(())
}

fn locate(set: SortedSetRef<'_>, member: &[u8]) -> Option<Position> {
    set.score(member).map(Position::of_score)
}

fn position(longitude: &[u8], latitude: &[u8]) -> Outcome<Position> {
    let (longitude, latitude) = (double(longitude)?, double(latitude)?);
    Some(Position { longitude, latitude }).filter(|position| position.is_on_map()).ok_or_else(
        || format!("ERR invalid longitude,latitude pair {longitude:.6},{latitude:.6}").into(),
    )
}

/// The length of a unit, in metres.
fn unit(arg: &[u8]) -> Outcome<f64> {
    match &*keyword(arg) {
        b"m" => Ok(1.0),
        b"km" => Ok(1000.0),
        b"ft" => Ok(0.3048),
        b"mi" => Ok(1609.34),
        _ => Err("ERR unsupported unit provided. please use M, KM, FT, MI".into()),
    }
}

fn reply_position(reply: &mut Reply, position: Position) {
    reply.array(2);
    reply.double(position.longitude);
    reply.double(position.latitude);
}

/// A string with four decimal places, in both protocols.
fn reply_distance(reply: &mut Reply, distance: f64) {
    let scaled = (distance * 10_000.0).round_ties_even() as u64;
    let mut text = arrayvec::ArrayString::<24>::new();
    text.push_str(itoa::Buffer::new().format(scaled / 10_000));
    text.push('.');
    text.push_str(&itoa::Buffer::new().format(10_000 + scaled % 10_000)[1..]);
    reply.bulk(text.as_bytes());
}
