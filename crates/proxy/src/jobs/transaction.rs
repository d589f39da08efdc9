//! `WATCH` and `EXEC`.
//!
//! The front queues a transaction, and it goes to its shard in one piece, on a shared link, unless
//! it needs more than one slot. Its watches are kept on their shards under a number. `EXEC` says
//! how many there should be, so any that a failover, a migration or a broken link has lost count as
//! touched.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use skerry_engine::{Sender, aborted};
use skerry_protocol::command::{Command, CrossSlot, Flags, resolve};
use skerry_protocol::resp::{Args, OwnedArgs, elements, replies};
use skerry_protocol::{CommandError, Slot};

use super::across::Errand;
use super::{Answer, OK, error};
use crate::client::Client;
use crate::job::Job;
use crate::link::{Lane, Link};
use crate::merge::first_error;
use crate::scripts::Scripts;

const LIBRARIES: &str = "ERR a cluster's function libraries cannot be changed in a transaction";

/// The watches that nodes keep for a client, until this is dropped.
pub(crate) struct Watch {
    number: u64,
    /// One to each of those nodes.
    links: Vec<Rc<Link>>,
}

impl Drop for Watch {
    fn drop(&mut self) {
        for mut queue in self.links.iter().filter_map(|link| link.open()) {
            queue.speak_for(&Sender { watcher: self.number, ..Sender::default() });
            queue.post(OwnedArgs::new(&["UNWATCH"]).args().resp());
        }
    }
}

/// A request of a transaction.
struct Queued<'a> {
    args: Args<'a>,
    command: &'static Command,
    job: Job,
    /// It runs in the shard's transaction. The others are about no key, and are done after that.
    is_remote: bool,
    /// Set if its user may no longer make it.
    refusal: Option<CommandError>,
}

impl Client {
    pub(super) async fn watch(&mut self, args: Args<'_>) -> Answer {
        let mut by_slot = BTreeMap::<_, Vec<&[u8]>>::new();
        // Watching a key again would hide that its first watch has been lost.
        self.at_desk(|desk, _| {
            for key in args.from(1).filter(|key| desk.watch(key)) {
                by_slot.entry(Slot::of(key)).or_insert_with(|| vec![b"WATCH"]).push(key);
            }
        });
        let new = || Watch { number: fastrand::u64(Sender::WATCHERS), links: Vec::new() };
        self.sender.watcher = self.watch.get_or_insert_with(new).number;
        let parcels = by_slot.iter().map(|(&slot, words)| self.parcel_of(Some(slot), words));
        let answer = self.exchange(&Vec::from_iter(parcels)).await;

        let (router, watch) = (self.proxy.router.borrow(), self.watch.as_mut().expect("just set"));
        for master in by_slot.into_keys().filter_map(|slot| router.master(Some(slot))) {
            let link = master.link(Lane::ANY);
            if !watch.links.iter().any(|known| Rc::ptr_eq(known, link)) {
                watch.links.push(link.clone());
            }
        }
        Ok(first_error(&Vec::from_iter(replies(&answer?)), false).unwrap_or(OK.to_vec()))
    }

