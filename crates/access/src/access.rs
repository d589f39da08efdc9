//! The users of one process, as they change.
//!
//! A process has users of its own, from its settings. On a cluster member the catalog overrides
//! those, and until that has been heard of, nobody is let in.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use skerry_protocol::command::find;
use skerry_protocol::resp::OwnedArgs;
use skerry_protocol::{Amendment, Catalog, CommandError};

use crate::edit::Shared;
use crate::log::{Log, Reason};
use crate::{Edit, Edited, NewChannels, Scene, Users};

pub struct Access {
    is_member: bool,
    /// Rises whenever the users change, so that noticing it takes no lock.
    generation: AtomicU64,
    state: Mutex<State>,
    pub(crate) log: Mutex<Log>,
}

struct State {
    own: Users,
    /// That of the catalog, once that is known, and its users.
    revision: Option<u64>,
    shared: Shared,
    users: Arc<Users>,
    options: Options,
}

#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// The most entries in `ACL LOG`.
    pub log_len: usize,
    pub new_channels: NewChannels,
}

/// For a standalone process that lets anyone do anything.
impl Default for Access {
    fn default() -> Access {
        let options = Options { log_len: 128, new_channels: NewChannels::None };
        Access::new(Users::default(), options, false)
    }
}

impl Access {
    pub fn new(own: Users, options: Options, is_member: bool) -> Access {
        let (users, shared) = (Arc::new(own.clone()), Shared::default());
        let state = State { own, revision: None, shared, users, options };
        Access { is_member, generation: 0.into(), state: state.into(), log: Mutex::default() }
    }

    /// Whether it is a cluster member's, whose users are changed only through the catalog.
    pub fn is_member(&self) -> bool {
        self.is_member
    }

    #[inline]
    pub fn generation(&self) -> u64 {
        self.generation.load(Ordering::Acquire)
    }

    /// That of the catalog, if it has heard of one.
    pub fn revision(&self) -> Option<u64> {
        self.state.lock().revision
    }

    pub fn users(&self) -> Arc<Users> {
        self.view().0
    }

    /// The users, and whether they are all that it has to know of.
    pub(crate) fn view(&self) -> (Arc<Users>, bool) {
        let state = self.state.lock();
        (state.users.clone(), !self.is_member || state.revision.is_some())
    }

    /// Those that do not come from the catalog.
    pub fn own_users(&self) -> Users {
        self.state.lock().own.clone()
    }

    /// Whether `default` has a password or is off, as far as is known.
    pub fn needs_password(&self) -> bool {
        !self.users().default_user().is_open()
    }

    /// Whether a connection with these credentials, or with none, could make this request now.
    pub fn permits(&self, credentials: Option<[&[u8]; 2]>, request: &[&str]) -> bool {
        let ((users, is_informed), request) = (self.view(), OwnedArgs::new(request));
        let user = match credentials {
            Some([name, password]) => users.verify(name, password),
            None => Some(users.default_user()).filter(|user| user.is_open()),
        };
        let asked = user.zip(find(request.args()));
        is_informed && asked.is_some_and(|(user, it)| user.check(it, request.args()).is_ok())
    }

    pub fn options(&self) -> Options {
        self.state.lock().options
    }

    pub fn configure(&self, options: Options) {
        self.state.lock().options = options;
    }

    pub fn replace_own_users(&self, own: Users) {
        let mut state = self.state.lock();
        state.own = own;
        self.publish(&mut state);
    }

    /// Changes its own users.
    pub fn edit(&self, edit: &Edit) -> Result<Edited, CommandError> {
        let state = &mut *self.state.lock();
        let edited = state.own.apply(edit, state.options.new_channels)?;
        self.publish(state);
        Ok(edited)
    }

    /// What would make the same change for a whole cluster.
    pub fn draft(
        &self,
        edit: &Edit,
        catalog: &Catalog,
    ) -> Result<(Amendment, Edited), CommandError> {
        let State { own, shared, options, .. } = &*self.state.lock();
        let (users, edited) =
            edit.draft(own, &shared.updated(&catalog.users), options.new_channels)?;
        Ok((Amendment { users, ..Amendment::default() }, edited))
    }

    /// Takes up a catalog, unless it has had a newer one.
    pub fn follow(&self, catalog: &Catalog) {
        let mut state = self.state.lock();
        if state.revision < Some(catalog.revision) {
            state.revision = Some(catalog.revision);
            state.shared = state.shared.updated(&catalog.users);
            self.publish(&mut state);
        }
    }

    fn publish(&self, state: &mut State) {
        state.users = Arc::new(state.own.under(&state.shared));
        self.generation.fetch_add(1, Ordering::Release);
    }

    pub(crate) fn note(&self, reason: Reason, object_and_user: [&[u8]; 2], scene: Scene) {
        let room = self.options().log_len;
        self.log.lock().add(reason, object_and_user, scene, room);
    }

    /// How many refusals there have been, under the names that `INFO` uses.
    pub fn denials(&self) -> [(&'static str, u64); 4] {
        let [auth, command, key, channel] = self.log.lock().counts;
        [
            ("acl_access_denied_auth", auth),
            ("acl_access_denied_cmd", command),
            ("acl_access_denied_key", key),
            ("acl_access_denied_channel", channel),
        ]
    }

    pub fn reset_denials(&self) {
        self.log.lock().counts = [0; 4];
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_lets_nobody_in_until_it_has_the_catalog() {
        let access = Access::new(Users::default(), Access::default().options(), true);
        let early = access.welcome();
        assert!(!early.is_signed_in() && !access.permits(None, &["INFO"]));
        assert!(!access.permits(Some([b"default", b""]), &["INFO"]));

        access.follow(&Catalog::default());
        assert!(access.renew(&early).unwrap().is_unrestricted());
        assert!(access.permits(None, &["INFO"]));
    }

    #[test]
    fn a_late_catalog_does_not_undo_a_newer_one() {
        let access = Access::new(Users::default(), Access::default().options(), true);
        let (old, mut new) = (Catalog::default(), Catalog::default());
        new.amend(&access.draft(&Edit::require_password(b"secret"), &old).unwrap().0).unwrap();
        access.follow(&new);
        access.follow(&old);
        assert!(access.needs_password() && !access.permits(None, &["INFO"]));
        assert!(access.permits(Some([b"default", b"secret"]), &["INFO"]));
    }
}
