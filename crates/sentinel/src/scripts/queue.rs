//! Which script runs when: Redis Sentinel's limits and retries, as plain functions of time.
//!
//! One rule is added. Reconfigurations of one shard never overlap, and a newer one cancels those
//! before it, since a late retry would send clients back to an old master.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::Script;

const MOST_QUEUED: usize = 256;
const MOST_RUNNING: usize = 16;
const MOST_RUNS: u32 = 10;
/// It doubles with each retry.
const FIRST_RETRY_DELAY: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Queue {
    /// Oldest first, running or not.
    jobs: VecDeque<Job>,
    last_id: u64,
}

#[derive(Clone, Debug)]
pub(crate) struct Job {
    pub id: u64,
    pub script: Script,
    pub arguments: Vec<String>,
    /// The shard whose clients it reconfigures.
    shard: Option<String>,
    pub is_running: bool,
    pub pid: Option<u32>,
    /// When it started, or when it may.
    pub start: Instant,
    pub runs: u32,
}

impl Queue {
    pub(super) fn jobs(&self) -> impl Iterator<Item = &Job> {
        self.jobs.iter()
    }

    /// Returns the oldest waiting job, if that had to make room.
    pub(super) fn push(
        &mut self,
        script: Script,
        arguments: Vec<String>,
        shard: Option<String>,
        now: Instant,
    ) -> Option<Job> {
        self.last_id += 1;
        let id = self.last_id;
        let job =
            Job { id, script, arguments, shard, is_running: false, pid: None, start: now, runs: 0 };
        self.jobs.retain(|old| old.is_running || !old.is_rival(&job));
        self.jobs.push_back(job);
        let oldest = self.jobs.iter().position(|job| !job.is_running);
        self.jobs.remove(oldest.filter(|_| self.jobs.len() > MOST_QUEUED)?)
    }

    /// When [`Queue::start`] next has a job, unless something else happens first.
    pub(super) fn next_start(&self) -> Option<Instant> {
        self.startable().map(|job| job.start).min()
    }

    pub(super) fn start(&mut self, now: Instant) -> Option<&mut Job> {
        let id = self.startable().find(|job| job.start <= now)?.id;
        let job = self.jobs.iter_mut().find(|job| job.id == id)?;
        (job.is_running, job.start, job.runs) = (true, now, job.runs + 1);
        Some(job)
    }

    /// Returns how long until the job runs again, if it will.
    pub(super) fn finish(&mut self, id: u64, wants_retry: bool, now: Instant) -> Option<Duration> {
        let index = self.jobs.iter().position(|job| job.id == id)?;
        let is_overtaken = self.jobs.iter().any(|other| other.is_rival(&self.jobs[index]));
        let job = &mut self.jobs[index];
        if !wants_retry || is_overtaken || job.runs == MOST_RUNS {
            self.jobs.remove(index);
            return None;
        }
        let delay = FIRST_RETRY_DELAY * (1 << (job.runs - 1));
        (job.is_running, job.pid, job.start) = (false, None, now + delay);
        Some(delay)
    }

    fn startable(&self) -> impl Iterator<Item = &Job> {
        let running: Vec<_> = self.jobs.iter().filter(|job| job.is_running).collect();
        self.jobs.iter().filter(move |job| {
            running.len() < MOST_RUNNING
                && !job.is_running
                && !running.iter().any(|other| other.is_rival(job))
        })
    }
}

impl Job {
    fn is_rival(&self, other: &Job) -> bool {
        self.id != other.id && self.shard.is_some() && self.shard == other.shard
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn push(queue: &mut Queue, shard: Option<&str>, now: Instant) -> Option<u64> {
        let dropped = queue.push(Script("script".into()), vec![], shard.map(String::from), now);
        dropped.map(|job| job.id)
    }

    fn start_all(queue: &mut Queue, now: Instant) -> Vec<u64> {
        std::iter::from_fn(|| queue.start(now).map(|job| job.id)).collect()
    }

    #[test]
    fn a_failing_script_runs_ten_times_with_doubling_delays() {
        let (mut queue, mut now, mut delays) = (Queue::default(), Instant::now(), Vec::new());
        push(&mut queue, None, now);
        while let Some(due) = queue.next_start() {
            assert!(due == now || start_all(&mut queue, now).is_empty());
            now = due;
            assert_eq!(start_all(&mut queue, now), [1]);
            delays.extend(queue.finish(1, true, now).map(|delay| delay.as_secs()));
        }
        assert_eq!(delays, [30, 60, 120, 240, 480, 960, 1920, 3840, 7680]);
    }

    #[test]
    fn a_full_queue_drops_the_oldest_job_that_is_waiting() {
        let (mut queue, now) = (Queue::default(), Instant::now());
        (0..MOST_QUEUED).for_each(|_| assert_eq!(push(&mut queue, None, now), None));
        assert_eq!(start_all(&mut queue, now), Vec::from_iter(1..=16));
        assert_eq!((push(&mut queue, None, now), queue.next_start()), (Some(17), None));
        assert_eq!(queue.finish(3, false, now), None);
        assert_eq!(start_all(&mut queue, now), [18]);
    }

    #[test]
    fn the_last_reconfiguration_of_a_shard_has_the_last_word() {
        let (mut queue, now) = (Queue::default(), Instant::now());
        push(&mut queue, Some("a"), now);
        assert_eq!(start_all(&mut queue, now), [1]);
        for shard in ["a", "a", "b"] {
            push(&mut queue, Some(shard), now);
        }
        assert_eq!(start_all(&mut queue, now), [4]);
        assert_eq!(queue.finish(1, true, now), None);
        assert_eq!(start_all(&mut queue, now), [3]);
    }
}
