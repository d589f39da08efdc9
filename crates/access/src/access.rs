//! The users of one process, as they change.
//!
//! A process has users of its own, from its settings. A cluster member brings those to the catalog,
//! and then goes by that alone. Until it does, nobody is let in.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use skerry_protocol::command::find;
use skerry_protocol::resp::OwnedArgs;
use skerry_protocol::{Amendment, Catalog, CommandError};

use crate::edit::Change;
use crate::log::{Log, Reason};
use crate::shared::Shared;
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
    is_informed: bool,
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
        let state = State { own, revision: None, shared, is_informed: !is_member, users, options };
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
        (state.users.clone(), state.is_informed)
    }

    /// Those of a member's settings, or all of a standalone process's.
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

    /// Changes a standalone process's users.
    pub fn edit(&self, edit: &Edit) -> Result<Edited, CommandError> {
        let state = &mut *self.state.lock();
        let edited = state.own.apply(edit, state.options.new_channels, self.generation() + 1)?;
        self.publish(state, state.own.clone());
        Ok(edited)
    }

    /// The change that `ACL LOAD` makes, given the users of the file.
    pub fn loading(&self, new: Users) -> Edit {
        Edit(Change::Load { old: self.own_users(), new })
    }

    /// The change that a member must have the sentinels record before it lets anyone in, if any.
    pub fn introduction(&self) -> Option<Edit> {
        let state = self.state.lock();
        (!state.is_informed).then(|| Edit(Change::Introduce(state.own.clone())))
    }

    /// The users of a member's settings that have since been changed or deleted.
    pub fn overridden(&self) -> Vec<String> {
        let State { own, users, .. } = &*self.state.lock();
        let rules_of = |name: &str| users.get(name.as_bytes()).map(|user| user.rules());
        let differing = own.defined().filter(|user| rules_of(user.name()) != Some(user.rules()));
        differing.map(|user| user.name().to_owned()).collect()
    }

    /// What would make a change for a whole cluster.
    pub fn draft(
        &self,
        edit: &Edit,
        catalog: &Catalog,
    ) -> Result<(Amendment, Edited), CommandError> {
        let shared = self.state.lock().shared.clone();
        shared.updated(catalog).draft(edit, self.options().new_channels)
    }

    /// Takes up a change that it has drafted, and the catalog that has it.
    pub fn conclude(&self, edit: &Edit, catalog: &Catalog) {
        if let Change::Load { new, .. } = &edit.0 {
            self.state.lock().own = new.clone();
        }
        self.follow(catalog);
    }

    /// Takes up a catalog, unless it has had a newer one.
    pub fn follow(&self, catalog: &Catalog) {
        let state = &mut *self.state.lock();
        if state.revision < Some(catalog.revision) {
            (state.revision, state.shared) =
                (Some(catalog.revision), state.shared.updated(catalog));
            state.is_informed = state.is_informed || state.shared.news(&state.own).is_empty();
            if state.is_informed {
                self.publish(state, state.shared.users());
            }
        }
    }

    fn publish(&self, state: &mut State, users: Users) {
        state.users = Arc::new(users);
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
