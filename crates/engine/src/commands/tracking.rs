//! `CLIENT TRACKING`, and the subcommands that go with it.

use std::collections::BTreeSet;
use std::ops::Bound::{Excluded, Included, Unbounded};

use skerry_protocol::{CommandError, excerpt};

use crate::parse::{integer, keyword, operand};
use crate::tracking::{Mode, Tracker};
use crate::{ClientId, Context, Outcome, Request};

const SWITCH_ADVICE: &str =
    "before disabling tracking for this client, and then re-enabling it with a different mode.";

#[derive(Default)]
struct Options<'a> {
    redirect: Option<ClientId>,
    prefixes: Vec<&'a [u8]>,
    broadcast: bool,
    opt_in: bool,
    opt_out: bool,
    no_loop: bool,
}

pub(super) fn switch(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let (options, client) = (Options::parse(cx, req)?, cx.session.id);
    let tracking = &mut cx.services.tracking;
    match &*keyword(&req[2]) {
        b"on" => tracking.start(options.into_tracker(client, tracking.of(client))?),
        b"off" => tracking.stop(client),
        _ => return Err(CommandError::SYNTAX),
    }
    cx.session.is_tracking = tracking.of(client).is_some();
    cx.review_interest();
    cx.reply.ok();
    Ok(())
}

pub(super) fn caching(cx: &mut Context<'_>, answer: &[u8]) -> Outcome {
    let tracker = cx.services.tracking.of_mut(cx.session.id).ok_or(
        "ERR CLIENT CACHING can be called only when the client is in tracking mode with OPTIN or \
         OPTOUT mode enabled",
    )?;
    let (answer, mode) = match (&*keyword(answer), tracker.mode) {
        (b"yes", Mode::OptIn) | (b"no", Mode::OptOut) => {
            tracker.makes_exception = true;
            cx.reply.ok();
            return Ok(());
        }
        (b"yes", _) => ("YES", "OPTIN"),
        (b"no", _) => ("NO", "OPTOUT"),
        _ => return Err(CommandError::SYNTAX),
    };
    Err(format!(
        "ERR CLIENT CACHING {answer} is only valid when tracking is enabled in {mode} mode."
    )
    .into())
}

/// The number of the client that is told in a tracker's place, 0 for none, or -1 for no tracker.
pub(super) fn redirection(tracker: Option<&Tracker>) -> i64 {
    tracker.map_or(-1, |tracker| tracker.redirect.map_or(0, |target| target.number as i64))
}

pub(super) fn info(cx: &mut Context<'_>) {
    let tracker = cx.services.tracking.of(cx.session.id);
    let flags = tracker.map_or(vec!["off"], |tracker| {
        let flags = [
            ("on", true),
            ("bcast", tracker.mode == Mode::Broadcast),
            ("optin", tracker.mode == Mode::OptIn),
            ("caching-yes", tracker.mode == Mode::OptIn && tracker.makes_exception),
            ("optout", tracker.mode == Mode::OptOut),
            ("caching-no", tracker.mode == Mode::OptOut && tracker.makes_exception),
            ("noloop", tracker.no_loop),
            ("broken_redirect", tracker.is_redirect_broken),
        ];
        flags.iter().filter(|flag| flag.1).map(|flag| flag.0).collect()
    });
    cx.reply.map(3);
    cx.reply.field("flags").set(flags.len());
    flags.iter().for_each(|flag| cx.reply.bulk(flag));
    cx.reply.field("redirect").integer(redirection(tracker));
    cx.reply.field("prefixes").bulks(tracker.map_or(&BTreeSet::new(), |it| &it.prefixes));
}

