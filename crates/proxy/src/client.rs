//! One client's connection: read a batch, see each request done in order, and write the replies.

use std::cell::RefCell;
use std::io;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use skerry_engine::{Batch, ClientId, ClientKind, Desk, Manner, Sender, cacheable_keys};
use skerry_net::process::hang_up;
use skerry_net::trust::Arrival;
use skerry_protocol::Side;
use skerry_protocol::command::{Command, CommandId};
use skerry_protocol::resp::Args;
use skerry_store::Time;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::courier::Way;
use crate::host::Visit;
use crate::jobs::Watch;
use crate::link::Mailbox;
use crate::pace::Pace;
use crate::proxy::Proxy;
use crate::round::Round;
use crate::screening::{Screening, Step};
use crate::settings::ReadFrom;
use crate::wire::{Event, FLUSH_BYTES, Wire};

/// How long a client that is being hung up on has to take its last replies.
const FAREWELL: Duration = Duration::from_secs(10);

pub(crate) struct Client {
    pub(crate) proxy: Rc<Proxy>,
    pub(crate) id: ClientId,
    side: Side,
    pub(crate) wire: Wire,
    /// The index in the batch of the first request that is still to be done.
    pub(crate) next: usize,
    /// How the requests that are under way are being passed on, and as whose.
    pub(crate) manner: Manner,
    pub(crate) sender: Sender,
    pub(crate) mailbox: Rc<Mailbox>,
    pub(crate) pace: Pace,
    /// A request has waited out `shard-timeout`, and so have those pipelined behind it. Each of
    /// them gets one try.
    pub(crate) overdue: bool,
    pub(crate) read_from: ReadFrom,
    pub(crate) watch: Option<Watch>,
    _registration: Registration,
}

/// Takes a client off the front's books when it is dropped.
struct Registration(Rc<Proxy>, ClientId);

impl Client {
    pub(crate) fn new(proxy: Rc<Proxy>, arrival: Arrival, side: Side) -> Client {
        let Arrival { stream, peer, local, is_member, input } = arrival;
        let mut wire = Wire::new(stream, &proxy.settings);
        wire.set_anonymous(!is_member && proxy.access.welcome().is_anonymous(), &proxy.settings);
        wire.traffic[0] = input.len() as u64;
        wire.batch.requests.buffer().extend(input);
        let id =
            proxy.front.borrow_mut().connect(ClientKind::Normal, [peer, local], wire.bell.clone());
        if is_member {
            proxy.front.borrow_mut().admit_member(id);
        }
        let round = RefCell::new(Round::new(proxy.settings.reply_limit()));
        Client {
            id,
            side,
            wire,
            next: 0,
            manner: Manner::default(),
            sender: Sender::default(),
            mailbox: Rc::new(Mailbox { round, bell: Notify::new() }),
            pace: Pace::default(),
            overdue: false,
            read_from: proxy.settings.read_from,
            watch: None,
            _registration: Registration(proxy.clone(), id),
            proxy,
        }
    }

    pub(crate) async fn serve(mut self) -> io::Result<()> {
        while self.await_work().await? && self.take_step().await? {
            if self.wire.is_full() {
                self.flush().await?;
                tokio::task::yield_now().await;
            }
        }
        let mut wire = { self }.wire;
        timeout(FAREWELL, wire.flush(|| true)).await??;
        hang_up(wire.stream).await
    }

    /// Waits until there is a request or mail. Returns `false` if there will be no more.
    #[inline]
    async fn await_work(&mut self) -> io::Result<bool> {
        if self.next == self.wire.batch.len() {
            self.wire.batch.consume(std::mem::take(&mut self.next));
            // Answered input is reclaimed only here, where no parsed request points into it.
            self.wire.batch.requests.buffer();
        }
        loop {
            if let Err(error) = self.wire.batch.fill() {
                self.wire.reply.error(error.to_string());
                return Ok(false);
            }
            if !self.wire.batch.is_empty() {
                return Ok(true);
            }
            self.flush().await?;
            if self.wire.batch.requests.buffered() == 0 {
                self.overdue = false;
                self.wire.reply.bytes.shrink_to(FLUSH_BYTES);
                self.mailbox.round.borrow_mut().shrink_to(FLUSH_BYTES);
            } else if self.wire.batch.fill().is_err() || !self.wire.batch.is_empty() {
                // They came during the flush.
                continue;
            }
            match self.wire.wait().await? {
                Event::Input => {}
                event => return Ok(event == Event::Bell),
            }
        }
    }

