//! `GEOSEARCH`, and the older commands that do the same.

use skerry_protocol::command::GeoCommand::{self, *};
use skerry_protocol::number::parse_double;
use skerry_protocol::resp::Reply;
use skerry_protocol::{CommandError, excerpt};
use skerry_store::sorted_set::{self, SortedSetRef};

use super::area::{Area, Place, Shape};
use super::position::Position;
use super::{locate, position, reply_distance, reply_position, unit};
use crate::commands::sorted_set::{read, store};
use crate::parse::{integer, keyword};
use crate::{Context, Outcome, Request};

pub(super) fn run(command: GeoCommand, cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let packing = cx.db.keyspace.packing;
    let set = read(cx.db, req.key(if command == GeoSearchStore { 2 } else { 1 }))?;
    let search = Search::parse(command, req, set)?;
    let places = search.find(set);
    if let Some(destination) = search.destination {
        let entries = places.into_iter().map(|Place { entry: (member, score), distance }| {
            (member, if search.stores_distances { distance / search.unit } else { score })
        });
        let result = sorted_set::build(entries.collect(), &packing);
        let event = if command == GeoSearchStore { "geosearchstore" } else { "georadiusstore" };
        store(cx, req.key(destination), result, event);
    } else {
        cx.reply.array(places.len());
        places.into_iter().for_each(|place| search.write(cx.reply, place));
    }
    Ok(())
}

#[derive(Default)]
struct Search {
    centre: Option<Centre>,
    shape: Option<Shape>,
    /// In metres.
    unit: f64,
    order: Option<Order>,
    count: Option<usize>,
    /// The first `count` places found will do, even if they are not the nearest.
    takes_any: bool,
    with_distance: bool,
    with_score: bool,
    with_position: bool,
    /// The index of the key to store the result in.
    destination: Option<usize>,
    stores_distances: bool,
}

