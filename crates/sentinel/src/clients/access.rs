//! Holds a sentinel's client to what its user may do.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use skerry_access::{Chore, Place, Scene};
use skerry_net::cluster::{Error, Sentinels};
use skerry_net::users;
use skerry_protocol::command::{AclCommand, Command};
use skerry_protocol::resp::Args;
use skerry_protocol::{CommandError, Topology};
use tokio::time::timeout_at;

use super::commands::Session;
use crate::sentinel::Sentinel;

/// How long a new client is kept waiting by a sentinel that has yet to learn who its users are.
const PATIENCE: Duration = Duration::from_secs(1);

impl Session<'_> {
    /// Takes up any change to the users. The client is closed if its user has been deleted, or may
    /// no longer hear what it listens to.
    pub(super) fn follow_users(&mut self) {
        let sentinel = &self.server.sentinel;
        sentinel.topology().inspect(|topology| sentinel.access.follow(&topology.catalog));
        let renewed = sentinel.access.renew(&self.profile.login);
        let renewed = renewed.filter(|login| self.subscriptions.are_allowed(login.user()));
        match renewed {
            Some(login) => self.profile.login = login,
            None => self.is_closing |= !self.is_member,
        }
    }

    pub(super) async fn authorize(
        &mut self,
        command: &Command,
        args: Args<'_>,
    ) -> Result<(), CommandError> {
        let mut topology = self.server.sentinel.topology.clone();
        let deadline = (self.profile.opened + PATIENCE).into();
        while !self.is_member && self.profile.login.is_early() && command.name != "ping" {
            topology.mark_unchanged();
            self.follow_users();
            if self.profile.login.is_early()
                && !matches!(timeout_at(deadline, topology.changed()).await, Ok(Ok(())))
            {
                break;
            }
        }
        let (access, login) = (&self.server.sentinel.access, &self.profile.login);
        match login.check(command, args) {
            Err(refusal) if !self.is_member => {
                Err(access.refuse(login.user(), refusal, (command, args), || self.scene()))
            }
            _ => Ok(()),
        }
    }

    pub(super) async fn acl(
        &mut self,
        command: AclCommand,
        args: Args<'_>,
    ) -> Result<(), CommandError> {
        let (sentinel, reply) = (&self.server.sentinel, &mut self.reply);
        let edit =
            match sentinel.access.answer((command, args), &self.profile.login, now(), reply)? {
                None => return Ok(()),
                Some(Chore::Save) => return sentinel.users.save(&sentinel.access, reply),
                Some(Chore::Load) => sentinel.users.load(&sentinel.access)?,
                Some(Chore::Share(edit)) => edit,
            };
        let known = sentinel.topology().unwrap_or_default();
        let group = group(sentinel, &known).map_err(|error| format!("ERR {error}"))?;
        users::share(&sentinel.access, &edit, &group, &known.catalog).await?.write(reply);
        Ok(())
    }

    pub(super) fn scene(&self) -> Scene {
        Scene { now: now(), place: Place::TopLevel, client: self.profile.to_string() }
    }
}

pub(super) async fn follow(sentinel: Arc<Sentinel>) {
    let group = |topology: &Topology| group(&sentinel, topology);
    match users::follow(&sentinel.access, sentinel.topology.clone(), group).await {}
}

fn group(sentinel: &Sentinel, topology: &Topology) -> Result<Sentinels, Error> {
    Sentinels::new(&topology.sentinels, Some(topology.cluster), &sentinel.trust.dialer)
}

fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}