    /// Returns `false` if the connection is to end.
    #[inline]
    async fn take_step(&mut self) -> io::Result<bool> {
        match self.screen() {
            Step::Round { count, suits_replica } => {
                self.forward(Way::for_reads(suits_replica)).await?;
                self.next += count;
            }
            Step::Answered { count, has_reset } => {
                self.next += count;
                if has_reset {
                    self.read_from = self.proxy.settings.read_from;
                }
                Box::pin(self.confirm_interests()).await?;
            }
            Step::Job(job, command, request) => {
                self.next += 1;
                let is_silent = self.manner.is_silent;
                let reply = Box::pin(self.perform(job, command, request.args())).await?;
                self.add_replies(reply, is_silent);
            }
            Step::Series(command, requests) => {
                self.next += requests.len();
                Box::pin(self.perform_series(command, &requests)).await?;
            }
            Step::Held(until) => Box::pin(self.await_bell(until)).await?,
            Step::Close => return Ok(false),
        }
        Ok(true)
    }

    pub(crate) fn add_replies(&mut self, mut replies: Vec<u8>, is_silent: bool) {
        match &mut self.wire.reply.bytes {
            _ if is_silent => {}
            bytes if bytes.is_empty() => *bytes = replies,
            bytes => bytes.append(&mut replies),
        }
    }

    #[inline]
    fn screen(&mut self) -> Step {
        let (proxy, mailbox, first) = (self.proxy.clone(), self.mailbox.clone(), self.next);
        let (is_unsharded, window) = (self.proxy.router.borrow().is_unsharded, self.pace.window);
        let (author, wants_replica) =
            (self.proxy.first_author + self.id.number, self.read_from == ReadFrom::Replica);
        let (step, passing, is_watching) = self.at_desk(|desk, batch| {
            desk.resume();
            let passing = (desk.manner(), desk.sender(author));
            let step = Screening {
                desk,
                batch,
                is_unsharded,
                scripts: &proxy.scripts.borrow(),
                at: first,
                window,
            }
            .step(&mut mailbox.round.borrow_mut(), wants_replica);
            (step, passing, desk.watched().len() > 0)
        });
        (self.manner, self.sender) = passing;
        if !is_watching {
            self.watch = None;
        }
        if let Step::Round { count, .. } = step {
            for index in first..first + count {
                let command = self.wire.batch.command(index).expect("it was runnable");
                self.take_note(command, self.wire.batch.requests.get(index));
            }
        }
        step
    }

    #[inline]
    pub(crate) fn at_desk<R>(&mut self, work: impl FnOnce(&mut Desk<'_>, &Batch) -> R) -> R {
        let Wire { batch, reply, traffic, .. } = &mut self.wire;
        let mut host = Visit { proxy: &self.proxy, side: self.side };
        let input = (&batch.requests, std::mem::take(traffic));
        let mut front = self.proxy.front.borrow_mut();
        let work = |desk: &mut Desk<'_>| (work(desk, batch), desk.is_anonymous());
        let (result, is_anonymous) = front.at_desk(self.id, input, reply, &mut host, work);
        self.wire.set_anonymous(is_anonymous, &self.proxy.settings);
        result
    }

    /// Remembers what the proxy must of a request that is about to be sent.
    #[inline]
    pub(crate) fn take_note(&self, command: &Command, args: Args<'_>) {
        if let CommandId::Script(command) = command.id {
            self.proxy.scripts.borrow_mut().learn(command, args);
        }
        if self.manner.is_tracked {
            let services = &mut self.proxy.front.borrow_mut().services;
            cacheable_keys(command, args).for_each(|key| services.remember_reader(self.id, key));
        }
    }

    #[inline]
    pub(crate) async fn flush(&mut self) -> io::Result<()> {
        self.wire.flush(|| self.proxy.front.borrow().services.clients.is_alive(self.id)).await
    }

    /// Waits for the bell or the deadline, while input piles up. Fails if the client leaves.
    pub(crate) async fn await_bell(&mut self, deadline: Time) -> io::Result<()> {
        let millis = deadline.0.saturating_sub(self.proxy.front.borrow().services.now().0);
        let mut time_up = pin!(sleep(Duration::from_millis(millis.max(0) as u64)));
        loop {
            tokio::select! {
                biased;
                event = self.wire.wait() => match event? {
                    Event::Input => {}
                    Event::Bell => return Ok(()),
                    Event::End => return Err(io::ErrorKind::UnexpectedEof.into()),
                },
                () = &mut time_up => return Ok(()),
            }
        }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let Registration(proxy, client) = self;
        proxy.front.borrow_mut().disconnect(*client);
        proxy.pass_on_interests();
    }
}
