//! `MULTI`, `EXEC` and `WATCH`.
//!
//! A transaction's requests are queued as they were sent, and run as a batch of their own. Nothing
//! is rolled back: a command that fails at run time leaves the others to run.

use skerry_protocol::command::{
    Command, CommandId, ConnectionCommand, CrossSlot, Flags, TransactionCommand,
};
use skerry_protocol::resp::RequestLimits;
use skerry_protocol::{CommandError, Slot};

use crate::context::REPLY_TOO_LONG;
use crate::session::Caller;
use crate::{Batch, Context, Host, Missed, Outcome, Request};

const EXEC: CommandId = CommandId::Transaction(TransactionCommand::Exec);

#[derive(Debug)]
pub(crate) struct Transaction {
    pub(crate) queued: Batch,
    pub(crate) len: usize,
    /// All the flags that any of its commands has.
    pub(crate) flags: Flags,
    /// On a sharded node, the slot of its keys so far.
    pub(crate) slot: Result<Option<Slot>, CrossSlot>,
    pub(crate) has_flush: bool,
    pub(crate) is_about_every_key: bool,
    /// A request could not be queued, so none will run.
    pub(crate) is_spoiled: bool,
}

pub(super) fn run(
    command: TransactionCommand,
    cx: &mut Context<'_>,
    req: &Request<'_>,
    host: &mut dyn Host,
) -> Outcome {
    use TransactionCommand::*;

    match (command, cx.session.transaction.is_some()) {
        (Multi, true) => return Err("ERR MULTI calls can not be nested".into()),
        (Watch, true) => return Err("ERR WATCH inside MULTI is not allowed".into()),
        (Discard, false) => return Err("ERR DISCARD without MULTI".into()),
        (Exec, false) => return Err("ERR EXEC without MULTI".into()),
        (Exec, true) => return exec(cx, host),
        (Multi, false) => cx.session.transaction = Some(Box::new(Transaction::new(cx))),
        (Watch, false) => watch(cx, req),
        (Discard, true) => _ = cx.end_transaction(),
        (Unwatch, _) => cx.services.watches.unwatch(cx.session.watcher),
    }
    cx.reply.ok();
    Ok(())
}

impl Transaction {
    fn new(cx: &Context<'_>) -> Transaction {
        let mut queued = Batch::new(cx.db.keyspace.layout());
        queued.requests.set_limits(RequestLimits::NONE);
        Transaction {
            queued,
            len: 0,
            flags: Flags::empty(),
            slot: Ok(None),
            has_flush: false,
            is_about_every_key: false,
            is_spoiled: false,
        }
    }

    pub(crate) fn queued_bytes(&self) -> usize {
        self.queued.requests.buffered()
    }
}

