//! The replica's end of a link. It mirrors `replication::follow`.

use std::time::Duration;

use skerry_node::rules::Grant;
use skerry_protocol::Slot;

use super::keys::Keys;
use super::process::Process;
use crate::env::{Env, ms};
use crate::message::{Host, Message, OnLink, Record, Timer, Token};
use crate::sabotage::Sabotage;

const FIRST_PAUSE: Duration = ms(5);
const LONGEST_PAUSE: Duration = ms(500);
const CONNECT_TIMEOUT: Duration = ms(2000);

pub(super) struct Upstream {
    pub(super) host: Host,
    pub(super) link: Option<Token>,
    is_up: bool,
    dialled: Duration,
    pause: Duration,
}

impl Upstream {
    pub(super) fn new(host: Host) -> Upstream {
        Upstream { host, link: None, is_up: false, dialled: Duration::ZERO, pause: FIRST_PAUSE }
    }
}

impl Process {
    pub(super) fn dial(&mut self, env: &mut Env) {
        let Some(upstream) = self.upstream.as_mut().filter(|it| it.link.is_none()) else { return };
        (upstream.link, upstream.dialled) = (Some(env.token()), env.now);
        let resume = (self.history.id, self.end());
        self.tell_master(env, OnLink::Psync { replica: self.me, epoch: self.epoch, resume });
    }

    pub(super) fn redial_later(&mut self, env: &mut Env) {
        self.tell_master(env, OnLink::Closed);
        let Some(upstream) = &mut self.upstream else { return };
        let pause =
            if upstream.is_up { FIRST_PAUSE } else { LONGEST_PAUSE.min(2 * upstream.pause) };
        *upstream = Upstream { pause, ..Upstream::new(upstream.host) };
        self.after(env, pause, Timer::Redial);
    }

    /// Once a second.
    pub(super) fn check_upstream(&mut self, env: &mut Env) {
        match &self.upstream {
            Some(it) if it.is_up => self.acknowledge(env),
            Some(it) if env.now > it.dialled + CONNECT_TIMEOUT && it.link.is_some() => {
                self.redial_later(env);
            }
            _ => {}
        }
    }

    pub(super) fn follow(&mut self, env: &mut Env, message: OnLink) {
        match message {
            OnLink::Continue(id) if id == self.history.id => {}
            OnLink::Continue(id) => self.history.fork(id, self.end()),
            OnLink::Snapshot(history, log) => {
                (self.history, self.keys, self.log) = (history, Keys::load(env, &log), log);
                if self.keys.hidden().next().is_some() {
                    env.reach("a replica's snapshot with an import in it");
                }
                self.disk.rewrite(&self.log, &self.history, &self.custody);
                self.grant = Grant::at(self.clock.read(env));
            }
            OnLink::Log(_, records) => {
                self.grant = match records.last() {
                    Some(Record::Release) => Grant::RELEASED,
                    _ => Grant::at(self.clock.read(env)),
                };
                for record in records {
                    if let Record::Epoch(epoch) = record {
                        self.history.epoch = epoch;
                    }
                    self.append(env, record);
                }
            }
            OnLink::Closed => return self.redial_later(env),
            OnLink::Psync { .. } | OnLink::Ack(_) => unreachable!("only replicas send these"),
        }
        self.upstream.iter_mut().for_each(|upstream| upstream.is_up = true);
        self.is_readable = true;
        if env.is(Sabotage::AcknowledgeUnwritten) {
            return self.tell_master(env, OnLink::Ack(self.end()));
        }
        self.write_out();
        self.acknowledge(env);
    }

    pub(super) fn serves_as_replica(&self, env: &Env, slot: Slot) -> bool {
        let is_owner = match env.sabotage {
            Some(Sabotage::ReplicaFollowsTopology) => {
                self.topology.owner(slot).is_some_and(|it| it.replicas.contains(&self.me.node))
            }
            Some(Sabotage::ServeImport) => self.keys.slots().any(|it| it == slot),
            _ => self.keys.owns(slot),
        };
        self.is_readable && is_owner
    }

    pub(super) fn acknowledge(&self, env: &mut Env) {
        if self.upstream.as_ref().is_some_and(|upstream| upstream.is_up) {
            self.tell_master(env, OnLink::Ack(self.stored(env)));
        }
    }

    fn tell_master(&self, env: &mut Env, message: OnLink) {
        if let Some(Upstream { host, link: Some(link), .. }) = self.upstream {
            env.stream(self.host, host, Message::Link(link, message));
        }
    }
}
