# A backend that does four things at a time, such as gunicorn with four sync workers. The rest wait
# here, where each client gets a fair share. docs/overload.md explains it.

listen: 8080
admin: 127.0.0.1:9090
max_body_size: 10m            # no more than the buffer, so that no upload holds a worker

upstreams:
  app:
    servers: [http://127.0.0.1:9000]
    max_in_flight: 4          # its workers times their threads, or adaptive
    buffer: 10m
    queue:
      max_wait: 5s            # less than your clients wait
      priority: $priority

maps:
  priority:                   # the office and its monitors go first; everybody else has 5
    from: $remote_addr
    values: {192.0.2.0/24: 0}

routes:
  - upstream: app
