//! A client's requests, as a transaction across shards.

use std::io;
use std::rc::Rc;

use ahash::HashSet;
use skerry_engine::parse::count;
use skerry_engine::{MIN_REPLY_LEN, Sender, aborted, cacheable_keys};
use skerry_protocol::command::{Command, CommandId, ScriptCommand, resolve};
use skerry_protocol::resp::{Args, OwnedArgs, content, replies};
use skerry_protocol::{CommandError, Slot};
use tokio::sync::oneshot;

use super::{Answer, is_error};
use crate::across::{self, Routes, Setback, Shards, Transaction};
use crate::client::Client;
use crate::job::Job;
use crate::link::Lane;
use crate::merge::error;
use crate::proxy::Proxy;
use crate::round::{Failure, Wave};
use crate::scripts::{self, Digest};

const ADVICE: &str =
    "Nothing was done. Keys with the same hash tag, as in {user:1}:cart, stay together";

/// What a client has asked for.
pub(super) enum Errand<'a> {
    /// With the keys to be told of, in case it has to wait for them.
    Request(Args<'a>, &'a [Vec<u8>]),
    /// With the slot of each watched key.
    Exec(&'a [Args<'a>], &'a [Slot]),
    Series(&'a [Args<'a>]),
}

impl Client {
    pub(super) async fn across(&mut self, errand: Errand<'_>) -> Answer {
        let (mut reply, is_exec) = (self.blank(), matches!(errand, Errand::Exec(..)));
        match self.transact(&errand).await? {
            Ok(mut replies) if !is_exec => return Ok(replies.remove(0)),
            Ok(replies) => {
                reply.array(replies.len());
                replies.iter().for_each(|it| reply.bytes.extend_from_slice(it));
            }
            Err(Setback::Touched) => reply.null_array(),
            Err(setback) => reply.error(self.explain(setback, is_exec).as_str()),
        }
        Ok(reply.bytes)
    }

    /// Pipelined requests share one transaction, and so its round trips. That no other client gets
    /// between them is something that they could have met with anyway.
    pub(crate) async fn perform_series(
        &mut self,
        command: &'static Command,
        requests: &[OwnedArgs],
    ) -> io::Result<()> {
        let requests = Vec::from_iter(requests.iter().map(OwnedArgs::args));
        let is_silent = self.manner.is_silent;
        if requests.len() > 1
            && let Some(replies) = self.run_together(command, &requests).await?
        {
            self.pace.learn(Wave {
                requests: requests.len(),
                reply_bytes: replies.len(),
                ..Wave::default()
            });
            self.add_replies(replies, is_silent);
            return Ok(());
        }
        for args in requests {
            let reply = self.perform(Job::Across, command, args).await?;
            self.pace.learn(Wave { requests: 1, reply_bytes: reply.len(), ..Wave::default() });
            self.add_replies(reply, is_silent);
            if self.wire.is_full() {
                self.flush().await?;
            }
        }
        Ok(())
    }

