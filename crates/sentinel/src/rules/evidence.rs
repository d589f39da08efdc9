//! The verdicts of all sentinels, as gossip has brought them to this one.
//!
//! Each sentinel passes on what it has heard as well as what it sees, so the leader gets a quorum
//! even across a broken link. An observation carries its age and not a time, so no clocks need to
//! agree, and passing it on never makes it younger.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use skerry_protocol::Member;

use super::SentinelId;
use super::detector::Verdict;

/// How often a sentinel repeats itself when nothing changes.
pub(crate) const GOSSIP_PERIOD: Duration = Duration::from_millis(500);
/// How long an observation counts.
const LIFETIME: Duration = GOSSIP_PERIOD.saturating_mul(3);

#[derive(Debug)]
pub struct Evidence {
    own: Observation,
    heard: BTreeMap<SentinelId, Hearsay>,
}

/// What one sentinel saw of the nodes at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Observation {
    pub observer: SentinelId,
    /// The observer's count of its own starts, and of its observations since the last.
    pub version: (u64, u64),
    /// At the time when it was sent.
    pub age: Duration,
    pub verdicts: BTreeMap<Member, Verdict>,
}

#[derive(Debug)]
struct Hearsay {
    observation: Observation,
    received: Instant,
}

impl Evidence {
    pub fn new(observer: SentinelId, run: u64) -> Evidence {
        let (version, age) = ((run, 0), Duration::ZERO);
        let own = Observation { observer, version, age, verdicts: BTreeMap::new() };
        Evidence { own, heard: BTreeMap::new() }
    }

    /// Sets or withdraws this sentinel's own verdict, and says whether that is news.
    pub fn judge(&mut self, member: Member, verdict: Option<Verdict>) -> bool {
        let before = match verdict {
            Some(verdict) => self.own.verdicts.insert(member, verdict),
            None => self.own.verdicts.remove(&member),
        };
        before != verdict
    }

    /// Takes in gossip, and says whether it is news: more than a known opinion renewed.
    pub fn hear(&mut self, observation: Observation, now: Instant) -> bool {
        let known = self.heard.get(&observation.observer);
        if observation.observer == self.own.observer
            || known.is_some_and(|known| known.observation.version >= observation.version)
        {
            return false;
        }
        let news = known.is_none_or(|known| {
            known.age(now) >= LIFETIME || known.observation.verdicts != observation.verdicts
        });
        self.heard.insert(observation.observer, Hearsay { observation, received: now });
        news
    }

    /// What to tell a peer: a new observation of this sentinel's, and all others that still count.
    pub fn tell(&mut self, now: Instant) -> Vec<Observation> {
        self.own.version.1 += 1;
        let heard =
            self.fresh(now).map(|h| Observation { age: h.age(now), ..h.observation.clone() });
        heard.chain([self.own.clone()]).collect()
    }

    /// The verdict on `member` that a majority of `voters` share, if there is one.
    pub fn agreed(
        &self,
        member: Member,
        voters: &BTreeSet<SentinelId>,
        now: Instant,
    ) -> Option<Verdict> {
        [Verdict::Up, Verdict::Down].into_iter().find(|verdict| {
            let observations = self.fresh(now).map(|h| &h.observation).chain([&self.own]);
            let witnesses = observations.filter(|o| {
                voters.contains(&o.observer) && o.verdicts.get(&member) == Some(verdict)
            });
            witnesses.count() > voters.len() / 2
        })
    }

    /// This sentinel's verdict on `member`.
    pub fn own(&self, member: Member) -> Option<Verdict> {
        self.own.verdicts.get(&member).copied()
    }

    /// How old another sentinel's latest observation is, if it still counts.
    pub fn age(&self, observer: SentinelId, now: Instant) -> Option<Duration> {
        self.heard.get(&observer).map(|hearsay| hearsay.age(now)).filter(|&age| age < LIFETIME)
    }

    fn fresh(&self, now: Instant) -> impl Iterator<Item = &Hearsay> {
        self.heard.values().filter(move |hearsay| hearsay.age(now) < LIFETIME)
    }
}

impl Hearsay {
    fn age(&self, now: Instant) -> Duration {
        self.observation.age + now.saturating_duration_since(self.received)
    }
}

#[cfg(test)]
mod tests {
    use super::Verdict::{Down, Up};
    use super::*;
    use crate::rules::fixtures::A;

    fn sentinel(id: SentinelId, verdict: Option<Verdict>) -> Evidence {
        let mut evidence = Evidence::new(id, 1);
        evidence.judge(A, verdict);
        evidence
    }

    fn deliver(gossip: Vec<Observation>, to: &mut Evidence, now: Instant) -> bool {
        gossip.into_iter().fold(false, |news, observation| to.hear(observation, now) | news)
    }

    fn agreed(evidence: &Evidence, now: Instant) -> Option<Verdict> {
        evidence.agreed(A, &[1, 2, 3].into(), now)
    }

    #[test]
    fn a_verdict_needs_a_majority_of_the_voters() {
        let now = Instant::now();
        let mut leader = sentinel(1, Some(Down));
        deliver(sentinel(2, Some(Up)).tell(now), &mut leader, now);
        deliver(sentinel(9, Some(Down)).tell(now), &mut leader, now);
        assert_eq!(agreed(&leader, now), None);
        deliver(sentinel(3, Some(Down)).tell(now), &mut leader, now);
        assert_eq!(agreed(&leader, now), Some(Down));
    }

    #[test]
    fn an_observation_counts_at_second_hand_but_no_longer_for_it() {
        let start = Instant::now();
        let later = start + LIFETIME / 2;
        let (mut leader, mut relay) = (sentinel(1, Some(Down)), sentinel(2, None));
        deliver(sentinel(3, Some(Down)).tell(start), &mut relay, start);
        deliver(relay.tell(later), &mut leader, later);
        assert_eq!(agreed(&leader, later), Some(Down));
        assert_eq!(agreed(&leader, start + LIFETIME), None);
    }

    #[test]
    fn delayed_gossip_does_not_undo_newer_gossip() {
        let now = Instant::now();
        let (mut leader, mut peer) = (sentinel(1, Some(Up)), sentinel(2, Some(Down)));
        let delayed = peer.tell(now);
        peer.judge(A, Some(Up));
        deliver(peer.tell(now), &mut leader, now);
        assert!(!deliver(delayed, &mut leader, now));
        assert_eq!(agreed(&leader, now), Some(Up));
    }

    #[test]
    fn a_restarted_sentinel_is_believed_over_its_last_run() {
        let now = Instant::now();
        let (mut leader, mut peer) = (sentinel(1, Some(Down)), sentinel(2, Some(Down)));
        peer.tell(now);
        deliver(peer.tell(now), &mut leader, now);
        deliver(Evidence::new(2, 2).tell(now), &mut leader, now);
        assert_eq!(agreed(&leader, now), None);
    }

    #[test]
    fn gossip_dies_down_when_nothing_changes() {
        let now = Instant::now();
        let (mut one, mut other) = (sentinel(1, Some(Up)), sentinel(2, Some(Up)));
        assert!(deliver(one.tell(now), &mut other, now));
        assert!(deliver(other.tell(now), &mut one, now));
        assert!(!deliver(one.tell(now), &mut other, now));
    }
}
