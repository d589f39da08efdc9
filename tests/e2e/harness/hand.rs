//! Takes a transaction across shards through its steps by hand, in place of a proxy.

use skerry_engine::across::{Claim, Envelope, Mode, Order, Patience, TxId};
use skerry_net::settings::SettingValue;
use skerry_net::trust::{Dialer, Secret};
use skerry_protocol::resp::Protocol;
use skerry_protocol::{Slot, Version};

use super::words::requests;
use super::{Client, Cluster, PATIENCE, SECRET, address};

/// A member's connection to a master, for one transaction. Its methods return the master's reply.
pub(crate) struct Hand {
    pub(crate) client: Client,
    shard: String,
    id: TxId,
}

impl Cluster {
    /// `index` is that of the shard, and `id` names the transaction.
    pub(crate) fn hand(&self, index: usize, id: u128) -> Hand {
        Hand::reach(self.shard(index)[0], index, id)
    }
}

impl Hand {
    /// A topology that every shard has, so that it asks about what is left with it.
    pub(crate) const PAST: Version = Version(0);
    /// One that none will ever have, so that an intent stays until a hand ends it.
    pub(crate) const FUTURE: Version = Version(u64::MAX);

    /// As [`Cluster::hand`], for the master on `port`.
    pub(crate) fn reach(port: u16, index: usize, id: u128) -> Hand {
        let master = address(port).to_string().parse().unwrap();
        let dialer = Dialer { secret: Some(Secret::parse(SECRET).unwrap()), tls: None };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let stream = runtime.block_on(dialer.dial(&master, PATIENCE)).unwrap();
        let client = Client::over(stream.into_blocking().unwrap().socket().try_clone().unwrap());
        Hand { client, shard: format!("shard-{}", index + 1), id: TxId(id) }
    }

    #[track_caller]
    pub(crate) fn order(&mut self, order: &Order<'_>) -> String {
        self.client.send_bytes(&self.request(order));
        self.client.hear()
    }

    /// Locks the slot of a key, which must be free.
    #[track_caller]
    pub(crate) fn lock(&mut self, key: &str) {
        self.lock_after(&[], key);
    }

    /// The same, in one batch with some commands, so that no time passes between them.
    #[track_caller]
    pub(crate) fn lock_after(&mut self, lines: &[&str], key: &str) {
        let claim = Claim::new(Mode::Write, [Slot::of(key.as_bytes())]);
        let order = Order::Lock { claim, patience: Patience::Try, needs: &[], limit: 0 };
        self.client.send_bytes(&[requests(lines), self.request(&order)].concat());
        lines.iter().for_each(|_| assert_eq!(self.client.hear(), "OK"));
        let time = self.client.hear();
        assert!(time.parse::<u64>().is_ok(), "the lock was not granted: {time}");
    }

    /// Logs an intent, on which the first shard is to decide.
    #[track_caller]
    pub(crate) fn prepare(&mut self, line: &str, version: Version) -> String {
        self.order(&Order::Prepare { work: &requests(&[line]), version, decider: "shard-1" })
    }

    #[track_caller]
    pub(crate) fn commit(&mut self, line: &str, version: Version, participants: &[&str]) -> String {
        let (work, participants) = (&requests(&[line]), participants.to_vec());
        self.order(&Order::Commit { work, version, participants })
    }

    fn request(&self, order: &Order<'_>) -> Vec<u8> {
        order.request(Envelope { id: self.id, shard: &self.shard, protocol: Protocol::Resp2 })
    }
}

impl Client {
    /// How many transactions hold locks on this node, wait for them, and are open in its log.
    #[track_caller]
    pub(crate) fn transactions(&mut self) -> [usize; 3] {
        let info = self.call(&["INFO", "cluster"]);
        ["locks", "waiting", "logged"].map(|name| {
            let field = format!("cross_shard_{name}:");
            info.lines().find_map(|line| line.strip_prefix(&field)?.parse().ok()).unwrap()
        })
    }
}
