"""One line of a log, in every form that servers write."""

from ipaddress import ip_network
from textwrap import dedent

import pytest
from hypothesis import given, settings

from dripgate.config import parse_config, policy_of
from dripgate.engine.address import TrustedProxies
from dripgate.offline.simulate.entry import UnreadableLineError
from dripgate.offline.simulate.formats.values import LATEST_S
from dripgate.offline.simulate.lines import LineParser
from dripgate.offline.simulate.replay import Replay
from tests.support.log_samples import SAMPLES
from tests.support.mutation import mutants
from tests.support.simulating import START_S, combined, json_line

STAMP = "[02/Mar/2026:09:00:00 +0000]"
PROXIES = TrustedProxies([ip_network("10.0.0.0/8")], "X-Forwarded-For")
FORMS = {
    "common": f'192.0.2.1 - - {STAMP} "GET /a?b HTTP/1.1" 200 5',
    "no bytes": f'192.0.2.1 - - {STAMP} "GET /a?b HTTP/1.0" 304 -',
    "combined": f'192.0.2.1 - - {STAMP} "GET /a?b HTTP/2.0" 200 5 "-" "curl/8"',
    "more fields": f'192.0.2.1 - - {STAMP} "GET /a?b HTTP/3" 200 5 "-" "x" "-" rt=0.1',
    "no version": f'192.0.2.1 - - {STAMP} "GET /a?b" 200 5',
    "odd user": f'192.0.2.1 - Ann [x] Lee {STAMP} "GET /a?b HTTP/1.1" 401 5',
    "empty user": f'192.0.2.1 - "" {STAMP} "GET /a?b HTTP/1.1" 401 5',
    "vhost": f'example.com:443 192.0.2.1 - - {STAMP} "GET /a?b HTTP/1.1" 200 5 "-" "x"',
    "unnamed vhost": f'127.0.1.1:80 192.0.2.1 - - {STAMP} "GET /a?b HTTP/1.1" 200 5',
    "mapped": f'::ffff:192.0.2.1 - - {STAMP} "GET /a?b HTTP/1.1" 200 5',
    "forwarded": f'10.0.0.1 - - {STAMP} "GET /a?b HTTP/1.1" 200 5 "-" "x" "203.0.113.9, 192.0.2.1"',
    "forged": f'192.0.2.1 - - {STAMP} "GET /a?b HTTP/1.1" 200 5 "-" "x" "203.0.113.9"',
    "west": '192.0.2.1 - - [01/Mar/2026:23:30:00 -0930] "GET /a?b HTTP/1.1" 200 5',
    "east": '192.0.2.1 - - [02/Mar/2026:14:45:00 +0545] "GET /a?b HTTP/1.1" 200 5',
    "json": json_line(uri="/a?b"),
    "indented json": " " + json_line(uri="/a?b", headers={"A": ["1", "2"]}, duration_ms=5),
    "other fields": json_line(uri="/a?b", request={"id": 1}, client_ip="x", path="/c"),
    "iso time": json_line(uri="/a?b", time="2026-03-02T10:00:00+01:00"),
    "quoted numbers": json_line(uri="/a?b", time=f"{START_S}.000", duration_ms=""),
}


def parse(line):
    parser = LineParser(PROXIES, {"user-agent", "cookie"})
    return parser.parse_usual(line.rstrip("\n")) or parser.parse(line)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_request(form):
    entry = parse(FORMS[form])
    found = entry.time_ms, entry.address.text, entry.method, entry.target
    assert found == (START_S * 1000, "192.0.2.1", "GET", "/a?b")


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (r"a\x22b\x5Cc", 'a"b\\c'),
        (r"a\"b\\c", 'a"b\\c'),
        (r"caf\xC3\xa9", "café"),
        (r"\xFF", "\udcff"),
        (r"a\tb", "a\tb"),
        (r"\\x22", r"\x22"),
        (r"\q", r"\q"),
    ],
)
def test_the_escapes_of_nginx_and_apache_are_undone(written, meant):
    entry = parse(combined(request=f"GET /{written} HTTP/1.1", trailer=f' "-" "{written}"'))
    assert (entry.target, entry.headers) == (f"/{meant}", [("User-Agent", meant)])


