# dripgate as the decision service of a gateway on the same machine. It forwards nothing: the
# gateway asks about each request, and passes it to the app itself. See docs/gateways.md.

# Keep the line for your gateway. The other files in this folder name these ports.
listen:
  - {address: 127.0.0.1:8081, decide_for: nginx}
  - {address: 127.0.0.1:8082, decide_for: traefik}
  - {address: 127.0.0.1:8083, decide_for: caddy}
  - {address: 127.0.0.1:8084, decide_for: envoy}

# A gateway on another machine may ask only if it is listed here.
trusted_proxies: []

zones:
  per_ip: {key: $remote_addr, rate: 10r/s, burst: 20, nodelay: true}
  login:
    key: $remote_addr
    rate: 5r/m
    burst: 3
    nodelay: true
    unless: {$request_method: [GET, HEAD]}

limits: [per_ip]

# A request that matches no route is admitted.
routes:
  - path: /
  - {path: '~* ^/login\b', limits: [login]}
