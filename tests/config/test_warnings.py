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
@pytest.mark.parametrize("believed", ["X-Forwarded-For", "none"])
def test_other_variables_are_not_taken_for_forwarding_headers(key, believed):
    rest = f"client_ip_header: {believed}\nmaps: {{unused: {{from: $http_x_real_ip}}}}"
    assert warnings_about("forwarding header", f"key: {key}, {SOUND}", rest) == []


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
    assert ("30d" if setting.endswith(("for", "wait", "within")) else "window: month") in warning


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


def all_warnings(text):
    routes = "" if "routes:" in text else "\nroutes: [{respond: {}}]"
    return warnings_for(parse_config(text + routes))


def zone_on_every_path(settings, key="$remote_addr", rest=""):
    return f"zones: {{z: {{key: {key}, {settings}}}}}\nlimits: z\n{rest}"


FEW = "rate: 20r/m, burst: 20, nodelay: true"
SCANNERS = f"{FEW}, count_when: {{$status: 404}}, ban: {{after: 1, for: 1h}}"
TOKENS = "algorithm: token_bucket, rate: 1000r/m, capacity"
CUSTOMERS = "maps: {who: {from: $bearer_token, values: {hunter2: alice}}}\n"
LOGIN = "routes: [{path: = /login, respond: {}}]"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("deny: [{status: 444}]", "deny 1: it has no condition, so every request on every route"),
        ("deny: [{unless: {$remote_addr: '${env:NONE:-}'}}]", "deny 1: it has no condition"),
        ("deny: [{when: {$remote_addr: '${env:NONE:-}'}}]", "its list for $remote_addr empty"),
        (
            "deny: [{when: {$http_x_a: hunter2}, unless: {$http_x_a: [b, hunter2]}}]",
            "it never matches, as its unless exempts every $http_x_a",
        ),
        (
            "routes: [{path: /admin/, respond: {}, deny: [{when: {$uri: /users}}]}]",
            "/admin/ deny 1: it never matches, as this route serves no $uri",
        ),
        ("deny: [{when: {$uri: '/wp-*'}}]", 'deny 1: "/wp-*" must equal the whole of $uri'),
        ("deny: [{when: {$request_method: DELTE}}]", 'Did you mean "DELETE"?'),
        (r"deny: [{when: {$uri: '~(a+)\1'}}]", "deny 1: a regex has to backtrack"),
        ("deny: [{unless: {$http_user_agent: ~Googlebot}}]", "any client passes by claiming"),
        ("deny: [{unless: {$http_x_real_ip: 10.0.0.0/8}}]", "its unless reads $http_x_real_ip"),
        (CORS + "deny: [{unless: {$bearer_token: hunter2}}]", "no call from a browser gets"),
        ("max_inspected_body: 5m", "max_inspected_body: it has no effect"),
        ("routes: [{respond: {}, max_inspected_body: 5m}]", "route /: max_inspected_body has no"),
        (zone_on_every_path(f"{FEW}, cost: $http_x_cost"), "write $upstream_http_x_cost."),
        (zone_on_every_path(f"{FEW}, cost: $cookie_n"), "each client chooses what it pays."),
        (zone_on_every_path(f"{FEW}, cost: $http_content_length"), "a chunked body of any size"),
        (zone_on_every_path(SCANNERS), "their client banned. Set reserve: 0."),
        (zone_on_every_path(f"{TOKENS}: 1000, cost: $llm_tokens"), "needs the whole limit"),
        (zone_on_every_path(f"{TOKENS}: 1000, cost: $llm_estimate"), "is always refused"),
        (zone_on_every_path(f"{FEW}, ipv4_prefix: 24", "all"), "ipv4_prefix has no effect"),
        (zone_on_every_path(FEW, "$body_email"), "a client can invent ($body_email)"),
        (zone_on_every_path(FEW, "$bearer_token"), "a client can invent ($bearer_token)"),
        (
            zone_on_every_path(FEW, "$body_model", "deny: [{when: {$body_model: large}}]"),
            "a client can invent ($body_model)",
        ),
        (
            zone_on_every_path(FEW, "$bearer_token", CUSTOMERS + "deny: [{when: {$who: alice}}]"),
            "a client can invent ($bearer_token)",
        ),
    ],
)
def test_a_mistake_in_denying_or_counting_gets_one_warning(text, words):
    [warning] = all_warnings(text)
    assert words in warning
    assert "hunter2" not in warning


