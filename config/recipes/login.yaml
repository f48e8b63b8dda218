# A site that limits wrong passwords, by address and by account. Correct logins cost nothing.
# Change the path, the field's name (email) and the status of a failure: see docs/logins.md.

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
  failures_per_address:      # one client that tries many accounts
    key: $remote_addr
    rate: 10r/h
    burst: 19                # twenty at once, then one every six minutes
    nodelay: true
    count_when: {$status: 4xx}
  failures_per_account:      # many clients that try one account
    key: $body_email
    ignore_case: true
    rate: 20r/h
    burst: 29                # above an address's limit, so one address cannot lock the owner out
    nodelay: true
    count_when: {$status: 4xx}

limits: [per_ip]

routes:
  - path: /
    upstream: app
  - path: '~* ^/login\b'     # also /LOGIN, /login/, /login;x and /login.json
    upstream: app
    limits: [failures_per_address, failures_per_account]
    max_inspected_body: 16k
    deny:
      # Many backends also take the field from the query, where the limit does not look.
      - when: {$args: '~*(^|[&;])[^=&;]*(email|%)'}
        status: 400
      # An attempt without the field would have no account to count against.
      - unless: {$request_method: [GET, HEAD, OPTIONS], $body_email: '~\S'}
        status: 400
  - path: = /healthz
    upstream: app
    inherit: false           # the balancer's probes are never refused
  - path: /.env
    respond: {status: 403}
