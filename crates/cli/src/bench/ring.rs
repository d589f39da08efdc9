//! Requests rendered ahead of time, as one ring of pipelines for each master.
//!
//! A ring names each of its master's keys equally often, in shuffled order, so the server's working
//! set is the whole key range. All connections to a master take turns on its ring: the generator
//! reads memory in order, while the server has to jump about.

use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Result, ensure};
use fastrand::Rng;
use skerry_protocol::resp::OwnedArgs;

use super::keyspace::{Keyspace, put_numbered};
use super::template::{Placeholder, Template};
use super::workload::Workload;

/// With a single copy of each key, no key would recur before all others had, and the server's
/// caches would do worse than under independent draws.
const MIN_COPIES: usize = 2;
/// Small key ranges are repeated up to this many requests, so that the mix keeps its proportions.
const MIN_REQUESTS: usize = 1 << 16;
/// Keys are not repeated beyond this size.
const COMFORTABLE_BYTES: usize = 512 << 20;
/// A run that needs more is refused.
const MAX_BYTES: usize = 4 << 30;

const FIRST_MEMBER: &[u8] = b"m00000000";
const NUMBERS: u32 = 1_000_000;
const DISTINCT_VALUES: usize = 1 << 16;

#[derive(Default)]
pub(super) struct Ring {
    bytes: Vec<u8>,
    pipelines: Vec<Extent>,
    replies_each: usize,
    taken: AtomicUsize,
}

struct Extent {
    start: usize,
    end: usize,
    requests: usize,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Pipeline<'a> {
    pub(super) bytes: &'a [u8],
    pub(super) replies: usize,
    /// How many of those answer one request: more than one for a transaction.
    pub(super) replies_each: usize,
}

impl Ring {
    /// The next pipeline, going round for ever. `None` if the master holds none of the keys.
    pub(super) fn next_in_cycle(&self) -> Option<Pipeline<'_>> {
        self.pipeline(self.taken.fetch_add(1, Ordering::Relaxed).checked_rem(self.pipelines.len())?)
    }

    /// The next pipeline, until each has been handed out once.
    pub(super) fn next_unsent(&self) -> Option<Pipeline<'_>> {
        self.pipeline(self.taken.fetch_add(1, Ordering::Relaxed))
    }

    /// Adds a request to the last pipeline, or begins another if that has `pipeline` of them.
    fn push(&mut self, request: &[u8], pipeline: usize) {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(request);
        let end = self.bytes.len();
        match self.pipelines.last_mut() {
            Some(last) if last.requests < pipeline => {
                (last.end, last.requests) = (end, last.requests + 1);
            }
            _ => self.pipelines.push(Extent { start, end, requests: 1 }),
        }
    }

    fn pipeline(&self, index: usize) -> Option<Pipeline<'_>> {
        let &Extent { start, end, requests } = self.pipelines.get(index)?;
        let (bytes, replies_each) = (&self.bytes[start..end], self.replies_each);
        Some(Pipeline { bytes, replies: requests * replies_each, replies_each })
    }
}

/// What a request is about: its first `{key}` and its first `{member}`. Further ones are random.
#[derive(Clone, Copy, Default)]
struct Subject {
    key: u32,
    member: u32,
}

pub(super) struct Renderer<'a> {
    keyspace: &'a Keyspace,
    members: usize,
    /// Each value is a window on this text.
    values: Vec<u8>,
    value_size: usize,
    rng: Rng,
    scratch: Vec<Vec<u8>>,
    encoded: OwnedArgs,
}

