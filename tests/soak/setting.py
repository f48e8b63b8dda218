"""The proxy's configuration, and what the checks need to know of it."""

RATE_PER_S, AT_ONCE, SLOTS = 20, 10, 3
READ_TIMEOUT_S, REDIS_TIMEOUT_S, LEASE_S = 3, 1, 3
# For each worker. Over twice what the clients use, so that a hog always holds the most.
WORKERS, MAX_CONNECTIONS = 2, 150

BACKENDS = ("a", "b")
# Each of these is a zone, and a route to both backends.
RATE_ZONES = ("rate_local", "rate_redis", "queue_local")
SLOT_ZONES = ("slots_local", "slots_redis")
ZONES = RATE_ZONES + SLOT_ZONES
FREE_ROUTES = (*BACKENDS, "both")


def configuration(urls, sentinel_url, edition):
    """From one edition to the next, tables are resized, and pools and Redis clients replaced."""
    odd = edition % 2
    common = f"key: all, size: {64 << odd}k"
    bucket = f"{common}, rate: {RATE_PER_S}r/s, burst: {AT_ONCE - 1}"
    slots = f"{common}, algorithm: concurrency, limit: {SLOTS}"
    routes = [f"{{path: /{name}/, upstream: {name}}}" for name in FREE_ROUTES]
    routes += [f"{{path: /{name}/, upstream: both, limits: {name}}}" for name in ZONES]
    return f"""
        listen: 127.0.0.1:0
        admin: {{listen: "127.0.0.1:0"}}
        workers: {WORKERS}
        max_connections: {MAX_CONNECTIONS}
        access_log: access.log
        timeouts: {{read: {READ_TIMEOUT_S}s}}
        redis:
          sentinel: {{servers: ["{sentinel_url}"], master: main}}
          on_failure: local
          lease: {LEASE_S}s
          timeout: {REDIS_TIMEOUT_S * 1000 + edition // 4 % 2}ms
        upstreams:
          a: {{servers: ["{urls["a"]}"], breaker: off}}
          b: {{servers: ["{urls["b"]}"], breaker: off}}
          both:
            servers: ["{urls["a"]}", "{urls["b"]}"]
            breaker: {{failures: 3, open_for: {200 + edition // 3 % 2}ms}}
        zones:
          rate_local: {{{bucket}, nodelay: true, store: local}}
          rate_redis: {{{bucket}, nodelay: true}}
          queue_local: {{{bucket}, store: local}}
          slots_local: {{{slots}, store: local}}
          slots_redis: {{{slots}}}
        routes: [{", ".join(routes)}]
    """
