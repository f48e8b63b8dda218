# The same file on every node of a fleet. See docs/fleet.md.

listen: 8080

trusted_proxies: [10.0.0.0/8]  # the balancer that spreads clients over the nodes

redis:
  url: ${env:REDIS_URL:-redis://127.0.0.1:6379}
  secret: ${env:KEY_SECRET:-}  # the same on every node
  on_failure: local            # without Redis, each node enforces its share

upstreams:
  app:
    servers: [http://127.0.0.1:9000]

# Only a known key has a quota of its own. An invented one counts against its address.
maps:
  customer:
    from: $http_x_api_key
    values: {example-key-1: alice, example-key-2: bob}   # or values_file: keys.yaml

zones:
  per_ip:                      # 10 a second over the whole fleet
    key: $remote_addr
    rate: 10r/s
    burst: 40
    nodelay: true
  daily:
    algorithm: fixed_window
    key: [$customer, $remote_addr]
    limit: 10000
    window: 1d
  this_node:                   # guards each node's own backend, so it stays off Redis
    algorithm: concurrency
    key: everybody
    limit: 500
    store: local
    status: 503

limits: [per_ip, daily, this_node]

routes:
  - path: /
    upstream: app
