//! Decides whether the history of one key is linearizable.
//!
//! It walks through the calls and returns in order of time, and keeps every state that the key
//! could be in. At a return, each state is advanced by whatever calls are pending, in every order,
//! until the returning one has taken effect. If no state can be, the history is not linearizable.
//!
//! A call with no reply stays pending for ever, and may take effect once or never. Such calls are
//! common under faults, and three rules keep them from doubling the search each:
//!
//! - A state is dropped if another differs only in having used fewer of them.
//! - Unanswered increments are alike, so only the first unused one is tried.
//! - None is tried unless some client saw the value that it leaves, or an increment of that.

use std::collections::{BTreeSet, HashMap, VecDeque};

/// Values that are written are distinct multiples of this, and increments stay short of the next.
pub(super) const STRIDE: i64 = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Request {
    Get,
    Set(i64),
    Incr,
    /// Compare and set. It replies with the value that it found.
    Swap {
        expected: i64,
        new: i64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Call {
    pub(super) request: Request,
    pub(super) sent: u64,
    /// When the reply came and what it was, or `None` if the outcome is unknown.
    pub(super) reply: Option<(u64, i64)>,
}

impl Request {
    /// The key's next value, and the reply. A missing key counts as 0, and so does `OK`.
    pub(super) fn apply(self, value: i64) -> (i64, i64) {
        match self {
            Request::Get => (value, value),
            Request::Set(new) => (new, 0),
            Request::Incr => (value + 1, value + 1),
            Request::Swap { expected, new } => (if value == expected { new } else { value }, value),
        }
    }
}

/// The key's value, and which of the pending calls have taken effect.
#[derive(Clone, Default)]
struct State {
    value: i64,
    answered: BTreeSet<usize>,
    unanswered: BTreeSet<usize>,
}

/// States, none of which leaves fewer ways to go on than one that came before it.
#[derive(Default)]
struct Seen(HashMap<(i64, BTreeSet<usize>), Vec<BTreeSet<usize>>>);

impl Seen {
    fn admit(&mut self, state: &State) -> bool {
        let rivals = self.0.entry((state.value, state.answered.clone())).or_default();
        let is_new = !rivals.iter().any(|rival| rival.is_subset(&state.unanswered));
        rivals.extend(is_new.then(|| state.unanswered.clone()));
        is_new
    }
}

struct Search<'a> {
    history: &'a [Call],
    pending: BTreeSet<usize>,
    /// For each written value, the highest that clients knew it to reach by increments.
    highest_seen: HashMap<i64, i64>,
}

/// Fails with the first call whose reply no order of the calls explains.
pub(super) fn check(history: &[Call]) -> Result<(), Call> {
    let mut search = Search { history, pending: BTreeSet::new(), highest_seen: HashMap::new() };
    let mut events = Vec::new();
    for (index, call) in history.iter().enumerate() {
        events.push((call.sent, false, index));
        events.extend(call.reply.map(|(at, _)| (at, true, index)));
        let expected = match call.request {
            Request::Swap { expected, .. } => Some(expected),
            _ => None,
        };
        for value in call.reply.map(|(_, value)| value).into_iter().chain(expected) {
            let highest = search.highest_seen.entry(value / STRIDE).or_default();
            *highest = value.max(*highest);
        }
    }
    events.sort_unstable();

    let mut states = vec![State::default()];
    for (_, is_return, index) in events {
        if !is_return {
            search.pending.insert(index);
            continue;
        }
        states = search.advance(states, index);
        search.pending.remove(&index);
        if states.is_empty() {
            return Err(history[index]);
        }
    }
    Ok(())
}

impl Search<'_> {
    /// Every state in which `returning` has taken effect.
    fn advance(&self, mut states: Vec<State>, returning: usize) -> Vec<State> {
        let (mut queue, mut seen) = (VecDeque::from(std::mem::take(&mut states)), Seen::default());
        while let Some(mut state) = queue.pop_front() {
            if !seen.admit(&state) {
                continue;
            }
            if state.answered.remove(&returning) {
                states.push(state);
            } else {
                queue.extend(self.successors(&state));
            }
        }
        states.sort_by_key(|state| state.unanswered.len());
        let mut kept = Seen::default();
        states.retain(|state| kept.admit(state));
        states
    }

    fn successors(&self, state: &State) -> impl Iterator<Item = State> {
        let is_unused =
            |it: &&usize| !state.answered.contains(it) && !state.unanswered.contains(it);
        let mut has_tried_increment = false;
        self.pending.iter().filter(is_unused).filter_map(move |&index| {
            let call = self.history[index];
            let (value, reply) = call.request.apply(state.value);
            let is_worth_trying = match call.reply {
                Some((_, received)) => reply == received,
                None => {
                    let is_repeat = call.request == Request::Incr
                        && std::mem::replace(&mut has_tried_increment, true);
                    let highest = self.highest_seen.get(&(value / STRIDE));
                    !is_repeat && value != state.value && highest.is_some_and(|&it| value <= it)
                }
            };
            is_worth_trying.then(|| {
                let mut next = State { value, ..state.clone() };
                if call.reply.is_some() { &mut next.answered } else { &mut next.unanswered }
                    .insert(index);
                next
            })
        })
    }
}
