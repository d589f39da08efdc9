//! Changes to the cluster's users, which the proxy has the sentinels record, as a node would.

use skerry_access::Edit;
use skerry_net::users;
use skerry_protocol::CommandError;
use skerry_protocol::command::{AclCommand, Command, CommandId};
use skerry_protocol::resp::Args;

use super::error;
use crate::client::Client;

impl Client {
    /// `ACL SETUSER`, `DELUSER` or `LOAD`, or `CONFIG SET requirepass`.
    pub(super) async fn edit_users(&mut self, command: &Command, args: Args<'_>) -> Vec<u8> {
        let (proxy, mut reply) = (&self.proxy, self.blank());
        let shared = async {
            let edit = match command.id {
                CommandId::Acl(AclCommand::Load) => proxy.settings.users().load(&proxy.access)?,
                CommandId::Acl(command) => Edit::asked_by(command, args)?,
                _ => Edit::require_password(&args[3]),
            };
            let unknown = CommandError::new("ERR the proxy has not found the sentinels yet");
            let (sentinels, known) =
                (proxy.sentinels.get().ok_or(unknown)?, proxy.router.borrow().topology.clone());
            users::share(&proxy.access, &edit, sentinels, &known.catalog).await
        };
        match shared.await {
            Ok(edited) => edited.write(&mut reply),
            Err(why) => return error(why),
        }
        if !matches!(command.id, CommandId::Acl(_)) {
            proxy.password.replace(Some(String::from_utf8_lossy(&args[3]).into_owned()));
        }
        proxy.front.borrow_mut().services.follow_users();
        reply.bytes
    }
}
