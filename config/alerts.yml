# Prometheus alert rules for dripgate. Name this file under `rule_files`, and call the scrape job
# `dripgate`. The thresholds are starting points.

groups:
  - name: dripgate
    rules:
      - alert: DripgateUnreachable
        expr: up{job="dripgate"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The admin port of {{ $labels.instance }} cannot be scraped."

      - alert: DripgateNoWorkers
        expr: dripgate_workers == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has no worker, and serves nothing. Its error log says why."

      - alert: DripgateWorkerStuck
        expr: increase(dripgate_stuck_workers_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} killed a worker that was silent for 10 s."

      - alert: DripgateUpstreamDown
        expr: max without (server) (dripgate_upstream_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has every server of {{ $labels.upstream }} out of use."

      - alert: DripgateServerDown
        expr: >-
          dripgate_upstream_up == 0
          and ignoring (server) max without (server) (dripgate_upstream_up) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.server }} of {{ $labels.upstream }} is out of use."

      # Refusals are left out of the whole, or a flood of them would hide a failing backend.
      - alert: DripgateServerErrors
        expr: >-
          sum without (code) (rate(dripgate_requests_total{code=~"5.."}[5m]))
          / sum without (code) (rate(dripgate_requests_total{code!~"429|444"}[5m])) > 0.05
          and sum without (code) (rate(dripgate_requests_total{code=~"5.."}[5m])) > 0.1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Route {{ $labels.route }} fails {{ $value | humanizePercentage }} of requests."

      # Clients that give up before max_wait are never shed, so they count too.
      - alert: DripgateOverloaded
        expr: >-
          sum without (reason) (rate(dripgate_queue_shed_total[2m]))
          + rate(dripgate_queue_abandoned_total[2m]) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The queue of {{ $labels.upstream }} loses {{ $value | humanize }} requests a second."
          description: "More is asked than its servers can do. The error log names clients that were shed."

      - alert: DripgateRedisFailing
        expr: dripgate_redis_up == 0 or rate(dripgate_redis_fallbacks_total[2m]) > 1
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} leaves decisions to on_failure, for want of Redis."

      - alert: DripgateReloadFailed
        expr: dripgate_last_reload_success == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} serves an older configuration than its file."
          description: "A restart may fail too. The status page has the error."

      - alert: DripgateRefusingMany
        expr: >-
          sum without (instance, status) (rate(dripgate_decisions_total{status="REJECTED"}[5m]))
          / sum without (instance, status) (rate(dripgate_decisions_total[5m])) > 0.25
          and sum without (instance, status) (rate(dripgate_decisions_total{status="REJECTED"}[5m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Zone {{ $labels.zone }} refuses {{ $value | humanizePercentage }} of requests."
          description: >-
            The status page shows whose. If the key is a balancer's address, add it to
            trusted_proxies.

      - alert: DripgateZoneEvicting
        expr: rate(dripgate_zone_evictions_total[5m]) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Zone {{ $labels.zone }} forgets keys that still count. Raise its size."

      - alert: DripgateBansLost
        expr: >-
          increase(dripgate_zone_lost_bans_total[10m]) > 0
          or rate(dripgate_zone_lost_ban_counts_total[10m]) > 1
        labels: {severity: warning}
        annotations:
          summary: "Zone {{ $labels.zone }} has no room for all its bans. Raise its size."

      - alert: DripgateAddressBansFull
        expr: increase(dripgate_lost_address_bans_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Zone {{ $labels.zone }} bans too many addresses everywhere. Shorten its ban or its prefixes."

      - alert: DripgateZoneReset
        expr: increase(dripgate_zone_resets_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Zone {{ $labels.zone }} lost its state to a damaged file. The error log names it."

      - alert: DripgateOutOfConnections
        expr: sum without (reason) (rate(dripgate_dropped_connections_total{reason!="per_address"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has no room for connections. The error log names who holds them."

      - alert: DripgateJwksUnreachable
        expr: dripgate_jwks_up == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot fetch the issuer's keys, so tokens with a new key get no claims. The error log says why."

      - alert: DripgateAccessLogDropping
        expr: increase(dripgate_access_log_dropped_lines_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} drops access-log lines: its output is blocked or full."
