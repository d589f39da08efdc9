//! Where a process gets its users: from its settings, its ACL file, and its cluster's catalog.

use std::collections::HashSet;
use std::convert::Infallible;
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use skerry_access::{Access, Edit, Edited, NewChannels, Options, Users, conceal};
use skerry_protocol::resp::Reply;
use skerry_protocol::{Catalog, CommandError, Topology};
use tokio::time::sleep;

use crate::cluster::{Error, Sentinels, TopologyWatch};
use crate::process::replace_file;
use crate::settings::{SettingValue, as_arguments};

const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// Members that start together miss each other at first, which is not worth a warning.
const QUIET_START: Duration = Duration::from_secs(2);

const NO_FILE: CommandError = CommandError::new(
    "ERR This Redis instance is not configured to use an ACL file. You may want to specify users \
     via the ACL SETUSER command and then issue a CONFIG REWRITE (assuming you have a Redis \
     configuration file set) in order to store users in the Redis configuration.",
);

/// What the settings of any role say about users.
#[derive(Clone)]
pub struct UserSettings {
    pub requirepass: Option<String>,
    pub aclfile: Option<PathBuf>,
    pub lines: UserLines,
    pub log_len: usize,
    pub channels: PubSubDefault,
}

impl UserSettings {
    pub fn open(&self, is_member: bool) -> Result<Arc<Access>> {
        ensure!(
            self.aclfile.is_none() || self.lines.0.is_empty(),
            "users are defined both by `user` and by `aclfile`: choose one"
        );
        let users = self.read()?;
        if self.requirepass.as_ref().is_some_and(|it| !users.has_default_password(it)) {
            tracing::warn!("`requirepass` has no effect: the user `default` has rules of its own");
        }
        Ok(Arc::new(Access::new(users, self.options(), is_member)))
    }

    pub fn options(&self) -> Options {
        let new_channels = match self.channels {
            PubSubDefault::All => NewChannels::All,
            PubSubDefault::None => NewChannels::None,
        };
        Options { log_len: self.log_len, new_channels }
    }

    fn read(&self) -> Result<Users> {
        let Some(path) = &self.aclfile else {
            let text = String::from_iter(self.lines.0.iter().map(|line| format!("user {line}\n")));
            return self.parse(&text).context("cannot use the setting `user`");
        };
        let users = fs::read_to_string(path).map_err(Into::into).and_then(|it| self.parse(&it));
        users.with_context(|| format!("cannot load the ACL file {}", path.display()))
    }

    fn parse(&self, text: &str) -> Result<Users> {
        let password = self.requirepass.as_deref().unwrap_or_default();
        Ok(Users::parse(text, password, self.options().new_channels)?)
    }

    /// The change that `ACL LOAD` is to make. There is none if any line is at fault.
    pub fn load(&self, access: &Access) -> Result<Edit, CommandError> {
        self.aclfile.as_ref().ok_or(NO_FILE)?;
        Ok(access.loading(self.read().map_err(|error| format!("ERR {error:#}"))?))
    }

    /// `ACL SAVE`. A member writes only the users that it has read, or it would bring the others
    /// back at its next start, as they now are.
    pub fn save(&self, access: &Access, reply: &mut Reply) -> Result<(), CommandError> {
        let path = self.aclfile.as_ref().ok_or(NO_FILE)?;
        let text = String::from_iter(access.own_users().lines().map(|line| line + "\n"));
        replace_file(path, || Ok(text.into_bytes())).map_err(|error| {
            format!("ERR cannot save the ACL file {}: {error:#}", path.display())
        })?;
        reply.ok();
        Ok(())
    }

    /// Makes these the settings that would give a process the users that this one has of its own.
    pub fn describe(&mut self, access: &Access) {
        if self.aclfile.is_some() || access.is_member() {
            return;
        }
        let users = access.own_users();
        self.requirepass.take_if(|password| !users.has_default_password(password));
        // A line for `default` would override any later change of `requirepass`.
        let implied = Vec::from_iter(self.parse("").iter().flat_map(Users::lines));
        let lines = users.lines().filter(|line| !implied.contains(line));
        self.lines = UserLines(lines.map(|line| line["user ".len()..].to_owned()).collect());
    }
}

