//! What a master does. It mirrors `connection`, `handover`, `replication::feed` and
//! `log::followers`.

use std::collections::BTreeSet;
use std::time::Duration;

use skerry_net::cluster::InSyncChange;
use skerry_node::rules::{Grant, LEASE, Lease, Part};
use skerry_protocol::{Attempt, Epoch, Member, Offset, ReplicationId};
use skerry_sentinel::rules::change::Change;

use super::process::Process;
use crate::env::{DOWN_AFTER, Env, ms};
use crate::message::{Host, Message, OnLink, Record, Reply, Request, Timer, Token};
use crate::sabotage::Sabotage;

const MAX_HOLD: Duration = ms(2000);

pub(super) struct Follower {
    pub(super) host: Host,
    member: Member,
    /// The first offset that it has not been sent.
    next: Offset,
    acknowledged: Option<Offset>,
}

pub(super) enum Waiter {
    Client(Reply),
    /// The two steps of a drain, each with who has asked for it.
    Release(Host, Token),
    Drained(Host, Token),
    /// The target and the source of a migration each commit what they had when they began to hold.
    Sealed(Host, Attempt),
    Exported(Attempt),
}

impl Process {
    pub(super) fn open_epoch(&mut self, env: &mut Env) {
        if !env.is(Sabotage::KeepReplicationId) {
            self.history.fork(ReplicationId(env.id()), self.end());
        }
        if !env.is(Sabotage::SkipEpochRecord) || self.epoch == Epoch(1) {
            self.history.epoch = self.epoch;
            self.log.push(Record::Epoch(self.epoch));
        }
        self.wait_out_grant(env);
    }

    pub(super) fn wait_out_grant(&mut self, env: &mut Env) {
        let mut now = self.clock.read(env);
        if env.is(Sabotage::SkipDriftMargin) {
            now += Grant::at(Duration::ZERO).ends() - LEASE;
        }
        if let Some(left) = self.in_sync().and_then(|it| it.wait_out_grant(now)) {
            if self.epoch > Epoch(1) {
                env.reach("waiting out a grant");
            }
            let left = left * 1000 / self.clock.per_mille + Duration::from_micros(1);
            self.after(env, left, Timer::GrantOver);
        }
    }

    pub(super) fn execute(&mut self, env: &mut Env, request: Request) {
        if self.holds > 0 {
            return self.held.push(request);
        }
        let Request { id, slot, is_write, accepts_stale } = request;
        if self.moving.holds(slot) {
            let is_source = self.moving.export.is_some();
            env.reach(if is_source {
                "a request that a source holds"
            } else {
                "a request that a target holds"
            });
            return self.held.push(request);
        }
        if accepts_stale && self.serves_as_replica(env, slot) {
            let reply = Message::ReplicaReply(slot, self.keys.list(slot));
            return env.stream(self.host, Host::Clients, reply);
        }
        let is_owner = if env.moves_slots {
            self.in_sync().is_some() && self.keys.owns(slot)
        } else {
            self.topology.owner(slot).is_some_and(|shard| shard.master == self.me)
        };
        if !is_owner {
            return self.redirect(env, request);
        }
        if is_write {
            self.append(env, Record::Write(slot, id));
        }
        let reply = Reply { request, list: self.keys.list(slot), reign: self.reign };
        let position = if is_write { self.end() } else { self.secure_read(env) };
        let is_unchecked = !is_write && position == self.end() && env.is(Sabotage::ReadUncommitted);
        if is_unchecked || position <= self.commit && env.chance(0.8) {
            return env.stream(self.host, Host::Clients, Message::Reply(reply));
        }
        self.waiting.push_back((position, Waiter::Client(reply)));
    }

    /// Returns what must be committed before the read that has just run is answered.
    fn secure_read(&mut self, env: &mut Env) -> Offset {
        let (now, end) = (self.clock.read(env), self.end());
        let in_sync = self.in_sync().expect("it is the master");
        match in_sync.check_lease(now, end) {
            _ if env.is(Sabotage::SkipLeaseCheck) => end,
            Lease::Held => {
                if in_sync.replica_count() > 0 {
                    env.reach("a read under a lease");
                }
                end
            }
            Lease::Waning => {
                self.log.push(Record::Ping);
                end
            }
            Lease::Lapsed => {
                env.reach("a lapsed lease");
                self.log.push(Record::Ping);
                self.end()
            }
        }
    }

