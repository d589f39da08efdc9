//! The queue for locks on slots, as the connections of a proxy see it.

use std::sync::Arc;
use std::time::Duration;

use skerry_engine::across::{Claim, Envelope, Mode, Order, Patience, Response, TxId};
use skerry_engine::{
    Batch, Bell, ClientKind, Context, Duty, Engine, Host, HostCommand, Limits, Outcome,
};
use skerry_protocol::resp::{Args, Protocol, Reply};
use skerry_protocol::{CommandError, Slot, SlotSet};
use skerry_store::{Bin, Keyspace, Layout};

#[test]
fn a_transaction_that_has_waited_on_two_connections_is_granted_once() {
    let (keyspace, duty) =
        (Keyspace::new(Layout::BySlot, 1, Bin::default()), Duty::Master(SlotSet::all()));
    let mut engine = Engine::new(keyspace, duty, Limits::default(), Box::new(|| Duration::ZERO));
    engine.services.outbox = Some(Vec::new());
    engine.name_shard("shard-1");
    let [old, new] = [1, 2].map(|port| {
        let addresses = [([127, 0, 0, 1], port).into(); 2];
        let client = engine.connect(ClientKind::Normal, addresses, Arc::new(Bell::default()));
        engine.admit_member(client);
        client
    });
    let mut ask = |client, id, order: &Order<'_>| {
        let (mut batch, mut reply) = (Batch::new(Layout::BySlot), Reply::default());
        let envelope = Envelope { id: TxId(id), shard: "shard-1", protocol: Protocol::Resp2 };
        batch.requests.buffer().extend(order.request(envelope));
        batch.fill().unwrap();
        engine.run(client, &mut batch, &mut reply, &mut NoProcess);
        reply.bytes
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

struct NoProcess;

impl Host for NoProcess {
    fn serve(&mut self, _: HostCommand, _: &mut Context<'_>, _: Args<'_>) -> Outcome {
        Err("ERR there is no process".into())
    }

    fn refuse(&self, _: &Duty, _: Option<Slot>) -> CommandError {
        CommandError::ELSEWHERE
    }
}
