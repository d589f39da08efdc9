//! `CLIENT`: naming, listing and closing connections.

use std::fmt::{Display, Write};

use skerry_access::Users;
use skerry_protocol::command::{ClientCommand, reply_help};
use skerry_protocol::number::parse_integer;
use skerry_protocol::{CommandError, excerpt};
use skerry_store::Time;

use super::tracking;
use crate::dataset::Authority;
use crate::parse::{integer, keyword, operand, timeout_millis};
use crate::session::Replies;
use crate::subscriptions::Topic;
use crate::tracking::Mode;
use crate::{ClientKind, Context, Flow, Outcome, Request, Services, Session};

pub(super) fn run(command: ClientCommand, cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    use ClientCommand::*;

    // These are otherwise brought up to date only after the batch.
    (cx.session.db, cx.session.last_active) = (cx.db.selected, cx.db.now());
    let names = &mut cx.session.names;
    match command {
        Client | Help => reply_help(&req[0], cx.reply),
        Id => cx.reply.integer(cx.session.id.number as i64),
        GetName => cx.reply.bulk_or_null(Some(&names.name).filter(|name| !name.is_empty())),
        SetName => names.set_name(&req[2]).map(|()| cx.reply.ok())?,
        SetInfo => names.set_info(&req[2], &req[3]).map(|()| cx.reply.ok())?,
        Info => cx.reply.text(&describe(cx, [&*cx.session])),
        List => list(cx, req)?,
        Kill => kill(cx, req)?,
        NoEvict => switch(&req[2]).map(|on| cx.session.no_evict = on).map(|()| cx.reply.ok())?,
        NoTouch => {
            cx.session.no_touch = switch(&req[2])?;
            cx.db.set_touching(!cx.session.no_touch);
            cx.reply.ok();
        }
        Reply => set_replies(cx, &req[2])?,
        Pause => pause(cx, req)?,
        Unpause => {
            cx.services.pause.lift();
            // The rest of this batch may write, and its writes must be logged.
            if cx.services.may_log(cx.db.now()) {
                cx.db.authority = Authority::Master;
            }
            cx.services.wake_paused();
            cx.reply.ok();
        }
        Unblock => unblock(cx, req)?,
        Tracking => tracking::switch(cx, req)?,
        TrackingInfo => tracking::info(cx),
        Caching => tracking::caching(cx, &req[2])?,
        GetRedir => cx.reply.integer(tracking::redirection(cx.services.tracking.of(cx.session.id))),
    }
    Ok(())
}

fn switch(arg: &[u8]) -> Outcome<bool> {
    match &*keyword(arg) {
        b"on" => Ok(true),
        b"off" => Ok(false),
        _ => Err(CommandError::SYNTAX),
    }
}

fn set_replies(cx: &mut Context<'_>, mode: &[u8]) -> Outcome {
    cx.session.replies = match &*keyword(mode) {
        b"skip" if cx.session.replies == Replies::Off => Replies::Off,
        b"skip" => Replies::SkipNext,
        mode if switch(mode)? => Replies::On,
        _ => Replies::Off,
    };
    // `EXEC` has promised a reply for each of its commands.
    if cx.session.replies == Replies::On || !cx.may_block() {
        cx.reply.ok();
    }
    Ok(())
}

fn pause(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let only_writes = match req.get(3).map(keyword).as_deref() {
        _ if req.len() > 4 => return Err(super::subcommand_syntax(req)),
        None | Some(b"all") => false,
        Some(b"write") => true,
        Some(_) => return Err("ERR CLIENT PAUSE mode must be WRITE or ALL".into()),
    };
    let until = timeout_millis(&req[2], cx.db.now())?;
    if &req[2] != b"0" {
        cx.services.pause.extend(until, only_writes);
    }
    cx.reply.ok();
    Ok(())
}

fn unblock(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let with_error = match req.get(3).map(keyword).as_deref() {
        _ if req.len() > 4 => return Err(super::subcommand_syntax(req)),
        None | Some(b"timeout") => false,
        Some(b"error") => true,
        Some(_) => return Err("ERR CLIENT UNBLOCK reason should be TIMEOUT or ERROR".into()),
    };
    let Services { clients, blocking, stats, .. } = &mut *cx.services;
    let client =
        clients.find(integer(&req[2])? as u64).filter(|&client| blocking.is_blocked(client));
    if let Some(client) = client {
        let is_owed_reply = blocking.remove(client);
        let error = with_error.then_some("UNBLOCKED client unblocked via CLIENT UNBLOCK");
        error.inspect(|error| stats.count_error(error));
        clients.deliver(client, |mailbox| match error {
            _ if !is_owed_reply => {}
            Some(error) => mailbox.error(error),
            None => mailbox.null_array(),
        });
    }
    cx.reply.flag(client.is_some());
    Ok(())
}

