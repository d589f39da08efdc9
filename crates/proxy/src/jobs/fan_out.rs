//! Commands whose keys are on several shards, and those that are about every key.

use std::collections::BTreeMap;
use std::time::Duration;

use skerry_protocol::command::{Command, CommandId, KeyCommand, Merge, Route, ScriptCommand};
use skerry_protocol::resp::{Args, OwnedArgs, Reply, content, elements, replies};
use skerry_protocol::{CommandError, Slot, SlotSet};
use skerry_store::Cursor;
use tokio::time::{Instant, timeout};

use super::merge::{first_error, integer, merge};
use super::{Answer, OK, error, is_error};
use crate::client::Client;
use crate::courier::{Parcel, Way};
use crate::job::suits_replica;
use crate::link::Lane;
use crate::round::Failure;

/// How long to wait for the shards to agree on who owns which slots.
const SETTLING_PAUSE: Duration = Duration::from_millis(5);
/// The most shards that one call of `SCAN` goes to.
const MAX_SCAN_HOPS: usize = 64;

impl Client {
    /// Sends each slot the same command with just its keys.
    pub(super) async fn split(&mut self, command: &Command, args: Args<'_>, how: Merge) -> Answer {
        let positions: Vec<_> = command.key_positions(args).collect();
        let width = positions[1] - positions[0];
        if !(args.len() - 1).is_multiple_of(width) {
            return Ok(error(CommandError::wrong_arity(command.name)));
        }
        let mut groups = BTreeMap::<Slot, Vec<usize>>::new();
        positions.iter().for_each(|&at| groups.entry(Slot::of(&args[at])).or_default().push(at));
        let parcel = |(&slot, keys): (&Slot, &Vec<usize>)| {
            let words = std::iter::once(0).chain(keys.iter().flat_map(|&at| at..at + width));
            self.parcel_of(Some(slot), &Vec::from_iter(words.map(|at| &args[at])))
        };
        let parcels = Vec::from_iter(groups.iter().map(parcel));
        let answer = self.exchange_by(Way::for_reads(suits_replica(command)), &parcels).await?;
        let parts: Vec<_> = replies(&answer).collect();
        if command.may_write() || parts.iter().any(|part| !part.starts_with(b"*")) {
            return Ok(merge(how, &parts, command.may_write()));
        }
        let placed =
            groups.values().zip(parts).flat_map(|(keys, it)| keys.iter().zip(elements(it)));
        let mut values: Vec<_> = placed.collect();
        values.sort_unstable_by_key(|&(at, _)| at);
        let mut reply = self.blank();
        reply.array(values.len());
        values.iter().for_each(|(_, value)| reply.bytes.extend_from_slice(value));
        Ok(reply.bytes)
    }

    /// Each master says, in one transaction with its answer, which slots that is about. While slots
    /// move those may overlap or leave a gap. A read then starts over, and a flush goes on to
    /// wherever the remaining slots are.
    pub(super) async fn ask_about_every_key(
        &mut self,
        command: &Command,
        args: Args<'_>,
        how: Merge,
    ) -> Answer {
        let [owned, size] = ["SKERRY.OWNED", "DBSIZE"].map(|name| OwnedArgs::new(&[name]));
        let deadline = Instant::now() + self.proxy.settings.shard_timeout.0;
        let (is_write, mut has_written) = (command.may_write(), false);
        let mut remaining = self.proxy.router.borrow().assigned_slots();
        loop {
            let parcels = Vec::from_iter(
                self.one_slot_of_each_owner(&remaining)
                    .map(|slot| self.transaction(Some(slot), [owned.args(), size.args(), args])),
            );
            let answer = self.exchange(&parcels).await?;
            let all = replies(&answer).chain(has_written.then_some(OK));
            if let Some(error) = first_error(&Vec::from_iter(all), is_write) {
                return Ok(error);
            }
            let column = |index| replies(&answer).filter_map(move |it| elements(it).nth(index));
            let (mut missing, mut is_doubled) = (remaining.clone(), false);
            for slots in column(0).filter_map(|it| str::from_utf8(content(it)?).ok()?.parse().ok())
            {
                is_doubled |= !(&slots - &missing).is_empty();
                missing = &missing - &slots;
            }
            let results: Vec<_> = column(2).collect();
            if results.iter().any(|it| is_error(it))
                || missing.is_empty() && (is_write || !is_doubled)
            {
                return Ok(match command.id {
                    CommandId::Key(KeyCommand::RandomKey) => draw(&results, column(1)),
                    _ => merge(how, &results, is_write),
                });
            }
            if Instant::now() >= deadline {
                let failure = if is_write { Failure::OutcomeUnknown } else { Failure::TimedOut };
                return Ok(error(self.proxy.meters.count(failure)));
            }
            if is_write {
                (remaining, has_written) = (missing, true);
            }
            let _ = timeout(SETTLING_PAUSE, self.proxy.rerouted.notified()).await;
        }
    }

