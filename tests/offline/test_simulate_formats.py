"""The default logs of other proxies, bare and in a container's wrappers."""

import io
from ipaddress import ip_network

import pytest

from dripgate.engine.address import TrustedProxies
from dripgate.errors import OperatorError
from dripgate.offline.simulate.files import Log
from dripgate.offline.simulate.formats.wrappers import DOCKER_PART_BYTES, MAX_LINE_LENGTH
from dripgate.offline.simulate.lines import LineParser
from tests.support.log_samples import (
    END,
    LOCAL_END,
    REQUEST,
    SAMPLES,
    WRAPPERS,
    alb,
    caddy,
    cri,
    docker,
    envoy,
    haproxy,
    nginx_json,
    traefik_json,
)
from tests.support.simulating import START_S, combined, json_line

PROXIES = TrustedProxies([ip_network("10.0.0.0/8")], "X-Forwarded-For")


def read(text):
    log = Log("log", io.BufferedReader(io.BytesIO(text.encode())))
    return list(log.entries(LineParser(PROXIES, {"user-agent"}))), log


def zone_on(key):
    return f"zones: {{z: {{key: {key}, rate: 1r/s}}}}\nlimits: z"


@pytest.mark.parametrize("sample", SAMPLES)
def test_every_format_in_every_wrapper_gives_the_same_request(sample):
    for name, wrap in WRAPPERS.items():
        (entry,), log = read(wrap(SAMPLES[sample]))
        found = entry.time_ms, entry.address.text, entry.method, round(entry.service_ms, -1)
        assert found == (START_S * 1000, "192.0.2.1", "POST", 2000), name
        assert entry.target.removeprefix("https://shop.example:443") == "/a?b", name
        assert (log.unreadable, log.messages) == (0, 0), name


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("line", [combined(), combined(client="a.example"), json_line()])
def test_a_wrapper_is_not_taken_for_a_client_or_a_host(wrapper, line):
    (bare,), (wrapped,) = read(line)[0], read(WRAPPERS[wrapper](line.strip()))[0]
    assert (wrapped.address, wrapped.authority, wrapped.target) == (bare.address, "", "/")


@pytest.mark.parametrize(
    ("sample", "known"),
    [
        ("Caddy 2.6", "$host $scheme $http_user_agent $http_host"),
        ("Traefik", ""),
        ("Traefik's JSON", "$host $scheme"),
        ("Envoy", "$host $http_user_agent"),
        ("HAProxy", ""),
        ("ALB", "$host $scheme $http_user_agent"),
        ("ingress-nginx", "$http_user_agent"),
    ],
)
def test_a_zone_is_judged_just_if_the_format_has_what_it_reads(simulator, sample, known):
    values = {
        "$host": "shop.example",
        "$scheme": "https",
        "$http_user_agent": "probe/1",
        "$http_host": "shop.example",
    }
    for variable, value in values.items():
        config = zone_on(f"$remote_addr, when: {{{variable}: {value}}}")
        zones = simulator.summary([SAMPLES[sample] + "\n"] * 2, config=config)["zones"]
        assert [zone["refused"] for zone in zones.values()] == [1] * (variable in known.split())


@pytest.mark.parametrize("sample", SAMPLES)
def test_the_status_and_the_duration_reach_the_zones(simulator, sample):
    config = """
zones:
  created: {key: $uri, algorithm: fixed_window, limit: 9, window: 1h, count_when: {$status: 201}}
  slots: {key: $uri, algorithm: concurrency, limit: 1}
limits: [created, slots]
"""
    zones = simulator.summary([SAMPLES[sample] + "\n"] * 2, config=config)["zones"]
    assert (zones["created"]["total_cost"], zones["slots"]["refused"]) == (1, 1)


@pytest.mark.parametrize(
    "line",
    [
        caddy(headers={"Authorization": []}),
        caddy(headers={"Authorization": ["REDACTED"]}),
        traefik_json(request_Authorization="REDACTED"),
    ],
)
def test_a_redacted_header_is_not_taken_for_one_key(simulator, line):
    summary = simulator.summary(line, config=zone_on("$http_authorization"))
    assert "whose value the log has redacted" in summary["unjudged"]["z"]