impl Renderer<'_> {
    pub(super) fn new<'a>(
        keyspace: &'a Keyspace,
        workload: &Workload,
        value_size: usize,
        seed: u64,
    ) -> Renderer<'a> {
        let mut rng = Rng::with_seed(seed);
        let values = (0..value_size + DISTINCT_VALUES).map(|_| rng.alphanumeric() as u8).collect();
        let members = workload.members;
        let (scratch, encoded) = Default::default();
        Renderer { keyspace, members, values, value_size, rng, scratch, encoded }
    }

    /// Rings of full pipelines, in which each request is one of `commands`.
    pub(super) fn mix(&mut self, commands: &[Template], pipeline: usize) -> Result<Vec<Ring>> {
        let members = self.members_named_by(commands);
        let subjects = self.key_count() * members;
        let request_size = self.largest_request(commands);
        let affordable = COMFORTABLE_BYTES / request_size / subjects;
        let copies = MIN_REQUESTS.div_ceil(subjects).max(MIN_COPIES).min(affordable).max(1);
        let length = |keys: &Vec<u32>| (keys.len() * members * copies).next_multiple_of(pipeline);

        let masters = self.keyspace.by_master();
        check_size(masters.iter().map(length).sum(), request_size)?;
        let orders = masters.iter().map(|keys| {
            let mut order: Vec<_> = subjects_of(keys, members).cycle().take(length(keys)).collect();
            self.rng.shuffle(&mut order);
            order
        });
        let orders = Vec::from_iter(orders);
        Ok(self.rings(commands, &orders, pipeline))
    }

    /// Rings that run `step` once for every key, or for every member if it names one.
    pub(super) fn sweep(&mut self, step: &Template, pipeline: usize) -> Result<Vec<Ring>> {
        let commands = std::slice::from_ref(step);
        let members = self.members_named_by(commands);
        check_size(self.key_count() * members, self.largest_request(commands))?;
        let masters = self.keyspace.by_master().iter();
        let orders = Vec::from_iter(masters.map(|keys| subjects_of(keys, members).collect()));
        Ok(self.rings(commands, &orders, pipeline))
    }

    /// `orders` has each master's subjects. A request whose key is not its subject's, such as
    /// `GET hits`, goes on the ring of the master that holds that key.
    fn rings(
        &mut self,
        commands: &[Template],
        orders: &[Vec<Subject>],
        pipeline: usize,
    ) -> Vec<Ring> {
        // A transaction is never mixed with anything else.
        let (replies_each, size) = (commands[0].replies(), self.largest_request(commands));
        let mut rings = Vec::from_iter(orders.iter().map(|order| Ring {
            bytes: Vec::with_capacity(order.len() * size),
            replies_each,
            ..Ring::default()
        }));
        let mut request = Vec::new();
        for (home, order) in orders.iter().enumerate() {
            for &subject in order {
                let command = &commands[self.rng.usize(..commands.len())];
                request.clear();
                let master = self.request(&mut request, command, subject).unwrap_or(home);
                rings[master].push(&request, pipeline);
            }
        }
        rings
    }

    /// Appends a request to `out`, and returns its master if its keys decide that.
    fn request(
        &mut self,
        out: &mut Vec<u8>,
        command: &Template,
        subject: Subject,
    ) -> Option<usize> {
        let Renderer { keyspace, members, values, value_size, rng, scratch, encoded } = self;
        let (mut key, mut member) = (Some(subject.key), Some(subject.member));
        let fill = |placeholder, word: &mut Vec<u8>| match placeholder {
            Placeholder::Key => match key.take() {
                Some(key) => keyspace.put(word, key),
                None => keyspace.put_companion(word, subject.key, rng),
            },
            Placeholder::Tag => {
                word.push(b'{');
                keyspace.put(word, subject.key);
                word.push(b'}');
            }
            Placeholder::Member => {
                let member = member.take().unwrap_or_else(|| rng.u32(..*members as u32));
                put_numbered(word, FIRST_MEMBER, member);
            }
            Placeholder::Value => {
                word.extend_from_slice(&values[rng.usize(..DISTINCT_VALUES)..][..*value_size]);
            }
            Placeholder::Number => {
                word.extend_from_slice(itoa::Buffer::new().format(rng.u32(..NUMBERS)).as_bytes());
            }
        };
        let mut master = None;
        command.render(scratch, fill, |words| {
            encoded.set(words);
            out.extend_from_slice(encoded.args().resp());
            master = master.or_else(|| keyspace.master_for(encoded.args()));
        });
        master
    }

    /// Exact but for the digits of a `{number}`.
    fn largest_request(&mut self, commands: &[Template]) -> usize {
        let sizes = commands.iter().map(|command| {
            let mut request = Vec::new();
            self.request(&mut request, command, Subject::default());
            request.len()
        });
        sizes.max().expect("a workload has a command")
    }

    fn members_named_by(&self, commands: &[Template]) -> usize {
        let named = commands.iter().any(|command| command.has(Placeholder::Member));
        if named { self.members } else { 1 }
    }

    fn key_count(&self) -> usize {
        self.keyspace.by_master().iter().map(Vec::len).sum()
    }
}

fn subjects_of(keys: &[u32], members: usize) -> impl Iterator<Item = Subject> + Clone {
    (0..members as u32).flat_map(move |member| keys.iter().map(move |&key| Subject { key, member }))
}