def test_ipv6_clients_count_by_prefix_in_any_spelling(simulator):
    clients = ["2001:db8:0:1::1", "2001:DB8:0:1:0:0:0:2", "2001:db8:0:2::1", "fe80::1%eth0"]
    outcomes = simulator.outcomes([combined(client=client) for client in clients])
    assert outcomes == ["PASSED", "REJECTED", "PASSED", "PASSED"]


def test_a_client_that_is_logged_by_name_is_counted_by_it(simulator):
    log = [
        combined(client="a.example.net"),
        combined(client="A.Example.NET."),
        "example.com:443 " + combined(client="a.example.net"),
        json_line(client="a.example.net"),
        combined(client="b.example.net"),
        combined(client="localhost"),
        combined(client="192.0.2.1"),
    ]
    assert simulator.outcomes(log) == ["PASSED", *["REJECTED"] * 3, *["PASSED"] * 3]
    summary = simulator.summary(log)
    assert summary["zones"]["z"]["most_hit"][0]["key"] == "a.example.net"
    assert "logged by host name" in " ".join(summary["notes"])


@pytest.mark.parametrize(
    ("pattern", "denied"),
    [("[0.0.0.0/0, '::/0']", 0), ("{file: all.txt}", 0), ("'~\\.example$'", 1)],
)
def test_a_name_is_in_no_range_but_matches_as_text(simulator, tmp_path, pattern, denied):
    (tmp_path / "all.txt").write_text("0.0.0.0/0\n::/0\n")
    config = f"deny: [{{when: {{$remote_addr: {pattern}}}}}]"
    summary = simulator.summary(combined(client="a.example"), config=config)
    assert summary["requests"]["denied"] == denied


def test_names_share_no_prefix_and_a_name_is_banned_only_in_its_zone(simulator):
    config = """
    zones:
      z: {key: $remote_addr, rate: 1r/s, ipv4_prefix: 8, ban: {after: 1, for: 1h, everywhere: true}}
    routes: [{path: /, respond: {status: 200}}, {path: /z, respond: {status: 200}, limits: z}]
    """
    long_name = ".".join(["a" * 60] * 4)
    log = [
        combined(at_s, client, f"GET {path} HTTP/1.1")
        for at_s, path in [(0, "/z"), (0, "/z"), (9, "/z"), (9, "/")]
        for client in ("::1", "a.example", long_name)
    ]
    refused = [each == "REJECTED" for each in simulator.outcomes(log, config=dedent(config))]
    assert refused == [False] * 3 + [True] * 6 + [True, False, False]


@pytest.mark.parametrize(
    "junk",
    [
        "",
        "-",
        r"\x16\x03\x01\x02\x00",
        r"t3 12.1.2\n",
        "GET /a b HTTP/1.1",
        "GET /../x HTTP/1.1",
        "GET /%zz HTTP/1.1",
        "PRI * HTTP/2.0",
        "CONNECT example.com:443 HTTP/1.1",
    ],
)
def test_a_junk_request_is_read_and_charges_nobody(simulator, junk):
    summary = simulator.summary([combined(request=junk), combined()])
    assert summary["lines"]["unreadable"] == 0
    assert (summary["requests"]["malformed"], summary["requests"]["passed"]) == (1, 1)


def test_a_request_that_dripgate_turned_away_charges_nobody(simulator):
    log = [json_line(status=413, limit_status=None), json_line(status=400, limit_status="PASSED")]
    assert simulator.outcomes(log) == [None, "PASSED"]


