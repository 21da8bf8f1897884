# Prometheus rules for `heapsnoop serve`. docs/fleet.md explains the metrics.
groups:
  - name: heapsnoop
    rules:
      - alert: HeapsnoopMemoryLimitAhead
        # Not by RSS against the limit: that counts shared pages in each worker, and misses tmpfs.
        expr: |
          predict_linear((min without (comm) (heapsnoop_memory_room_bytes))[30m:1m], 3600) < 0
            and deriv((min without (comm) (heapsnoop_memory_room_bytes))[10m:1m]) < 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: '{{ or $labels.container "A cgroup" }} may reach its memory limit within an hour.'
          description: "On {{ $labels.instance }}, run `heapsnoop triage`."

      - alert: HeapsnoopLiveHeapGrows
        expr: |
          min_over_time(heapsnoop_live_bytes[30m])
            - max_over_time(heapsnoop_live_bytes[30m] offset 1h) > 64 * 1024 * 1024
        for: 2h
        labels:
          severity: warning
        annotations:
          summary: "The live heap of {{ $labels.comm }} has been growing for hours."
          description: "The page at http://{{ $labels.instance }}/ shows the stacks that grow."

      - alert: HeapsnoopOverBudget
        expr: |
          rate(heapsnoop_cost_seconds_total[10m]) / rate(heapsnoop_watched_seconds_total[10m])
            > ignoring (container, comm) group_left () (1.5 * heapsnoop_budget_ratio > 0)
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Probes take {{ $value | humanizePercentage }} of a CPU from {{ $labels.comm }}."
          description: "Another tracer on {{ $labels.instance }} may be keeping them armed."

      - alert: HeapsnoopCallsGoUncounted
        expr: |
          rate(heapsnoop_lost_total{reason=~"(thread|count|process)_table_full"}[10m]) > 0
        for: 30m
        labels:
          severity: info
        annotations:
          summary: "Counts on {{ $labels.instance }} are short: {{ $labels.reason }}."
          description: "Give `heapsnoop serve` a narrower target, or --no-stacks."

      - alert: HeapsnoopDown
        expr: up{job="heapsnoop"} == 0
        for: 10m
        labels:
          severity: info
        annotations:
          summary: "heapsnoop on {{ $labels.instance }} cannot be scraped."
          description: "Its log, or `heapsnoop doctor`, says why."
