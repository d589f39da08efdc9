//! How much memory the process uses, and how much of that counts against `maxmemory`.
//!
//! The allocator keeps a running total of the bytes that it is asked for, so the figure is up to
//! date after every command. What it adds by rounding is slow to find out, and is a share that is
//! measured from time to time.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use cap::Cap;
use skerry_engine::{Dataset, Duty, Services};
use skerry_net::info::Info;
use skerry_net::process::resident_bytes;
use skerry_net::settings::SettingValue;
use skerry_store::Keyspace;
use tikv_jemalloc_ctl::{epoch, stats};
use tikv_jemallocator::Jemalloc;

use crate::node::Server;

/// It only counts: an allocation is never refused. Unit tests have the fuzzer's instead.
#[cfg_attr(not(test), global_allocator)]
static ALLOCATOR: Cap<Jemalloc> = Cap::new(Jemalloc, usize::MAX);

/// What rounding adds, in parts of [`WHOLE`]. The allocator never adds over a quarter.
static ROUNDING: AtomicUsize = AtomicUsize::new(0);
const WHOLE: usize = 256;

static IS_PURGING: AtomicBool = AtomicBool::new(false);

/// The total of each kind of [`Buffers`].
static UNCOUNTED: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];

/// The allocator's statistics take what its threads have cached for allocated, up to about this.
const THREAD_CACHES: usize = 4 << 20;
/// Asking for them takes tens of microseconds, so it is done once for this much input, and by the
/// housekeeping.
const INPUT_BETWEEN_REVIEWS: u64 = 4 << 20;
/// Values are compacted when the gaps between them are over this, and a sixteenth of the limit or
/// of the memory in use. With no limit, they may be half of that while it is changing.
const TOLERATED_GAPS: usize = 2 << 20;
/// Memory in use has settled when it has not moved by that much for this long.
const SETTLING: Duration = Duration::from_millis(200);

/// Buffers that evicting a key would not shrink, and might grow.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum Buffers {
    Client,
    #[default]
    Log,
}

/// Keeps some bytes from counting against `maxmemory`, until it is dropped.
#[derive(Debug, Default)]
pub(crate) struct Uncounted {
    kind: Buffers,
    bytes: usize,
}

impl Uncounted {
    pub(crate) fn new(kind: Buffers) -> Uncounted {
        Uncounted { kind, bytes: 0 }
    }

    #[inline]
    pub(crate) fn set(&mut self, bytes: usize) {
        if bytes != self.bytes {
            let change = bytes.wrapping_sub(std::mem::replace(&mut self.bytes, bytes));
            UNCOUNTED[self.kind as usize].fetch_add(change, Relaxed);
        }
    }
}

impl Drop for Uncounted {
    fn drop(&mut self) {
        self.set(0);
    }
}

impl Buffers {
    fn total(self) -> usize {
        UNCOUNTED[self as usize].load(Relaxed)
    }
}

/// The bytes that count against `maxmemory`.
pub(crate) fn counted(_: &Keyspace) -> usize {
    let asked_for = ALLOCATOR.allocated().saturating_sub(uncounted());
    asked_for + asked_for / WHOLE * ROUNDING.load(Relaxed)
}

/// `used_memory`.
pub(crate) fn used(keyspace: &Keyspace) -> usize {
    counted(keyspace) + uncounted()
}

fn uncounted() -> usize {
    Buffers::Client.total() + Buffers::Log.total()
}

/// What the reviews of memory remember.
#[derive(Debug, Default)]
pub(crate) struct Reviews {
    input_at_last: u64,
    allocated_at_last: usize,
    /// When that was, unless all has been tidied up since.
    moved_at: Option<Instant>,
    peak: usize,
    compaction: Compaction,
    /// The memory in use when that last began.
    allocated_at_compaction: usize,
    /// Whether grooming is worth slowing clients for.
    pub(crate) is_pressing: bool,
}

#[derive(Debug, Default)]
enum Compaction {
    #[default]
    NotNeeded,
    /// One pass leaves gaps where it has moved the most, so more follow while they pay.
    Running { since: Instant, gaps_before: usize },
    /// It rests for as long as it took, and until there are more gaps than it could not close.
    Over { rest_until: Instant, gaps_left: usize },
}

impl Server {
    pub(crate) fn review_memory(&mut self, services: &mut Services) {
        let reviews = &mut self.memory;
        reviews.input_at_last = services.stats.input_bytes;
        let allocated = ALLOCATOR.allocated();
        reviews.peak = reviews.peak.max(allocated);
        let has_moved = allocated.abs_diff(reviews.allocated_at_last) >= TOLERATED_GAPS;
        if has_moved {
            (reviews.allocated_at_last, reviews.moved_at) = (allocated, Some(Instant::now()));
        }
        let has_settled = reviews.moved_at.is_some_and(|at| at.elapsed() >= SETTLING);
        let limit = services.limits.memory.bytes;
        let (most_gaps, most_free) = match limit {
            0 if services.duty == Duty::Loading => return,
            0 if has_moved => (allocated / 2, allocated / 32),
            0 if has_settled => (allocated / 16, allocated / 32),
            // While the data stays the same size, free pages are soon used again.
            0 => return,
            _ => (limit / 16, limit / 32),
        };
        let heap = Heap::measure();
        let gaps = heap.active.saturating_sub(heap.allocated);
        reviews.is_pressing = limit > 0 || gaps > allocated / 2;
        // Gaps that it could not close in other data, or in data that grew under it, mean nothing.
        if let Compaction::Over { gaps_left, .. } = &mut reviews.compaction
            && allocated.abs_diff(reviews.allocated_at_compaction) > allocated / 8
        {
            *gaps_left = 0;
        }
        let was_running = matches!(reviews.compaction, Compaction::Running { .. });
        let is_compact = reviews.compaction.review(gaps, TOLERATED_GAPS.max(most_gaps), services);
        if !was_running && services.is_grooming() {
            reviews.allocated_at_compaction = allocated;
        }
        let is_last = has_settled && is_compact && !was_running;
        let is_due = is_last || heap.free_pages > TOLERATED_GAPS.max(most_free);
        if is_due && !IS_PURGING.swap(true, Relaxed) {
            tokio::task::spawn_blocking(purge);
            reviews.moved_at.take_if(|_| is_last);
        }
    }