@pytest.mark.parametrize(
    ("outcome", "service_ms"),
    [("DELAYED", 100), ("REJECTED_DRY_RUN", 100), ("DELAYED_DRY_RUN", 500)],
)
def test_a_delay_that_was_waited_is_no_part_of_the_service(outcome, service_ms):
    line = json_line(duration_ms=500, delay_ms=400, limit_status=outcome)
    assert parse(line).service_ms == service_ms


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("hello", "not in a known format"),
        (combined()[:50], "not in a known format"),
        *(
            (combined(client=client), "does not start with its client's IP address or host name")
            for client in ("192.0.2", "192.0.2.999", "-", "a.log:192.0.2.1", "a b", "a - 192.0.2.1")
        ),
        (combined(client="192.0.2.1 10.0.0.1"), "two addresses"),
        (combined(client="2001:db8::1, 10.0.0.1"), "two addresses"),
        (combined().replace("02/Mar", "30/Feb"), "time is not a real one"),
        (combined().replace("Mar", "Mrz"), "time is not a real one"),
        (combined().replace("+0000", "+9900"), "time is not a real one"),
        (combined().replace("2026", "0001"), "between 1970 and 2286"),
        (json_line()[:-5], "not valid JSON"),
        pytest.param('{"a":' * 20_000, "not valid JSON", id="deep"),
        (json_line(uri=None), "has no uri"),
        (json_line(uri=5), "uri is not text"),
        (json_line(client="-"), "remote_addr is not an IP address"),
        (json_line(headers=["a"]), "headers are not an object"),
        (json_line(headers={"a": 1}), "headers are not an object"),
        (json_line(duration_ms=-1), "duration_ms is not a number"),
        (json_line(time=""), "has no time"),
        *(
            (json_line(time=time), "time is not a number of Unix seconds")
            for time in (START_S * 1000, "2026-03-02", float("nan"), True, False, [], {})
        ),
    ],
)
def test_an_unreadable_line_says_why(line, reason):
    with pytest.raises(UnreadableLineError, match=reason):
        parse(line)


TOKENS = [
    *'"\\[]{}:,%?# \t\0é٣\udcff',
    *(r"\x", r"\xFF", r"\"", r"\ud800", "null", "true", "[]", "1e999", "-", "9" * 30),
    *("http://", "/../", "::", "%00", '"host":"', '"headers":{"Cookie":"s=\\udc00"},'),
]
READS_EVERYTHING = """
maps: {kind: {from: $http_user_agent$cookie_s, values: {"~(.)": $1}}}
zones:
  a: {key: $remote_addr$host$uri$arg_b$kind$http_a, rate: 1r/s, ban: {after: 1, for: 1s}}
  b: {algorithm: concurrency, key: $request_method$args, limit: 1}
limits: [a, b]
routes: [{path: "~ ^/", respond: {status: 200}}]
"""
STARTING_AS_COMBINED = [
    *(FORMS[name] for name in ("common", "combined", "forwarded", "more fields")),
    *(SAMPLES[name] for name in ("Traefik", "ingress-nginx")),
]


@settings(max_examples=1000)
@given(mutants(STARTING_AS_COMBINED, TOKENS))
def test_the_quick_reading_of_a_usual_line_is_that_of_any_line(line):
    def read(parse):
        try:
            entry = parse(line)
        except UnreadableLineError as error:
            return str(error)
        return entry and (entry.time_ms, entry.address, entry.method, entry.target, entry.headers)

    parser = LineParser(PROXIES, {"user-agent"})
    if quickly := line and read(parser.parse_usual):
        assert quickly == read(parser.parse)


def test_a_damaged_line_is_replayed_or_called_unreadable():
    config = parse_config(READS_EVERYTHING)
    replay, outcomes = Replay(config, policy_of(config), config.zones, "", "http"), set()

    @settings(max_examples=1500)
    @given(mutants([*FORMS.values(), *SAMPLES.values()], TOKENS))
    def check(line):
        try:
            entry = parse(line)
        except UnreadableLineError:
            outcomes.add("unreadable")
            return
        if entry:
            assert 0 <= entry.time_ms <= LATEST_S * 1000
            outcomes.add(replay.play(entry).outcome)

    check()
    assert outcomes >= {"unreadable", "MALFORMED", "PASSED", "REJECTED"}
