# A paid API: each customer's token names their plan, which sets a rate and a monthly quota.
# docs/plans.md explains it.

listen: 8080
admin: 127.0.0.1:9090           # overrides and the usage export
state_dir: state                # or redis; without either, a restart forgets the month

jwt:
  jwks: https://login.example.com/.well-known/jwks.json
  issuer: https://login.example.com/
  audience: api
  algorithms: [RS256]

deny:
  - {when: {$jwt_sub: ""}, status: 401}

zones:
  bursts:                       # also limits errors, which the quota does not count
    algorithm: token_bucket
    key: $jwt_sub
    rate: 5r/s
    capacity: 20
    plan: $jwt_plan
    plans:
      pro: {rate: 50r/s, capacity: 200}
      internal: unlimited
  monthly:
    algorithm: fixed_window
    key: $jwt_sub
    window: month
    time_zone: Europe/Berlin
    limit: 1000
    plan: $jwt_plan
    plans:
      pro: {limit: 100000}
      internal: unlimited
    count_unless: {$status: 5xx}
    report_usage: true
    size: 64m                   # 131,072 customers

routes:
  - upstream: http://127.0.0.1:9000
    limits: [bursts, monthly]