/// Brings a member's own users to the catalog, and keeps its users as that has them. It needs no
/// engine, so no script delays it.
pub async fn follow(
    access: &Access,
    mut topology: TopologyWatch,
    sentinels: impl Fn(&Topology) -> Result<Sentinels, Error>,
) -> Infallible {
    let (mut warn_at, mut is_starting) = (Some(Instant::now() + QUIET_START), true);
    loop {
        let latest = topology.borrow_and_update().clone();
        if let Some(latest) = latest {
            access.follow(&latest.catalog);
            if let Some(edit) = access.introduction() {
                let outcome = match sentinels(&latest) {
                    Ok(sentinels) => share(access, &edit, &sentinels, &latest.catalog).await,
                    Err(error) => Err(Unshared::from(error).0),
                };
                if let Err(error) = outcome
                    && warn_at.take_if(|at| Instant::now() >= *at).is_some()
                {
                    tracing::warn!(
                        "no client is let in until this member's users are recorded: {error}"
                    );
                }
                sleep(RETRY_PAUSE).await;
                continue;
            }
            if std::mem::take(&mut is_starting) {
                for name in access.overridden() {
                    tracing::warn!(
                        "the settings of the user {name:?} have no effect: it has been changed \
                         since the cluster first had them"
                    );
                }
            }
        }
        if topology.changed().await.is_err() {
            return std::future::pending().await;
        }
    }
}

/// Makes a change for the whole cluster, and then here. `known` is a recent catalog.
pub async fn share(
    access: &Access,
    edit: &Edit,
    sentinels: &Sentinels,
    known: &Catalog,
) -> Result<Edited, CommandError> {
    let mut outcome = Edited::Set;
    let draft = |catalog: &Catalog| {
        let (amendment, edited) = access.draft(edit, catalog).map_err(Unshared)?;
        outcome = edited;
        Ok(amendment)
    };
    let topology = sentinels.amend(known, draft).await.map_err(|Unshared(error)| error)?;
    access.conclude(edit, &topology.catalog);
    Ok(outcome)
}

struct Unshared(CommandError);

impl From<Error> for Unshared {
    fn from(error: Error) -> Unshared {
        Unshared(CommandError::from(match error {
            Error::Refused(why) => format!("ERR {why}"),
            _ => {
                format!("ERR outcome unknown: the sentinels have not confirmed the change: {error}")
            }
        }))
    }
}

crate::choice! {
    /// The value of `acl-pubsub-default`.
    pub enum PubSubDefault {
        All = "allchannels",
        None = "resetchannels",
    }
}

/// The value of `user`: for each user a line with its name and rules, and hashes for passwords. Of
/// two lines with one name, the later counts.
#[derive(Clone, Debug)]
pub struct UserLines(Vec<String>);

impl SettingValue for UserLines {
    const FORM: &'static str = "NAME RULES";
    const SEVERAL_WORDS: bool = true;

    fn parse(text: &str) -> Result<UserLines, String> {
        let mut lines = Vec::new();
        for line in text.lines() {
            let mut words = line.split_whitespace();
            let Some(name) = words.next() else { continue };
            let rules =
                words.map(|it| String::from_utf8_lossy(&conceal(it.as_bytes())).into_owned());
            let line = Vec::from_iter([name.to_owned()].into_iter().chain(rules)).join(" ");
            Users::parse(&format!("user {line}"), "", NewChannels::None).map_err(|it| it.why)?;
            lines.push((name, line));
        }
        let mut seen = HashSet::new();
        let latest = lines.into_iter().rev().filter(|&(name, _)| seen.insert(name));
        let mut lines = Vec::from_iter(latest.map(|(_, line)| line));
        lines.reverse();
        Ok(UserLines(lines))
    }

    fn render(&self) -> String {
        self.0.join("\n")
    }

    fn arguments(&self) -> String {
        let quoted = |line: &str| Vec::from_iter(line.split(' ').map(|it| as_arguments(it, false)));
        Vec::from_iter(self.render().split('\n').map(|line| quoted(line).join(" "))).join("\nuser ")
    }
}