    fn redirect(&self, env: &mut Env, request: Request) {
        let master = self.topology.owner(request.slot).map(|shard| shard.master);
        if let Some(master) = master.filter(|master| master.node != self.me.node) {
            let master = Host::of(master, &self.topology);
            env.stream(self.host, Host::Clients, Message::Moved(request, master));
        }
    }

    pub(super) fn committed(&self, env: &Env) -> Offset {
        let stored = self.stored(env);
        let Part::ShardMaster(in_sync) = &self.part else { return stored };
        let known = || &self.topology.shard_of(self.me.node).expect("it is a master").in_sync;
        let is_granted = self.clock.read(env) < self.grant.ends();
        match (env.sabotage, in_sync.pending()) {
            _ if is_granted => in_sync.committed(stored),
            (Some(Sabotage::IgnoreReplicas), _) => stored,
            (Some(Sabotage::ForgetOldMembers), Some(change)) => {
                self.held_by(&change.members, stored)
            }
            (Some(Sabotage::ForgetProposedMembers), Some(_))
            | (Some(Sabotage::JoinUnawaited), None) => self.held_by(known(), stored),
            _ => in_sync.committed(stored),
        }
    }

    /// The commit, for a saboteur that waits for `members` alone.
    fn held_by(&self, members: &BTreeSet<Member>, stored: Offset) -> Offset {
        let acknowledged = |&member| {
            let links = self.followers.values().filter(|it| it.member == member);
            links.filter_map(|it| it.acknowledged).max().unwrap_or_default()
        };
        members.iter().filter(|&&it| it != self.me).map(acknowledged).fold(stored, Offset::min)
    }

    pub(super) fn answer_committed(&mut self, env: &mut Env) {
        while let Some((_, waiter)) = self.waiting.pop_front_if(|(at, _)| *at <= self.commit) {
            match waiter {
                Waiter::Client(reply) => {
                    env.stream(self.host, Host::Clients, Message::Reply(reply))
                }
                Waiter::Release(sentinel, token) => {
                    if !env.is(Sabotage::KeepReleasedLeases) {
                        self.in_sync().expect("it is the master").release_leases();
                    }
                    self.log.push(Record::Release);
                    self.waiting.push_back((self.end(), Waiter::Drained(sentinel, token)));
                }
                Waiter::Drained(sentinel, token) => {
                    env.reach("a drained master");
                    env.send(self.host, sentinel, Message::Drained(token));
                }
                Waiter::Sealed(source, attempt) => self.answer_source(env, source, attempt, Ok(())),
                Waiter::Exported(attempt) => self.finish_export(env, attempt),
            }
        }
    }

    /// Clients whose commands have run are hung up on, and so learn nothing.
    pub(super) fn abandon_waiting(&mut self, env: &mut Env) {
        for (_, waiter) in std::mem::take(&mut self.waiting) {
            let Waiter::Client(reply) = waiter else { continue };
            env.reach("a deposed master with uncommitted commands");
            if env.is(Sabotage::RedirectExecuted) {
                self.redirect(env, reply.request);
            } else if env.is(Sabotage::AnswerWhenDeposed) {
                env.stream(self.host, Host::Clients, Message::Reply(reply));
            }
        }
    }

    pub(super) fn drain(&mut self, env: &mut Env, sentinel: Host, token: Token, epoch: Epoch) {
        if self.in_sync().is_none() || epoch != self.epoch {
            return env.send(self.host, sentinel, Message::Drained(token));
        }
        self.holds += 1;
        // Safety must not depend on how long the hold lasts.
        let hold = env.any_scale(MAX_HOLD);
        self.after(env, hold, Timer::HoldOver);
        self.waiting.push_back((self.end(), Waiter::Release(sentinel, token)));
    }

    pub(super) fn end_hold(&mut self, env: &mut Env) {
        self.holds = self.holds.saturating_sub(1);
        self.release_held(env);
    }

    pub(super) fn release_held(&mut self, env: &mut Env) {
        std::mem::take(&mut self.held).into_iter().for_each(|request| self.execute(env, request));
    }

