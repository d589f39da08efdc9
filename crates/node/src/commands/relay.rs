//! `SKERRY.RELAY`: a message that was published on another node.

use skerry_engine::parse::count;
use skerry_engine::{Context, Flow, Outcome, Published};
use skerry_protocol::resp::Args;

use super::Call;

pub(super) fn receive(call: &Call<'_>, cx: &mut Context<'_>, args: Args<'_>) -> Outcome {
    let number = count(&args[1])? as u64;
    let Some(is_new) = call.member().and_then(|it| call.node.relay.receive(it, number)) else {
        // Were a later message accepted, this one would be taken for a repeat when it came again.
        cx.session.flow = Flow::Close;
        return Err("ERR only a member of this node's cluster may relay messages".into());
    };
    if is_new {
        cx.services.deliver_message([&args[2], &args[3]], Published::Elsewhere);
    }
    cx.reply.ok();
    Ok(())
}
