//! A sentinel's one file: its identity, its Raft log and vote, and its last snapshot.
//!
//! Keeping them together means that they are lost together. A sentinel that has forgotten its
//! votes has also forgotten its id, so it cannot vote twice. Values are JSON.

use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use redb::{
    Database, Durability, ReadTransaction, ReadableDatabase, ReadableTable, TableDefinition,
    WriteTransaction,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use skerry_protocol::{Address, ClusterId};

use crate::rules::SentinelId;

pub(super) const FILE: &str = "sentinel.redb";
/// Rises whenever an older build could misread the file.
pub(super) const FORMAT: u32 = 1;
const CACHE_BYTES: usize = 4 << 20;

/// Raft entries by index.
pub(super) const ENTRIES: TableDefinition<u64, &[u8]> = TableDefinition::new("entries");
const RECORDS: TableDefinition<&str, &[u8]> = TableDefinition::new("records");

#[derive(Clone)]
pub(crate) struct Store(Arc<Database>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub id: SentinelId,
    /// Counts this sentinel's starts.
    pub run: u64,
    pub cluster: Option<ClusterId>,
}

/// The single values that are kept beside the log.
#[derive(Clone, Copy)]
pub(super) enum Record {
    Format,
    Identity,
    Address,
    Vote,
    Committed,
    Purged,
    Snapshot,
}

impl Store {
    /// Opens the store in `folder`, or makes one with a new id, and counts a start.
    pub(crate) fn open(folder: &Path) -> Result<(Store, Identity)> {
        let path = folder.join(FILE);
        let open = || -> Result<_> {
            let database = Database::builder().set_cache_size(CACHE_BYTES).create(&path)?;
            // It is going to hold the hashes of the users' passwords.
            std::fs::set_permissions(&path, Permissions::from_mode(0o600))?;
            let transaction = database.begin_write()?;
            let identity = begin_run(&transaction)?;
            transaction.commit()?;
            if identity.run == 1 {
                File::open(folder)?.sync_all()?;
            }
            Ok((Store(Arc::new(database)), identity))
        };
        open().with_context(|| format!("cannot open {}", path.display()))
    }

    /// Binds this sentinel to `cluster` unless it is bound already. Returns the one that it is in.
    pub(crate) async fn join(&self, cluster: ClusterId) -> io::Result<ClusterId> {
        self.write(Durability::Immediate, move |transaction| {
            let identity = Record::Identity.get(transaction)?;
            let mut identity: Identity = identity.context("the store has no identity")?;
            let joined = *identity.cluster.get_or_insert(cluster);
            Record::Identity.put(transaction, &identity)?;
            Ok(joined)
        })
        .await
    }

    /// Where this sentinel last ran.
    pub(crate) fn address(&self) -> io::Result<Option<Address>> {
        self.read(|transaction| Record::Address.read(transaction))
    }

    pub(crate) async fn set_address(&self, address: Address) -> io::Result<()> {
        // It is on disk by the time that the sentinel is bound to a cluster, and matters only then.
        self.write(Durability::None, move |transaction| Record::Address.put(transaction, &address))
            .await
    }

    /// Forgets everything but the cluster, and takes a new id.
    pub(crate) async fn start_over(&self) -> io::Result<Identity> {
        self.write(Durability::Immediate, |transaction| {
            let cluster = Record::Identity.get::<Identity>(transaction)?.and_then(|it| it.cluster);
            transaction.delete_table(ENTRIES)?;
            transaction.delete_table(RECORDS)?;
            let identity = Identity { cluster, ..begin_run(transaction)? };
            Record::Identity.put(transaction, &identity).map(|()| identity)
        })
        .await
    }

    /// Runs on the caller's thread: the file is small enough to stay in the cache.
    pub(super) fn read<T>(
        &self,
        read: impl FnOnce(&ReadTransaction) -> Result<T>,
    ) -> io::Result<T> {
        read(&self.0.begin_read().map_err(io::Error::other)?).map_err(io::Error::other)
    }

    /// Runs and commits on another thread, so that a slow disk delays no heartbeat.
    pub(super) async fn write<T: Send + 'static>(
        &self,
        durability: Durability,
        write: impl FnOnce(&WriteTransaction) -> Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let database = self.0.clone();
        let commit = move || -> Result<T> {
            let mut transaction = database.begin_write()?;
            transaction.set_durability(durability)?;
            let result = write(&transaction)?;
            transaction.commit()?;
            Ok(result)
        };
        tokio::task::spawn_blocking(commit).await?.map_err(io::Error::other)
    }
}

fn begin_run(transaction: &WriteTransaction) -> Result<Identity> {
    let format = Record::Format.get(transaction)?.unwrap_or(FORMAT);
    ensure!(
        format == FORMAT,
        "it is in format {format}, and this version of Skerry reads format {FORMAT}\n\
         Start the version that wrote it."
    );
    let identity = match Record::Identity.get::<Identity>(transaction)? {
        Some(last) => Identity { run: last.run + 1, ..last },
        None => {
            let id = getrandom::u64().expect("the system has a source of randomness");
            Identity { id, run: 1, cluster: None }
        }
    };
    Record::Format.put(transaction, &FORMAT)?;
    Record::Identity.put(transaction, &identity)?;
    transaction.open_table(ENTRIES)?;
    Ok(identity)
}

impl Record {
    fn key(self) -> &'static str {
        match self {
            Record::Format => "format",
            Record::Identity => "identity",
            Record::Address => "address",
            Record::Vote => "vote",
            Record::Committed => "committed",
            Record::Purged => "purged",
            Record::Snapshot => "snapshot",
        }
    }

    pub(super) fn read<T: DeserializeOwned>(
        self,
        transaction: &ReadTransaction,
    ) -> Result<Option<T>> {
        self.find(&transaction.open_table(RECORDS)?)
    }

    pub(super) fn get<T: DeserializeOwned>(
        self,
        transaction: &WriteTransaction,
    ) -> Result<Option<T>> {
        self.find(&transaction.open_table(RECORDS)?)
    }

    pub(super) fn put(self, transaction: &WriteTransaction, value: &impl Serialize) -> Result<()> {
        transaction.open_table(RECORDS)?.insert(self.key(), &*serde_json::to_vec(value)?)?;
        Ok(())
    }

    fn find<T: DeserializeOwned>(
        self,
        records: &impl ReadableTable<&'static str, &'static [u8]>,
    ) -> Result<Option<T>> {
        let value = records.get(self.key())?.map(|json| serde_json::from_slice(json.value()));
        value.transpose().with_context(|| format!("the {} record is damaged", self.key()))
    }
}