@pytest.mark.parametrize(
    "text",
    [
        "deny: [{dry_run: true}]",
        "routes: [{path: /private/, respond: {}, deny: [{status: 404}]}]",
        "routes: [{path: /admin/, respond: {}, deny: [{when: {$uri: [/admin/users, /b]}}]}]",
        "deny: [{unless: {$http_x_token: hunter2}}]",
        "deny: [{when: {$http_user_agent: '~*bot'}, unless: {$http_user_agent: ~Googlebot}}]",
        CORS + "deny: [{unless: {$bearer_token: a, $request_method: OPTIONS}}]",
        CORS + "deny: [{when: {$http_user_agent: ''}}, {unless: {$remote_addr: 10.0.0.0/8}}]",
        CORS + zone_on_every_path(f"{FEW}, count_when: {{$status: 401}}"),
        CORS + zone_on_every_path(FEW, "all, when: {$body_action: buy}"),
        "max_inspected_body: 5m\ndeny: [{when: {$body_model: large}}]",
        zone_on_every_path(f"{FEW}, cost: $arg_page_size"),
        zone_on_every_path(f"{FEW}, cost: $upstream_http_x_cost"),
        zone_on_every_path(f"{SCANNERS}, reserve: 0, ipv4_prefix: 24"),
        zone_on_every_path(SCANNERS.replace("404", "401"), rest=LOGIN),
        zone_on_every_path(f"{TOKENS}: 60000, cost: $llm_tokens"),
        zone_on_every_path(f"{TOKENS}: 1000, cost: $llm_tokens, reserve: 100"),
        zone_on_every_path(FEW, "status"),
        zone_on_every_path(FEW, "$body_model", "deny: [{unless: {$body_model: [a, b]}}]"),
        zone_on_every_path(FEW, "$bearer_token", CUSTOMERS + "deny: [{when: {$who: ''}}]"),
    ],
)
def test_sensible_denying_and_counting_gets_none(text):
    assert all_warnings(text) == []


@pytest.mark.parametrize(
    ("settings", "rest", "advice"),
    [
        ("count_when: {$http_status: 401}", "", "write $status."),
        ("count_unless: {$http_x_cache: HIT}", "", "write $upstream_http_x_cache."),
        ("count_when: {$request_method: POST}", "", "use when."),
        ("count_when: {$status: 401}", "maps: {status: {from: $uri}}", "rename the map."),
    ],
)
def test_a_count_that_ignores_the_answer_gets_a_warning(settings, rest, advice):
    [warning] = warnings_about("reads only the request", f"key: a, {SOUND}, {settings}", rest)
    assert warning.endswith(advice)


@pytest.mark.parametrize("conditions", ["{$status: 401, $request_method: POST}", "{$failed: x}"])
def test_a_count_that_also_reads_the_answer_gets_none(conditions):
    maps = "maps: {failed: {from: $status, values: {401: x}}}"
    assert warnings_about("count_when", f"key: a, {SOUND}, count_when: {conditions}", maps) == []


@pytest.mark.parametrize(
    ("condition", "advice"),
    [
        ("$http_user_agent: GPTBot", ["~*GPTBot"]),
        ("$http_user_agent: '*bad*bot*'", ["~*bad.*bot"]),
        ("$http_user_agent: bots.txt", ["PATH}."]),
        ("$bearer_token: lists/revoked.txt", ["PATH}."]),
        ("$http_user_agent: ['~*GPTBot', Twitterbot/1.0, '']", []),
        ("$http_accept: '*/*'", []),
        ("$uri: /robots.txt", []),
    ],
)
def test_a_literal_that_was_meant_as_a_part_or_a_file_gets_a_warning(condition, advice):
    found = warnings_about("deny 1", f"key: a, {SOUND}", f"deny: [{{when: {{{condition}}}}}]")
    assert [warning.split()[-1] for warning in found] == advice
