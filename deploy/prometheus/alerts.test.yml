# promtool test rules deploy/prometheus/alerts.test.yml
rule_files: [alerts.yml]

tests:
  - name: only the leader says that a shard is down
    interval: 1m
    input_series:
      - {series: 'skerry_raft_leader{job="skerry", instance="a"}', values: 1+0x5}
      - {series: 'skerry_raft_leader{job="skerry", instance="b"}', values: 0+0x5}
      - {series: 'skerry_shard_up{job="skerry", instance="a", shard="x"}', values: 1+0x5}
      - {series: 'skerry_shard_up{job="skerry", instance="b", shard="x"}', values: 0+0x5}
      - {series: 'skerry_shard_up{job="skerry", instance="a", shard="y"}', values: 0+0x5}
      - {series: 'skerry_shard_up{job="skerry", instance="b", shard="y"}', values: 1+0x5}
    promql_expr_test:
      - expr: count by (alertname, shard) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: [{labels: '{alertname="SkerryShardDown", shard="y"}', value: 1}]

  - name: a full cache is well, and so is a node with no limit
    interval: 1m
    input_series:
      - {series: 'skerry_memory_counted_bytes{instance="cache"}', values: 99+0x9}
      - {series: 'skerry_memory_limit_bytes{instance="cache"}', values: 100+0x9}
      - {series: 'skerry_evicted_keys_total{instance="cache"}', values: 0+5x9}
      - {series: 'skerry_memory_counted_bytes{instance="unlimited"}', values: 99+0x9}
      - {series: 'skerry_memory_limit_bytes{instance="unlimited"}', values: 0+0x9}
      - {series: 'skerry_memory_counted_bytes{instance="store"}', values: 99+0x9}
      - {series: 'skerry_memory_limit_bytes{instance="store"}', values: 100+0x9}
      - {series: 'skerry_evicted_keys_total{instance="store"}', values: 0+0x9}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 9m
        exp_samples: [{labels: '{alertname="SkerryMemoryNearlyFull", instance="store"}', value: 1}]

  - name: a planned failover is no news, and one that was not is told once
    interval: 1m
    input_series:
      - {series: 'skerry_failovers_total{job="skerry-1", kind="handed-over"}', values: 0 0 1 1}
      - {series: 'skerry_failovers_total{job="skerry-2", instance="a", kind="promoted"}', values: 0 0 1 1}
      - {series: 'skerry_failovers_total{job="skerry-2", instance="b", kind="promoted"}', values: 0 0 1 1}
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 3m
        exp_samples: [{labels: '{alertname="SkerryFailover", job="skerry-2"}', value: 1}]