@pytest.mark.parametrize(
    ("key", "line"),
    [
        ("$http_x_key", lambda value: traefik_json(**{"request_X-Key": value})),
        ("$http_x_key", lambda value: nginx_json(time=END, request=REQUEST, http_x_key=value)),
        ("$cookie_s", lambda value: nginx_json(time=END, request=REQUEST, cookie_s=value)),
        ("$cookie_s", lambda value: nginx_json(time=END, uri="/", http_cookie=f"s={value}")),
        ("$bearer_token", lambda value: caddy(headers={"Authorization": [f"Bearer {value}"]})),
    ],
)
def test_a_logged_header_is_a_key(simulator, key, line):
    outcomes = simulator.outcomes([line(value) + "\n" for value in "aba"], config=zone_on(key))
    assert outcomes == ["PASSED", "PASSED", "REJECTED"]


@pytest.mark.parametrize("line", [haproxy, alb])
def test_a_port_is_not_taken_for_the_end_of_an_ipv6_address(line):
    entries, _ = read(f"{line('2001:db8::1:4000')}\n{line('[2001:db8::1]:51000')}\n")
    assert [entry.address.text for entry in entries] == ["2001:db8::1"] * 2


def test_haproxys_escapes_are_undone():
    assert read(haproxy(request="GET /#22caf#C3#A9 HTTP/1.1"))[0][0].target == '/"café'


@pytest.mark.parametrize(("taken_s", "arrival_s"), [("0.003", 2), ("0.499", 2), ("0.7", 1)])
def test_a_time_in_whole_seconds_stays_one(taken_s, arrival_s):
    (entry,), _ = read(nginx_json(time_local=LOCAL_END, request=REQUEST, request_time=taken_s))
    assert (entry.time_ms, entry.is_whole_second) == ((START_S + arrival_s) * 1000, True)


@pytest.mark.parametrize(
    "line",
    [
        haproxy(request="<BADREQ>").replace("0/0/1/1990/2000 201", "-1/-1/-1/-1/0 -1"),
        alb(request="- - - "),
        envoy().replace(REQUEST, "- - HTTP/1.1"),
        nginx_json(time=END, request="\x16\x03", request_uri=""),
    ],
)
def test_junk_is_read_and_charges_nobody(simulator, line):
    assert simulator.summary(line)["requests"]["malformed"] == 1


@pytest.mark.parametrize(
    ("sample", "expected"),
    [("Envoy", ["X-Forwarded-For"]), ("HAProxy", ["no time zone"]), ("Caddy's console", [])],
)
def test_the_output_says_what_a_format_leaves_in_doubt(simulator, sample, expected):
    notes = simulator.summary(SAMPLES[sample])["notes"]
    assert len(notes) == len(expected)
    assert all(words in note for words, note in zip(expected, notes, strict=True))


def test_envoys_line_without_a_client_says_so(simulator):
    with pytest.raises(OperatorError, match="no peer's address, and X-Forwarded-For is empty"):
        simulator.run(envoy("-"))


@pytest.mark.parametrize("line", [envoy('203.0.113.9" "x,192.0.2.1'), envoy(agent='a" "b')])
def test_a_quote_in_a_header_does_not_choose_envoys_client_or_host(line):
    (entry,), log = read(line + "\n" + envoy(agent='a "b" c'))
    assert (entry.address.text, entry.authority) == ("192.0.2.1", "shop.example")
    assert [each.line for each in log.bad_lines] == [1]


def test_the_names_of_a_clients_headers_are_not_remembered():
    parser = LineParser(None, {"user-agent"})
    parser.parse(caddy())
    before = set(parser.logged_fields)
    parser.parse(caddy(headers={"X-Anything": ["REDACTED"]}))
    assert parser.logged_fields == before