    pub(super) fn add_follower(
        &mut self,
        env: &mut Env,
        link: Token,
        host: Host,
        member: Member,
        (id, end): (ReplicationId, Offset),
    ) {
        let is_prefix = self.history.includes(id, end) || env.is(Sabotage::ResumeDiverged);
        let (answer, next) = if is_prefix && (Offset(1)..=self.end()).contains(&end) {
            env.reach("a partial resync");
            (OnLink::Continue(self.history.id), end)
        } else {
            if end > Offset(0) {
                env.reach("a diverged replica");
            }
            self.in_sync().expect("it is the master").give_up_on(member);
            (OnLink::Snapshot(self.history.clone(), self.log.clone()), self.end())
        };
        env.stream(self.host, host, Message::Link(link, answer));
        self.followers.insert(link, Follower { host, member, next, acknowledged: None });
        if env.is(Sabotage::JoinBeforeCatchingUp) {
            let shard = self.topology.shard_of(self.me.node).expect("it is a master");
            let (epoch, version) = (shard.epoch, shard.in_sync_version);
            let members = shard.in_sync.iter().copied().chain([member]).collect();
            self.propose(env, InSyncChange { master: self.me, epoch, version, members });
        }
        self.feed_followers(env);
    }

    /// As with `repl-ping-replica-period 1`. It is what finds a dead link to a shard that has no
    /// slots; in any other, clients' writes do that first.
    pub(super) fn ping_replicas(&mut self) {
        let is_idle = self.keys.tenure.as_ref().is_some_and(|it| it.owned.is_empty());
        if is_idle && !self.followers.is_empty() {
            self.log.push(Record::Ping);
        }
    }

    pub(super) fn feed_followers(&mut self, env: &mut Env) {
        let written = self.disk.written();
        for (&link, follower) in self.followers.iter_mut().filter(|(_, it)| it.next < written) {
            let start = std::mem::replace(&mut follower.next, written);
            let records = self.disk.log[start.0 as usize..].to_vec();
            env.stream(self.host, follower.host, Message::Link(link, OnLink::Log(start, records)));
        }
    }

    pub(super) fn take_acknowledgement(&mut self, env: &Env, link: Token, offset: Offset) {
        let (Some(follower), Part::ShardMaster(in_sync)) =
            (self.followers.get_mut(&link), &mut self.part)
        else {
            return;
        };
        let offset = offset.min(follower.next);
        if follower.acknowledged.replace(offset).is_none() {
            in_sync.link(follower.member);
        }
        if env.is(Sabotage::LeaseFromAcknowledgement) {
            in_sync.check_lease(self.clock.read(env), Offset(offset.0.saturating_sub(1)));
        }
        in_sync.acknowledge(follower.member, offset);
    }

    pub(super) fn remove_follower(&mut self, link: Token) {
        if let Some(Follower { member, acknowledged: Some(_), .. }) = self.followers.remove(&link) {
            self.in_sync().expect("only a master has followers").unlink(member);
        }
    }

    pub(super) fn review(&mut self, env: &mut Env, elapsed: Duration) {
        let (Part::ShardMaster(in_sync), Some(shard)) =
            (&mut self.part, self.topology.shard_of(self.me.node))
        else {
            return;
        };
        in_sync.observe(shard);
        let is_up = |it: Member| self.topology.is_up(it) && shard.replicas.contains(&it.node);
        match env.sabotage {
            Some(Sabotage::NeverDrop) => {
                in_sync.review(self.disk.written(), elapsed, Duration::MAX, |_| true);
            }
            _ => in_sync.review(self.disk.written(), elapsed, DOWN_AFTER, is_up),
        }
        self.request_change(env);
    }

    pub(super) fn request_change(&mut self, env: &mut Env) {
        let stored = if env.is(Sabotage::DropBeforeSync) { self.end() } else { self.stored(env) };
        let request = self.in_sync().and_then(|in_sync| in_sync.request(stored));
        if request != self.requested {
            self.requested.clone_from(&request);
            request.into_iter().for_each(|change| self.propose(env, change));
        }
    }

    fn propose(&self, env: &mut Env, change: InSyncChange) {
        env.send(self.host, Host::Raft, Message::Propose(Change::InSync(change)));
    }
}
