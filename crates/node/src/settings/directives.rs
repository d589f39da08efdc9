//! The directives of Redis and Valkey that are not settings of a node, and what becomes of each.
//!
//! Whoever adds one of these as a setting deletes it here.

use skerry_net::settings::{Absent, Dialect};

pub(super) const REDIS_CONF: Dialect = Dialect { absent: ABSENT };

/// Each row is some names, the values that are harmless, and what is said of any other value.
#[rustfmt::skip]
const ABSENT: &[Absent] = &[
    Absent::refused("tls-key-file-pass tls-client-key-file-pass", str::is_empty, "a private key must be unencrypted, in a file that only this user can read"),
    Absent::refused("tls-ca-cert-dir", str::is_empty, "the authorities must all be in `tls-ca-cert-file`"),
    Absent::refused("rename-command...", never, "every command would stay available under its own name"),
    Absent::refused("loadmodule...", never, "Skerry loads no modules (Bloom filters are built in)"),
    Absent::refused("replica-serve-stale-data|slave-serve-stale-data", yes, "a replica that has lost its master would go on serving reads"),
    Absent::refused("replica-read-only|slave-read-only", yes, "a replica never takes writes"),
    Absent::refused("cluster-replica-no-failover|cluster-slave-no-failover", no, "it is `replica-priority 0` that keeps a replica from being promoted"),
    Absent::refused("aof-load-truncated", yes, "a torn end of the append-only file is always cut off"),
    Absent::refused("propagation-error-behavior", |it| it == "ignore", "a replica would not stop on a command that fails"),
    Absent::refused("import-mode", no, "keys would go on expiring during an import"),
    Absent::refused("sentinel...", never, "it belongs to Redis Sentinel, whose files Skerry does not read"),
    Absent::refused("include", never, "only a redis.conf can include other files"),

    Absent::warned("daemonize", no, "the node stays in the foreground"),
    Absent::warned("unixsocket", str::is_empty, "clients must connect by TCP"),
    Absent::warned("rdma-port", zero, "clients must connect by TCP"),
    Absent::warned("syslog-enabled", no, "the log goes only to `logfile` or to standard error"),
    Absent::warned("hide-user-data-from-log", no, "a message in the log may name a key"),
    Absent::warned("shutdown-on-sigint... shutdown-on-sigterm...", |it| it == "default", "the signal acts as a plain SHUTDOWN"),
    Absent::warned("aof-timestamp-enabled", no, "the append-only file cannot be cut back to a time"),
    Absent::warned("replica-ignore-maxmemory|slave-ignore-maxmemory", yes, "a replica keeps whatever its master keeps"),
    Absent::warned("tls-ciphers tls-ciphersuites", str::is_empty, "the ciphers are AES-GCM and ChaCha20-Poly1305, with forward secrecy"),
    Absent::warned("tls-auth-clients-user", |it| it == "off", "a certificate logs no user in"),
    Absent::warned("tls-auto-reload-interval", zero, "certificates are read only at the start"),
    Absent::warned("bind-source-addr", str::is_empty, "the system chooses the address of outgoing connections"),
    Absent::warned("replica-announce-ip|slave-announce-ip", str::is_empty, "a master lists a replica at the address that it connects from"),
    Absent::warned("replica-announce-port|slave-announce-port", zero, "a replica announces `port`"),
    Absent::warned("cluster-announce-ip cluster-announce-hostname", str::is_empty, "a member announces `announce-host`"),

    // The process and its log.
    Absent::ignored("always-show-logo set-proc-title proc-title-template locale-collate ignore-warnings
        syslog-ident syslog-facility log-timestamp-format crash-log-enabled crash-memcheck-enabled
        oom-score-adj oom-score-adj-values... disable-thp hz dynamic-hz server-cpulist bio-cpulist
        aof-rewrite-cpulist bgsave-cpulist availability-zone extended-redis-compatibility hash-seed"),
    // Connections.
    Absent::ignored("tcp-backlog tcp-keepalive socket-mark-id mptcp unixsocketperm unixsocketgroup gopher-enabled
        io-threads-do-reads io-threads-always-active events-per-io-thread min-io-threads-avoid-copy-reply
        prefetch-batch-max-size lookahead max-new-connections-per-cycle rdma-bind... rdma-rx-size rdma-completion-vector"),
    // TLS.
    Absent::ignored("tls-dh-params-file tls-prefer-server-ciphers tls-session-caching tls-session-cache-size
        tls-session-cache-timeout max-new-tls-connections-per-cycle"),
    // Guards of things that a node does not have, or always guards.
    Absent::ignored("enable-protected-configs enable-debug-command
        enable-module-command sanitize-dump-payload lua-enable-insecure-api lua-enable-deprecated-api
        lua-replicate-commands"),
    // Files.
    Absent::ignored("rdbcompression rdbchecksum rdb-del-sync-files rdb-save-incremental-fsync rdb-version-check
        no-appendfsync-on-rewrite aof-use-rdb-preamble aof-rewrite-incremental-fsync aof-disable-auto-gc
        aof-load-corrupt-tail-max-size loading-process-events-interval-bytes"),
    // Replication.
    Absent::ignored("repl-diskless-sync repl-diskless-sync-delay repl-diskless-sync-max-replicas repl-diskless-load
        repl-disable-tcp-nodelay repl-backlog-ttl repl-mptcp repl-rdb-channel dual-channel-replication-enabled
        replica-full-sync-buffer-limit replica-announced replica-ignore-disk-write-errors
        replica-lazy-flush|slave-lazy-flush"),
    // Memory and data structures.
    Absent::ignored("maxmemory-eviction-tenacity active-expire-effort activerehashing jemalloc-bg-thread
        lazyfree-lazy-eviction lazyfree-lazy-expire lazyfree-lazy-server-del lazyfree-lazy-user-del
        lazyfree-lazy-user-flush activedefrag active-defrag-ignore-bytes active-defrag-threshold-lower
        active-defrag-threshold-upper active-defrag-cycle-min active-defrag-cycle-max active-defrag-cycle-us
        active-defrag-max-scan-fields list-max-ziplist-entries list-max-ziplist-value stream-idmp-duration
        stream-idmp-maxsize array-slice-size array-sparse-kmax array-sparse-kmin vset-force-single-threaded-execution"),
    // Monitoring.
    Absent::ignored("latency-monitor-threshold latency-tracking latency-tracking-info-percentiles... watchdog-period
        slowlog-entry-max-argc slowlog-entry-max-string-len commandlog-request-larger-than key-memory-histograms
        commandlog-large-request-max-len commandlog-reply-larger-than commandlog-large-reply-max-len"),
    // Redis Cluster's bus, whose work the sentinels do.
    Absent::ignored("cluster-config-file cluster-config-save-behavior cluster-node-timeout cluster-port
        cluster-replica-validity-factor|cluster-slave-validity-factor cluster-migration-barrier cluster-databases
        cluster-allow-replica-migration cluster-require-full-coverage cluster-allow-reads-when-down
        cluster-allow-pubsubshard-when-down cluster-link-sendbuf-limit cluster-preferred-endpoint-type
        cluster-announce-port cluster-announce-tls-port cluster-announce-bus-port cluster-announce-human-nodename
        cluster-announce-client-ipv4 cluster-announce-client-ipv6 cluster-announce-client-port
        cluster-announce-client-tls-port cluster-blacklist-ttl cluster-manual-failover-timeout cluster-ping-interval
        cluster-compatibility-sample-ratio cluster-slot-stats-enabled... cluster-slot-migration-log-max-len
        cluster-slot-migration-handoff-max-lag-bytes cluster-slot-migration-write-pause-timeout
        slot-migration-max-failover-repl-bytes"),
];

fn never(_: &str) -> bool {
    false
}

fn yes(value: &str) -> bool {
    value == "yes"
}

fn no(value: &str) -> bool {
    value == "no"
}

fn zero(value: &str) -> bool {
    value == "0"
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use skerry_net::settings::{Directive, Loss, Settings};

    use super::*;
    use crate::NodeSettings;

    #[test]
    fn a_name_is_listed_once_and_only_if_it_is_not_a_setting() {
        let mut seen = BTreeSet::new();
        for name in REDIS_CONF.directives().flat_map(Directive::names) {
            assert!(NodeSettings::find(name).is_none(), "{name} is a setting: delete it here");
            assert!(seen.insert(name), "{name} is listed twice");
        }
    }

    #[test]
    fn a_directive_is_judged_by_its_value() {
        for (name, harmless, harmful) in
            [("slave-read-only", "YES", "no"), ("daemonize", "no", "yes")]
        {
            let directive = REDIS_CONF.find(name).unwrap();
            assert_eq!(directive.loss(harmless), Loss::Nothing, "{name} {harmless}");
            assert_ne!(directive.loss(harmful), Loss::Nothing, "{name} {harmful}");
        }
    }
}
