//! What a node does to change or keep its users.

use skerry_access::{Chore, Edit};
use skerry_engine::{Context, Outcome};
use skerry_net::users::{self, UserSettings};
use skerry_protocol::resp::{Args, Reply};

use super::{Call, Errand};
use crate::node::Node;

/// A change that the sentinels are to record.
pub(crate) struct Sharing {
    edit: Edit,
    /// The value that `requirepass` then has.
    password: Option<String>,
}

/// A password that has been set for the whole cluster is no part of a member's own settings.
pub(super) fn settings(call: &Call<'_>) -> UserSettings {
    let mut settings = call.server.settings.users();
    if call.node.access.is_member() {
        settings.requirepass.clone_from(&call.node.first_password);
    }
    settings
}

pub(super) fn tend(call: &mut Call<'_>, cx: &mut Context<'_>, chore: Chore) -> Outcome {
    let (settings, access) = (settings(call), &call.node.access);
    match chore {
        Chore::Load if access.is_member() => {
            let edit = settings.load(access)?;
            leave(call, cx, Sharing { edit, password: None })
        }
        Chore::Load => access.edit(&settings.load(access)?).map(|edited| edited.write(cx.reply)),
        Chore::Save => settings.save(access, cx.reply),
        Chore::Share(edit) => leave(call, cx, Sharing { edit, password: None }),
    }
}

/// Whether this `CONFIG SET` is for the whole cluster.
pub(super) fn sets_shared_password(call: &Call<'_>, args: Args<'_>) -> bool {
    call.node.access.is_member() && args.len() == 4 && args[2].eq_ignore_ascii_case(b"requirepass")
}

pub(super) fn share_password(
    call: &mut Call<'_>,
    cx: &mut Context<'_>,
    password: &[u8],
) -> Outcome {
    let (edit, password) = (Edit::require_password(password), String::from_utf8_lossy(password));
    leave(call, cx, Sharing { edit, password: Some(password.into_owned()) })
}

fn leave(call: &mut Call<'_>, cx: &mut Context<'_>, sharing: Sharing) -> Outcome {
    if !cx.may_block() {
        return Err("ERR a cluster's users cannot be changed inside a transaction".into());
    }
    call.leave(cx, Errand::ShareUsers(Box::new(sharing)));
    Ok(())
}

impl Sharing {
    pub(crate) async fn run(self, node: &Node, reply: &mut Reply) {
        let sentinels = &node.identity.as_ref().expect("only a member shares").sentinels;
        let known = node.topology.borrow().clone();
        match users::share(&node.access, &self.edit, sentinels, &known.catalog).await {
            Ok(edited) => edited.write(reply),
            Err(error) => return reply.error(error.as_str()),
        }
        let core = &mut *node.lock().await;
        core.engine.services.follow_users();
        if let Some(password) = self.password {
            core.server.settings.requirepass = Some(password).filter(|it| !it.is_empty());
        }
    }
}
