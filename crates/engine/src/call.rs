//! The life of one request: it is admitted or queued, run, timed, and its changes are announced.

use std::time::Duration;

use skerry_protocol::command::{
    BitmapCommand, Command, CommandId, Flags, GeoCommand, HyperLogLogCommand, ListCommand,
    SetCommand, SortedSetCommand, StreamCommand, StringCommand,
};
use skerry_protocol::{CommandError, Slot};

use crate::context::NoHost;
use crate::session::Replies;
use crate::{Context, Host, Outcome, Request, Services, commands};

/// A command that takes constant time cannot be this slow unless its request is large.
const QUICK: Duration = Duration::from_millis(1);
const LARGE_REQUEST: usize = 1024;
const LARGE_REPLY: usize = 4096;
/// The most runs of commands that share one reading of the clock.
const MAX_UNTIMED: usize = 1024;

impl Context<'_> {
    /// Answers a client's request, one way or another.
    #[inline(always)]
    pub(crate) fn answer(&mut self, request: &Request<'_>, host: &mut dyn Host) {
        self.session.last_command = Some(request.command);
        if let Err(refusal) = self.admit(request, host) {
            return self.reject(Some(request.command), &refusal);
        }
        if self.session.transaction.is_some() && self.queue(request) {
            return;
        }
        if let Err(error) = self.call_inline(request, host) {
            self.fail(&error);
        }
        self.db.effects.end_group();
        self.services.serve_blocked(self.db);
    }

    /// Runs `answer`, and drops its reply if the client has asked for that.
    #[cold]
    pub(crate) fn answer_as_asked(&mut self, answer: impl FnOnce(&mut Self)) {
        if self.session.replies == Replies::On {
            return answer(self);
        }
        let (start, before) = (self.reply.bytes.len(), self.session.replies);
        answer(self);
        let name = self.session.last_command.map_or("", |command| command.name);
        // What a subscription command sends are messages, which are never dropped.
        if self.session.replies != Replies::On && !name.ends_with("subscribe") {
            self.reply.bytes.truncate(start);
        }
        if before == Replies::SkipNext && name != "client|reply" {
            self.session.replies = Replies::On;
        }
    }

    /// Whether this node may run the request now.
    #[inline(always)]
    pub(crate) fn admit(&self, request: &Request<'_>, host: &dyn Host) -> Outcome {
        self.admit_by_duty(request, host)?;
        self.services.pass(request.command.flags)
    }

    /// Whether the request is one for this node, in its present role.
    #[inline(always)]
    pub(crate) fn admit_by_duty(&self, request: &Request<'_>, host: &dyn Host) -> Outcome {
        let slot = (request.has_key() && self.is_sharded()).then_some(request.slot());
        self.admit_flags(request.command.flags, slot, host)
    }

    #[inline(always)]
    pub(crate) fn admit_flags(&self, flags: Flags, slot: Option<Slot>, host: &dyn Host) -> Outcome {
        let (duty, session) = (&self.services.duty, &*self.session);
        // A proxy means even a request without a slot for the master, unless it says otherwise.
        let is_misdirected = || {
            session.is_proxy
                && !session.accepts_stale
                && flags.intersects(Flags::WRITE | Flags::READONLY | Flags::MAY_REPLICATE)
        };
        if duty.admits(flags, slot, session.accepts_stale)
            && (duty.is_master() || !is_misdirected())
        {
            Ok(())
        } else if session.is_proxy {
            Err(CommandError::ELSEWHERE)
        } else {
            Err(host.refuse(duty, slot))
        }
    }

    /// Runs an admitted request: a client's, or one of a transaction, a script or the log. After an
    /// error there is no reply yet.
    #[inline]
    pub(crate) fn call(&mut self, request: &Request<'_>, host: &mut dyn Host) -> Outcome {
        match self.db.reach.is_wide() {
            true => self.call_widely(request, host),
            false => self.call_narrowly(request, host),
        }
    }

    pub(crate) fn call_narrowly(&mut self, request: &Request<'_>, host: &mut dyn Host) -> Outcome {
        self.call_inline(request, host)
    }

    /// Runs a request that had blocked. It has been counted and shown already.
    pub(crate) fn call_again(&mut self, request: &Request<'_>) -> Outcome {
        self.authorize_after_wait(request.command, request.args)?;
        let outcome = commands::dispatch_out_of_line(self, request, &mut NoHost);
        self.finish(request);
        outcome.inspect_err(|_| self.services.stats.of(request.command).failed += 1)
    }

    #[inline(always)]
    fn call_inline(&mut self, request: &Request<'_>, host: &mut dyn Host) -> Outcome {
        if !(is_constant_time(request.command) && self.may_go_untimed(request)) {
            return self.call_timed(request, host);
        }
        if let Err(error) = commands::dispatch(self, request, host) {
            self.services.stats.of(request.command).failed += 1;
            self.account(request, None);
            return Err(error);
        }
        self.account(request, None);
        Ok(())
    }

    #[inline(never)]
    fn call_timed(&mut self, request: &Request<'_>, host: &mut dyn Host) -> Outcome {
        let is_judged_later = shows_its_work(request.command) && self.may_go_untimed(request);
        let started = (!is_judged_later).then(|| self.services.start_timing());
        let reply_start = self.reply.bytes.len();
        let outcome = commands::dispatch_out_of_line(self, request, host);

        let Services { stopwatch, stats, .. } = &mut *self.services;
        stats.of(request.command).failed += u64::from(outcome.is_err());
        let has_toiled = std::mem::take(&mut stopwatch.has_toiled)
            || self.reply.bytes.len() > reply_start + LARGE_REPLY;
        let started = started.or_else(|| has_toiled.then(|| stopwatch.start_in_hindsight(stats)));
        self.account(request, started);
        outcome
    }

    #[inline(always)]
    fn may_go_untimed(&self, request: &Request<'_>) -> bool {
        request.resp().len() < LARGE_REQUEST
            && self.services.limits.slow_from.is_none_or(|threshold| threshold >= QUICK)
            && self.services.stopwatch.skipped() < MAX_UNTIMED
    }

    #[inline(always)]
    fn account(&mut self, request: &Request<'_>, started: Option<Duration>) {
        self.session.totals.commands += 1;
        match started {
            None => self.services.stopwatch.skip(request.command),
            Some(started) => self.stop_timing(request, started),
        }
        if !request.command.has(Flags::SKIP_MONITOR) {
            self.show_to_monitors(request);
        }
        self.finish(request);
    }

    #[inline(always)]
    fn finish(&mut self, request: &Request<'_>) {
        self.db.finish_command(&request.args);
        self.services.announce_changes(self.db, Some(self.session.author));
        if self.session.is_tracking {
            self.track(request);
        }
    }

    fn stop_timing(&mut self, request: &Request<'_>, started: Duration) {
        let services = &mut *self.services;
        let ended = services.read_clock();
        let took = ended.saturating_sub(started);
        let stats = services.stats.of(request.command);
        (stats.calls, stats.nanos) = (stats.calls + 1, stats.nanos + took.as_nanos() as u64);
        let is_slow = services.limits.slow_from.is_some_and(|threshold| took >= threshold);
        if is_slow && !request.command.has(Flags::SKIP_SLOWLOG) {
            services.slowlog.add(request, self.session, ended, took);
            services.slowlog.entries.truncate(services.limits.slowlog_len);
        }
    }

    /// Replies to a request that is not going to run.
    #[cold]
    pub(crate) fn reject(&mut self, command: Option<&'static Command>, error: &CommandError) {
        command.inspect(|command| self.services.stats.of(command).rejected += 1);
        let error = self.spoil_transaction(command, error);
        self.end_caching_exception();
        self.fail(&error);
    }

    /// Replies with an error.
    #[cold]
    pub(crate) fn fail(&mut self, error: &CommandError) {
        self.reply.error(error.as_str());
        self.services.stats.count_error(error.as_str());
    }
}

/// `SET` is not called fast only because Redis may free a large value in it.
#[inline(always)]
pub(crate) fn is_constant_time(command: &Command) -> bool {
    command.has(Flags::FAST) || command.id == CommandId::String(StringCommand::Set)
}

/// Whether it has been quick unless its reply is large, or it has told the stopwatch otherwise.
/// Reading the clock before and after such commands was a twentieth of a node's work.
#[inline]
fn shows_its_work(command: &Command) -> bool {
    use SortedSetCommand::*;

    matches!(
        command.id,
        CommandId::Bitmap(BitmapCommand::BitCount)
            | CommandId::Geo(GeoCommand::GeoPos)
            | CommandId::HyperLogLog(HyperLogLogCommand::PfCount)
            | CommandId::List(ListCommand::LIndex | ListCommand::LRange | ListCommand::LTrim)
            | CommandId::Set(SetCommand::SMembers)
            | CommandId::SortedSet(ZRange | ZRangeByLex | ZRangeByScore)
            | CommandId::SortedSet(ZRevRange | ZRevRangeByLex | ZRevRangeByScore)
            | CommandId::Stream(StreamCommand::Range | StreamCommand::RevRange)
            | CommandId::String(StringCommand::GetRange)
    )
}
