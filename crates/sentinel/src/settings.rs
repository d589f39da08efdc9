//! A sentinel's settings.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use skerry_net::process::{BindAddress, LogFormat, LogLevel};
use skerry_net::settings::Millis;
use skerry_net::users::{PubSubDefault, UserLines, UserSettings};
use skerry_protocol::Address;

use crate::Script;

/// Below this, ordinary scheduling delays would pass for deaths.
const SHORTEST_DOWN_AFTER: Duration = Duration::from_millis(50);

skerry_net::server_settings! {
    /// How a sentinel runs.
    pub struct SentinelSettings {
        /// The port for Sentinel-aware clients. It serves gRPC 10000 above it.
        port: u16 = "26379", fixed;
        /// The IP addresses to listen on.
        bind: Vec<BindAddress> = "127.0.0.1", fixed;
        /// Whether clients from other machines are turned away while the default user has no
        /// password.
        protected_mode: bool = "yes", fixed;
        /// The folder that holds this sentinel's id and its Raft log.
        dir: PathBuf = ".", fixed;
        /// How much to log.
        loglevel: LogLevel = "notice", fixed;
        /// How each line of the log is written. `legacy` is Valkey's name for `text`.
        log_format: LogFormat = "text", fixed;
        /// The addresses of all founding sentinels, this one included, in the same order on each.
        /// The first founds the cluster. With none, this sentinel is a group of one. A sentinel
        /// that joins later lists the members, then itself.
        sentinels: Vec<Address> = "", fixed;
        /// The host by which other members reach this sentinel, as `sentinels` spells it.
        announce_host: String = "127.0.0.1", fixed;
        /// Where clients outside this sentinel's network reach it. It listens on that port too, and
        /// gives the clients there external addresses.
        external_address: Option<Address> = "", fixed;
        /// How long a node may stay silent before this sentinel counts it as down.
        down_after_milliseconds: Millis = "500", fixed;
        /// The password of the user `default`.
        requirepass: Option<String> = "", fixed + Secret;
        /// A user's name and rules, as `ACL SETUSER` takes them. Repeat it for each user, or in
        /// TOML give an array.
        user: UserLines = "", fixed + Lines;
        /// A file of `user` lines, for `ACL LOAD` and `ACL SAVE`. A relative path is in the data
        /// folder.
        aclfile: Option<PathBuf> = "", fixed;
        /// How many entries `ACL LOG` keeps.
        acllog_max_len: usize = "128", fixed;
        /// Whether a new user may use every channel, or none.
        acl_pubsub_default: PubSubDefault = "resetchannels", fixed;
        /// The most clients at once.
        maxclients: NonZeroUsize = "65536", fixed;
        /// After how many seconds of silence a client is closed, unless it is subscribed. 0 for
        /// never.
        timeout: skerry_net::settings::Seconds = "0", fixed;
        /// A program to run for each warning, with the event's type and description.
        notification_script: Option<Script> = "", fixed;
        /// A program to run when a shard's master changes, with the shard and both addresses.
        client_reconfig_script: Option<Script> = "", fixed;
    }
}

impl SentinelSettings {
    pub(crate) fn address(&self) -> Address {
        Address::new(&self.announce_host, self.trust().member_port())
    }

    pub(crate) fn users(&self) -> UserSettings {
        UserSettings {
            requirepass: self.requirepass.clone(),
            aclfile: self.aclfile.as_ref().map(|path| self.dir.join(path)),
            lines: self.user.clone(),
            log_len: self.acllog_max_len,
            channels: self.acl_pubsub_default,
        }
    }

    pub(crate) fn founders(&self) -> Vec<Address> {
        if self.sentinels.is_empty() { vec![self.address()] } else { self.sentinels.clone() }
    }

    /// Checks what no one setting shows by itself.
    pub(crate) fn validate(&self) -> Result<()> {
        ensure!(
            self.trust().member_port() != 0,
            "`port` cannot be 0: other members must know a sentinel's address"
        );
        let host = &self.announce_host;
        ensure!(Address::is_host(host), "`announce-host` is {host:?}, which is not a host");
        if let Some(external) = &self.external_address {
            external.grpc()?;
            ensure!(
                ![0, self.trust().member_port()].contains(&external.port),
                "`external-address` needs a port of its own, by which its clients are told apart"
            );
        }
        let mut listed = BTreeSet::new();
        for address in self.founders() {
            address.grpc()?;
            ensure!(listed.insert(address.clone()), "`sentinels` lists {address} twice");
        }
        ensure!(
            listed.contains(&self.address()),
            "`sentinels` does not list this sentinel, {}\n\
             Add it, or set `announce-host` and `port` to the address under which it is listed.",
            self.address(),
        );
        ensure!(
            self.down_after_milliseconds.0 >= SHORTEST_DOWN_AFTER,
            "`down-after-milliseconds` must be at least {}",
            SHORTEST_DOWN_AFTER.as_millis(),
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use skerry_net::settings::Settings;

    use super::*;

    #[test]
    fn settings_that_could_never_work_stop_the_start_and_are_named() {
        SentinelSettings::default().validate().unwrap();
        for (name, value, message) in [
            ("port", "0", "`port` cannot be 0"),
            ("port", "60000", "port 60000 is too high"),
            ("announce-host", "a b", "not a host"),
            ("sentinels", "a:1,b:1", "does not list this sentinel, 127.0.0.1:26379"),
            ("sentinels", "a:1,a:1", "lists a:1 twice"),
            ("down-after-milliseconds", "1", "at least 50"),
        ] {
            let mut settings = SentinelSettings::default();
            (SentinelSettings::find(name).unwrap().set)(&mut settings, value).unwrap();
            let error = settings.validate().unwrap_err().to_string();
            assert!(error.contains(message), "{error}");
        }
    }
}
