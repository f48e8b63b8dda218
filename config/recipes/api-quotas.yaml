# A public API: short bursts are fine, each day has a quota, and an export costs 50.
# A client that keeps ignoring Retry-After is banned.

listen: 8080

cors:
  origins: ["https://app.example.com"]   # its scripts may read refusals

upstreams:
  api: http://127.0.0.1:9000

# Only a known key has a quota of its own. An invented one counts against its address.
maps:
  customer:
    from: $http_x_api_key
    values: {example-key-1: alice, example-key-2: bob}   # or values_file: keys.yaml

zones:
  bursts:
    algorithm: token_bucket
    key: $remote_addr
    rate: 10r/s
    capacity: 50
    ban: {after: 200, within: 1m, for: 10m}
    unless: {$request_method: OPTIONS}   # a script cannot read a refused preflight
  daily:
    algorithm: fixed_window              # resets at 00:00 UTC
    key: [$customer, $remote_addr]
    limit: 10000
    window: 1d
    unless: {$request_method: OPTIONS}
  preflights:                            # otherwise OPTIONS would escape every limit
    algorithm: token_bucket
    key: $remote_addr
    rate: 20r/s
    capacity: 100
    when: {$request_method: OPTIONS}

limits: [bursts, daily, preflights]

routes:
  - path: /
    upstream: api
  - path: '~* ^/export\b'               # also /EXPORT, /export/ and /export.csv
    upstream: api
    limits: [{zone: daily, cost: 50}]
