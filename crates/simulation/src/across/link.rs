//! A connection to a master: both of its ends, and the network between them.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use skerry_engine::across::{Response, TxId};
use skerry_engine::{Batch, Bell, ClientId, ClientKind, Flow, Notice, Sender};
use skerry_protocol::resp::{Reply, content, elements, encode_request, replies};
use skerry_proxy::across::{Answer, Coordinator};
use skerry_store::{Layout, Time};
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep, sleep_until};

use super::engines::{self, NoProcess};
use super::master::Master;
use super::sabotage::{self, Sabotage};
use super::world::World;
use crate::env::ms;

pub(super) struct Link {
    pub(super) master: Rc<Master>,
    world: Rc<World>,
    /// Whose it is.
    name: String,
    requests: Pipe,
    replies: Pipe,
    unanswered: RefCell<VecDeque<Question>>,
    /// Whose requests the master takes them for.
    sender: RefCell<Sender>,
    is_open: Cell<bool>,
}

struct Question {
    request: Vec<u8>,
    answer: oneshot::Sender<Answer>,
}

/// One direction. What it delivers is in order, and `None` is its end.
#[derive(Default)]
struct Pipe {
    in_flight: RefCell<VecDeque<(Instant, Option<Vec<u8>>)>>,
    is_broken: Cell<bool>,
    arrival: Notify,
}

pub(super) fn request(words: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut request = Vec::new();
    encode_request(&mut request, words);
    request
}

pub(super) fn word(request: &[u8], index: usize) -> &[u8] {
    elements(request).nth(index).and_then(content).unwrap_or_default()
}

impl Link {
    /// With a `coordinator` to tell of grants, it is a proxy's.
    pub(super) fn open(
        world: &Rc<World>,
        name: String,
        master: &Rc<Master>,
        coordinator: Option<Rc<Coordinator>>,
    ) -> Rc<Link> {
        let link = Rc::new(Link {
            master: master.clone(),
            world: world.clone(),
            name,
            requests: Pipe::default(),
            replies: Pipe::default(),
            unanswered: RefCell::default(),
            sender: RefCell::default(),
            is_open: Cell::new(true),
        });
        if coordinator.is_some() {
            link.beat();
        }
        world.spawn(link.clone().serve());
        world.spawn(link.clone().listen(coordinator));
        link
    }

    pub(super) fn is_open(&self) -> bool {
        self.is_open.get()
    }

    pub(super) fn ask(&self, sender: &Sender, request: &[u8]) -> oneshot::Receiver<Answer> {
        if self.sender.replace(sender.clone()) != *sender {
            self.send(sender.request().args().resp().to_vec());
        }
        self.send(sabotage::tamper_with_request(&self.world, request))
    }

    pub(super) fn beat(&self) {
        self.send(request(&["SKERRY.PROXY"]));
    }

    fn send(&self, request: Vec<u8>) -> oneshot::Receiver<Answer> {
        let (answer, asked) = oneshot::channel();
        self.requests.send(self.world.delay(), Some(request.clone()));
        self.unanswered.borrow_mut().push_back(Question { request, answer });
        asked
    }

    /// The asker hangs up. The master gets what is on its way first.
    pub(super) fn close(&self) {
        self.requests.send(self.world.delay(), None);
        self.is_open.set(false);
        for Question { request, .. } in self.unanswered.take() {
            if word(&request, 0) == b"SKERRY.COMMIT" && !word(&request, 6).is_empty() {
                self.world.reach("a lost reply to a decision");
            }
        }
    }

    /// Only some of what is on its way arrives. The master may never learn that it is over.
    pub(super) fn cut(&self, is_silent: bool) {
        self.requests.sever(&self.world, is_silent);
        self.replies.sever(&self.world, false);
    }

    /// Holds up the requests that are on their way, and those behind them.
    pub(super) fn stall(&self, until: Instant) {
        self.requests.in_flight.borrow_mut().iter_mut().for_each(|(due, _)| *due = until.max(*due));
    }

    /// The asker's end.
    async fn listen(self: Rc<Link>, coordinator: Option<Rc<Coordinator>>) {
        while let Some(bytes) = self.replies.receive().await.filter(|_| self.is_open()) {
            for reply in replies(&bytes) {
                match granted_by(reply) {
                    Some(id) => coordinator.iter().for_each(|it| it.hear_of_grant(id)),
                    None => self.answer(reply),
                }
            }
        }
        self.close();
    }

    fn answer(&self, reply: &[u8]) {
        let question = self.unanswered.borrow_mut().pop_front();
        let Question { request, answer } = question.expect("a reply has a request");
        let reply = sabotage::tamper_with_reply(&self.world, &request, reply);
        let situation = match (word(&request, 0), Response::read(reply)) {
            (_, Response::Queued) => Some("a wait for a lock"),
            (_, Response::Touched) => Some("a touched watch"),
            (_, Response::Strayed) => Some("a script that strays"),
            (b"SKERRY.LOCK", Response::Taken) if word(&request, 6) == b"MORE" => {
                Some("a script that finds a further slot taken")
            }
            (b"SKERRY.COMMIT", Response::Refused) => Some("a commit that has lost its lock"),
            (b"GET" | b"INCRBY", Response::Refused) => Some("a refused plain command"),
            _ => None,
        };
        situation.inspect(|it| self.world.reach(it));
        _ = answer.send(Answer::Reply(reply.to_vec()));
    }

