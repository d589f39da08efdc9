//! A load that remembers what was acknowledged, to run while a test breaks things.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use redis::cluster::{ClusterClient, cluster_pipe};
use redis::{Commands, ProtocolVersion, RedisResult};

use super::{Cluster, wait_until};

const WRITERS: usize = 4;
/// When a writer gives up on a silent node.
const TIMEOUT: Duration = Duration::from_secs(1);

/// Cluster clients that each write numbered keys, moving on only when one is acknowledged.
pub(crate) struct Writers {
    progress: Arc<Progress>,
    threads: Vec<JoinHandle<()>>,
}

#[derive(Default)]
struct Progress {
    acknowledged: [AtomicUsize; WRITERS],
    stopping: AtomicBool,
}

impl Writers {
    /// Returns once writes are flowing.
    pub(crate) fn start(cluster: &Cluster) -> Writers {
        let progress = Arc::new(Progress::default());
        let client = cluster.client().connection_timeout(TIMEOUT).response_timeout(TIMEOUT);
        let client = client.retries(0).build().unwrap();
        let spawn = |writer| {
            let (client, progress) = (client.clone(), progress.clone());
            thread::spawn(move || {
                // This client reloads the slot map only on `MOVED`, which a dead master never
                // sends, so after an error it has to connect afresh.
                while write(writer, &client, &progress).is_err() && !progress.stopping.load(SeqCst)
                {
                    thread::sleep(Duration::from_millis(10));
                }
            })
        };
        let writers = Writers { threads: (0..WRITERS).map(spawn).collect(), progress };
        writers.wait_for_progress();
        writers
    }

    /// Waits until every writer has had enough new acknowledgements to have touched every shard.
    #[track_caller]
    pub(crate) fn wait_for_progress(&self) {
        let before = self.acknowledged();
        wait_until("every writer makes progress", || {
            self.acknowledged().into_iter().zip(before).all(|(now, before)| now >= before + 50)
        });
    }

    /// Stops writing, and asserts that the cluster holds every acknowledged write.
    #[track_caller]
    pub(crate) fn finish(mut self, cluster: &Cluster) {
        self.progress.stopping.store(true, SeqCst);
        self.threads.drain(..).for_each(|thread| thread.join().unwrap());
        let mut connection = cluster.connect(ProtocolVersion::RESP2);
        for (writer, count) in self.acknowledged().into_iter().enumerate() {
            let mut reads = cluster_pipe();
            for number in 0..count {
                reads.get(key(writer, number));
            }
            let values: Vec<Option<usize>> = reads.query(&mut connection).unwrap();
            let lost: Vec<_> = (0..count).filter(|&n| values[n] != Some(n)).collect();
            assert!(lost.is_empty(), "of {count} writes by writer {writer}, lost {lost:?}");
        }
    }

    fn acknowledged(&self) -> [usize; WRITERS] {
        self.progress.acknowledged.each_ref().map(|count| count.load(SeqCst))
    }
}

impl Drop for Writers {
    fn drop(&mut self) {
        self.progress.stopping.store(true, SeqCst);
    }
}

fn write(writer: usize, client: &ClusterClient, progress: &Progress) -> RedisResult<()> {
    let (mut connection, acknowledged) = (client.get_connection()?, &progress.acknowledged[writer]);
    while !progress.stopping.load(SeqCst) {
        let number = acknowledged.load(SeqCst);
        let () = connection.set(key(writer, number), number)?;
        acknowledged.store(number + 1, SeqCst);
    }
    Ok(())
}

fn key(writer: usize, number: usize) -> String {
    format!("writer-{writer}:{number}")
}