fn check_size(requests: usize, request_size: usize) -> Result<()> {
    ensure!(
        requests.saturating_mul(request_size) <= MAX_BYTES,
        "{requests} requests of {request_size} bytes would take more than {} GiB to hold ready: \
         lower --keys, --members, --value-size or --pipeline",
        MAX_BYTES >> 30
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;
    use std::iter;

    use skerry_protocol::Slot;
    use skerry_protocol::resp::{ReplyScanner, Value};

    use super::*;

    fn keyspace(keys: u32, owners: Option<&[usize]>) -> Keyspace {
        Keyspace::divide(b"k000000".to_vec(), keys, owners)
    }

    fn renderer(keyspace: &Keyspace, members: usize) -> Renderer<'_> {
        let (preload, commands) = (Vec::new(), Vec::new());
        let workload = Workload { name: "", family: "", keys: 0, members, preload, commands };
        Renderer::new(keyspace, &workload, 32, 1)
    }

    /// The words of each request in one turn of the ring.
    fn requests(ring: &Ring) -> Vec<Vec<String>> {
        let mut requests = Vec::new();
        for mut pipeline in iter::from_fn(|| ring.next_unsent()) {
            for _ in 0..pipeline.replies {
                let len = ReplyScanner::default().scan(pipeline.bytes).unwrap().unwrap();
                let request = Value::decode(pipeline.bytes.split_off(..len).unwrap()).unwrap();
                let words = request.as_array().unwrap().iter();
                requests.push(words.map(|word| word.as_str().unwrap().to_owned()).collect());
            }
            assert!(pipeline.bytes.is_empty());
        }
        requests
    }

    #[test]
    fn a_mix_names_every_key_equally_often_and_keeps_its_proportions() {
        let commands = ["GET {key}", "GET {key}", "GET {key}", "SET {key} {value}"];
        let commands = commands.map(|text| text.parse().unwrap());
        let requests = requests(&renderer(&keyspace(1024, None), 1).mix(&commands, 16).unwrap()[0]);

        let mut uses = HashMap::new();
        requests.iter().for_each(|words| *uses.entry(&words[1]).or_insert(0) += 1);
        assert_eq!(uses.len(), 1024);
        assert!(uses.values().all(|&count| count == requests.len() / 1024));
        let writes = requests.iter().filter(|words| words[0] == "SET").count();
        assert!((0.24..0.26).contains(&(writes as f64 / requests.len() as f64)), "{writes}");
    }

    #[test]
    fn a_master_gets_only_its_own_keys_and_a_request_stays_in_one_slot() {
        let owners: Vec<_> = (0..Slot::COUNT).map(|slot| slot % 3).collect();
        let keyspace = keyspace(40_000, Some(&owners));
        let rings = renderer(&keyspace, 1).sweep(&"MGET {key} {key}".parse().unwrap(), 7).unwrap();
        assert_eq!(rings.len(), 3);
        for (master, requests) in rings.iter().map(requests).enumerate() {
            assert!(requests.iter().any(|words| words[1] != words[2]));
            for words in requests {
                let slot = Slot::of(words[1].as_bytes());
                assert_eq!((owners[slot.index()], Slot::of(words[2].as_bytes())), (master, slot));
            }
        }
    }

    #[test]
    fn a_sweep_visits_each_key_once_or_each_member_once() {
        let keyspace = keyspace(2, None);
        let sweep = |text: &str| -> Vec<String> {
            let rings = renderer(&keyspace, 2).sweep(&text.parse().unwrap(), 3).unwrap();
            requests(&rings[0]).iter().map(|words| words[1..].join(" ")).collect()
        };
        assert_eq!(sweep("DEL {key}"), ["k000000", "k000001"]);
        assert_eq!(
            sweep("SADD {key} {member}"),
            ["k000000 m00000000", "k000001 m00000000", "k000000 m00000001", "k000001 m00000001"]
        );
    }

    #[test]
    fn the_steps_of_a_transaction_share_a_tag() {
        let steps = ["DECR {tag}:a", "INCR {tag}:b"].map(|text| text.parse().unwrap());
        let rings = renderer(&keyspace(2, None), 1).sweep(&Template::transaction(&steps), 3);
        let sent = Vec::from_iter(requests(&rings.unwrap()[0]).iter().map(|it| it.join(" ")));
        assert_eq!(sent[4..], ["MULTI", "DECR {k000001}:a", "INCR {k000001}:b", "EXEC"]);
    }

    #[test]
    fn a_run_too_large_for_memory_is_refused() {
        let command = "SADD {key} {member}".parse().unwrap();
        let error = renderer(&keyspace(1000, None), 100_000_000).mix(&[command], 1).err().unwrap();
        assert!(error.to_string().contains("lower --keys"), "{error}");
    }
}
