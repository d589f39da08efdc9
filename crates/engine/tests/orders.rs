//! A shard's master, as the connections of a proxy see it.

use std::sync::Arc;
use std::time::Duration;

use skerry_engine::across::{Claim, Envelope, Mode, Order, Patience, Response, TxId};
use skerry_engine::{
    Batch, Bell, ClientId, ClientKind, Context, Duty, Engine, Host, HostCommand, Limits, Outcome,
};
use skerry_fuzz::fuzz;
use skerry_protocol::resp::{Args, Protocol, Reply, encode_request, replies};
use skerry_protocol::{CommandError, Slot, SlotSet};
use skerry_store::{Bin, Keyspace, Layout};

fn master() -> Engine {
    let (keyspace, duty) =
        (Keyspace::new(Layout::BySlot, 1, Bin::default()), Duty::Master(SlotSet::all()));
    let limits = Limits { string_len: 1 << 20, ..Limits::default() };
    let mut engine = Engine::new(keyspace, duty, limits, Box::new(|| Duration::ZERO));
    engine.services.outbox = Some(Vec::new());
    engine.name_shard("s");
    engine
}

fn connect(engine: &mut Engine, port: u16) -> ClientId {
    let addresses = [([127, 0, 0, 1], port).into(); 2];
    let client = engine.connect(ClientKind::Normal, addresses, Arc::new(Bell::default()));
    engine.admit_member(client);
    client
}

fn send(engine: &mut Engine, client: ClientId, requests: &[u8]) -> Vec<u8> {
    let (mut batch, mut reply) = (Batch::new(Layout::BySlot), Reply::default());
    batch.requests.buffer().extend(requests);
    batch.fill().unwrap();
    engine.run(client, &mut batch, &mut reply, &mut NoProcess);
    reply.bytes
}

/// An empty engine takes more memory than a round of fuzzing may, so one serves them all.
fn clear(engine: &mut Engine) {
    engine.replace_ledger(&[]).unwrap();
    let client = connect(engine, 2);
    assert_eq!(send(engine, client, b"DEL k\r\nDEL l\r\n").first(), Some(&b':'));
    engine.disconnect(client);
}

/// Each line as a request, so that a mutation changes words and not their framing. A word with a
/// comma is itself requests, parted by `;`. `@` is all but the last byte of a transaction's id.
fn framed(lines: &[u8]) -> Vec<u8> {
    fn frame(text: &[u8], [end, space]: [u8; 2], word: impl Fn(&[u8]) -> Vec<u8>) -> Vec<u8> {
        let mut out = Vec::new();
        for line in text.split(|&byte| byte == end) {
            let words = Vec::from_iter(line.split(|&byte| byte == space).map(&word));
            encode_request(&mut out, &words);
        }
        out
    }
    frame(lines, *b"\n ", |word| match word {
        [b'@', last @ ..] => [&[0; 15], last].concat(),
        _ if word.contains(&b',') => frame(word, *b";,", <[u8]>::to_vec),
        _ => word.to_vec(),
    })
}

#[test]
fn mutated_orders_get_whole_replies() {
    let samples = [
        "SKERRY.LOCK @1 s 2 WRITE aabb WAIT whole,k;part,l,1,2,m;matching,* 9999\n\
         SKERRY.PREPARE @1 s 2 INCR,k;RPUSH,l,a,b 7 t\nSKERRY.FINISH @1 s 3",
        "SKERRY.LOCK @1 s 3 READ aa TRY function,f;shard,c;channel,c 0\n\
         SKERRY.LOCK @1 s 2 READ bb MORE whole,k 99\nSKERRY.RELEASE @1 s 2",
        "SKERRY.LOCK @2 s 2 WRITE cc TRY whole,k 999\nSKERRY.COMMIT @2 s 2 DEL,k,l 7 t u\n\
         SKERRY.OUTCOME @2 s 2\nSKERRY.FORGET @2 s 2\nSKERRY.ABORT @2 s 2",
        "SKERRY.RUN @3 s 2 WRITE aa RPUSH,l,a,b,c;SADD,k,m 0\n\
         SKERRY.LOCK @1 s 2 READ aa WAIT part,l,2,2;part,k,0,0,m 999\n\
         SKERRY.RUN @3 s 2 WRITE aa LPOP,l 1",
    ];
    let mut engine = master();
    fuzz(&samples, |lines| {
        let client = connect(&mut engine, 1);
        let answer = send(&mut engine, client, &framed(lines));
        assert_eq!(replies(&answer).map(<[u8]>::len).sum::<usize>(), answer.len());
        engine.disconnect(client);
        engine.replace_ledger(&engine.ledger()).unwrap();
        clear(&mut engine);
        replies(&answer).all(|reply| !reply.starts_with(b"-"))
    });
}

