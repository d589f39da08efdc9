//! `CLIENT`: naming, listing and closing connections.

use std::fmt::Write;

use skerry_protocol::command::{ClientCommand, reply_help};
use skerry_protocol::number::parse_integer;
use skerry_protocol::{CommandError, excerpt};
use skerry_store::Time;

use crate::parse::{keyword, operand};
use crate::{ClientKind, Context, Flow, Outcome, Request, Session};

pub(super) fn run(command: ClientCommand, cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    use ClientCommand::*;

    // These are kept elsewhere while a batch runs.
    (cx.session.db, cx.session.protocol) = (cx.db.selected, cx.reply.protocol);
    cx.session.last_active = cx.db.now();
    let names = &mut cx.session.names;
    match command {
        Client | Help => reply_help(&req[0], cx.reply),
        Id => cx.reply.integer(cx.session.id.number as i64),
        GetName => cx.reply.bulk_or_null(Some(&names.name).filter(|name| !name.is_empty())),
        SetName => names.set_name(&req[2]).map(|()| cx.reply.ok())?,
        SetInfo => names.set_info(&req[2], &req[3]).map(|()| cx.reply.ok())?,
        Info => cx.reply.text(&describe([&*cx.session], cx.db.now())),
        List => list(cx, req)?,
        Kill => kill(cx, req)?,
    }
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
    cx.reply.text(&describe(listed, cx.db.now()));
    Ok(())
}

type Filter<'a> = Box<dyn Fn(&Session) -> bool + 'a>;

fn kill(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let (now, is_old_form) = (cx.db.now(), req.len() == 3);
    let (mut filters, mut spares_caller) = (Vec::<Filter<'_>>::new(), !is_old_form);
    let mut options = req.from(2);
    if is_old_form {
        filters.push(filter(b"addr", operand(&mut options)?, now)?);
    }
    while let Some(option) = options.next() {
        match (&*keyword(option), operand(&mut options)?) {
            (b"skipme", answer) => match &*keyword(answer) {
                b"yes" => spares_caller = true,
                b"no" => spares_caller = false,
                _ => return Err(CommandError::SYNTAX),
            },
            (name, value) => filters.push(filter(name, value, now)?),
        }
    }

    let is_doomed = |session: &Session| filters.iter().all(|filter| filter(session));
    let mut closed = cx.services.clients.close(is_doomed);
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

fn filter<'a>(name: &[u8], value: &'a [u8], now: Time) -> Outcome<Filter<'a>> {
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
        b"user" if value == b"default" => Box::new(|_| true),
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
        ClientKind::Normal => "normal",
        ClientKind::Replica => "replica",
        ClientKind::Master => "master",
    }
}

/// A line for each session.
fn describe<'a>(sessions: impl IntoIterator<Item = &'a Session>, now: Time) -> String {
    let mut text = String::new();
    for session in sessions {
        let Session { id, peer, local, names, db, protocol, .. } = session;
        let _ = writeln!(
            text,
            "id={} addr={peer} laddr={local} name={} age={} idle={} flags={} db={db} cmd={} \
             user=default resp={} lib-name={} lib-ver={}",
            id.number,
            names.name,
            seconds_between(session.opened, now),
            seconds_between(session.last_active, now),
            flags(session),
            session.last_command.map_or("NULL", |command| command.name),
            *protocol as u8,
            names.library,
            names.library_version,
        );
    }
    text
}

fn flags(session: &Session) -> String {
    let flags = [
        ('S', session.kind == ClientKind::Replica),
        ('M', session.kind == ClientKind::Master),
        ('r', session.accepts_stale),
    ];
    let letters: String = flags.iter().filter(|flag| flag.1).map(|flag| flag.0).collect();
    if letters.is_empty() { "N".to_owned() } else { letters }
}

fn seconds_between(earlier: Time, later: Time) -> i64 {
    (later.0 - earlier.0).max(0) / 1000
}
