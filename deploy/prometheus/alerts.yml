# Alert rules for Skerry. See docs/monitoring.md.
#
# They expect one scrape job for each cluster, with a name that starts with "skerry". Every sentinel
# reports on the whole cluster, so only the leader's word is taken.

groups:
  - name: skerry-cluster
    rules:
      - alert: SkerryShardDown
        expr: max by (job, shard) (skerry_shard_up and on (job, instance) skerry_raft_leader == 1) == 0
        for: 15s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.shard }} has no master"
          description: Its slots are not served. `skerry status` says why no replica was promoted.

      - alert: SkerryNoLeader
        expr: max by (job) (skerry_raft_leader) == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: The sentinels have no leader
          description: No shard can fail over. See that a majority of them run and reach each other.

      - alert: SkerryUnsafeFailover
        expr: max by (job, kind) (increase(skerry_failovers_total{kind=~"forced|started-afresh"}[15m])) > 0
        labels: {severity: critical}
        annotations:
          summary: A shard may have lost writes ({{ $labels.kind }})
          description: The dashboard's timeline says which shard, and when.

      - alert: SkerryFailover
        expr: max by (job) (increase(skerry_failovers_total{kind=~"promoted|recovered"}[15m])) > 0
        labels: {severity: info}
        annotations:
          summary: A master was lost and replaced
          description: The shard serves again. The old master's log may say what ended it.

      - alert: SkerryReplicaOutOfSync
        expr: >-
          max by (job, shard) (
            (skerry_shard_replicas - skerry_shard_in_sync_replicas)
            and on (job, instance) skerry_raft_leader == 1
          ) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A replica of {{ $labels.shard }} is down or behind
          description: It cannot be promoted. With none in sync, losing the master stops the shard.

      - alert: SkerrySentinelSilent
        expr: max by (job, sentinel) (skerry_sentinel_up and on (job, instance) skerry_raft_leader == 1) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Sentinel {{ $labels.sentinel }} is silent
          description: Start it, or give it up with `skerry remove-sentinel`.

      - alert: SkerryMigrationFailed
        expr: max by (job) (increase(skerry_migration_attempts_total{outcome="failed"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A migration was given up
          description: Its slots are where they were. The dashboard's timeline gives the cause.

  - name: skerry-processes
    rules:
      - alert: SkerryProcessUnreachable
        expr: up{job=~"skerry.*"} == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped"
          description: It is down, out of reach, or refuses the scraper's credentials.

      - alert: SkerryDiskRefusesWrites
        expr: skerry_aof_failing == 1
        for: 15s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot write its append-only file"
          description: It refuses writes until it can. The disk may be full.

      - alert: SkerrySaveFailing
        expr: skerry_persistence_failing == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The last {{ $labels.task }} on {{ $labels.instance }} failed
          description: Its log gives the cause.

      - alert: SkerryMemoryNearlyFull
        expr: >-
          skerry_memory_counted_bytes / (skerry_memory_limit_bytes > 0) > 0.9
          unless increase(skerry_evicted_keys_total[1h]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is near maxmemory, and is not evicting"
          description: At the limit it evicts keys or refuses writes, as maxmemory-policy says.

      - alert: SkerryClientsRefused
        expr: increase(skerry_clients_refused_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is turning clients away"
          description: Raise maxclients and the limit on open files, or find who leaks connections.

      - alert: SkerryMasterLinkDown
        expr: skerry_master_link_up == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is not following its master"
          description: Its log says why, unless it is still loading a snapshot.

      - alert: SkerryReplicaLagging
        expr: skerry_replica_lag_bytes > 64 * 1024 * 1024
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.replica }} is over 64 MiB behind {{ $labels.instance }}"
          description: Its disk or its network is slower than the master's writes.

      - alert: SkerryEngineBusy
        expr: skerry_engine_busy == 1
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: A command or script is holding {{ $labels.instance }}
          description: No other command runs meanwhile. SCRIPT KILL ends a script that has not written.

      - alert: SkerrySlowReplies
        expr: histogram_quantile(0.99, rate(skerry_batch_duration_seconds_bucket[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One batch in a hundred takes over 100 ms on {{ $labels.instance }}
          description: Look at SLOWLOG GET, and then at the disks and the replicas.

      - alert: SkerryProxyCutOff
        expr: skerry_proxy_unreachable_shards > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The proxy {{ $labels.instance }} cannot reach every shard
          description: If no shard is down, the fault is in the network between them.

      - alert: SkerryUnknownOutcomes
        expr: increase(skerry_proxy_failures_total{kind="outcome-unknown"}[15m]) > 0
        labels: {severity: info}
        annotations:
          summary: The proxy {{ $labels.instance }} lost the replies to some writes
          description: They may or may not have run. Their clients were told so.
