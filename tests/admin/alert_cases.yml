# Cases for `promtool test rules`. Each lists every alert that fires, so none fires by the way.

rule_files: [../../config/alerts.yml]
evaluation_interval: 1m

tests:
  - name: a proxy that is gone, one that restarts, and another job
    interval: 1m
    input_series:
      - {series: 'up{job="dripgate", instance="a"}', values: 0x9}
      - {series: 'up{job="dripgate", instance="b"}', values: 0 1x8}
      - {series: 'up{job="other"}', values: 0x9}
      - {series: 'dripgate_workers{instance="c"}', values: 0x9}
      - {series: 'dripgate_workers{instance="d"}', values: 0 2x8}
    promql_expr_test:
      - expr: &firing 'sum without (alertstate, severity) (ALERTS{alertstate="firing"})'
        eval_time: 1m
        exp_samples: []
      - expr: *firing
        eval_time: 3m
        exp_samples:
          - {labels: '{alertname="DripgateUnreachable", job="dripgate", instance="a"}', value: 1}
          - {labels: '{alertname="DripgateNoWorkers", instance="c"}', value: 1}

  - name: a whole upstream is one alert, and one server of two another
    interval: 1m
    input_series:
      - {series: 'dripgate_upstream_up{upstream="app", server="a"}', values: 0x9}
      - {series: 'dripgate_upstream_up{upstream="app", server="b"}', values: 0x9}
      - {series: 'dripgate_upstream_up{upstream="api", server="c"}', values: 0x9}
      - {series: 'dripgate_upstream_up{upstream="api", server="d"}', values: 1x9}
    promql_expr_test:
      - expr: *firing
        eval_time: 2m
        exp_samples:
          - {labels: '{alertname="DripgateUpstreamDown", upstream="app"}', value: 1}
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="DripgateUpstreamDown", upstream="app"}', value: 1}
          - {labels: '{alertname="DripgateServerDown", upstream="api", server="c"}', value: 1}

  - name: errors behind a flood of refusals, but not a few, nor those of a quiet route
    interval: 1m
    input_series:
      - {series: 'dripgate_requests_total{route="/", code="200"}', values: 0+540x20}
      - {series: 'dripgate_requests_total{route="/", code="502"}', values: 0+60x20}
      - {series: 'dripgate_requests_total{route="/", code="429"}', values: 0+60000x20}
      - {series: 'dripgate_requests_total{route="/few", code="200"}', values: 0+6000x20}
      - {series: 'dripgate_requests_total{route="/few", code="502"}', values: 0+60x20}
      - {series: 'dripgate_requests_total{route="/quiet", code="502"}', values: 0+1x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="DripgateServerErrors", route="/"}', value: 1}

  - name: Redis down or slow, but not one hiccup
    interval: 1m
    input_series:
      - {series: 'dripgate_redis_up{instance="a"}', values: 0x9}
      - {series: 'dripgate_redis_fallbacks_total{instance="a"}', values: 0+600x9}
      - {series: 'dripgate_redis_up{instance="b"}', values: 1x9}
      - {series: 'dripgate_redis_fallbacks_total{instance="b"}', values: 0+600x9}
      - {series: 'dripgate_redis_fallbacks_total{instance="c"}', values: 0 0 0 900x6}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="DripgateRedisFailing", instance="a"}', value: 1}
          - {labels: '{alertname="DripgateRedisFailing", instance="b"}', value: 1}

  - name: a failed reload, until it is mended
    interval: 1m
    input_series:
      - {series: 'dripgate_last_reload_success', values: 0x6 1x3}
    promql_expr_test:
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="DripgateReloadFailed"}', value: 1}
      - expr: *firing
        eval_time: 8m
        exp_samples: []

  - name: refusals over a fleet, but not a few, a quiet zone's or a dry run's
    interval: 1m
    input_series:
      - {series: 'dripgate_decisions_total{instance="a", zone="many", status="REJECTED"}', values: 0+600x20}
      - {series: 'dripgate_decisions_total{instance="b", zone="many", status="PASSED"}', values: 0+600x20}
      - {series: 'dripgate_decisions_total{instance="a", zone="few", status="REJECTED"}', values: 0+600x20}
      - {series: 'dripgate_decisions_total{instance="b", zone="few", status="PASSED"}', values: 0+6000x20}
      - {series: 'dripgate_decisions_total{instance="a", zone="quiet", status="REJECTED"}', values: 0+6x20}
      - {series: 'dripgate_decisions_total{instance="a", zone="trial", status="REJECTED_DRY_RUN"}', values: 0+600x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples: []
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="DripgateRefusingMany", zone="many"}', value: 1}

  - name: steady evictions, but not a rare one
    interval: 1m
    input_series:
      - {series: 'dripgate_zone_evictions_total{zone="small"}', values: 0+600x20}
      - {series: 'dripgate_zone_evictions_total{zone="roomy"}', values: 0+1x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="DripgateZoneEvicting", zone="small"}', value: 1}

  - name: one lost ban or many lost counts, but not a rare count or an old loss
    interval: 1m
    input_series:
      - {series: 'dripgate_zone_lost_bans_total{zone="ban"}', values: 0x11 1x9}
      - {series: 'dripgate_zone_lost_bans_total{zone="old"}', values: 5x20}
      - {series: 'dripgate_zone_lost_ban_counts_total{zone="counts"}', values: 0+600x20}
      - {series: 'dripgate_zone_lost_ban_counts_total{zone="roomy"}', values: 0+1x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="DripgateBansLost", zone="ban"}', value: 1}
          - {labels: '{alertname="DripgateBansLost", zone="counts"}', value: 1}

  - name: a zone with no room to ban everywhere, but not one that had none long ago
    interval: 1m
    input_series:
      - {series: 'dripgate_lost_address_bans_total{zone="full"}', values: 0x11 1x9}
      - {series: 'dripgate_lost_address_bans_total{zone="old"}', values: 5x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="DripgateAddressBansFull", zone="full"}', value: 1}

  - name: a zone that started afresh, for a while
    interval: 1m
    input_series:
      - {series: 'dripgate_zone_resets_total{zone="z"}', values: 0 0 1x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 3m
        exp_samples:
          - {labels: '{alertname="DripgateZoneReset", zone="z"}', value: 1}
      - expr: *firing
        eval_time: 15m
        exp_samples: []

  - name: dropped lines, for a while
    interval: 1m
    input_series:
      - {series: 'dripgate_access_log_dropped_lines_total', values: 0 0 7x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 1m
        exp_samples: []
      - expr: *firing
        eval_time: 3m
        exp_samples:
          - {labels: '{alertname="DripgateAccessLogDropping"}', value: 1}
      - expr: *firing
        eval_time: 15m
        exp_samples: []

  - name: a stuck worker, for a while
    interval: 1m
    input_series:
      - {series: 'dripgate_stuck_workers_total', values: 0 0 1x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 3m
        exp_samples:
          - {labels: '{alertname="DripgateWorkerStuck"}', value: 1}
      - expr: *firing
        eval_time: 15m
        exp_samples: []

  - name: a worker that stays full, unlike one address at its own limit
    interval: 1m
    input_series:
      - {series: 'dripgate_dropped_connections_total{instance="a", reason="displaced"}', values: 0+5x20}
      - {series: 'dripgate_dropped_connections_total{instance="b", reason="per_address"}', values: 0+5x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples: []
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="DripgateOutOfConnections", instance="a"}', value: 1}

  - name: keys that cannot be fetched for long, unlike a short outage
    interval: 1m
    input_series:
      - {series: 'dripgate_jwks_up{instance="a"}', values: 1 0x20}
      - {series: 'dripgate_jwks_up{instance="b"}', values: 1 0 0 1x18}
    promql_expr_test:
      - expr: *firing
        eval_time: 3m
        exp_samples: []
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="DripgateJwksUnreachable", instance="a"}', value: 1}

  - name: a queue that sheds or is abandoned for long, unlike a spike or a rare loss
    interval: 1m
    input_series:
      - {series: 'dripgate_queue_shed_total{upstream="shed", reason="full"}', values: 0+4x20}
      - {series: 'dripgate_queue_shed_total{upstream="shed", reason="timeout"}', values: 0+4x20}
      - {series: 'dripgate_queue_abandoned_total{upstream="shed"}', values: 0x20}
      - {series: 'dripgate_queue_shed_total{upstream="left", reason="full"}', values: 0x20}
      - {series: 'dripgate_queue_abandoned_total{upstream="left"}', values: 0+60x20}
      - {series: 'dripgate_queue_shed_total{upstream="spike", reason="full"}', values: 0 0 9000x18}
      - {series: 'dripgate_queue_abandoned_total{upstream="spike"}', values: 0x20}
      - {series: 'dripgate_queue_shed_total{upstream="rare", reason="full"}', values: 0+1x20}
      - {series: 'dripgate_queue_abandoned_total{upstream="rare"}', values: 0+1x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
        exp_samples: []
      - expr: *firing
        eval_time: 7m
        exp_samples:
          - {labels: '{alertname="DripgateOverloaded", upstream="shed"}', value: 1}
          - {labels: '{alertname="DripgateOverloaded", upstream="left"}', value: 1}
