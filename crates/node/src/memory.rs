//! How much memory the process uses, and whether that is more than `maxmemory`.

use skerry_engine::Services;
use skerry_net::info::Info;
use tikv_jemalloc_ctl::{epoch, stats};

use crate::node::Server;

/// Asking the allocator takes tens of microseconds, so it is asked once for this much input, and
/// by the housekeeping.
const INPUT_BETWEEN_REVIEWS: u64 = 256 * 1024;

/// The bytes that are allocated, and those that are resident.
pub(crate) fn usage() -> (usize, usize) {
    let read = |_| Ok((stats::allocated::read()?, stats::resident::read()?));
    epoch::advance().and_then(read).expect("the allocator is built with its statistics")
}

impl Server {
    pub(crate) fn review_memory(&mut self, services: &mut Services) {
        let limit = self.settings.maxmemory.0;
        services.is_out_of_memory = limit > 0 && usage().0 as u64 > limit;
        self.input_at_memory_review = services.stats.input_bytes;
    }

    #[inline]
    pub(crate) fn review_memory_if_due(&mut self, services: &mut Services) {
        if services.stats.input_bytes.abs_diff(self.input_at_memory_review) >= INPUT_BETWEEN_REVIEWS
        {
            self.review_memory(services);
        }
    }
}

/// The section of `INFO`.
pub(crate) fn report(server: &Server, services: &Services, info: &mut Info) {
    let (used, resident) = usage();
    info.field("used_memory", used)
        .field("used_memory_human", human(used))
        .field("used_memory_rss", resident)
        .field("used_memory_rss_human", human(resident))
        .field("maxmemory", server.settings.maxmemory.0)
        .field("maxmemory_policy", "noeviction");
    for (name, count) in services.script_counts() {
        info.field(name, count);
    }
}

fn human(bytes: usize) -> String {
    match bytes.max(1).ilog(1024) as usize {
        0 => format!("{bytes}B"),
        power => {
            format!("{:.2}{}", bytes as f64 / 1024f64.powi(power as i32), &" KMGTPE"[power..=power])
        }
    }
}
