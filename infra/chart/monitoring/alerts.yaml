# Prometheus rules. Every gateway gives the same figures for a pool, so those take max; counters take sum.
# `namespace` keeps installations on one Prometheus apart.
groups:
  - name: draftline
    rules:
      - alert: DraftlineMetricsMissing
        expr: absent(draftline_requests_in_flight)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No gateway is being scraped, so no pool is being scaled. Check the gateways and the metrics token.

      - alert: DraftlineServerErrors
        expr: |
          sum by (namespace) (rate(draftline_http_responses_total{route=~"/v1/.*", status=~"5.."}[5m]))
            / sum by (namespace) (rate(draftline_http_responses_total{route=~"/v1/.*"}[5m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Over 5% of API calls get a 5xx. The gateway's log gives each one's error_code.

      # A stream that fails has already sent its 200.
      - alert: DraftlineRequestsFailing
        expr: |
          sum by (namespace, pool) (rate(draftline_requests_total{outcome="failed"}[5m]))
            / sum by (namespace, pool) (rate(draftline_requests_total[5m])) > 0.02
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Over 2% of requests to {{ $labels.pool }} fail and are written off. Read its workers' logs.

      # A worker joins before it loads, so this wait is only for a node and an image.
      - alert: DraftlinePoolHasNoWorker
        expr: |
          max by (namespace, pool) (draftline_pool_wanted_workers) > 0
            unless max by (namespace, pool) (draftline_pool_workers{status=~"ready|loading"}) > 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: The pool {{ $labels.pool }} wants workers and has none, ready or loading.

      # The chart sets each wait of 45 minutes to its slowest pool's loadSeconds and 15 minutes more.
      - alert: DraftlinePoolNeverGotReady
        expr: |
          max by (namespace, pool) (draftline_pool_wanted_workers) > 0
            unless max by (namespace, pool) (draftline_pool_workers{status="ready"}) > 0
        for: 45m
        labels: {severity: critical}
        annotations:
          summary: The pool {{ $labels.pool }} has had no ready worker for longer than a load takes. See list-workers.

      - alert: DraftlinePoolShortOfWorkers
        expr: |
          max by (namespace, pool) (draftline_pool_wanted_workers)
            > (max by (namespace, pool) (draftline_pool_workers{status="ready"}) > 0)
        for: 45m
        labels: {severity: warning}
        annotations:
          summary: The pool {{ $labels.pool }} has fewer workers than it wants. Look for pods that wait for a GPU.

      - alert: DraftlinePoolOverloaded
        expr: sum by (namespace, pool) (rate(draftline_overloaded_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The pool {{ $labels.pool }} keeps turning requests away. Raise its maximum, or add a fallback pool.

      - alert: DraftlineWorkersEjected
        expr: max by (namespace, pool) (draftline_pool_workers{status="ejected"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Gateways cannot use a worker of {{ $labels.pool }}. Check its log, and the network between them.

      - alert: DraftlineSlowFirstToken
        expr: |
          histogram_quantile(0.95, sum by (namespace, pool, le) (rate(draftline_first_token_seconds_bucket[10m]))) > 10
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: One request in 20 to {{ $labels.pool }} waits over 10 s for its first token.

      # Presets draft fewer tokens under load, which shortens the acceptance length but raises the share of drafts
      # that are kept. When both fall, the drafter is guessing worse. Copies are left out: they vary with the text.
      - alert: DraftlineAcceptanceLengthFell
        expr: |
          (
            1 + sum by (namespace, pool) (rate(draftline_speculation_accepted_tokens_total{proposer="drafter"}[30m]))
              / sum by (namespace, pool) (rate(draftline_speculation_steps_total{proposer="drafter"}[30m]))
          ) < 0.8 * (
            1 + sum by (namespace, pool) (rate(draftline_speculation_accepted_tokens_total{proposer="drafter"}[1d] offset 1h))
              / sum by (namespace, pool) (rate(draftline_speculation_steps_total{proposer="drafter"}[1d] offset 1h))
          )
          and (
            sum by (namespace, pool) (rate(draftline_speculation_accepted_tokens_total{proposer="drafter"}[30m]))
              / sum by (namespace, pool) (rate(draftline_speculation_drafted_tokens_total{proposer="drafter"}[30m]))
          ) < (
            sum by (namespace, pool) (rate(draftline_speculation_accepted_tokens_total{proposer="drafter"}[1d] offset 1h))
              / sum by (namespace, pool) (rate(draftline_speculation_drafted_tokens_total{proposer="drafter"}[1d] offset 1h))
          )
          and sum by (namespace, pool) (increase(draftline_speculation_steps_total{proposer="drafter"}[30m])) > 5000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            The acceptance length of {{ $labels.pool }} is a fifth below the last day's.
            Check that its drafter still matches its target, and whether its traffic has changed.

      - alert: DraftlineSlowCommits
        expr: histogram_quantile(0.99, sum by (namespace, le) (rate(draftline_commit_seconds_bucket[5m]))) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Holding and settling are slow, and every request waits for them. Check PostgreSQL.

      - alert: DraftlineDatabaseDown
        expr: sum by (namespace) (draftline_database_down) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Gateways cannot write to PostgreSQL, or get no new connection. Their logs say why.

      - alert: DraftlineRedisUnreachable
        expr: sum by (namespace) (draftline_rate_limits_local) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Gateways cannot reach Redis, so each keeps rate limits and worker slots by itself.
