//! The Raft log and vote, in the [`Store`]. Both are on disk before a call that writes them ends.

use std::fmt::Debug;
use std::io;
use std::ops::RangeBounds;

use openraft::storage::{IOFlushed, LogState, RaftLogReader, RaftLogStorage};
use openraft::type_config::alias::{EntryOf, LogIdOf, VoteOf};
use redb::{Durability, ReadableTable};

use super::Types;
use super::store::{ENTRIES, Record, Store};

type Entry = EntryOf<Types>;
type LogId = LogIdOf<Types>;

impl RaftLogReader<Types> for Store {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        self.read(|transaction| {
            let entries = transaction.open_table(ENTRIES)?;
            let rows = entries.range((range.start_bound().cloned(), range.end_bound().cloned()))?;
            rows.map(|row| Ok(serde_json::from_slice(row?.1.value())?)).collect()
        })
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        self.read(|transaction| Record::Vote.read(transaction))
    }
}

impl RaftLogStorage<Types> for Store {
    type LogReader = Store;

    async fn get_log_reader(&mut self) -> Store {
        self.clone()
    }

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        self.read(|transaction| {
            let last_purged_log_id = Record::Purged.read(transaction)?;
            let entries = transaction.open_table(ENTRIES)?;
            let last_log_id = match entries.last()? {
                Some((_, json)) => Some(serde_json::from_slice::<Entry>(json.value())?.log_id),
                None => last_purged_log_id,
            };
            Ok(LogState { last_purged_log_id, last_log_id })
        })
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        let vote = *vote;
        self.write(Durability::Immediate, move |transaction| Record::Vote.put(transaction, &vote))
            .await
    }

    /// Not synced. If it is lost, the topology is a little old until a leader is heard from.
    async fn save_committed(&mut self, committed: Option<LogId>) -> io::Result<()> {
        self.write(Durability::None, move |transaction| {
            Record::Committed.put(transaction, &committed)
        })
        .await
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogId>> {
        self.read(|transaction| Ok(Record::Committed.read(transaction)?.flatten()))
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry, IntoIter: Send> + Send,
    {
        let entries: Vec<Entry> = entries.into_iter().collect();
        self.write(Durability::Immediate, move |transaction| {
            let mut table = transaction.open_table(ENTRIES)?;
            for entry in entries {
                table.insert(entry.log_id.index, &*serde_json::to_vec(&entry)?)?;
            }
            Ok(())
        })
        .await?;
        flushed.io_completed(Ok(()));
        Ok(())
    }

    async fn truncate_after(&mut self, last_kept: Option<LogId>) -> io::Result<()> {
        let first_removed = last_kept.map_or(0, |id| id.index + 1);
        self.write(Durability::Immediate, move |transaction| {
            Ok(transaction.open_table(ENTRIES)?.retain_in(first_removed.., |_, _| false)?)
        })
        .await
    }

    async fn purge(&mut self, last_removed: LogId) -> io::Result<()> {
        self.write(Durability::Immediate, move |transaction| {
            transaction.open_table(ENTRIES)?.retain_in(..=last_removed.index, |_, _| false)?;
            Record::Purged.put(transaction, &last_removed)
        })
        .await
    }
}