    fn one_slot_of_each_owner(&self, slots: &SlotSet) -> impl Iterator<Item = Slot> + use<> {
        let router = self.proxy.router.borrow();
        let owner = |slot| Some((router.master(Some(slot))?.id, slot));
        let firsts = slots.ranges().into_iter().map(|range| range.first);
        let starts =
            router.topology.shards.iter().flat_map(|shard| &shard.slots).map(|it| it.first);
        let candidates = firsts.chain(starts).filter(|&slot| slots.contains(slot));
        candidates.filter_map(owner).collect::<BTreeMap<_, _>>().into_values()
    }

    /// A cursor names a slot, and a node scans only until it comes to one that is another's. So the
    /// slots are covered in order, wherever each is by its turn.
    pub(super) async fn scan(&mut self, args: Args<'_>) -> Answer {
        let number = |digits: &[u8]| str::from_utf8(digits).ok()?.parse::<u64>().ok();
        let count = args.pairs_from(2).filter(|(name, _)| name.eq_ignore_ascii_case(b"count"));
        let wanted = count.last().and_then(|(_, count)| number(count)).unwrap_or(10);
        let (mut cursor, mut keys, mut found) = (args[1].to_vec(), Vec::new(), 0);
        for _ in 0..MAX_SCAN_HOPS {
            let slot = number(&cursor).map(|number| Cursor::from(number).slot());
            let words = [&args[0], &cursor].into_iter().chain(args.from(2));
            let page = self.exchange(&[self.parcel_of(slot, &Vec::from_iter(words))]).await?;
            let mut parts = elements(&page);
            let (Some(next), Some(names)) = (parts.next().and_then(content), parts.next()) else {
                return Ok(page.clone());
            };
            found += elements(names).map(|name| keys.extend_from_slice(name)).count();
            cursor = next.to_vec();
            // A page that was cut short at the end of a shard's slots is filled up from the next.
            let (router, next) = (self.proxy.router.borrow(), number(next).filter(|&it| it != 0));
            let owner = |slot| router.master(slot).map(|master| master.id);
            let is_cut = next.is_some_and(|it| owner(Some(Cursor::from(it).slot())) != owner(slot));
            if !is_cut || found as u64 >= wanted {
                break;
            }
        }
        let mut reply = Reply::default();
        reply.array(2);
        reply.bulk(cursor);
        reply.array(found);
        reply.bytes.append(&mut keys);
        Ok(reply.bytes)
    }

    /// `SCRIPT` and `FUNCTION`.
    pub(super) async fn share_code(
        &mut self,
        command: &Command,
        args: Args<'_>,
        how: Merge,
    ) -> Answer {
        let slots: Vec<_> = self.proxy.router.borrow().shards().map(|(slot, _)| slot).collect();
        let parcels: Vec<_> = slots.into_iter().map(|it| self.parcel(Some(it), args)).collect();
        let answer = self.exchange(&parcels).await?;
        let reply = merge(how, &Vec::from_iter(replies(&answer)), command.may_write());
        if matches!(command.route, Route::AllNodes(_)) && !is_error(&reply) {
            // A replica that misses this is given the script when it is first asked to run it.
            let router = self.proxy.router.borrow();
            let queues = router.bystanders().filter_map(|peer| peer.link(Lane::ANY).open());
            queues.for_each(|mut queue| queue.post(args.resp()));
            if command.id == CommandId::Script(ScriptCommand::ScriptFlush) {
                self.proxy.scripts.take();
                router.links().filter_map(|it| it.open()).for_each(|mut it| it.forget_scripts());
            }
        }
        Ok(reply)
    }

    pub(super) fn for_each_live_shard(&self, words: &[&str]) -> Vec<Parcel> {
        let router = self.proxy.router.borrow();
        let live = router.shards().filter(|&(_, is_up)| is_up);
        live.map(|(slot, _)| self.parcel_of(Some(slot), words)).collect()
    }
}

/// One of the shards' random keys, each as likely as its shard is large.
fn draw<'a>(keys: &[&[u8]], sizes: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
    let (mut chosen, mut total) = (keys[0], 0);
    for (key, size) in keys.iter().zip(sizes.map(integer)).filter(|(it, _)| content(it).is_some()) {
        total += size.max(1);
        if fastrand::i64(0..total) < size.max(1) {
            chosen = key;
        }
    }
    chosen.to_vec()
}
