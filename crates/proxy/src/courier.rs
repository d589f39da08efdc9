//! Takes a client's round to the shards, wave by wave, until each request has its reply.

use std::io;

use futures_util::FutureExt;
use skerry_engine::{Sender, cacheable_keys};
use skerry_protocol::Slot;
use skerry_protocol::command::{Command, CommandId, ConnectionCommand, resolve};
use skerry_protocol::resp::{Args, OwnedArgs, Reply};
use tokio::time::{Instant, timeout};

use crate::client::Client;
use crate::link::{Lane, Queue};
use crate::round::{Failure, MAX_REQUESTS, Outcome};
use crate::scripts;
use crate::settings::ReadFrom;

/// A client whose requests or replies are this long on average is moving large values.
const BULKY_LEN: usize = 32 << 10;

/// A request or a transaction that the proxy has made up, on a client's behalf.
#[derive(Default)]
pub(crate) struct Parcel {
    slot: Option<Slot>,
    bytes: Vec<u8>,
    requests: usize,
    writes: bool,
    selects: bool,
    scripts: Vec<scripts::Digest>,
    /// The keys that the node is to tell of when they next change.
    pub(crate) tracked: Vec<Vec<u8>>,
}

/// Which link of which node a round's requests take.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Way {
    Master,
    /// A replica, if the client has asked for that.
    AnyCopy,
    Messages,
}

impl Way {
    pub(crate) fn for_reads(suit_replica: bool) -> Way {
        if suit_replica { Way::AnyCopy } else { Way::Master }
    }
}

/// What a round's requests are.
#[derive(Clone, Copy)]
enum Load<'a> {
    /// The next ones of the client's batch.
    Batch,
    Parcels(&'a [Parcel]),
}

impl Client {
    /// Plays the round that has been gathered, and passes the replies on as they come.
    #[inline]
    pub(crate) async fn forward(&mut self, way: Way) -> io::Result<()> {
        let mut dropped = self.manner.is_silent.then(Vec::new);
        self.play(Load::Batch, way, dropped.as_mut()).await
    }

    pub(crate) fn parcel(&self, slot: Option<Slot>, args: Args<'_>) -> Parcel {
        let mut parcel = Parcel { slot, ..Parcel::default() };
        self.pack(&mut parcel, args);
        parcel
    }

    pub(crate) fn parcel_of(&self, slot: Option<Slot>, words: &[impl AsRef<[u8]>]) -> Parcel {
        self.parcel(slot, OwnedArgs::new(words).args())
    }

