//! Decides where each request of a transaction runs, and puts the replies together.
//!
//! A request whose keys share a shard runs there, and one that treats each key alone is shared out.
//! Any other is *rehearsed* on a scratch engine, and its effects take its place. The scratch engine
//! gets keys as they were before the transaction, so whatever writes them earlier is rehearsed too.

use std::collections::BTreeMap;

use skerry_engine::across::{EXEC, Extent, MULTI, Mode, Need, Played, extents};
use skerry_engine::sort_leaves_slot;
use skerry_protocol::Slot;
use skerry_protocol::command::{
    Command, CommandId, KeyCommand, Merge, Route, ScriptCommand, StreamCommand, resolve,
};
use skerry_protocol::resp::{
    Args, OwnedArgs, Protocol, Reply, Requests, content, elements, encode_request,
};
use skerry_store::Cursor;

use super::Transaction;
use super::routes::{Routes, Shard};
use crate::merge::{is_error, merge};

pub(super) struct Plan<'a> {
    steps: Vec<Step<'a>>,
    pub(super) mode: Mode,
    /// Those that are to be locked on each shard. There is at least one shard.
    pub(super) slots: BTreeMap<Shard, Vec<Slot>>,
    /// What the scratch engine is known to need.
    pub(super) needs: Vec<Need>,
    /// One shard runs it all as it is.
    pub(super) is_local: bool,
}

struct Step<'a> {
    command: &'static Command,
    args: Args<'a>,
    /// If it has shares too, the rehearsal only finds its faults, and what it would wait for.
    is_rehearsed: bool,
    shares: Vec<Share>,
    /// Where the replies to its shares, or else to its effects, are among those of the shards.
    places: Vec<(Shard, usize)>,
}

struct Share {
    shard: Shard,
    /// `None` for the request as it is.
    request: Option<Vec<u8>>,
    /// The indexes of the keys that it has.
    keys: Vec<usize>,
}

/// The requests that one shard is to run.
#[derive(Default)]
pub(super) struct Work {
    pub(super) bytes: Vec<u8>,
    pub(super) may_write: bool,
    len: usize,
    /// The last request is an effect.
    is_restating: bool,
}

impl Work {
    /// Returns the index of its reply.
    fn add(&mut self, command: &Command, request: &[u8], is_effect: bool) -> usize {
        if std::mem::replace(&mut self.is_restating, is_effect) != is_effect {
            self.bytes.extend_from_slice(if is_effect { MULTI } else { EXEC });
        }
        self.bytes.extend_from_slice(request);
        self.may_write |= command.may_write();
        self.len += 1;
        self.len - 1
    }
}

/// What later requests need of the scratch engine.
#[derive(Default)]
struct Wanted<'a> {
    keys: BTreeMap<&'a [u8], Extent>,
    /// One of them may touch any key.
    is_open: bool,
}

impl<'a> Plan<'a> {
    /// `None` if some slot has no shard. `more` are further slots to lock.
    pub(super) fn new(
        transaction: &Transaction<'a>,
        routes: &Routes,
        more: impl Iterator<Item = Slot>,
        has_strayed: bool,
    ) -> Option<Plan<'a>> {
        let mut steps = Vec::from_iter(transaction.requests.iter().map(|&args| Step::new(args)));
        let named = steps.iter().flat_map(|step| step.keys().map(Slot::of));
        let is_total = steps.iter().any(|step| step.command.is_about_every_key());
        let all = is_total.then(|| routes.assigned_slots().iter()).into_iter().flatten();
        let watched = transaction.watched.iter().copied();
        let mut slots = routes.group(named.chain(all).chain(watched).chain(more))?;
        if slots.is_empty() {
            slots.insert(routes.owner(Slot::FIRST)?, Vec::new());
        }