MESSAGES = [
    "2026/03/02 09:00:00 [notice] 1#1: start worker processes",
    "/docker-entrypoint.sh: starting",
    "I0302 09:00:00.000001       7 main.go:1] started",
    '{"level":"info","ts":1772442000.5,"msg":"serving"}',
    caddy(logger="http.log.error.log0"),
    "2026/03/02 09:00:00.000\t\x1b[34mINFO\x1b[0m\ttls\tstarted",
    "\x1b[90m2026-03-02T09:00:00Z\x1b[0m \x1b[32mINF\x1b[0m Starting",
    "Stats collection is disabled.",
    "More details on: https://doc.traefik.io/traefik/contributing/data-collection/",
    "\x1b[0m",
    '{"level":"info","time":"2026-03-02T09:00:00Z","message":"Starting"}',
    "[2026-03-02 09:00:00.000][1][info][main] started",
    "[NOTICE]   (1) : New worker forked",
    "192.0.2.1:4000 [02/Mar/2026:09:00:00.000] web/1: SSL handshake failure",
    "2026-03-02T09:00:00Z INFO listening",
]


@pytest.mark.parametrize("wrapper", ["none", "Docker", "CRI", "compose", "kubectl --timestamps"])
def test_a_programs_own_messages_are_counted_apart(simulator, wrapper):
    messages = "".join(map(WRAPPERS[wrapper], MESSAGES))
    summary = simulator.summary((messages, messages + combined()))
    lines = summary["lines"]
    assert (lines["readable"], lines["unreadable"], lines["messages"]) == (1, 0, 2 * len(MESSAGES))
    assert f"Skipped: {2 * len(MESSAGES)} messages" in " ".join(summary["notes"])
    with pytest.raises(OperatorError, match=f"no requests, only {len(MESSAGES)} messages"):
        simulator.run(messages)


def test_the_parts_of_a_line_are_joined_within_their_stream():
    line = combined(request=f"GET /{'a' * DOCKER_PART_BYTES} HTTP/1.1")
    start, end = line[:DOCKER_PART_BYTES], line[DOCKER_PART_BYTES:]
    for text in (
        docker(start) + docker(MESSAGES[0] + "\n", "stderr") + docker(end),
        cri(start, tag="P") + cri(MESSAGES[0], "stderr") + cri(end.strip()),
    ):
        (entry,), log = read(text)
        assert (len(entry.target), log.messages, log.unreadable) == (DOCKER_PART_BYTES + 1, 1, 0)


def test_parts_without_an_end_are_bounded_and_reported():
    part = cri("a" * (MAX_LINE_LENGTH // 2), tag="P")
    entries, log = read(part * 9 + cri("a") + cri(combined().strip()) + part)
    assert len(entries) == 1
    assert [(each.line, each.reason) for each in log.bad_lines] == [
        (10, "it is over 131,072 characters long"),
        (12, "the log ends before its last part"),
    ]


@pytest.mark.parametrize("wrapper", ["none", "Docker", "CRI"])
@pytest.mark.parametrize(
    "line",
    [
        '{"http_authorization":"hunter2","time":"x"}',
        '{"any name":"a \\"b\\" hunter2',
        '{"request_X-Key": "hunter2", "RequestPath": "/?k=hunter2"}',
        '{"request":{"headers":{"X-Key":["hunter2"]}}}',
        '{"request":"GET /?k=\\"hunter2 HTTP/1.1"}',
        '{"log":"{\\"key\\":\\"hunter2\\",',
        '192.0.2.1:1 [x] web session=hunter2 {hunter2|a b hunter2} "GET',
        '[x] "GET /?hunter2 HTTP/1.1" Bearer hunter2',
        "h2 https://ann:hunter2@shop.example/",
        "hunter2hunter2hunter2hunter2",
    ],
)
def test_an_excerpt_shows_no_secret(wrapper, line):
    _, log = read(combined() + WRAPPERS[wrapper](line))
    assert "hunter2" not in log.bad_lines[0].excerpt