fn list(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let mut listed: Vec<_> = cx.services.clients.sessions().chain([&*cx.session]).collect();
    listed.sort_by_key(|session| session.id);
    match (req.get(2).map(keyword).as_deref(), req.len()) {
        (None, _) => {}
        (Some(b"type"), 4) => {
            let wanted = client_type(&req[3])?;
            listed.retain(|session| type_name(session) == wanted);
        }
        (Some(b"id"), 4..) => {
            let ids = req.from(3).map(parse_integer).collect::<Option<Vec<_>>>();
            let find = |id| listed.binary_search_by_key(&id, |s| s.id.number as i64).ok();
            let found = ids.ok_or("ERR Invalid client ID")?.into_iter().filter_map(find);
            listed = found.map(|index| listed[index]).collect();
        }
        _ => return Err(CommandError::SYNTAX),
    }
    cx.reply.text(&describe(cx, listed));
    Ok(())
}

type Filter<'a> = Box<dyn Fn(&Session) -> bool + 'a>;

fn kill(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let (now, is_old_form) = (cx.db.now(), req.len() == 3);
    let (mut filters, mut spares_caller) = (Vec::<Filter<'_>>::new(), !is_old_form);
    let (mut options, users) = (req.from(2), cx.services.users.access.users());
    if is_old_form {
        filters.push(filter(b"addr", operand(&mut options)?, now, &users)?);
    }
    while let Some(option) = options.next() {
        match (&*keyword(option), operand(&mut options)?) {
            (b"skipme", answer) => match &*keyword(answer) {
                b"yes" => spares_caller = true,
                b"no" => spares_caller = false,
                _ => return Err(CommandError::SYNTAX),
            },
            (name, value) => filters.push(filter(name, value, now, &users)?),
        }
    }

    let is_doomed = |session: &Session| filters.iter().all(|filter| filter(session));
    let doomed: Vec<_> =
        cx.services.clients.sessions().filter(|s| is_doomed(s)).map(|s| s.id).collect();
    doomed.iter().for_each(|&client| cx.services.clients.close(client));
    let mut closed = doomed.len();
    if !spares_caller && is_doomed(cx.session) {
        cx.session.flow = Flow::Close;
        closed += 1;
    }
    match (is_old_form, closed) {
        (true, 0) => return Err("ERR No such client".into()),
        (true, _) => cx.reply.ok(),
        (false, _) => cx.reply.count(closed),
    }
    Ok(())
}

fn filter<'a>(name: &[u8], value: &'a [u8], now: Time, users: &Users) -> Outcome<Filter<'a>> {
    Ok(match name {
        b"id" => {
            let id = parse_integer(value).filter(|&id| id > 0);
            let id = id.ok_or("ERR client-id should be greater than 0")?;
            Box::new(move |session| session.id.number == id as u64)
        }
        b"maxage" => match parse_integer(value) {
            Some(age @ 1..) => Box::new(move |session| seconds_between(session.opened, now) >= age),
            Some(_) => return Err("ERR maxage should be greater than 0".into()),
            None => return Err("ERR maxage is not an integer or out of range".into()),
        },
        b"type" => {
            let wanted = client_type(value)?;
            Box::new(move |session| type_name(session) == wanted)
        }
        b"addr" => Box::new(move |session| session.peer.to_string().as_bytes() == value),
        b"laddr" => Box::new(move |session| session.local.to_string().as_bytes() == value),
        b"user" if users.get(value).is_some() => {
            Box::new(move |session| user_name(session).is_some_and(|it| it.as_bytes() == value))
        }
        b"user" => return Err(format!("ERR No such user '{}'", excerpt(value)).into()),
        _ => return Err(CommandError::SYNTAX),
    })
}

