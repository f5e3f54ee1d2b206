# For `promtool test rules`. Each check lists all that fires, so a pool that is not named must be quiet.
rule_files: [../../infra/chart/monitoring/alerts.yaml]
evaluation_interval: 1m

tests:
  - name: a fall in acceptance length, but not one from shorter drafts, fewer copies or a few requests
    interval: 1m
    input_series:
      - &scraped {series: draftline_requests_in_flight, values: 0x300}
      # For four hours each pool keeps 3 of 7 drafted tokens, a length of 4. Then, but for `steady`, it is 2 or 3.
      - {series: 'draftline_speculation_steps_total{pool="steady", proposer="drafter"}', values: 0+1000x300}
      - {series: 'draftline_speculation_drafted_tokens_total{pool="steady", proposer="drafter"}', values: 0+7000x300}
      - {series: 'draftline_speculation_accepted_tokens_total{pool="steady", proposer="drafter"}', values: 0+3000x240 722700+2700x59}
      # Its edits end, and with them its long copies.
      - {series: 'draftline_speculation_steps_total{pool="steady", proposer="copy"}', values: 0+500x240 120000x59}
      - {series: 'draftline_speculation_drafted_tokens_total{pool="steady", proposer="copy"}', values: 0+10000x240 2400000x59}
      - {series: 'draftline_speculation_accepted_tokens_total{pool="steady", proposer="copy"}', values: 0+9000x240 2160000x59}
      - {series: 'draftline_speculation_steps_total{pool="worse", proposer="drafter"}', values: 0+1000x300}
      - {series: 'draftline_speculation_drafted_tokens_total{pool="worse", proposer="drafter"}', values: 0+7000x300}
      - {series: 'draftline_speculation_accepted_tokens_total{pool="worse", proposer="drafter"}', values: 0+3000x240 721000+1000x59}
      - {series: 'draftline_speculation_steps_total{pool="busy", proposer="drafter"}', values: 0+1000x300}
      - {series: 'draftline_speculation_drafted_tokens_total{pool="busy", proposer="drafter"}', values: 0+7000x240 1683000+3000x59}
      - {series: 'draftline_speculation_accepted_tokens_total{pool="busy", proposer="drafter"}', values: 0+3000x240 722000+2000x59}
      - {series: 'draftline_speculation_steps_total{pool="idle", proposer="drafter"}', values: 0+10x300}
      - {series: 'draftline_speculation_drafted_tokens_total{pool="idle", proposer="drafter"}', values: 0+70x300}
      - {series: 'draftline_speculation_accepted_tokens_total{pool="idle", proposer="drafter"}', values: 0+30x240 7210+10x59}
    promql_expr_test:
      - expr: &firing 'count by (alertname, pool) (ALERTS{alertstate="firing"})'
        eval_time: 4h
        exp_samples: []
      - expr: *firing
        eval_time: 5h
        exp_samples:
          - {labels: '{alertname="DraftlineAcceptanceLengthFell", pool="worse"}', value: 1}

  - name: no gateway is scraped
    interval: 1m
    input_series:
      - {series: draftline_requests_in_flight, values: 0x10 stale}
    promql_expr_test:
      - {expr: *firing, eval_time: 12m, exp_samples: []}
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="DraftlineMetricsMissing"}', value: 1}

  - name: pools that lack workers, but not one that sleeps or is waking
    interval: 1m
    input_series:
      - *scraped
      - {series: 'draftline_pool_wanted_workers{pool="dead"}', values: 1x60}
      - {series: 'draftline_pool_workers{pool="dead", status="ready"}', values: 0x60}
      - {series: 'draftline_pool_workers{pool="dead", status="ejected"}', values: 1x60}
      - {series: 'draftline_pool_wanted_workers{pool="asleep"}', values: 0x60}
      - {series: 'draftline_pool_workers{pool="asleep", status="ready"}', values: 0x60}
      - {series: 'draftline_pool_wanted_workers{pool="waking"}', values: 0x50 1x10}
      - {series: 'draftline_pool_workers{pool="waking", status="ready"}', values: 0x60}
      - {series: 'draftline_pool_wanted_workers{pool="loading"}', values: 0x25 1x35}
      - {series: 'draftline_pool_workers{pool="loading", status="loading"}', values: 0x30 1x30}
      - {series: 'draftline_pool_wanted_workers{pool="stuck"}', values: 1x60}
      - {series: 'draftline_pool_workers{pool="stuck", status="loading"}', values: 1x60}
      - {series: 'draftline_pool_wanted_workers{pool="short"}', values: 4x60}
      - {series: 'draftline_pool_workers{pool="short", status="ready", pod="a"}', values: 3x60}
      - {series: 'draftline_pool_workers{pool="short", status="ready", pod="b"}', values: 3x60}
      - {series: 'draftline_pool_wanted_workers{pool="fine", pod="a"}', values: 2x60}
      - {series: 'draftline_pool_wanted_workers{pool="fine", pod="b"}', values: 2x60}
      - {series: 'draftline_pool_workers{pool="fine", status="ready"}', values: 2x60}
      - {series: 'draftline_pool_workers{pool="fine", status="ejected"}', values: 0x55 1x5}
    promql_expr_test:
      - expr: *firing
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="DraftlinePoolHasNoWorker", pool="dead"}', value: 1}
          - {labels: '{alertname="DraftlinePoolNeverGotReady", pool="dead"}', value: 1}
          - {labels: '{alertname="DraftlinePoolNeverGotReady", pool="stuck"}', value: 1}
          - {labels: '{alertname="DraftlineWorkersEjected", pool="dead"}', value: 1}
          - {labels: '{alertname="DraftlinePoolShortOfWorkers", pool="short"}', value: 1}

  - name: half an hour of health, and then all goes wrong
    interval: 1m
    input_series:
      - *scraped
      - {series: 'draftline_http_responses_total{route="/v1/messages", status="200"}', values: 0+100x60}
      - {series: 'draftline_http_responses_total{route="/v1/messages", status="502"}', values: 0+1x30 50+20x29}
      - {series: 'draftline_http_responses_total{route="/readyz", status="503"}', values: 0+100x60}
      - {series: 'draftline_requests_total{pool="main", outcome="completed"}', values: 0+100x60}
      - {series: 'draftline_requests_total{pool="main", outcome="hung_up"}', values: 0+50x60}
      - {series: 'draftline_requests_total{pool="main", outcome="failed"}', values: 0+1x30 50+20x29}
      - {series: 'draftline_overloaded_total{pool="main"}', values: 0x25 9x4 10+5x29}
      - {series: 'draftline_first_token_seconds_bucket{pool="main", le="10"}', values: 0+100x30 3050+50x29}
      - {series: 'draftline_first_token_seconds_bucket{pool="main", le="25"}', values: 0+100x60}
      - {series: 'draftline_first_token_seconds_bucket{pool="main", le="+Inf"}', values: 0+100x60}
      - {series: 'draftline_commit_seconds_bucket{le="0.5"}', values: 0+100x30 3090+90x29}
      - {series: 'draftline_commit_seconds_bucket{le="1"}', values: 0+100x60}
      - {series: 'draftline_commit_seconds_bucket{le="+Inf"}', values: 0+100x60}
      - {series: draftline_rate_limits_local, values: 0x30 2x29}
      - {series: draftline_database_down, values: 0x29 1 2x29}
    promql_expr_test:
      - {expr: *firing, eval_time: 30m, exp_samples: []}
      - expr: *firing
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="DraftlineServerErrors"}', value: 1}
          - {labels: '{alertname="DraftlineRequestsFailing", pool="main"}', value: 1}
          - {labels: '{alertname="DraftlinePoolOverloaded", pool="main"}', value: 1}
          - {labels: '{alertname="DraftlineSlowFirstToken", pool="main"}', value: 1}
          - {labels: '{alertname="DraftlineSlowCommits"}', value: 1}
          - {labels: '{alertname="DraftlineDatabaseDown"}', value: 1}
          - {labels: '{alertname="DraftlineRedisUnreachable"}', value: 1}