    pub(super) async fn exec(&mut self) -> Answer {
        let (watched, requests) = self.at_desk(|desk, _| {
            (Vec::from_iter(desk.watched().map(Slot::of)), desk.take_transaction())
        });
        let mut watch = self.watch.take();
        // If there are none, whatever needs one fails by itself.
        self.await_shards().await;
        let is_unsharded = self.is_unsharded();
        let proxy = self.proxy.clone();
        let queued: Vec<_> = self.at_desk(|desk, _| {
            let scripts = proxy.scripts.borrow();
            let review =
                |args| Queued::new(args, desk.authorize_queued(args).err(), is_unsharded, &scripts);
            requests.iter().map(review).collect()
        });
        if queued.iter().any(|it| matches!(it.job, Job::Masters(_)) && it.command.may_write()) {
            return Ok(error(aborted(&LIBRARIES.into())));
        }
        let slots = queued.iter().filter_map(|it| it.slot().transpose());
        let slots: Result<BTreeSet<_>, _> = slots.chain(watched.iter().copied().map(Ok)).collect();
        let slot = match slots {
            _ if is_unsharded => Ok(None),
            Ok(slots) if slots.len() <= 1 => Ok(slots.first().copied()),
            _ => Err(CrossSlot),
        };

        // A script that the transaction loads can then be handed to the shard ahead of it.
        queued
            .iter()
            .filter(|it| !it.is_remote && it.refusal.is_none())
            .for_each(|it| self.take_note(it.command, it.args));
        let mut answer = b"*0\r\n".to_vec();
        let remote = || queued.iter().filter(|it| it.is_remote).map(|it| it.args);
        if remote().next().is_some() || !watched.is_empty() {
            self.sender.watcher = watch.as_ref().map_or(0, |watch| watch.number);
            self.sender.watched = watched.len();
            answer = match slot {
                Ok(slot) => self.exchange(&[self.transaction(slot, remote())]).await?,
                Err(CrossSlot) => {
                    self.across(Errand::Exec(&Vec::from_iter(remote()), &watched)).await?
                }
            };
            (self.sender.watcher, self.sender.watched) = (0, 0);
        }
        if !answer.starts_with(b"*") || answer.starts_with(b"*-") {
            return Ok(answer);
        }
        // A node that has run an `EXEC` has ended them itself.
        watch.iter_mut().filter(|_| slot.is_ok()).for_each(|watch| watch.links.clear());
        drop(watch);
        self.finish_transaction(&queued, &answer).await
    }

    /// Does the requests that the shard has not, and puts all the replies in order.
    async fn finish_transaction(&mut self, queued: &[Queued<'_>], answer: &[u8]) -> Answer {
        self.at_desk(|desk, _| {
            queued
                .iter()
                .filter(|it| it.job != Job::Local)
                .for_each(|it| desk.pass_queued(it.args));
        });
        let (mut reply, mut results) = (self.blank(), elements(answer));
        reply.array(queued.len());
        for &Queued { args, command, job, is_remote, ref refusal } in queued {
            if let Some(refusal) = refusal {
                reply.error(refusal.as_str());
                continue;
            } else if !is_remote {
                reply.bytes.append(&mut self.perform(job, command, args).await?);
                continue;
            }
            let result = results.next().unwrap_or_default();
            reply.bytes.extend_from_slice(result);
            if is_select(command) {
                self.heed_select(args, result);
            }
        }
        self.confirm_interests().await?;
        Ok(reply.bytes)
    }
}

impl<'a> Queued<'a> {
    fn new(
        args: Args<'a>,
        refusal: Option<CommandError>,
        is_unsharded: bool,
        scripts: &Scripts,
    ) -> Queued<'a> {
        let command = resolve(args).expect("it resolved when it was queued");
        let job = if refusal.is_some() {
            Job::Local
        } else {
            Job::of(command, args, is_unsharded, scripts)
        };
        let is_remote = match job {
            Job::Forward(_) | Job::Block(_) | Job::Across | Job::Keyspace(_) | Job::Scan => true,
            // There `WAIT` does not wait.
            Job::Masters(_) => command.has(Flags::BLOCKING),
            Job::Code(_) => is_unsharded && command.may_write(),
            _ => is_unsharded && is_select(command) && refusal.is_none(),
        };
        Queued { args, command, job, is_remote, refusal }
    }

    fn slot(&self) -> Result<Option<Slot>, CrossSlot> {
        match self.job {
            Job::Forward(slot) | Job::Block(slot) => Ok(slot),
            Job::Across | Job::Keyspace(_) | Job::Scan => Err(CrossSlot),
            _ => Ok(None),
        }
    }
}

fn is_select(command: &Command) -> bool {
    command.name == "select"
}