        let home = *slots.keys().next()?;
        let leaves_slot = |step: &Step<'_>| sort_leaves_slot(step.command, step.args);
        let is_local = slots.len() == 1 && !has_strayed && !steps.iter().any(leaves_slot);
        let mut wanted = Wanted::default();
        for step in steps.iter_mut().rev() {
            if is_local {
                step.shares = vec![Share::whole(home)];
            } else {
                step.place(routes, home, transaction.may_block, &mut wanted)?;
            }
        }
        let functions = steps.iter().filter(|_| !is_local).filter_map(Step::function);
        let keys = wanted.keys.into_iter().map(|(key, extent)| {
            Need::Key(key.to_vec(), if wanted.is_open { Extent::Whole } else { extent })
        });
        let limits = steps.iter().any(|step| step.is_rehearsed).then_some(Need::Limits);
        let needs = limits.into_iter().chain(keys).chain(functions).collect();
        let mode = Mode::of(steps.iter().any(|step| step.command.may_write()));
        Some(Plan { steps, mode, slots, needs, is_local })
    }

    /// The shard that does whatever needs none in particular.
    pub(super) fn home(&self) -> Shard {
        *self.slots.keys().next().expect("there is a shard")
    }

    pub(super) fn rehearsed(&self) -> Vec<OwnedArgs> {
        self.steps.iter().filter(|it| it.is_rehearsed).map(|it| it.args.to_owned()).collect()
    }

    /// Whether the rehearsal needs more than small stand-ins, and so much memory, maybe.
    pub(super) fn is_demanding(&self) -> bool {
        self.steps.iter().any(|step| step.is_rehearsed && step.may_touch_any_key())
            || self
                .needs
                .iter()
                .any(|need| matches!(need, Need::Key(_, extent) if !extent.is_small()))
    }

    /// Whether it could take long even if little is fetched.
    pub(super) fn may_take_long(&self) -> bool {
        let mut rehearsed = self.steps.iter().filter(|step| step.is_rehearsed);
        rehearsed.next().is_some_and(Step::may_touch_any_key) || rehearsed.next().is_some()
    }

    /// What each shard is to run, given what came of each rehearsed request.
    pub(super) fn work(&mut self, routes: &Routes, played: &mut [Played]) -> BTreeMap<Shard, Work> {
        let (mut work, mut played, home) =
            (BTreeMap::<_, Work>::new(), played.iter_mut(), self.home());
        let mut add = |shard, command: &Command, request: &[u8], is_effect| {
            (shard, work.entry(shard).or_default().add(command, request, is_effect))
        };
        for step in &mut self.steps {
            let played = step.is_rehearsed.then(|| played.next().expect("each has been played"));
            match played {
                // What a read has found expired, its shard removes by itself.
                Some(_) if step.shares.is_empty() && self.mode == Mode::Read => {}
                Some(Played { effects, .. }) if step.shares.is_empty() => {
                    let effects = Requests::of(std::mem::take(effects)).expect("they are requests");
                    for args in effects.iter() {
                        let command = resolve(args).expect("an effect is a command");
                        let shard = command.slot(args).expect("an effect keeps to a slot");
                        let shard = shard.and_then(|slot| routes.owner(slot)).unwrap_or(home);
                        let shards =
                            if command.is_flush() { routes.shards() } else { shard..shard + 1 };
                        step.places
                            .extend(shards.map(|shard| add(shard, command, args.resp(), true)));
                    }
                }
                Some(Played { reply, .. }) if is_error(reply) => step.shares.clear(),
                _ => {
                    let add_share = |Share { shard, request, .. }: &Share| {
                        add(
                            *shard,
                            step.command,
                            request.as_deref().unwrap_or(step.args.resp()),
                            false,
                        )
                    };
                    step.places = step.shares.iter().map(add_share).collect();
                }
            }
        }
        work
    }

    /// The reply to each request, unless one needs that of a shard whose array is missing.
    pub(super) fn replies(
        &self,
        played: Vec<Played>,
        arrays: &BTreeMap<Shard, Vec<u8>>,
        protocol: Protocol,
    ) -> Option<Vec<Vec<u8>>> {
        let arrays = arrays.iter().map(|(shard, array)| (shard, Vec::from_iter(elements(array))));
        let (arrays, mut played) = (BTreeMap::from_iter(arrays), played.into_iter());
        let reply = |step: &Step<'_>| {
            let played =
                step.is_rehearsed.then(|| played.next().expect("each has been played").reply);
            let mut parts =
                step.places.iter().map(|(shard, at)| arrays.get(shard)?.get(*at).copied());
            match played {
                Some(reply) if step.shares.is_empty() => {
                    Some(parts.find_map(|it| it.filter(|it| is_error(it))).map_or(reply, in_part))
                }
                _ => Some(step.merge(
                    &parts.collect::<Option<Vec<_>>>()?,
                    played,
                    Reply::new(protocol),
                )),
            }
        };
        self.steps.iter().map(reply).collect()
    }
}