    /// The master's end.
    async fn serve(self: Rc<Link>) {
        let (master, bell) = (&self.master, Arc::<Bell>::default());
        let client =
            engines::connect(&mut master.engine.borrow_mut(), ClientKind::Normal, bell.clone());
        tokio::select! {
            biased;
            () = master.deposed() => {}
            _ = self.converse(client, &bell) => master.engine.borrow_mut().disconnect(client),
        }
        // A machine that has died closes nothing.
        if !master.is_deposed() || self.world.one_in(2) {
            self.replies.sever(&self.world, false);
        }
    }

    async fn converse(&self, client: ClientId, bell: &Bell) -> Option<()> {
        let (mut batch, mut reply) = (Batch::new(Layout::BySlot), Reply::default());
        let (master, mut flow) = (&self.master, Flow::Continue);
        loop {
            let wait = match flow {
                Flow::Block(until) if until != Time::NEVER => {
                    let now = master.engine.borrow().services.now();
                    Some(ms((until.0 - now.0).max(1) as u64))
                }
                _ => None,
            };
            if flow != Flow::Continue || batch.is_empty() && batch.requests.buffered() == 0 {
                tokio::select! {
                    biased;
                    () = bell.rung() => {}
                    heard = self.hear(&mut batch, bell) => heard?,
                    () = async { sleep(wait.unwrap()).await }, if wait.is_some() => {}
                }
            }
            batch.fill().unwrap();
            flow = self.execute(client, &mut batch, &mut reply);
            if !reply.bytes.is_empty() {
                if !self.world.is(Sabotage::AnswerUncommitted) {
                    tokio::select! {
                        biased;
                        committed = master.commit() => committed?,
                        () = async { while self.hear(&mut batch, bell).await.is_some() {} } => {
                            master.commit().await?;
                        }
                    }
                }
                self.replies.send(self.world.delay(), Some(std::mem::take(&mut reply.bytes)));
            }
        }
    }

    /// Waits for requests, and takes all that have come.
    async fn hear(&self, batch: &mut Batch, bell: &Bell) -> Option<()> {
        let first = self.requests.receive().await?;
        let rest = std::iter::from_fn(|| self.requests.take_due()).flatten();
        batch.requests.buffer().extend(first.into_iter().chain(rest));
        bell.note_input();
        Some(())
    }

    fn execute(&self, client: ClientId, batch: &mut Batch, reply: &mut Reply) -> Flow {
        let (world, master) = (&self.world, &self.master);
        let is_traced = world.report.borrow().trace.is_some();
        let asked = Vec::from_iter(
            batch.requests.iter().filter(|_| is_traced).map(|it| describe(it.resp())),
        );
        let engine = &mut *master.engine.borrow_mut();
        let flow = engine.run(client, batch, reply, &mut NoProcess);
        engine.db.effects.drain(|effects| master.append(effects));

        let answers = replies(&reply.bytes).filter(|it| granted_by(it).is_none());
        for (request, reply) in asked.iter().zip(answers) {
            let line = reply.split(|&byte| byte == b'\r').next().unwrap().escape_ascii();
            world.note(format_args!("{} > {}: {request} => {line}", self.name, master.shard));
        }
        if matches!(flow, Flow::Block(_)) {
            world.reach("a plain command that waits");
        }
        flow
    }
}

fn granted_by(reply: &[u8]) -> Option<TxId> {
    match Notice::read(Some(reply).filter(|it| it.starts_with(b">"))?) {
        Some(Notice::Granted(id)) => Some(id),
        notice => panic!("nobody has asked for {notice:?}"),
    }
}

/// The command, and its key or its transaction.
fn describe(request: &[u8]) -> String {
    let (name, subject) = (word(request, 0).escape_ascii(), word(request, 1));
    match subject.try_into() {
        Ok(id) if word(request, 0).starts_with(b"SKERRY.") => {
            format!("{name} #{}", u128::from_be_bytes(id))
        }
        _ => format!("{name} {}", subject.escape_ascii()),
    }
}

impl Pipe {
    fn send(&self, delay: Duration, bytes: Option<Vec<u8>>) {
        if !self.is_broken.replace(self.is_broken.get() || bytes.is_none()) {
            self.in_flight.borrow_mut().push_back((Instant::now() + delay, bytes));
            self.arrival.notify_one();
        }
    }

    fn sever(&self, world: &World, is_silent: bool) {
        if !self.is_broken.get() {
            let kept = world.below(self.in_flight.borrow().len() + 1);
            self.in_flight.borrow_mut().truncate(kept);
            if !is_silent {
                self.send(world.delay(), None);
            }
            self.is_broken.set(true);
        }
    }

    async fn receive(&self) -> Option<Vec<u8>> {
        loop {
            let due = self.in_flight.borrow().front().map(|&(due, _)| due);
            match due {
                Some(due) if due > Instant::now() => sleep_until(due).await,
                Some(_) => return self.take_due(),
                None => self.arrival.notified().await,
            }
        }
    }

    /// The end stays where it is.
    fn take_due(&self) -> Option<Vec<u8>> {
        let is_due =
            |(due, bytes): &mut (Instant, Option<_>)| *due <= Instant::now() && bytes.is_some();
        self.in_flight.borrow_mut().pop_front_if(is_due)?.1
    }
}