    #[inline]
    pub(crate) fn review_memory_if_due(&mut self, services: &mut Services) {
        if services.stats.input_bytes.abs_diff(self.memory.input_at_last) >= INPUT_BETWEEN_REVIEWS {
            self.review_memory(services);
        }
    }
}

impl Compaction {
    /// Returns whether there is nothing more to be gained.
    fn review(&mut self, gaps: usize, tolerated: usize, services: &mut Services) -> bool {
        let now = Instant::now();
        let (is_worthwhile, has_rested) = match self {
            _ if services.is_grooming() => return false,
            Compaction::NotNeeded => (gaps > tolerated, true),
            Compaction::Running { gaps_before, .. }
                if (tolerated / 4..*gaps_before / 8 * 7).contains(&gaps) =>
            {
                *gaps_before = gaps;
                services.compact();
                return false;
            }
            Compaction::Running { since, .. } => {
                *self = Compaction::Over { rest_until: now + (now - *since), gaps_left: gaps };
                return true;
            }
            Compaction::Over { rest_until, gaps_left } => {
                *gaps_left = gaps.min(*gaps_left);
                (gaps > tolerated.max(*gaps_left + tolerated / 2), now >= *rest_until)
            }
        };
        if is_worthwhile && has_rested {
            *self = Compaction::Running { since: now, gaps_before: gaps };
            services.compact();
        }
        !is_worthwhile
    }
}

/// The allocator's statistics.
struct Heap {
    allocated: usize,
    /// In pages that hold anything.
    active: usize,
    resident: usize,
    /// Resident pages that hold nothing.
    free_pages: usize,
}

impl Heap {
    /// Also brings the share of rounding up to date.
    fn measure() -> Heap {
        let read = |_| {
            let (allocated, active) = (stats::allocated::read()?, stats::active::read()?);
            let resident = stats::resident::read()?;
            let free_pages = resident.saturating_sub(active + stats::metadata::read()?);
            Ok(Heap { allocated, active, resident, free_pages })
        };
        let heap = epoch::advance().and_then(read).expect("the allocator keeps statistics");
        let asked_for = ALLOCATOR.allocated().max(1);
        let added = heap.allocated.saturating_sub(asked_for + THREAD_CACHES);
        let share = (added * WHOLE / asked_for).min(WHOLE / 4);
        // One huge buffer says nothing about the data, and noise must not move the figure.
        let is_typical = Buffers::Client.total() <= (asked_for / 16).max(THREAD_CACHES);
        if is_typical && (share == 0 || share.abs_diff(ROUNDING.load(Relaxed)) > 1) {
            ROUNDING.store(share, Relaxed);
        }
        heap
    }
}

/// Returns free pages to the system now. Left alone, the allocator takes ten seconds, in which they
/// grew to half of the limit.
#[allow(unsafe_code, reason = "the safe bindings cannot make a request that has no value")]
pub(crate) fn purge() {
    // The arena numbered 4096 stands for all of them.
    let (name, null) = (c"arena.4096.purge", std::ptr::null_mut());
    // SAFETY: the name is a C string, and this request takes and returns nothing.
    unsafe { tikv_jemalloc_sys::mallctl(name.as_ptr(), null, null.cast(), null, 0) };
    IS_PURGING.store(false, Relaxed);
}

/// The section of `INFO`.
pub(crate) fn report(server: &Server, db: &Dataset, services: &Services, info: &mut Info) {
    let heap = Heap::measure();
    let used = used(&db.keyspace);
    let (resident, peak) =
        (resident_bytes().unwrap_or(heap.resident), server.memory.peak.max(used));
    let ratio = |more: usize, less: usize| format!("{:.2}", more as f64 / less as f64);
    for (name, bytes) in [
        ("used_memory", used),
        ("used_memory_rss", resident),
        ("used_memory_peak", peak),
        ("maxmemory", services.limits.memory.bytes),
    ] {
        info.memory(name, bytes);
    }
    info.field("used_memory_peak_perc", ratio(100 * used, peak) + "%")
        .field("maxmemory_policy", server.settings.maxmemory_policy.render())
        .field("allocator_allocated", heap.allocated)
        .field("allocator_active", heap.active)
        .field("allocator_resident", heap.resident)
        .field("allocator_frag_ratio", ratio(heap.active, heap.allocated))
        .field("allocator_frag_bytes", heap.active.saturating_sub(heap.allocated))
        .field("mem_fragmentation_ratio", ratio(resident, used))
        .field("mem_fragmentation_bytes", resident as i64 - used as i64)
        .field("mem_not_counted_for_evict", uncounted() + db.passing_memory())
        .field("mem_total_replication_buffers", Buffers::Log.total())
        .field("mem_allocator", "jemalloc")
        .field("active_defrag_running", u8::from(services.is_grooming()))
        .field("lazyfree_pending_objects", db.keyspace.bin().len());
    for (name, count) in services.script_counts() {
        info.field(name, count);
    }
}