    /// `None` if nothing has been done, and each alone may fare better.
    async fn run_together(
        &mut self,
        command: &Command,
        requests: &[Args<'_>],
    ) -> io::Result<Option<Vec<u8>>> {
        use Setback::{OutcomeUnknown, ReplyLost, ReplyTooLarge};

        if !self.proxy.router.borrow().has_shards() {
            return Ok(None);
        }
        Ok(match self.transact(&Errand::Series(requests)).await? {
            // Past that length a shard may have left out values, which it would not from each alone.
            Ok(replies) => {
                Some(replies.concat()).filter(|it| command.may_write() || it.len() < MIN_REPLY_LEN)
            }
            Err(setback @ (OutcomeUnknown | ReplyLost | ReplyTooLarge)) if command.may_write() => {
                Some(error(self.explain(setback, false)).repeat(requests.len()))
            }
            Err(_) => None,
        })
    }

    async fn transact(&mut self, errand: &Errand<'_>) -> io::Result<Result<Vec<Vec<u8>>, Setback>> {
        let (requests, awaited, watched) = match errand {
            Errand::Series(requests) => (*requests, &[][..], &[][..]),
            Errand::Request(args, awaited) => (std::slice::from_ref(args), *awaited, &[][..]),
            Errand::Exec(requests, watched) => (*requests, &[][..], *watched),
        };
        let (mut texts, mut tracked) =
            (Vec::new(), Vec::from_iter(awaited.iter().map(Vec::as_slice)));
        let mut spelt = HashSet::default();
        for &args in requests {
            let command = resolve(args).expect("only valid requests are passed on");
            self.take_note(command, args);
            tracked.extend(cacheable_keys(command, args).filter(|_| self.manner.is_tracked));
            texts.push(match command.id {
                CommandId::Script(command) => self.with_text(command, args, &mut spelt).await?,
                _ => None,
            });
        }
        let requests = requests
            .iter()
            .zip(&texts)
            .map(|(&it, text)| text.as_ref().map_or(it, OwnedArgs::args));
        let transaction = Transaction {
            requests: &Vec::from_iter(requests),
            may_block: matches!(errand, Errand::Request(..)),
            protocol: self.wire.reply.protocol,
            sender: &self.sender,
            watched,
            tracked: &tracked,
            is_overdue: self.overdue,
        };
        let timed = self.proxy.meters.latency.start();
        let outcome = self.proxy.coordinator.transact(&*self.proxy, transaction).await;
        self.proxy.meters.latency.stop(timed);
        self.proxy.meters.transactions.update(|count| count + 1);
        self.overdue |= outcome == Err(Setback::TimedOut);
        Ok(outcome)
    }

    fn explain(&self, setback: Setback, is_exec: bool) -> CommandError {
        let settings = &self.proxy.settings;
        let count = |failure| CommandError::from(self.proxy.meters.count(failure).to_string());
        let cause = match setback {
            Setback::TimedOut => return count(Failure::TimedOut),
            Setback::OutcomeUnknown => return count(Failure::OutcomeUnknown),
            Setback::ReplyLost => return count(Failure::ReplyLost),
            Setback::ReplyTooLarge => return count(Failure::ReplyTooLarge),
            Setback::Touched => unreachable!("that is no error"),
            Setback::Refused(error) => {
                String::from_utf8_lossy(content(&error).unwrap_or_default()).into()
            }
            Setback::TooLarge => format!(
                "ERR the keys are on different shards, and their values are over the {} bytes of \
                 cross-shard-fetch-limit. {ADVICE}",
                settings.cross_shard_fetch_limit.0
            ),
            Setback::TooMuchWork => format!(
                "ERR the keys are on different shards, and the writes or the replies are larger \
                 than client-query-buffer-limit or client-reply-buffer-limit allows. {ADVICE}"
            ),
            Setback::TooSlow => format!(
                "ERR the keys are on different shards, and the work ran for longer than \
                 shard-timeout. {ADVICE}"
            ),
        };
        if is_exec { aborted(&cause.into()) } else { cause.into() }
    }

    /// A call by digest as one by text, which any engine can run. With no such script, it is given
    /// a digest that none has. The engine then knows the text, so each is `spelt` only once.
    async fn with_text(
        &mut self,
        command: ScriptCommand,
        args: Args<'_>,
        spelt: &mut HashSet<Digest>,
    ) -> io::Result<Option<OwnedArgs>> {
        let name: &[u8] = match command {
            ScriptCommand::EvalSha => b"EVAL",
            ScriptCommand::EvalShaRo => b"EVAL_RO",
            _ => return Ok(None),
        };
        // With a wrong number of keys, it is refused before its script is looked at.
        let is_sound = count(&args[2]).is_ok_and(|keys| keys <= args.len() - 3);
        let digest = scripts::named_by(command, args).find(|it| is_sound && !spelt.contains(it));
        let Some(digest) = digest else { return Ok(None) };
        let head = match self.find_script(&digest).await? {
            Some(text) => {
                spelt.insert(digest);
                (name, text)
            }
            None => (&args[0], Rc::default()),
        };
        Ok(Some(OwnedArgs::new(&Vec::from_iter([head.0, &head.1].into_iter().chain(args.from(2))))))
    }

    /// Another proxy may have loaded it.
    async fn find_script(&mut self, digest: &Digest) -> io::Result<Option<Rc<[u8]>>> {
        if let Some(text) = self.proxy.scripts.borrow().text(digest) {
            return Ok(Some(text.clone()));
        }
        let parcels =
            self.for_each_live_shard(&["SCRIPT", "SHOW", &String::from_utf8_lossy(digest)]);
        let answer = self.exchange(&parcels).await?;
        let text = replies(&answer).find(|it| !is_error(it)).and_then(content);
        text.inspect(|text| self.proxy.scripts.borrow_mut().keep(text));
        Ok(text.map(Rc::from))
    }
}

impl Shards for Proxy {
    fn routes(&self) -> Rc<Routes> {
        self.router.borrow().routes.clone()
    }

    fn ask(
        &self,
        shard: &str,
        sender: &Sender,
        request: &[u8],
    ) -> oneshot::Receiver<across::Answer> {
        let ((answer, asked), router) = (oneshot::channel(), self.router.borrow());
        match router.master_of(shard).and_then(|master| master.link(Lane::Control).open()) {
            Some(mut queue) => {
                queue.speak_for(sender);
                queue.ask(request, answer);
            }
            None => _ = answer.send(across::Answer::Unsent),
        }
        asked
    }

    fn track(&self, shard: &str, keys: &[&[u8]]) {
        let router = self.router.borrow();
        let queue = router.master_of(shard).and_then(|master| master.link(Lane::Control).open());
        queue.into_iter().for_each(|mut queue| queue.track(keys.iter().copied()));
    }

    fn rerouted(&self) -> impl Future<Output = ()> {
        self.rerouted.notified()
    }
}