impl<'a> Options<'a> {
    fn parse(cx: &Context<'_>, req: &Request<'a>) -> Outcome<Options<'a>> {
        let (mut options, mut args) = (Options::default(), req.args.from(3));
        while let Some(option) = args.next() {
            match &*keyword(option) {
                b"bcast" => options.broadcast = true,
                b"optin" => options.opt_in = true,
                b"optout" => options.opt_out = true,
                b"noloop" => options.no_loop = true,
                b"prefix" => options.prefixes.push(operand(&mut args)?),
                b"redirect" => {
                    let number = operand(&mut args)?;
                    if options.redirect.is_some() {
                        return Err(
                            "ERR A client can only redirect to a single other client".into()
                        );
                    }
                    let target = cx.services.clients.find(integer(number)? as u64);
                    let missing = "ERR The client ID you want redirect to does not exist";
                    options.redirect = Some(target.ok_or(missing)?);
                }
                _ => return Err(CommandError::SYNTAX),
            }
        }
        Ok(options)
    }

    /// `old` is the tracker that the client already has.
    fn into_tracker(self, client: ClientId, old: Option<&Tracker>) -> Outcome<Tracker> {
        let mode = self.mode(old.map(|old| old.mode))?;
        let mut prefixes = BTreeSet::new();
        for prefix in self.prefixes {
            if let Some(existing) = old.and_then(|old| overlapping(&old.prefixes, prefix)) {
                return Err(overlap(prefix, "an existing", existing));
            }
            if let Some(earlier) = overlapping(&prefixes, prefix) {
                return Err(overlap(earlier, "another provided", prefix));
            }
            prefixes.insert(prefix.to_vec());
        }
        if self.broadcast && prefixes.is_empty() {
            prefixes.insert(Vec::new());
        }
        Ok(Tracker {
            client,
            mode,
            redirect: self.redirect,
            is_redirect_broken: false,
            no_loop: self.no_loop,
            makes_exception: old.is_some_and(|old| old.makes_exception),
            prefixes,
        })
    }

    fn mode(&self, old: Option<Mode>) -> Outcome<Mode> {
        if !self.broadcast && !self.prefixes.is_empty() {
            return Err("ERR PREFIX option requires BCAST mode to be enabled".into());
        }
        if old.is_some_and(|old| (old == Mode::Broadcast) != self.broadcast) {
            return Err(format!("ERR You can't switch BCAST mode on/off {SWITCH_ADVICE}").into());
        }
        match (self.broadcast, self.opt_in, self.opt_out, old) {
            (true, false, false, _) => Ok(Mode::Broadcast),
            (true, ..) => Err("ERR OPTIN and OPTOUT are not compatible with BCAST".into()),
            (_, true, true, _) => {
                Err("ERR You can't specify both OPTIN mode and OPTOUT mode".into())
            }
            (_, true, _, Some(Mode::OptOut)) | (_, _, true, Some(Mode::OptIn)) => {
                Err(format!("ERR You can't switch OPTIN/OPTOUT mode {SWITCH_ADVICE}").into())
            }
            (_, true, ..) => Ok(Mode::OptIn),
            (_, _, true, _) => Ok(Mode::OptOut),
            _ => Ok(Mode::EveryRead),
        }
    }
}

/// One of `prefixes` that begins `prefix`, or that it begins. Since none of them but the empty one
/// begins another, only that one and its neighbours can.
fn overlapping<'a>(prefixes: &'a BTreeSet<Vec<u8>>, prefix: &[u8]) -> Option<&'a [u8]> {
    let before = prefixes.range::<[u8], _>((Unbounded, Included(prefix))).next_back();
    let after = prefixes.range::<[u8], _>((Excluded(prefix), Unbounded)).next();
    let mut candidates = [prefixes.first(), before, after].into_iter().flatten().map(Vec::as_slice);
    candidates.find(|other| other.starts_with(prefix) || prefix.starts_with(other))
}

fn overlap(prefix: &[u8], which: &str, other: &[u8]) -> CommandError {
    let (prefix, other) = (excerpt(prefix), excerpt(other));
    format!(
        "ERR Prefix '{prefix}' overlaps with {which} prefix '{other}'. Prefixes for a single client \
         must not overlap."
    )
    .into()
}
