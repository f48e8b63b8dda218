from textwrap import dedent

import pytest

from dripgate.config import parse_config
from dripgate.config.units import parse_rate
from dripgate.config.warnings import warnings_for
from dripgate.limits.leaky_bucket import LeakyBucket, burst_to_reach, most_per_second
from dripgate.offline.check import describe

SOUND = "rate: 10r/s, burst: 5"
TOKENS = "algorithm: token_bucket, rate: 10r/s"


def with_zone(zone, rest=""):
    return parse_config(f"zones: {{z: {{{zone}}}}}\nroutes: [{{respond: {{}}, limits: z}}]\n{rest}")


def test_each_route_is_described_with_what_it_admits():
    config = parse_config("""
        trusted_proxies: 10.0.0.0/8
        zones:
          per_ip: {key: $remote_addr, rate: 10r/s, burst: 20, nodelay: true}
          login:
            key: [$cookie_id, $http_x_id]
            rate: 5r/m
            burst: 4
            delay: 1
            status: 444
            when: {$request_method: [POST, PUT]}
            unless: {$remote_addr: 192.0.2.0/24}
          trial: {key: all, rate: 3r/s, dry_run: true}
        routes:
          - {path: = /login, upstream: "app:8000", limits: [per_ip, login, trial]}
          - {path: /.env, respond: {status: 403}}
    """)
    assert describe(config) == dedent("""\
        Listens on 127.0.0.1:8080.
        Behind 10.0.0.0/8, a client's address comes from X-Forwarded-For.
        Keys read x-id. Spelt x_id, a header is not limited or forwarded: see allow_underscores.

        = /login -> http://app:8000
          per_ip, for each $remote_addr:
            Admits 21 requests at once, then one every 100 ms (10r/s).
            None of them waits.
            The rest get 429.
          login, for each $cookie_id, or else $http_x_id:
            Admits 5 requests at once, then one every 12 s (5r/m).
            Forwarded at once: 2. Queued for up to 36 s: 3.
            The rest have their connection closed, with no reply (444).
            Applies only when $request_method is POST or is PUT.
            Does not apply when $remote_addr is in 192.0.2.0/24.
            A request whose key is empty is not limited.
          trial, for all requests together:
            Admits 1 request at once, then one every 333.3 ms (3r/s).
            Dry run: this is only recorded, and nothing waits or is refused.

        /.env -> answered here with 403
          No limit.""")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (
            f"{TOKENS}, capacity: 50",
            "Admits 50 requests at once, then one every 100 ms (10r/s). "
            "An empty bucket is full again in 5 s. None of them waits. The rest get 429.",
        ),
        (f"{TOKENS}, capacity: 1, max_wait: 2s", "A request may wait up to 2 s for its turn."),
        (
            "algorithm: sliding_window, limit: 100, window: 1m",
            "Admits 100 requests in a sliding 1 min, even all at once. "
            "The previous window counts as if its requests had come evenly.",
        ),
        (
            "algorithm: fixed_window, limit: 100, window: 1d",
            "Admits 100 requests in each window of 1 d, counted from 00:00 UTC. Up to 200 can pass",
        ),
        ("algorithm: fixed_window, limit: 1, window: 7d", "counted from the Unix epoch."),
        ("algorithm: concurrency, limit: 1", "Admits 1 request in flight at a time"),
        (
            "algorithm: bandwidth, rate: 512k/s, burst: 1m",
            "Paces response bodies to 512k/s in all, after a first 1m at full speed. "
            "It refuses nothing.",
        ),
        (f"{SOUND}, ban: {{after: 3, for: 1h}}", "refused 3 times within 1 min is banned for 1 h."),
        (f"{SOUND}, ban: {{after: 1, for: 1d}}", "refused once is banned for 1 d."),
    ],
)
def test_each_algorithm_is_described_in_plain_words(settings, words):
    config = with_zone(f"key: $remote_addr, {settings}")
    assert words in " ".join(describe(config).split())
    assert warnings_for(config) == []


@pytest.mark.parametrize(
    "settings",
    ["algorithm: bandwidth, rate: 1m/s", f"{SOUND}, dry_run: true, ban: {{after: 1, for: 1h}}"],
)
def test_a_zone_that_cannot_refuse_is_not_said_to(settings):
    description = describe(with_zone(f"key: a, {settings}"))
    assert "429" not in description
    assert "banned" not in description


def test_a_cost_is_described():
    config = with_zone(f"key: a, {SOUND}")
    costly = parse_config(f"""
        zones: {{z: {{key: a, {SOUND}}}}}
        routes: [{{respond: {{}}, limits: {{zone: z, cost: 3}}}}]
    """)
    assert "Each request here counts as 3." in describe(costly)
    assert "counts as" not in describe(config)


