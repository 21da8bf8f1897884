# For `promtool test rules`: each alert fires for the series that is at fault, and for no other.
rule_files: [../../packaging/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'heapsnoop_memory_room_bytes{container="web",comm="leaky"}', values: 2600-10x240}
      - {series: 'heapsnoop_memory_room_bytes{container="web",comm="sh"}', values: 2600-10x240}
      - {series: 'heapsnoop_memory_room_bytes{container="cache",comm="full"}', values: 10+0x240}
      # A short job, whose own two readings point steeply down.
      - {series: 'heapsnoop_memory_room_bytes{container="cron",comm="main"}', values: 5000-0.1x240}
      - {series: 'heapsnoop_memory_room_bytes{container="cron",comm="gzip"}', values: _x215 4978 4850 stale}
      # Workers that share their pages: their RSS adds up to more than the limit.
      - {series: 'heapsnoop_rss_bytes{container="db",comm="many"}', values: 2800+10x240}
      - {series: 'heapsnoop_memory_limit_bytes{container="db",comm="many"}', values: 2700+0x240}
      - {series: 'heapsnoop_memory_room_bytes{container="db",comm="many"}', values: 2000-1x240}
      - {series: 'heapsnoop_live_bytes{comm="leaky"}', values: 0+4000000x240}
      - {series: 'heapsnoop_live_bytes{comm="full"}', values: 0+40000000x10 400000000+0x230}
      - {series: 'heapsnoop_budget_ratio{instance="a"}', values: 0.02+0x240}
      - {series: 'heapsnoop_cost_seconds_total{instance="a",comm="hot"}', values: 0+6x240}
      - {series: 'heapsnoop_watched_seconds_total{instance="a",comm="hot"}', values: 0+60x240}
      - {series: 'heapsnoop_cost_seconds_total{instance="a",comm="many"}', values: 0+6x240}
      - {series: 'heapsnoop_watched_seconds_total{instance="a",comm="many"}', values: 0+600x240}
      - {series: 'heapsnoop_lost_total{comm="hot",reason="count_table_full"}', values: 0+5x240}
      - {series: 'heapsnoop_lost_total{comm="many",reason="stack_too_deep"}', values: 0+5x240}
      - {series: 'up{job="heapsnoop",instance="a"}', values: 1+0x240}
      - {series: 'up{job="heapsnoop",instance="b"}', values: 0+0x240}
    promql_expr_test:
      - expr: count by (alertname, container, comm) (ALERTS{alertstate="firing"})
        eval_time: 4h
        exp_samples:
          - {labels: '{alertname="HeapsnoopMemoryLimitAhead",container="web"}', value: 1}
          - {labels: '{alertname="HeapsnoopLiveHeapGrows",comm="leaky"}', value: 1}
          - {labels: '{alertname="HeapsnoopOverBudget",comm="hot"}', value: 1}
          - {labels: '{alertname="HeapsnoopCallsGoUncounted",comm="hot"}', value: 1}
          - {labels: '{alertname="HeapsnoopDown"}', value: 1}