#[test]
fn a_mutated_ledger_is_refused_or_can_be_settled() {
    let sample = "intent @1 7 t 1000 aabb INCR,k;GET,l\ndecision @2 7 t u\n\
                  intent @3 8 u 1001 ccdd SET,k,v,PX,5\nend @4";
    let mut engine = master();
    let client = connect(&mut engine, 1);
    fuzz(&[sample], |lines| {
        clear(&mut engine);
        if engine.replace_ledger(&framed(lines)).is_err() {
            return false;
        }
        engine.review_transactions();
        send(&mut engine, client, &framed(b"SKERRY.FINISH @1 s 2\nSKERRY.FINISH @3 s 2"));
        engine.replace_ledger(&engine.ledger()).unwrap();
        true
    });
}

#[test]
fn a_ledger_is_refused_if_its_intents_share_a_slot_or_cannot_run() {
    for lines in ["intent @1 7 t 0 aa GET,k\nintent @2 7 t 0 aa GET,k", "intent @1 7 t 0 aa NO,k"] {
        assert!(master().replace_ledger(&framed(lines.as_bytes())).is_err(), "{lines}");
    }
}

#[test]
fn a_transaction_that_has_waited_on_two_connections_is_granted_once() {
    let mut engine = master();
    let [old, new] = [1, 2].map(|port| connect(&mut engine, port));
    let mut ask = |client, id, order: &Order<'_>| {
        let envelope = Envelope { id: TxId(id), shard: "s", protocol: Protocol::Resp2 };
        send(&mut engine, client, &order.request(envelope))
    };
    let claim = Claim::new(Mode::Write, [Slot::FIRST]);
    let lock = Order::Lock { claim: claim.clone(), patience: Patience::Wait, needs: &[], limit: 0 };
    let run = Order::Run { claim, work: &[], may_block: false };

    ask(new, 1, &lock);
    for client in [old, new] {
        assert_eq!(Response::read(&ask(client, 2, &run)), Response::Queued);
    }
    ask(new, 1, &Order::Release);
    assert_eq!(ask(new, 2, &run), b"*0\r\n");
    assert_eq!(engine.services.transaction_counts().map(|(_, count)| count), [0; 3]);
}

#[test]
fn a_script_that_would_hold_back_too_many_messages_is_undone() {
    let mut engine = master();
    let limits = &mut engine.services.limits;
    (limits.transaction_len, limits.script_memory) = (4096, 64 << 20);
    let (client, mut work) = (connect(&mut engine, 1), Vec::new());
    let script = "redis.call('SET', 'k', 1) for i = 1, 1000 do redis.call('PUBLISH', 'c', i) end";
    encode_request(&mut work, &["EVAL", script, "0"]);
    let run = Order::Run { claim: Claim::new(Mode::Write, []), work: &work, may_block: false };
    let envelope = Envelope { id: TxId(1), shard: "s", protocol: Protocol::Resp2 };

    let reply = send(&mut engine, client, &run.request(envelope));
    assert_eq!(Response::read(&reply), Response::Strayed);
    assert_eq!(send(&mut engine, client, b"EXISTS k\r\n"), b":0\r\n");
}

struct NoProcess;

impl Host for NoProcess {
    fn serve(&mut self, _: HostCommand, _: &mut Context<'_>, _: Args<'_>) -> Outcome {
        Err("ERR there is no process".into())
    }

    fn refuse(&self, _: &Duty, _: Option<Slot>) -> CommandError {
        CommandError::ELSEWHERE
    }
}
