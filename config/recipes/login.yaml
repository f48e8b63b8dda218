# A site with a generous limit everywhere and a strict one on password attempts.

listen: 8080

upstreams:
  app:
    servers: [http://127.0.0.1:9000]

zones:
  per_ip:
    key: $remote_addr
    rate: 10r/s
    burst: 40                # a page and its assets
    nodelay: true
  login:
    key: $remote_addr
    rate: 5r/m
    burst: 4                 # five attempts at once, then one every 12 seconds
    nodelay: true
    unless: {$request_method: [GET, HEAD]}

limits: [per_ip]

routes:
  - path: /
    upstream: app
  - path: '~* ^/login\b'     # also /LOGIN, /login/, /login;x and /login.json
    upstream: app
    limits: [login]
  - path: = /healthz
    upstream: app
    inherit: false           # the balancer's probes are never refused
  - path: /.env
    respond: {status: 403}
