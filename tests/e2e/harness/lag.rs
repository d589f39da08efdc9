//! Makes a replica fall behind a master that does not wait for it.

use super::{Client, Cluster, Signal};

/// More than the kernel buffers for a connection.
const BALLAST: usize = 32 << 20;

impl Cluster {
    /// Freezes a replica, and blocks its link, so that nothing written from now on reaches it.
    pub(crate) fn leave_behind(&self, replica: u16, master: &mut Client) {
        self.signal(replica, Signal::STOP);
        assert_eq!(master.call(&["SET", "ballast", &"x".repeat(BALLAST)]), "+OK\r\n");
    }
}
