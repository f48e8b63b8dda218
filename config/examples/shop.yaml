# Limits to try on generated.log.gz, which is not real traffic: scripts/make_sample_log.py makes it.
#
#   dripgate simulate -c config/examples/shop.yaml config/examples/generated.log.gz

zones:
  per_ip:
    key: $remote_addr
    rate: 10r/s
    burst: 10
    nodelay: true
  login:
    key: $remote_addr
    rate: 5r/m
    burst: 2
    unless: {$request_method: [GET, HEAD]}

limits: [per_ip]

routes:
  - path: /
    upstream: http://127.0.0.1:9000
  - path: '~* ^/login\b'
    upstream: http://127.0.0.1:9000
    limits: [login]
