import socket

import pytest

from dripgate.config import parse_config
from dripgate.config.warnings import loops, warnings_for

SOUND = "rate: 10r/s, burst: 5"
CORS = "cors: {origins: ['https://app.example.com']}\n"


def warnings_about(topic, zone, rest=""):
    text = f"zones: {{z: {{{zone}}}}}\nroutes: [{{respond: {{}}, limits: z}}]\n{rest}"
    return [warning for warning in warnings_for(parse_config(text)) if topic in warning]


@pytest.mark.parametrize(
    ("zone", "rest", "words"),
    [
        ("key: $http_x_forwarded_for", "", "its key reads $http_x_forwarded_for,"),
        ("key: [$arg_id, '$uri:$http_forwarded']", "", "its key reads $http_forwarded,"),
        ("key: a, when: {$http_true_client_ip: ''}", "", "its when reads $http_true_client_ip"),
        ("key: $http_cf_connecting_ip", "", "client_ip_header: cf-connecting-ip."),
        ("key: $http_x_real_ip", "trusted_proxies: 10.0.0.0/8", "Use $remote_addr"),
        ("key: $http_x_peer", "client_ip_header: X-Peer", "in trusted_proxies."),
        ("key: $http_x_forwarded_host", "", "Use $host"),
        (
            "key: a, unless: {$n: '1'}",
            "maps: {m: {from: $http_x_real_ip, values: {10.0.0.0/8: 1}}, n: {from: $m}}",
            "its unless reads $http_x_real_ip through a map",
        ),
        ("key: $m", "maps: {m: {from: $uri, default: $http_x_client_ip}}", "through a map"),
    ],
)
def test_a_limit_that_reads_a_forwarding_header_gets_a_warning(zone, rest, words):
    [warning] = warnings_about("forwarding header", f"{zone}, {SOUND}", rest)
    assert words in warning


@pytest.mark.parametrize(
    "key", ["$remote_addr", "$http_x_client_id", "$http_x_zip", "$arg_real_ip"]
)
def test_other_variables_are_not_taken_for_forwarding_headers(key):
    unused = "maps: {m: {from: $http_x_real_ip}}"
    assert warnings_about("forwarding header", f"key: {key}, {SOUND}", unused) == []


@pytest.mark.parametrize(
    ("zone", "setting"),
    [
        ("algorithm: sliding_window, limit: 5, window: 3 M", "zones.z.window"),
        (f"{SOUND}, ban: {{after: 3, for: 1M}}", "zones.z.ban.for"),
        ("algorithm: token_bucket, capacity: 9, rate: 1000 R/M", "zones.z.rate"),
        ("algorithm: token_bucket, capacity: 9, rate: 1r/s, max_wait: 1M", "zones.z.max_wait"),
    ],
)
def test_a_capital_m_gets_a_warning_at_its_line(zone, setting):
    [warning] = warnings_about("month", f"key: a, {zone}")
    assert warning.startswith(f"dripgate.yaml:1: {setting}: ")
    assert "30d" in warning


@pytest.mark.parametrize(
    "zone",
    [
        "rate: 5r/m, ban: {after: 3, for: 1m, within: 500MS}, size: 1M",
        "algorithm: bandwidth, rate: 1M/s, burst: 1M",
    ],
)
def test_minutes_milliseconds_and_megabytes_get_none(zone):
    assert warnings_about("month", f"key: a, {zone}") == []


def test_a_capital_m_from_the_environment_is_named_by_its_variable(monkeypatch):
    monkeypatch.setenv("RATE", "1234r/M")
    [warning] = warnings_about("month", "key: a, rate: '${env:RATE}'")
    assert "${env:RATE}" in warning
    assert "1234" not in warning


def test_months_spelt_out_are_refused_with_their_days(problems_in):
    [problem] = problems_in("zones: {z: {key: a, rate: 1r/s, ban: {after: 1, for: 3 months}}}")
    assert problem.endswith('Did you mean "90d"?')


def loops_in(listen, server):
    text = f"listen: '{listen}'\nupstreams: {{app: ['{server}']}}\nroutes: [{{upstream: app}}]"
    return [each for each in warnings_for(parse_config(text)) if "points back" in each]


