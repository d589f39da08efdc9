//! Commands that read every key, and those about the code that every shard has.

use std::time::Duration;

use skerry_protocol::command::{Command, CommandId, KeyCommand, Merge, Route, ScriptCommand};
use skerry_protocol::resp::{Args, OwnedArgs, Reply, content, elements, replies};
use skerry_store::Cursor;
use tokio::time::{Instant, timeout};

use super::{Answer, error, is_error};
use crate::client::Client;
use crate::courier::Parcel;
use crate::link::Lane;
use crate::merge::{integer, merge};
use crate::round::Failure;

/// How long to wait for the shards to agree on who owns which slots.
const SETTLING_PAUSE: Duration = Duration::from_millis(5);
/// The most shards that one call of `SCAN` goes to.
const MAX_SCAN_HOPS: usize = 64;

impl Client {
    /// Each master says, in one transaction with its answer, which slots that is about. While slots
    /// move those may overlap or leave a gap. It then starts over.
    pub(super) async fn ask_about_every_key(
        &mut self,
        command: &Command,
        args: Args<'_>,
        how: Merge,
    ) -> Answer {
        let [owned, size] = ["SKERRY.OWNED", "DBSIZE"].map(|name| OwnedArgs::new(&[name]));
        let deadline = Instant::now() + self.proxy.settings.shard_timeout.0;
        loop {
            let mut missing = self.proxy.router.borrow().routes.assigned_slots().clone();
            let mut is_doubled = false;
            let slots: Vec<_> = self.proxy.router.borrow().shards().map(|(slot, _)| slot).collect();
            let parcel = |slot| self.transaction(Some(slot), [owned.args(), size.args(), args]);
            let answer = self.exchange(&Vec::from_iter(slots.into_iter().map(parcel))).await?;
            if let Some(error) = replies(&answer).find(|it| is_error(it)) {
                return Ok(error.to_vec());
            }
            let column = |index| replies(&answer).filter_map(move |it| elements(it).nth(index));
            for slots in column(0).filter_map(|it| str::from_utf8(content(it)?).ok()?.parse().ok())
            {
                is_doubled |= !(&slots - &missing).is_empty();
                missing = &missing - &slots;
            }
            let results: Vec<_> = column(2).collect();
            if results.iter().any(|it| is_error(it)) || missing.is_empty() && !is_doubled {
                return Ok(match command.id {
                    CommandId::Key(KeyCommand::RandomKey) => draw(&results, column(1)),
                    _ => merge(how, &results, false),
                });
            }
            if Instant::now() >= deadline {
                return Ok(error(self.proxy.meters.count(Failure::TimedOut)));
            }
            let _ = timeout(SETTLING_PAUSE, self.proxy.rerouted.notified()).await;
        }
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
                self.proxy.scripts.borrow_mut().flush();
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