def test_a_token_in_a_condition_is_not_shown():
    description = describe(with_zone(f"key: $uri, {SOUND}, unless: {{$http_x_bypass: hunter2}}"))
    assert "$http_x_bypass" in description
    assert "hunter2" not in description


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("rate: 50r/s", "one request per 20 ms"),
        ("rate: 2r/h", "one request per 30 min"),
        ("rate: 3000r/s", "at most 1,000 requests a second"),
        ("rate: 3000r/s", "at least burst: 2."),
        ("rate: 3000r/s, burst: 1", "at most 2,000 requests a second"),
        ("rate: 600r/s", "at most 500 requests a second"),
        ("rate: 1r/m, burst: 5", "may wait up to 5 min"),
        ("algorithm: token_bucket, rate: 3000r/s, capacity: 2", "at least capacity: 3."),
        (f"{TOKENS}, capacity: 5, max_wait: 5m", "max_wait is 5 min"),
        (f"{SOUND}, when: {{$request_method: PSOT}}", 'Did you mean "POST"?'),
        (f"{SOUND}, when: {{$uri: /api/*}}", "write a regex"),
    ],
)
def test_a_zone_that_does_not_do_what_it_seems_to_gets_a_warning(settings, words):
    [warning] = warnings_for(with_zone(f"key: $remote_addr, {settings}"))
    assert warning.startswith("zone z: ")
    assert words in warning


@pytest.mark.parametrize(
    "settings", ["rate: 50r/s, burst: 26, nodelay: true", "rate: 3000r/s, burst: 2", "rate: 1r/m"]
)
def test_a_sound_zone_gets_no_warning(settings):
    assert warnings_for(with_zone(f"key: $remote_addr, {settings}")) == []


def admitted_in_a_flood(rule, duration_ms):
    state, admitted = (0, 0), 0
    for now_ms in range(duration_ms):
        while (verdict := rule.decide(state, now_ms, 1)).admitted:
            state, admitted = verdict.state, admitted + 1
    return admitted


@pytest.mark.parametrize("per_second", [300, 600, 1001, 1500, 2700, 3000, 4250])
def test_the_advice_on_fast_rates_agrees_with_the_real_bucket(per_second):
    rate = parse_rate(f"{per_second}r/s")
    needed = burst_to_reach(rate)
    for burst in range(needed + 1):
        rule = LeakyBucket(rate, burst)
        admitted = admitted_in_a_flood(rule, 4000)
        assert admitted == pytest.approx(4 * most_per_second(rule), abs=burst + 1)
        assert (admitted >= 4 * per_second) == (burst == needed)


@pytest.mark.parametrize(
    ("key", "lookup", "invented"),
    [
        ("$http_x_api_key", "", True),
        ("[$http_x_api_key, $remote_addr]", "", True),
        ("$remote_addr$uri", "", True),
        ("$host", "", True),
        ("$m", "default: $cookie_id", True),
        ("$m", "values: {'~(.+)': $1}", True),
        ("$m", "default: $remote_addr, values: {k1: alice}", False),
        ("$server_name", "", False),
        ("everybody", "", False),
    ],
)
def test_a_route_limited_only_by_invented_keys_gets_a_warning(key, lookup, invented):
    config = with_zone(f"key: {key}, {SOUND}", f"maps: {{m: {{from: $http_x, {lookup}}}}}")
    assert ["a client can invent" in warning for warning in warnings_for(config)] == [
        True
    ] * invented


@pytest.mark.parametrize(("dry_run", "count"), [(False, 0), (True, 1)])
def test_an_enforced_zone_on_the_address_answers_that_warning(dry_run, count):
    config = parse_config(f"""
        zones:
          api: {{key: $http_x_api_key, {SOUND}}}
          ip: {{key: $remote_addr, {SOUND}, dry_run: {dry_run}}}
        routes: [{{respond: {{}}, limits: [api, ip]}}]
    """)
    assert len(warnings_for(config)) == count


@pytest.mark.parametrize(
    ("zone", "rest", "words"),
    [
        ("key: remote_addr", "", 'Did you mean "$remote_addr"?'),
        ("key: $m", "maps: {m: {from: $uri}}", "always empty"),
        ("key: $m", "maps: {m: {from: $uri, values: {default: a}}}", "matches only that word"),
        ("key: a, when: {$m: fre}", "maps: {m: {from: $uri, default: free}}", 'mean "free"?'),
        ("key: a", "trusted_proxies: 0.0.0.0/0", "trusts everyone"),
        ("key: a", "client_ip_header: X-Real-IP", "is ignored"),
        ("key: a", "upstreams: {spare: 'a:1'}", "upstream spare: no route uses it"),
    ],
)
def test_a_likely_slip_gets_a_warning(zone, rest, words):
    [warning] = warnings_for(with_zone(f"{zone}, {SOUND}", rest))
    assert words in warning


def test_a_zone_that_every_route_drops_is_unused():
    config = parse_config(f"""
        zones: {{z: {{key: a, {SOUND}}}}}
        limits: [z]
        routes: [{{respond: {{}}, inherit: false}}]
    """)
    [warning] = warnings_for(config)
    assert warning.startswith("zone z: no route uses it")


def test_a_route_without_a_host_is_said_not_to_serve_named_hosts():
    config = parse_config("""
        routes:
          - {host: a.example, upstream: "app:1"}
          - {path: /.env, respond: {status: 403}}
    """)
    [warning] = warnings_for(config)
    assert warning.startswith("route /.env: it has no host, so it does not serve a.example.")


def test_a_token_that_a_map_passes_on_to_a_condition_is_not_shown():
    maps = """maps:
      token: {from: $http_authorization, values: {'~^Bearer (.+)': $1}}
      alias: {from: $uri, default: $token}
      tier: {from: $token, default: free}"""
    zone = f"key: a, {SOUND}, unless: {{$alias: hunter2}}, when: {{$tier: free}}"
    description = describe(with_zone(zone, maps))
    assert "$tier is free" in description
    assert "hunter2" not in description