    /// Its one reply is that of `EXEC`.
    pub(crate) fn transaction<'a>(
        &self,
        slot: Option<Slot>,
        requests: impl IntoIterator<Item = Args<'a>>,
    ) -> Parcel {
        let mut parcel = self.parcel_of(slot, &["MULTI"]);
        requests.into_iter().for_each(|args| self.pack(&mut parcel, args));
        self.pack(&mut parcel, OwnedArgs::new(&["EXEC"]).args());
        parcel
    }

    fn pack(&self, parcel: &mut Parcel, args: Args<'_>) {
        let command = resolve(args).expect("only valid requests are passed on");
        self.take_note(command, args);
        parcel.bytes.extend_from_slice(args.resp());
        parcel.requests += 1;
        parcel.writes |= command.may_write();
        parcel.selects |= command.id == CommandId::Connection(ConnectionCommand::Select);
        if let CommandId::Script(command) = command.id {
            parcel.scripts.extend(scripts::named_by(command, args));
        }
        if self.manner.is_tracked {
            parcel.tracked.extend(cacheable_keys(command, args).map(<[u8]>::to_vec));
        }
    }

    /// Returns the parcels' replies, end to end. No two parcels may be about one key.
    pub(crate) async fn exchange(&mut self, parcels: &[Parcel]) -> io::Result<Vec<u8>> {
        self.exchange_by(Way::Master, parcels).await
    }

    pub(crate) async fn exchange_by(
        &mut self,
        way: Way,
        parcels: &[Parcel],
    ) -> io::Result<Vec<u8>> {
        let mut replies = Reply::default();
        for parcels in parcels.chunks(MAX_REQUESTS) {
            for Parcel { slot, writes, bytes, .. } in parcels {
                self.mailbox.round.borrow_mut().push(*slot, *writes, bytes.len());
            }
            self.play(Load::Parcels(parcels), way, Some(&mut replies.bytes)).await?;
            if replies.bytes.len() > self.proxy.settings.reply_limit() {
                replies = Reply::default();
                replies.error(self.proxy.meters.count(Failure::ReplyTooLarge).to_string());
                break;
            }
        }
        Ok(replies.bytes)
    }

    /// The replies go to the client, unless they are to be `kept`.
    #[inline]
    async fn play(
        &mut self,
        load: Load<'_>,
        way: Way,
        mut kept: Option<&mut Vec<u8>>,
    ) -> io::Result<()> {
        let (mut deadline, timed) = (None, self.proxy.meters.latency.start());
        while !self.mailbox.round.borrow().is_finished() {
            if let Some(pause) = self.pace.pause {
                self.offer_replies()?;
                let _ = timeout(pause, self.proxy.rerouted.notified()).await;
            }
            let started = Instant::now();
            self.start_wave(load, way);
            while !self.mailbox.round.borrow().is_wave_over() {
                self.mailbox.bell.notified().await;
                if !self.mailbox.round.borrow().is_wave_over() {
                    self.collect(kept.as_deref_mut());
                    self.offer_replies()?;
                }
            }
            {
                let mut round = self.mailbox.round.borrow_mut();
                if round.is_set_back() {
                    let limit = started + self.proxy.settings.shard_timeout.0;
                    self.overdue |= Instant::now() >= *deadline.get_or_insert(limit);
                }
                let wave = round.end_wave(self.overdue);
                self.proxy.meters.count_wave(&wave);
                self.pace.learn(wave);
            }
            self.collect(kept.as_deref_mut());
            if kept.is_none() && self.wire.is_full() {
                self.flush().await?;
            }
        }
        self.mailbox.round.borrow_mut().clear();
        self.proxy.meters.latency.stop(timed);
        Ok(())
    }

    /// Sends what the socket takes at once. Others may be waiting in line behind this client.
    fn offer_replies(&mut self) -> io::Result<()> {
        self.flush().now_or_never().unwrap_or(Ok(()))
    }

    #[inline]
    fn collect(&mut self, kept: Option<&mut Vec<u8>>) {
        self.mailbox.round.borrow_mut().take_ready(kept.unwrap_or(&mut self.wire.reply.bytes));
    }

    #[inline]
    fn start_wave(&self, load: Load<'_>, way: Way) {
        let (router, mut round) = (self.proxy.router.borrow(), self.mailbox.round.borrow_mut());
        let bulky = round.mean_request_len().max(self.pace.mean_reply_len) >= BULKY_LEN;
        let lane = match way {
            Way::Messages => Lane::Messages,
            _ => Lane::Requests { protocol: self.wire.reply.protocol, bulky },
        };
        // Only a master tells of changes to keys, and after any setback it is the one to ask.
        let may_be_stale = (way, self.read_from) == (Way::AnyCopy, ReadFrom::Replica)
            && !self.manner.is_tracked
            && self.pace.pause.is_none();
        let stale_sender =
            may_be_stale.then(|| Sender { accepts_stale: true, ..self.sender.clone() });
        round.start_wave(self.pace.window, |index, slot| {
            let replica = || router.replica(slot, self.id.number)?.link(lane).open();
            let (mut queue, sender) =
                match stale_sender.as_ref().and_then(|it| Some((replica()?, it))) {
                    Some(found) => found,
                    None => {
                        let queue = router.master(slot).and_then(|master| master.link(lane).open());
                        (queue.ok_or(Outcome::Unsent)?, &self.sender)
                    }
                };
            queue.speak_for(sender);
            match load {
                Load::Batch => {
                    let (batch, at) = (&self.wire.batch, self.next + index);
                    let (command, args) = (batch.command(at), batch.requests.get(at));
                    self.prepare(&mut queue, command.expect("it was runnable"), args);
                    queue.send(args.resp(), 0, &self.mailbox, index);
                }
                Load::Parcels(parcels) => self.send_parcel(&mut queue, &parcels[index], index),
            }
            Ok(())
        });
    }

    #[inline]
    fn prepare(&self, queue: &mut Queue, command: &Command, args: Args<'_>) {
        if let CommandId::Script(command) = command.id {
            let scripts = self.proxy.scripts.borrow();
            scripts::named_by(command, args).for_each(|digest| queue.supply(&digest, &scripts));
        }
        if self.manner.is_tracked {
            queue.track(cacheable_keys(command, args));
        }
    }

    fn send_parcel(&self, queue: &mut Queue, parcel: &Parcel, index: usize) {
        let scripts = self.proxy.scripts.borrow();
        parcel.scripts.iter().for_each(|digest| queue.supply(digest, &scripts));
        queue.track(parcel.tracked.iter().map(Vec::as_slice));
        queue.send(&parcel.bytes, parcel.requests - 1, &self.mailbox, index);
        if parcel.selects {
            queue.forget_sender();
        }
    }
}
