# A site that refuses listed addresses and crawlers, and bans whoever probes for files it lacks.
# docs/crawlers.md explains it.

listen: 8080

upstreams:
  app:
    servers: [http://127.0.0.1:9000]

deny:
  - when: {$remote_addr: {file: blocked-addresses.txt}}
  - when: {$http_user_agent: ['~*badbot', '~*sqlmap']}
    unless: {$uri: /robots.txt}   # so that they can read that they are not welcome

zones:
  per_ip:
    key: $remote_addr
    rate: 20r/s
    burst: 200                    # a page and its assets
    nodelay: true
  scanners:
    key: $remote_addr
    rate: 20r/m
    burst: 20                     # 21 missing pages at once, then one every 3 seconds
    nodelay: true
    count_when: {$status: 404}
    reserve: 0                    # a request takes nothing until it turns out to be a 404
    ban: {after: 1, for: 1h, everywhere: true}

limits: [per_ip, scanners]

routes:
  - path: /
    upstream: app
  - path: /api/                   # here a 404 is an ordinary answer
    upstream: app
    inherit: false
    limits: [per_ip]
