//! Subscribing and publishing.

use skerry_protocol::command::{Command, CommandId, ConnectionCommand, PubSubCommand, reply_help};
use skerry_protocol::resp::{Protocol, Reply};
use skerry_protocol::{CommandError, glob};

use crate::dataset::Authority;
use crate::session::Caller;
use crate::subscriptions::Topic;
use crate::{Context, Message, Outcome, Published, RESERVED_CHANNEL, Request, Services};

pub(super) fn run(command: PubSubCommand, cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    use PubSubCommand::*;

    match command {
        Subscribe => subscribe(cx, req, Topic::Channel)?,
        PSubscribe => subscribe(cx, req, Topic::Pattern)?,
        SSubscribe if !cx.may_block() => {
            return Err("ERR SSUBSCRIBE isn't allowed for a DENY BLOCKING client".into());
        }
        SSubscribe => subscribe(cx, req, Topic::ShardChannel)?,
        Unsubscribe => unsubscribe(cx, req, Topic::Channel),
        PUnsubscribe => unsubscribe(cx, req, Topic::Pattern),
        SUnsubscribe => unsubscribe(cx, req, Topic::ShardChannel),
        Publish => publish(cx, &req[1], &req[2])?,
        SPublish => {
            let (published, Services { subscriptions, clients, .. }) =
                (published(cx), &mut *cx.services);
            cx.reply.count(subscriptions.publish(clients, true, [&req[1], &req[2]], published));
            log_message(cx, [b"SPUBLISH", &req[1], &req[2]]);
        }
        PubSub | Help => reply_help(&req[0], cx.reply),
        Channels => list(cx, req, Topic::Channel)?,
        ShardChannels => list(cx, req, Topic::ShardChannel)?,
        NumSub => count_subscribers(cx, req, Topic::Channel),
        ShardNumSub => count_subscribers(cx, req, Topic::ShardChannel),
        NumPat => cx.reply.count(cx.services.subscriptions.names(Topic::Pattern).len()),
    }
    Ok(())
}

impl Context<'_> {
    /// RESP2 cannot tell a message from a reply, so a subscriber gets only replies that look like
    /// messages.
    #[inline]
    pub(crate) fn expects_only_messages(&self) -> bool {
        self.session.is_subscribed
            && self.session.caller != Caller::Script
            && self.services.clients.protocol(self.session.id) == Protocol::Resp2
    }

    /// Refuses a command whose reply a subscriber could not read.
    pub(crate) fn admit_from_subscriber(&self, command: &Command) -> Outcome {
        use ConnectionCommand::{Ping, Quit, Reset};
        use PubSubCommand::*;

        match command.id {
            CommandId::Connection(Ping | Quit | Reset)
            | CommandId::PubSub(
                Subscribe | PSubscribe | SSubscribe | Unsubscribe | PUnsubscribe | SUnsubscribe,
            ) => Ok(()),
            _ if !self.expects_only_messages() => Ok(()),
            _ => Err(CommandError::while_subscribed(command.name)),
        }
    }
}

fn check_channel(channel: &[u8]) -> Outcome {
    (channel != RESERVED_CHANNEL).then_some(()).ok_or("ERR this channel is reserved".into())
}

fn subscribe(cx: &mut Context<'_>, req: &Request<'_>, topic: Topic) -> Outcome {
    if topic == Topic::Channel {
        req.from(1).try_for_each(check_channel)?;
    }
    for name in req.from(1) {
        cx.services.subscriptions.subscribe(cx.session.id, topic, name, cx.reply);
    }
    cx.session.is_subscribed = true;
    cx.review_interest();
    Ok(())
}

fn unsubscribe(cx: &mut Context<'_>, req: &Request<'_>, topic: Topic) {
    let (subscriptions, client) = (&mut cx.services.subscriptions, cx.session.id);
    let all = if req.len() == 1 { subscriptions.names_of(client, topic) } else { Vec::new() };
    if req.len() == 1 && all.is_empty() {
        subscriptions.unsubscribe(client, topic, None, cx.reply);
    }
    for name in req.from(1).chain(all.iter().map(|name| &name[..])) {
        subscriptions.unsubscribe(client, topic, Some(name), cx.reply);
    }
    cx.session.is_subscribed = subscriptions.includes(client);
}

fn publish(cx: &mut Context<'_>, channel: &[u8], payload: &[u8]) -> Outcome {
    check_channel(channel)?;
    let published = published(cx);
    cx.reply.count(cx.services.deliver_message([channel, payload], published));
    log_message(cx, [b"PUBLISH", channel, payload]);
    // What comes in a log has been relayed by the master.
    if let Some(outbox) = &mut cx.services.outbox
        && published == Published::Here
    {
        outbox.push(Message { channel: channel.to_vec(), payload: payload.to_vec() });
    }
    Ok(())
}

fn published(cx: &Context<'_>) -> Published {
    if cx.db.authority == Authority::Log { Published::Elsewhere } else { Published::Here }
}

fn log_message(cx: &mut Context<'_>, command: [&[u8]; 3]) {
    if cx.db.effects.is_replicated() {
        cx.db.log(&command);
    }
}

fn list(cx: &mut Context<'_>, req: &Request<'_>, topic: Topic) -> Outcome {
    if req.len() > 3 {
        return Err(super::subcommand_syntax(req));
    }
    let names = cx.services.subscriptions.names(topic);
    let wanted = names.filter(|name| req.get(2).is_none_or(|pattern| glob::matches(pattern, name)));
    cx.reply.counted(Reply::array, |reply| wanted.map(|name| reply.bulk(name)).count());
    Ok(())
}

fn count_subscribers(cx: &mut Context<'_>, req: &Request<'_>, topic: Topic) {
    cx.reply.array(2 * req.from(2).len());
    for channel in req.from(2) {
        cx.reply.bulk(channel);
        cx.reply.count(cx.services.subscriptions.subscriber_count(topic, channel));
    }
}