impl Context<'_> {
    /// Queues a request of a client that is in a transaction, or refuses it. Returns `false` for
    /// one that is to run at once.
    pub(crate) fn queue(&mut self, req: &Request<'_>) -> bool {
        let (is_sharded, room) = (self.is_sharded(), self.services.limits.transaction_len);
        let transaction = self.session.transaction.as_mut().expect("it is in a transaction");
        let refusal = match req.command.id {
            _ if is_never_queued(req.command) => return false,
            _ if req.command.has(Flags::NO_MULTI) => "ERR Command not allowed inside a transaction",
            _ if transaction.queued_bytes() + req.resp().len() > room => {
                "ERR the transaction is larger than client-query-buffer-limit"
            }
            _ => {
                if !transaction.is_spoiled {
                    transaction.queued.requests.buffer().extend_from_slice(req.resp());
                    transaction.len += 1;
                }
                transaction.flags |= self.services.flags_of(req);
                transaction.has_flush |= req.command.is_flush();
                transaction.is_about_every_key |= req.command.is_about_every_key();
                if is_sharded && req.has_key() {
                    let is_same = transaction.slot.is_ok_and(|s| s.is_none_or(|s| s == req.slot()));
                    transaction.slot = if is_same { Ok(Some(req.slot())) } else { Err(CrossSlot) };
                }
                self.reply.bytes.extend_from_slice(b"+QUEUED\r\n");
                return true;
            }
        };
        self.reject(Some(req.command), &refusal.into());
        true
    }

    /// Notes that a request was refused. Returns the error that the client is to get.
    pub(crate) fn spoil_transaction(
        &mut self,
        command: Option<&Command>,
        error: &CommandError,
    ) -> CommandError {
        if command.is_some_and(|command| command.id == EXEC) {
            self.end_transaction();
            return aborted(error);
        }
        if let Some(transaction) = &mut self.session.transaction {
            transaction.is_spoiled = true;
        }
        error.clone()
    }

    /// Brings the transaction up to date with the answers given while a script held the engine.
    pub(crate) fn catch_up_transaction(&mut self, missed: &Missed) {
        if missed.was_ended {
            self.end_transaction();
        }
        // A second `MULTI` hides whatever was refused before it.
        let was_nested = missed.was_begun && self.session.transaction.is_some();
        if missed.was_begun && !was_nested {
            self.session.transaction = Some(Box::new(Transaction::new(self)));
        }
        if let Some(transaction) = &mut self.session.transaction {
            transaction.is_spoiled |= missed.was_spoiled || was_nested;
        }
    }

    pub(crate) fn has_touched_watch(&mut self) -> bool {
        // Expiring is a change, whether or not anyone has noticed yet.
        for (db, key) in self.services.watches.keys_of(self.session.watcher) {
            self.db.within(*db, |db| db.find(db.key(key)));
        }
        self.services.announce_changes(self.db, Some(self.session.author));
        // A watch that was lost with a proxy's link, or with a master, may have missed a change.
        let (watches, watcher) = (&self.services.watches, self.session.watcher);
        watches.is_touched(watcher) || watches.keys_of(watcher).len() < self.session.watched
    }

    /// Runs and answers all the requests in the buffer of `queued`, which must be valid.
    pub(crate) fn run_queued(&mut self, queued: &mut Batch, caller: Caller, host: &mut dyn Host) {
        self.session.caller = caller;
        let limit = self.services.limits.reply_len();
        while queued.requests.buffered() > 0 {
            queued.fill().expect("they were parsed before they were queued");
            for index in 0..queued.len() {
                queued.look_ahead(self.db, index);
                let request = queued.request(index).expect("it resolved before it was queued");
                if let Some(is_start) = bounds_effects(request.command) {
                    self.db.is_restating = is_start;
                    continue;
                }
                let start = self.reply.bytes.len();
                let allowed = self.authorize_again(&request);
                if let Err(error) = allowed.and_then(|()| self.call(&request, host)) {
                    self.fail(&error);
                }
                // It has run all the same, and a reply no longer than the error is as cheap to
                // keep.
                if start > limit && self.reply.bytes.len() > start + REPLY_TOO_LONG.len() {
                    self.reply.bytes.truncate(start);
                    self.reply.error(REPLY_TOO_LONG);
                }
            }
            queued.consume(queued.len());
        }
        (self.session.caller, self.db.is_restating) = (Caller::Client, false);
    }

    pub(crate) fn end_transaction(&mut self) -> Option<Box<Transaction>> {
        self.services.watches.unwatch(self.session.watcher);
        self.session.transaction.take()
    }
}

/// No client can queue `MULTI` or `EXEC`. In work across shards they enclose effects, as in a log,
/// and get no reply. Returns which of the two it is.
pub(crate) fn bounds_effects(command: &Command) -> Option<bool> {
    match command.id {
        CommandId::Transaction(TransactionCommand::Multi) => Some(true),
        EXEC => Some(false),
        _ => None,
    }
}

pub(crate) fn is_never_queued(command: &Command) -> bool {
    use TransactionCommand::{Discard, Exec, Multi, Watch};

    matches!(
        command.id,
        CommandId::Transaction(Discard | Exec | Multi | Watch)
            | CommandId::Connection(ConnectionCommand::Quit | ConnectionCommand::Reset)
    )
}

pub fn aborted(cause: &CommandError) -> CommandError {
    let cause = cause.as_str().strip_prefix("ERR ").unwrap_or(cause.as_str());
    format!("EXECABORT Transaction discarded because of: {cause}").into()
}

fn watch(cx: &mut Context<'_>, req: &Request<'_>) {
    // A key that has already expired goes now, so that its removal does not count as a change.
    cx.db.for_each_key(req, 1..req.len(), |db, key, _| _ = db.find(key));
    cx.services.announce_changes(cx.db, Some(cx.session.author));
    for key in req.from(1) {
        cx.services.watches.watch(cx.session.id, cx.session.watcher, cx.db.selected, key);
    }
    cx.db.changes.are_wanted = true;
}

fn exec(cx: &mut Context<'_>, host: &mut dyn Host) -> Outcome {
    if cx.session.transaction.as_ref().is_some_and(|transaction| transaction.is_spoiled) {
        cx.end_transaction();
        return Err("EXECABORT Transaction discarded because of previous errors.".into());
    }
    let is_touched = cx.has_touched_watch();
    let mut transaction = cx.end_transaction().expect("it is in a transaction");
    // The node's role may have changed since the commands were queued.
    let slot = transaction.slot.map_err(|error| error.to_string())?;
    let is_redirection = slot.is_some() || cx.session.is_proxy;
    cx.admit_flags(transaction.flags, slot, host)
        .map_err(|refusal| if is_redirection { refusal } else { aborted(&refusal) })?;
    cx.services.pass(transaction.flags).map_err(|refusal| aborted(&refusal))?;
    if is_touched {
        cx.reply.null_array();
        return Ok(());
    }

    cx.reply.array(transaction.len);
    cx.run_queued(&mut transaction.queued, Caller::Transaction, host);
    Ok(())
}
