//! Closes the clients that are idle, or that hold too much memory.
//!
//! Mail is checked as it is delivered. All else is checked now and then, at no cost to a request.

use std::time::Duration;

use skerry_store::Time;

use crate::{ClientId, ClientKind, Engine, Flow, Session};

const REVIEW_PERIOD: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, Default)]
pub struct ClientLimits {
    /// How long a client may send nothing, unless it is waiting or listening.
    pub idle: Option<Duration>,
    pub replies: OutputLimit,
    /// For a client that is sent messages, invalidations or other clients' commands.
    pub mail: OutputLimit,
    /// For the buffers of all clients together. The largest are closed first.
    pub memory: Option<usize>,
}

/// The most output that may wait for one client.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OutputLimit {
    pub hard: Option<usize>,
    /// It may be passed for this long.
    pub soft: Option<(usize, Duration)>,
}

/// What a connection holds outside the engine.
#[derive(Clone, Copy, Debug, Default)]
pub struct Held {
    pub unsent: usize,
    pub allocated: usize,
}

impl OutputLimit {
    /// `since` is when the soft limit was last found to have been passed.
    fn is_broken(self, output: usize, since: &mut Option<Time>, now: Time) -> bool {
        let grace = self.soft.filter(|&(soft, _)| output > soft).map(|(_, grace)| grace);
        *since = grace.and(since.or(Some(now)));
        let is_overdue =
            grace.zip(*since).is_some_and(|(grace, since)| has_lasted(grace, since, now));
        is_overdue || self.hard.is_some_and(|hard| output > hard)
    }
}

impl Engine {
    /// To be called several times a second.
    pub fn review_clients(&mut self) {
        let services = &mut self.services;
        let (limits, now) = (services.clients.limits, services.now());
        let is_limited = limits.idle.is_some()
            || limits.memory.is_some()
            || limits.replies != OutputLimit::default()
            || limits.mail.soft.is_some();
        if !is_limited || !has_lasted(REVIEW_PERIOD, services.clients.last_review, now) {
            return;
        }
        services.clients.last_review = now;

        let is_ordinary =
            |it: &&Session| it.kind == ClientKind::Normal && !it.is_member && !it.is_proxy;
        let ids: Vec<_> = services.clients.sessions().filter(is_ordinary).map(|it| it.id).collect();
        let (mut total, mut evictable) = (0, Vec::<(usize, ClientId)>::new());
        for id in ids {
            let (held, mail) = (services.clients.held(id), services.clients.mail_len(id));
            let is_monitor = services.monitors.contains_key(&id);
            let session = services.clients.session_mut(id);
            let is_listening = session.is_subscribed || is_monitor;
            let limit = if is_listening { limits.mail } else { limits.replies };
            let is_waiting = is_listening || session.flow != Flow::Continue;
            let is_idle = |idle| held.unsent == 0 && has_lasted(idle, session.last_active, now);
            if limits.idle.is_some_and(is_idle) && !is_waiting {
                services.clients.close(id);
            } else if limit.is_broken(held.unsent + mail, &mut session.over_soft_limit, now) {
                services.clients.close_for_output(id);
            } else if !session.no_evict {
                let queued = session.transaction.as_ref().map_or(0, |it| it.queued_bytes());
                let bytes = held.allocated + mail + queued;
                total += bytes;
                evictable.push((bytes, id));
            }
        }

        let Some(limit) = limits.memory.filter(|&limit| total > limit) else { return };
        evictable.sort_unstable();
        while total > limit
            && let Some((bytes, id)) = evictable.pop()
        {
            services.clients.close(id);
            services.clients.evictions += 1;
            total -= bytes;
        }
    }
}

/// A clock that has been set back counts too, so that nothing is put off for as long.
fn has_lasted(duration: Duration, since: Time, now: Time) -> bool {
    u128::from(now.0.abs_diff(since.0)) >= duration.as_millis()
}