#[derive(Clone, Copy)]
enum Centre {
    Given(Position),
    /// `None` if the key is missing, when there is nothing to find.
    Member(Option<Position>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Order {
    NearestFirst,
    FarthestFirst,
}

impl Search {
    fn parse(command: GeoCommand, req: &Request<'_>, set: SortedSetRef<'_>) -> Outcome<Search> {
        let mut search = Search::default();
        let mut at = match command {
            GeoRadius | GeoRadiusRo => {
                search.centre = Some(Centre::Given(position(&req[2], &req[3])?));
                search.set_circle(&req[4], &req[5])?;
                6
            }
            GeoRadiusByMember | GeoRadiusByMemberRo => {
                search.set_member(set, &req[2])?;
                if !set.is_empty() {
                    search.set_circle(&req[3], &req[4])?;
                }
                5
            }
            GeoSearchStore => {
                search.destination = Some(1);
                3
            }
            _ => 2,
        };
        while at < req.len() {
            at += 1 + search.parse_option(command, req, at, set)?;
        }
        search.check(command, req).map(|()| search)
    }

    /// Returns how many operands the option has.
    fn parse_option(
        &mut self,
        command: GeoCommand,
        req: &Request<'_>,
        at: usize,
        set: SortedSetRef<'_>,
    ) -> Outcome<usize> {
        let takes_area = matches!(command, GeoSearch | GeoSearchStore);
        let takes_destination = matches!(command, GeoRadius | GeoRadiusByMember);
        match (&*keyword(&req[at]), req.len() - at - 1) {
            (b"withdist", _) => self.with_distance = true,
            (b"withhash", _) => self.with_score = true,
            (b"withcoord", _) => self.with_position = true,
            (b"any", _) => self.takes_any = true,
            (b"asc", _) => self.order = Some(Order::NearestFirst),
            (b"desc", _) => self.order = Some(Order::FarthestFirst),
            (b"storedist", _) if command == GeoSearchStore => self.stores_distances = true,
            (b"count", 1..) => {
                let count = usize::try_from(integer(&req[at + 1])?).ok().filter(|&count| count > 0);
                self.count = Some(count.ok_or("ERR COUNT must be > 0")?);
                return Ok(1);
            }
            (option @ (b"store" | b"storedist"), 1..) if takes_destination => {
                (self.destination, self.stores_distances) = (Some(at + 1), option == b"storedist");
                return Ok(1);
            }
            _ if !takes_area => return Err(CommandError::SYNTAX),
            (b"frommember", 1..) if !matches!(self.centre, Some(Centre::Given(_))) => {
                return self.set_member(set, &req[at + 1]).map(|()| 1);
            }
            (b"fromlonlat", 2..) if !matches!(self.centre, Some(Centre::Member(_))) => {
                self.centre = Some(Centre::Given(position(&req[at + 1], &req[at + 2])?));
                return Ok(2);
            }
            (b"byradius", 2..) if !matches!(self.shape, Some(Shape::Box { .. })) => {
                return self.set_circle(&req[at + 1], &req[at + 2]).map(|()| 2);
            }
            (b"bybox", 3..) if !matches!(self.shape, Some(Shape::Circle { .. })) => {
                return self.set_box(&req[at + 1], &req[at + 2], &req[at + 3]).map(|()| 3);
            }
            _ => return Err(CommandError::SYNTAX),
        }
        Ok(0)
    }

    fn set_member(&mut self, set: SortedSetRef<'_>, member: &[u8]) -> Outcome {
        let position = locate(set, member);
        if position.is_none() && !set.is_empty() {
            return Err("ERR could not decode requested zset member".into());
        }
        self.centre = Some(Centre::Member(position));
        Ok(())
    }

    fn set_circle(&mut self, radius: &[u8], unit_name: &[u8]) -> Outcome {
        let radius = parse_double(radius).ok_or("ERR need numeric radius")?;
        if radius < 0.0 {
            return Err("ERR radius cannot be negative".into());
        }
        self.unit = unit(unit_name)?;
        self.shape = Some(Shape::Circle { radius: radius * self.unit });
        Ok(())
    }

    fn set_box(&mut self, width: &[u8], height: &[u8], unit_name: &[u8]) -> Outcome {
        let width = parse_double(width).ok_or("ERR need numeric width")?;
        let height = parse_double(height).ok_or("ERR need numeric height")?;
        if width < 0.0 || height < 0.0 {
            return Err("ERR height or width cannot be negative".into());
        }
        self.unit = unit(unit_name)?;
        self.shape = Some(Shape::Box { width: width * self.unit, height: height * self.unit });
        Ok(())
    }

    fn check(&self, command: GeoCommand, req: &Request<'_>) -> Outcome {
        let name = || excerpt(&req[0]);
        let error = if self.destination.is_some() && self.details() > 0 {
            let culprit = match command {
                GeoSearchStore => "GEOSEARCHSTORE",
                _ => "STORE option in GEORADIUS",
            };
            format!("ERR {culprit} is not compatible with WITHDIST, WITHHASH and WITHCOORD options")
        } else if self.centre.is_none() {
            format!("ERR exactly one of FROMMEMBER or FROMLONLAT can be specified for {}", name())
        } else if self.shape.is_none() && matches!(command, GeoSearch | GeoSearchStore) {
            format!("ERR exactly one of BYRADIUS and BYBOX can be specified for {}", name())
        } else if self.takes_any && self.count.is_none() {
            "ERR the ANY argument requires COUNT argument".to_owned()
        } else {
            return Ok(());
        };
        Err(error.into())
    }

    fn find<'a>(&self, set: SortedSetRef<'a>) -> Vec<Place<'a>> {
        let (Some(Centre::Given(centre) | Centre::Member(Some(centre))), Some(shape)) =
            (self.centre, self.shape)
        else {
            return Vec::new();
        };
        let count = self.count.unwrap_or(usize::MAX);
        let enough = if self.takes_any { count } else { usize::MAX };
        let mut places: Vec<_> = Area { centre, shape }.places(set).take(enough).collect();

        let wants_nearest = self.count.is_some() && !self.takes_any;
        if let Some(order) = self.order.or(wants_nearest.then_some(Order::NearestFirst)) {
            let compare = |a: &Place<'_>, b: &Place<'_>| {
                let (near, far) = if order == Order::NearestFirst { (a, b) } else { (b, a) };
                let by_distance = near.distance.total_cmp(&far.distance);
                by_distance.then_with(|| sorted_set::order(&a.entry, &b.entry))
            };
            if count < places.len() {
                places.select_nth_unstable_by(count, compare);
                places.truncate(count);
            }
            places.sort_unstable_by(compare);
        }
        places
    }

    fn write(&self, reply: &mut Reply, Place { entry: (member, score), distance }: Place<'_>) {
        if self.details() > 0 {
            reply.array(1 + self.details());
        }
        reply.bulk(member);
        if self.with_distance {
            reply_distance(reply, distance / self.unit);
        }
        if self.with_score {
            reply.integer(score as i64);
        }
        if self.with_position {
            reply_position(reply, Position::of_score(score));
        }
    }

    /// How many things are told about each place besides its name.
    fn details(&self) -> usize {
        [self.with_distance, self.with_score, self.with_position].map(usize::from).iter().sum()
    }
}
