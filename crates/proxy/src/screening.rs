//! A walk along a client's batch, at the front's desk, that decides what is done next.
//!
//! What the front answers itself is done between rounds, so whatever one of those requests changes
//! holds for exactly the requests after it.

use skerry_engine::{Batch, Desk, Flow};
use skerry_protocol::command::{Command, CommandId, ConnectionCommand, Route};
use skerry_protocol::resp::OwnedArgs;
use skerry_store::Time;

use crate::job::{Job, suits_replica};
use crate::round::Round;
use crate::scripts::Scripts;
use crate::wire::FLUSH_BYTES;

/// A larger series would lock so many slots that it held up everyone else.
const SERIES_WORDS: usize = 512;
const SERIES_BYTES: usize = 256 << 10;

/// What a visit to the front has come to.
pub(crate) enum Step {
    /// It has answered this many requests, or none if it has only brought mail.
    Answered {
        count: usize,
        has_reset: bool,
    },
    /// This many requests have been put in the round.
    Round {
        count: usize,
        suits_replica: bool,
    },
    Job(Job, &'static Command, OwnedArgs),
    /// Several calls of one command that treats each of its keys alone, all across shards.
    Series(&'static Command, Vec<OwnedArgs>),
    /// The next request is paused until then.
    Held(Time),
    Close,
}

pub(crate) struct Screening<'a, 'd> {
    pub(crate) desk: &'a mut Desk<'d>,
    pub(crate) batch: &'a Batch,
    pub(crate) is_unsharded: bool,
    pub(crate) scripts: &'a Scripts,
    /// The index of the next request.
    pub(crate) at: usize,
    /// The most requests in a series.
    pub(crate) window: usize,
}

impl Screening<'_, '_> {
    #[inline]
    pub(crate) fn step(&mut self, round: &mut Round, wants_replica: bool) -> Step {
        match self.job() {
            Some((Job::Forward(_), _)) => self.gather(round, wants_replica),
            Some((Job::Across, Some(command)))
                if matches!(command.route, Route::SplitByKeys(_)) =>
            {
                self.series(command)
            }
            Some((job, Some(command))) if job != Job::Local => {
                self.desk.pass(self.batch, self.at);
                Step::Job(job, command, self.batch.requests.get(self.at).to_owned())
            }
            _ => self.answer(),
        }
    }

    /// That of the next request, if the client may go on to one.
    #[inline]
    fn job(&self) -> Option<(Job, Option<&'static Command>)> {
        if self.at == self.batch.len() || self.desk.flow() != Flow::Continue {
            return None;
        }
        let (command, args) =
            (self.desk.runnable(self.batch, self.at), self.batch.requests.get(self.at));
        Some((
            command.map_or(Job::Local, |it| Job::of(it, args, self.is_unsharded, self.scripts)),
            command,
        ))
    }

    fn answer(&mut self) -> Step {
        let (first, mut has_reset) = (self.at, false);
        while let Some((Job::Local, command)) = self.job()
            && (self.at == first || self.desk.reply().bytes.len() < FLUSH_BYTES)
            && self.desk.answer(self.batch, self.at)
        {
            let reset = CommandId::Connection(ConnectionCommand::Reset);
            has_reset |= command.is_some_and(|command| command.id == reset);
            self.at += 1;
        }
        match self.desk.flow() {
            Flow::Close => Step::Close,
            Flow::Block(until) if self.at == first => Step::Held(until),
            _ => Step::Answered { count: self.at - first, has_reset },
        }
    }

    fn series(&mut self, command: &'static Command) -> Step {
        let (manner, mut requests) = (self.desk.manner(), Vec::new());
        let (mut words, mut bytes) = (0, 0);
        while let Some((Job::Across, Some(next))) = self.job()
            && (next.id, self.desk.manner()) == (command.id, manner)
            && requests.len() < self.window
        {
            let args = self.batch.requests.get(self.at);
            (words, bytes) = (words + args.len(), bytes + args.resp().len());
            if !requests.is_empty() && (words > SERIES_WORDS || bytes > SERIES_BYTES) {
                break;
            }
            requests.push(args.to_owned());
            self.desk.pass(self.batch, self.at);
            self.at += 1;
        }
        Step::Series(command, requests)
    }

    /// Puts as many requests in the round as can go together.
    #[inline]
    fn gather(&mut self, round: &mut Round, mut wants_replica: bool) -> Step {
        let (first, manner, mut is_keyless) = (self.at, self.desk.manner(), None);
        while let Some((Job::Forward(slot), Some(command))) = self.job()
            && self.desk.manner() == manner
            // A message must not overtake, on another shard, the write that it tells of.
            && *is_keyless.get_or_insert(slot.is_none()) == slot.is_none()
            && round.admit(command, self.batch.requests.get(self.at), slot)
        {
            wants_replica = wants_replica && suits_replica(command);
            self.desk.pass(self.batch, self.at);
            self.at += 1;
        }
        Step::Round { count: self.at - first, suits_replica: wants_replica }
    }
}