@pytest.mark.parametrize(
    ("listen", "server"),
    [
        ("127.0.0.1:8080", "127.0.0.1:8080"),
        ("127.0.0.1:8080", "localhost:8080"),
        ("127.0.0.1:8080", "0.0.0.0:8080"),
        ("127.0.0.1:8080", "[::ffff:127.0.0.1]:8080"),
        ("localhost:8080", "127.0.0.1:8080"),
        ("8080", "127.0.0.9:8080"),
        ("8080", "app.localhost:8080"),
        ("80", "http://localhost"),
        ("443", "https://localhost"),
        ("8080", "this-machine:8080"),
        ("[::]:8080", "[0:0:0:0:0:0:0:1]:8080"),
        ("[::1]:8080", "localhost:8080"),
        ("192.0.2.7:8080", "192.0.2.7:8080"),
        ("proxy.internal:8080", "proxy.internal:8080"),
    ],
)
def test_an_upstream_that_is_a_listener_gets_a_warning(listen, server, monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "This-Machine")
    monkeypatch.delattr(socket, "getaddrinfo")
    [warning] = loops_in(listen, server)
    assert warning.startswith("upstream app: ")


@pytest.mark.parametrize(
    ("listen", "server"),
    [
        ("8080", "127.0.0.1:8081"),
        ("8080", "app:8080"),
        ("8080", "[::1]:8080"),
        ("[::]:8080", "127.0.0.1:8080"),
        ("127.0.0.1:8080", "127.0.0.2:8080"),
        ("192.0.2.7:8080", "localhost:8080"),
        ("127.0.0.1:0", "unix:/run/app.sock"),
    ],
)
def test_an_upstream_beside_a_listener_gets_none(listen, server, monkeypatch):
    monkeypatch.delattr(socket, "getaddrinfo")
    assert loops_in(listen, server) == []


@pytest.mark.parametrize(
    ("can_bind", "count"),
    [(lambda address: str(address) == "192.0.2.7", 1), (lambda _: False, 0), (lambda _: True, 0)],
    ids=["its own", "another machine's", "any address can be bound"],
)
def test_a_wildcard_listener_has_the_addresses_of_this_machine(can_bind, count, monkeypatch):
    monkeypatch.setattr(loops, "_can_bind", can_bind)
    assert len(loops_in("8080", "192.0.2.7:8080")) == count


def test_an_upstream_that_is_the_admin_port_gets_a_warning():
    [warning] = warnings_for(
        parse_config("admin: 127.0.0.1:90\nroutes: [{upstream: localhost:90}]")
    )
    assert "admin port 127.0.0.1:90" in warning


@pytest.mark.parametrize(
    ("zone", "advice"),
    [
        ("key: $remote_addr", "Add unless: {$request_method: OPTIONS},"),
        ("key: [$http_x_api_key, $remote_addr]", "Add unless:"),
        ("key: $http_origin, when: {$uri: /api}", "Add unless:"),
        ("key: a, when: {$request_method: '~^[GO]'}", "Add unless:"),
        ("key: a, unless: {$http_x_bypass: hunter2}", "Add $request_method: OPTIONS to its unless"),
        ("key: a, unless: {$request_method: HEAD}", "Add OPTIONS to the list"),
    ],
)
def test_a_zone_that_counts_preflights_gets_a_warning(zone, advice):
    [warning] = warnings_about("preflights", f"{zone}, {SOUND}", CORS)
    assert advice in warning
    assert "hunter2" not in warning
    assert warnings_about("preflights", f"{zone}, {SOUND}") == []


@pytest.mark.parametrize(
    "zone",
    [
        f"key: a, {SOUND}, unless: {{$request_method: [HEAD, options]}}",
        f"key: a, {SOUND}, unless: {{$http_access_control_request_method: '~.'}}",
        f"key: a, {SOUND}, when: {{$request_method: POST}}",
        f"key: a, {SOUND}, when: {{$request_method: OPTIONS}}",
        f"key: a, {SOUND}, when: {{$writes: 'yes'}}",
        f"key: [$http_authorization, $cookie_id], {SOUND}",
        f"key: $writes, {SOUND}",
        "key: a, algorithm: bandwidth, rate: 1m/s",
    ],
)
def test_a_zone_that_skips_preflights_or_counts_only_them_gets_none(zone):
    maps = "maps: {writes: {from: $request_method, values: {POST: 'yes'}}}"
    assert warnings_about("preflights", zone, CORS + maps) == []


def test_a_preflight_costs_a_concurrency_zone_nothing_that_lasts():
    assert warnings_about("preflights", "key: a, algorithm: concurrency, limit: 5", CORS) == []


@pytest.mark.parametrize(
    ("condition", "words"),
    [
        ("$uri: '/hook?token=hunter2'", '"/hook?..." must equal the whole of $uri'),
        ("$customer: hunter2", "compares $customer with a value that the map never yields"),
        ("$customer: alise", 'never yields "alise". Did you mean "alice"?'),
    ],
)
def test_a_condition_that_cannot_match_is_warned_of_without_its_secret(condition, words):
    maps = "maps: {customer: {from: $http_x_api_key, values: {hunter2: alice}}}"
    [warning] = warnings_about("zone z", f"key: a, {SOUND}, unless: {{{condition}}}", maps)
    assert words in warning
    assert "hunter2" not in warning