fn client_type(name: &[u8]) -> Outcome<&'static str> {
    match &*keyword(name) {
        b"normal" => Ok("normal"),
        b"master" => Ok("master"),
        b"replica" | b"slave" => Ok("replica"),
        b"pubsub" => Ok("pubsub"),
        _ => Err(format!("ERR Unknown client type '{}'", excerpt(name)).into()),
    }
}

fn type_name(session: &Session) -> &'static str {
    match session.kind {
        ClientKind::Normal if session.is_subscribed => "pubsub",
        ClientKind::Normal => "normal",
        ClientKind::Replica => "replica",
        ClientKind::Master => "master",
    }
}

fn user_name(session: &Session) -> Option<&str> {
    session.as_user().map(|login| login.user().name())
}

/// A line for each session.
pub(crate) fn describe<'a>(
    cx: &Context<'_>,
    sessions: impl IntoIterator<Item = &'a Session>,
) -> String {
    let mut text = String::new();
    sessions.into_iter().for_each(|it| describe_one(it, cx.services, cx.db.now(), &mut text));
    text
}

fn describe_one(session: &Session, services: &Services, now: Time, text: &mut String) {
    let Session { id, names, transaction, buffers, totals, .. } = session;
    let queued = transaction.as_ref().map_or(0, |transaction| transaction.queued_bytes());
    let mail = services.clients.mail_len(*id);
    let fields: [(&str, &dyn Display); _] = [
        ("id", &id.number),
        ("addr", &session.peer),
        ("laddr", &session.local),
        ("name", &names.name),
        ("age", &seconds_between(session.opened, now)),
        ("idle", &seconds_between(session.last_active, now)),
        ("flags", &flags(session, services)),
        ("db", &session.db),
        ("sub", &services.subscriptions.count_of(*id, Topic::Channel)),
        ("psub", &services.subscriptions.count_of(*id, Topic::Pattern)),
        ("ssub", &services.subscriptions.count_of(*id, Topic::ShardChannel)),
        ("multi", &transaction.as_ref().map_or(-1, |transaction| transaction.len as i64)),
        ("watch", &services.watches.keys_of(id.number).len()),
        ("qbuf", &buffers.input),
        ("qbuf-free", &(buffers.input_capacity - buffers.input)),
        // Arguments stay where they were read.
        ("argv-mem", &0),
        ("multi-mem", &queued),
        ("rbs", &buffers.output_capacity),
        ("obl", &buffers.output),
        // The mailbox stands for Redis's list of further output.
        ("oll", &mail.min(1)),
        ("omem", &mail),
        ("tot-mem", &(buffers.input_capacity + buffers.output_capacity + queued + mail)),
        ("cmd", &session.last_command.map_or("NULL", |command| command.name)),
        ("user", &user_name(session).unwrap_or("(superuser)")),
        ("redir", &tracking::redirection(services.tracking.of(*id))),
        ("resp", &(services.clients.protocol(*id) as u8)),
        ("lib-name", &names.library),
        ("lib-ver", &names.library_version),
        ("tot-net-in", &totals.input_bytes),
        ("tot-net-out", &totals.output_bytes),
        ("tot-cmds", &(totals.commands - u64::from(services.blocking.is_blocked(*id)))),
    ];
    for (name, value) in fields {
        let _ = write!(text, "{name}={value} ");
    }
    text.replace_range(text.len() - 1.., "\n");
}

fn flags(session: &Session, services: &Services) -> String {
    let tracker = services.tracking.of(session.id);
    let flags = [
        ('O', services.monitors.contains_key(&session.id)),
        ('S', session.kind == ClientKind::Replica),
        ('M', session.kind == ClientKind::Master),
        ('P', session.is_subscribed),
        ('x', session.transaction.is_some()),
        ('b', matches!(session.flow, Flow::Block(_))),
        ('t', tracker.is_some()),
        ('R', tracker.is_some_and(|tracker| tracker.is_redirect_broken)),
        ('B', tracker.is_some_and(|tracker| tracker.mode == Mode::Broadcast)),
        ('d', services.watches.is_touched(session.id.number)),
        ('r', session.accepts_stale),
        ('e', session.no_evict),
        ('T', session.no_touch),
    ];
    let letters: String = flags.iter().filter(|flag| flag.1).map(|flag| flag.0).collect();
    if letters.is_empty() { "N".to_owned() } else { letters }
}

fn seconds_between(earlier: Time, later: Time) -> i64 {
    (later.0 - earlier.0).max(0) / 1000
}