/// For an effect that a shard would not have, which no known command can bring about.
fn in_part(error: &[u8]) -> Vec<u8> {
    let cause = content(error).unwrap_or_default();
    [b"-ERR the command has run, but a shard refused one of its writes: ", cause, b"\r\n"].concat()
}

impl<'a> Step<'a> {
    fn new(args: Args<'a>) -> Step<'a> {
        let command = resolve(args).expect("only valid requests are passed on");
        Step { command, args, is_rehearsed: false, shares: Vec::new(), places: Vec::new() }
    }

    fn keys(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let args = self.args;
        self.command.key_positions(args).map(move |at| args.at(at))
    }

    fn may_touch_any_key(&self) -> bool {
        match self.command.id {
            CommandId::Script(_) => self.command.runs_script(),
            CommandId::Sort(_) => self
                .args
                .from(2)
                .any(|it| it.eq_ignore_ascii_case(b"by") || it.eq_ignore_ascii_case(b"get")),
            _ => false,
        }
    }

    fn function(&self) -> Option<Need> {
        let is_call = matches!(
            self.command.id,
            CommandId::Script(ScriptCommand::FCall | ScriptCommand::FCallRo)
        );
        is_call.then(|| Need::Function(self.args[1].to_vec()))
    }

    /// Steps are placed from the last to the first.
    fn place(
        &mut self,
        routes: &Routes,
        home: Shard,
        may_block: bool,
        wanted: &mut Wanted<'a>,
    ) -> Option<()> {
        let (command, args) = (self.command, self.args);
        let is_wanted = |key| wanted.is_open || wanted.keys.contains_key(key);
        let is_flush_wanted = command.is_flush() && (wanted.is_open || !wanted.keys.is_empty());
        let feeds_rehearsal = command.may_write() && self.keys().any(is_wanted) || is_flush_wanted;
        if !feeds_rehearsal && !self.may_touch_any_key() {
            self.shares = self.share_out(routes, home)?;
        }
        let mut want = |key, extent| match wanted.keys.get_mut(key) {
            Some(known) => known.widen(extent),
            None => _ = wanted.keys.insert(key, extent),
        };
        if self.shares.is_empty() {
            self.is_rehearsed = true;
            extents(command, args).for_each(|(key, extent)| want(key, extent));
            wanted.is_open |= self.may_touch_any_key();
        } else if self.shares.len() > 1 && matches!(command.id, CommandId::Stream(_)) {
            // A fault in a later stream must keep a group from being served the earlier ones.
            self.is_rehearsed =
                command.may_write() || may_block && crate::job::may_block(command, args);
            self.keys()
                .filter(|_| self.is_rehearsed)
                .for_each(|key| want(key, Extent::Part(Default::default())));
        }
        Some(())
    }

    /// None, if the request cannot be shared out.
    fn share_out(&self, routes: &Routes, home: Shard) -> Option<Vec<Share>> {
        let (command, args) = (self.command, self.args);
        if command.id == CommandId::Key(KeyCommand::Scan) {
            let cursor = str::from_utf8(&args[1]).ok().and_then(|it| it.parse::<u64>().ok());
            return Some(vec![Share::whole(
                routes.owner(Cursor::from(cursor.unwrap_or(0)).slot())?,
            )]);
        } else if command.is_about_every_key() {
            return Some(routes.shards().map(Share::whole).collect());
        }
        let owners =
            command.key_positions(args).map(|at| Some((at, routes.owner(Slot::of(&args[at]))?)));
        let owners: Vec<_> = owners.collect::<Option<_>>()?;
        let (first_at, first) = owners.first().copied().unwrap_or((0, home));
        if owners.iter().all(|&(_, shard)| shard == first) {
            return Some(vec![Share::whole(first)]);
        }
        let share = |shard, keys, words: Vec<usize>| {
            let mut request = Vec::new();
            encode_request(
                &mut request,
                &Vec::from_iter((0..first_at).chain(words).map(|at| &args[at])),
            );
            Share { shard, request: Some(request), keys }
        };
        Some(match (command.id, command.route) {
            (CommandId::Stream(StreamCommand::Read | StreamCommand::ReadGroup), _) => {
                let with_id = |&(at, shard)| share(shard, vec![at], vec![at, at + owners.len()]);
                owners.iter().map(with_id).collect()
            }
            (_, Route::SplitByKeys(_)) => {
                let (width, mut groups) = (owners[1].0 - first_at, BTreeMap::<_, Vec<_>>::new());
                // Any shard can say that a key lacks its value.
                if !(args.len() - first_at).is_multiple_of(width) {
                    return Some(vec![Share::whole(first)]);
                }
                owners.iter().for_each(|&(at, shard)| groups.entry(shard).or_default().push(at));
                let with_values = |(shard, keys): (Shard, Vec<usize>)| {
                    let words = keys.iter().flat_map(|&at| at..at + width).collect();
                    share(shard, keys, words)
                };
                groups.into_iter().map(with_values).collect()
            }
            _ => Vec::new(),
        })
    }

    /// Makes one reply of those to its shares.
    fn merge(&self, parts: &[&[u8]], rehearsed: Option<Vec<u8>>, mut reply: Reply) -> Vec<u8> {
        if let Some(only) = parts.iter().find(|part| parts.len() == 1 || is_error(part)) {
            return only.to_vec();
        }
        match self.command.route {
            Route::SplitByKeys(Merge::Concatenate) => {
                let placed = self
                    .shares
                    .iter()
                    .zip(parts)
                    .flat_map(|(share, it)| share.keys.iter().zip(elements(it)));
                let mut values = Vec::from_iter(placed);
                values.sort_unstable_by_key(|&(at, _)| at);
                reply.array(values.len());
                values.iter().for_each(|(_, value)| reply.bytes.extend_from_slice(value));
            }
            // `RANDOMKEY`.
            Route::AllShards(Merge::Special) => {
                let drawn = Vec::from_iter(parts.iter().filter(|it| content(it).is_some()));
                return fastrand::choice(drawn).unwrap_or(&parts[0]).to_vec();
            }
            Route::SplitByKeys(how) | Route::AllShards(how) => return merge(how, parts, false),
            // Each stream that has anything to tell.
            _ => {
                let told = Vec::from_iter(parts.iter().filter(|it| content(it).is_some()));
                if told.is_empty() {
                    return rehearsed.unwrap_or_else(|| parts[0].to_vec());
                }
                if reply.is_resp3() {
                    reply.map(told.len())
                } else {
                    reply.array(told.len())
                }
                told.iter()
                    .flat_map(|it| elements(it))
                    .for_each(|it| reply.bytes.extend_from_slice(it));
            }
        }
        reply.bytes
    }
}

impl Share {
    fn whole(shard: Shard) -> Share {
        Share { shard, request: None, keys: Vec::new() }
    }
}
