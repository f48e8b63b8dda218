"""The errors and warnings of an upstream's settings for an overload, and how `check` words them."""

from textwrap import dedent

import pytest
import yaml

from dripgate.config import parse_config
from dripgate.config.warnings import warnings_for
from dripgate.offline.check import describe
from tests.config.test_shipped import VALIDATOR

FIXED, ADAPTIVE = "max_in_flight: 4", "max_in_flight: adaptive"
KEYS = "maps: {m: {from: $bearer_token, values: {k1: 1, k2: 9}}}"
PACED = "zones: {z: {key: $remote_addr, algorithm: bandwidth, rate: 1m/s}}\nlimits: z"
TOKENS = (
    "zones: {z: {key: a, algorithm: token_bucket, rate: 9r/s, capacity: 99999, cost: $llm_tokens}}"
)
REDIS = "redis: {url: 'redis://a:1'}"
EVENTS = "path: /events, upstream: app, timeouts: {read: 1h}"


def text_of(settings, rest="", route=""):
    routes = f"routes: [{{upstream: app}}, {route}]"
    return f"upstreams: {{app: {{servers: [a:1], {settings}}}}}\n{routes}\n{rest}"


def queue(settings):
    return f"{FIXED}, queue: {{{settings}}}"


def warnings_on(*parts):
    found = warnings_for(parse_config(text_of(*parts)))
    return [warning for warning in found if warning.startswith("upstream ")]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("max_in_flight: 0", "is not adaptive or a whole number from 1 to 10000"),
        ("max_in_flight: 10001", "from 1 to 10000"),
        ("max_in_flight: off", "For no limit, leave it out."),
        ("max_in_flight: adaptiv, adaptive: {min: 3}", 'Did you mean "adaptive"?'),
        ("adaptive: true", "max_in_flight: adaptive turns it on"),
        (f"{FIXED}, queue: off", "to let nothing wait, write {size: 0}"),
        (f"{FIXED}, max_wait: 5s", "as in queue: {max_wait: ...}"),
        (queue("buffer: 1m"), "write it beside the upstream's servers"),
        ("max_in_flight: auto", 'Did you mean "adaptive"?'),
        ("max_in_flight: adaptiv", 'Did you mean "adaptive"?'),
        (f"{FIXED}, adaptive: {{min: 1}}", "these bounds need max_in_flight: adaptive"),
        ("adaptive: {min: 1}", "these bounds need max_in_flight: adaptive"),
        (f"{ADAPTIVE}, adaptive: {{min: 9, max: 3}}", '"9" is above max, which is 3'),
        (f"{ADAPTIVE}, adaptive: {{min: ' 9', max: 3}}", "is above max"),
        ("queue: {size: 1}", "queue does nothing without max_in_flight"),
        ("max_in_flight: null, queue: {size: 1}", "queue does nothing without max_in_flight"),
        (queue("size: 10001"), "from 0 to 10000"),
        (queue("max_wait: -1"), "is not a duration"),
        (queue("priority: 3"), "would be every request's priority"),
        (queue("fair_by: $body_user"), "comes from the body"),
        (queue("priority: $status"), "is known only after the response"),
        (queue("fair_by: $jwt_sub"), "add a top-level jwt"),
        ("buffer: on", "is not a size"),
        ("buffer: 33m", "from 0 to 32m"),
        ("client_abort: ignore", "use wait or close"),
    ],
)
def test_a_bad_setting_gets_one_clear_error(problems_in, settings, words):
    [problem] = problems_in(text_of(settings))
    assert words in problem


@pytest.mark.parametrize("parts", [("", FIXED), ("", "", f"{{path: /a, upstream: app, {FIXED}}}")])
def test_a_limit_at_the_top_or_on_a_route_is_sent_to_the_upstream(problems_in, parts):
    [problem] = problems_in(text_of(*parts))
    assert '"max_in_flight" is a setting of an upstream' in problem


def test_only_so_many_upstreams_may_have_a_queue(problems_in):
    lines = ["upstreams:", *(f"  u{n}: {{servers: [a:1], {FIXED}}}" for n in range(201))]
    parse_config("\n".join(lines[:-1]))
    [problem] = problems_in("\n".join(lines))
    assert "201 upstreams have max_in_flight. At most 200 may." in problem


def test_the_environment_may_turn_the_limit_off(monkeypatch):
    monkeypatch.delenv("LIMIT", raising=False)
    text = text_of("max_in_flight: '${env:LIMIT:-}', queue: {size: 1}, adaptive: {max: 9}")
    assert parse_config(text).queued_upstreams == {}


@pytest.mark.parametrize(
    ("bounds", "meant"), [("", (2, 500)), ("min: 900", (900, 900)), ("max: 1", (1, 1))]
)
def test_a_bound_moves_the_others_default(bounds, meant):
    config = parse_config(text_of(f"{ADAPTIVE}, adaptive: {{{bounds}}}"))
    assert config.upstreams["app"].adaptive.bounds == meant


@pytest.mark.parametrize(
    "settings",
    [
        f"{ADAPTIVE}, adaptive: {{min: 1, max: 9}}, buffer: off, client_abort: close",
        queue("max_wait: 0.5, size: 0, fair_by: $host, priority: $arg_p") + ", buffer: 4096",
    ],
)
def test_the_schema_accepts_them(settings):
    parse_config(text_of(settings))
    VALIDATOR.validate(yaml.safe_load(text_of(settings)))


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        ([queue("fair_by: $http_x_tenant")], "can invent values of fair_by ($http_x_tenant)"),
        ([queue("fair_by: $m"), "maps: {m: {from: $uri, default: $arg_a}}"], "can invent"),
        ([queue("fair_by: remote_addr")], 'Did you mean "$remote_addr"?'),
        ([queue("priority: $http_x_priority")], "any client can put itself first"),
        ([queue("priority: $arg_p"), "trusted_proxies: 10.0.0.1"], "comes from $arg_p"),
        ([queue("priority: $m"), KEYS.replace("9", "low")], "a priority that is not 0 to 9"),
        ([queue("priority: $m"), KEYS.replace("bearer_token", "http_x_real_ip")], "can forge"),
        ([queue("priority: $remote_addr")], "$remote_addr is never 0 to 9"),
        ([queue("size: 0, fair_by: $uri")], "fair_by has no effect"),
        ([queue("max_wait: 0, priority: $m"), KEYS], "priority has no effect"),
        ([queue("max_wait: 2m"), "timeouts: {drain: 5m}"], "may wait 2 min"),
        ([queue("max_wait: 45s")], "max_wait (45 s) is above the drain timeout (30 s)"),
        ([FIXED, "", f"{{{EVENTS}}}"], "route /events has a long read timeout"),
        ([FIXED, PACED], "route / paces its responses"),
        ([ADAPTIVE, f"{TOKENS}\nlimits: z"], "does not limit a model's streams"),
        ([ADAPTIVE, REDIS], "Set adaptive.max"),
        ([f"{ADAPTIVE}, adaptive: {{min: 4}}", REDIS], "Set adaptive.max"),
        ([FIXED, "", "{path: /b, upstream: 'http://a:1'}"], "routes also reach http://a:1"),
    ],
)
def test_a_trap_gets_one_warning(parts, words):
    [warning] = warnings_on(*parts)
    assert words in warning


def test_upstreams_that_share_many_servers_get_one_warning():
    text = text_of(FIXED, "", "{path: /b, upstream: b}").replace("[a:1]", "[a:1, a:2]")
    [warning] = warnings_for(parse_config(text.replace("{app:", "{b: [a:1, a:2], app:")))
    assert "upstream app: routes also reach http://a:1 as upstream b" in warning


@pytest.mark.parametrize(
    "parts",
    [
        [FIXED],
        [ADAPTIVE],
        [FIXED, REDIS],
        [f"{ADAPTIVE}, adaptive: {{max: 500}}", REDIS],
        [queue("fair_by: everybody, max_wait: 30s")],
        [queue("fair_by: $m, priority: $m"), KEYS],
        [queue("fair_by: $http_k"), "deny: [{unless: {$http_k: [a, b]}}]"],
        [queue("priority: $http_x_priority"), "trusted_proxies: 10.0.0.1"],
        [FIXED, "timeouts: {read: 1h}", f"{{{EVENTS}}}"],
        [ADAPTIVE, "", f"{{{EVENTS}}}"],
        [
            FIXED,
            "zones: {z: {key: a, algorithm: concurrency, limit: 2}}",
            f"{{{EVENTS}, limits: z}}",
        ],
        [f"{FIXED}, buffer: 1m", PACED],
        [FIXED, f"{TOKENS}\nlimits: z"],
    ],
)
def test_sound_settings_get_none(parts):
    assert warnings_on(*parts) == []


def test_check_says_what_the_settings_do():
    settings = queue("size: 2000, max_wait: 5s, fair_by: $m, priority: $m") + ", buffer: 1m"
    assert describe(parse_config(text_of(settings, KEYS))).endswith(
        dedent("""\
        / -> http://a:1
          No limit but its upstream's.

        Upstream app:
          Each server gets 4 requests at a time from this machine.
          A request has its slot to the end of the response, however long that streams.
          Up to 2,000 more may wait, for up to 5 s.
          The rest get 503, and are refunded.
          The lowest $m goes first: 0 to 9, and 5 for any other value.
          Within a priority, the backend's time is shared equally by $m.
          Where that is empty, it is shared by address.
          Up to 1m of a request's body is read before it is forwarded.
          Up to 1m of a response is held for a client that reads slowly.
          If a client leaves, its request keeps its slots until the backend begins to answer.""")
    )


@pytest.mark.parametrize(
    ("parts", "words", "absent"),
    [
        ([f"{ADAPTIVE}, adaptive: {{max: 64}}"], "gets 2 to 64 requests", "Where that is empty"),
        ([f"{ADAPTIVE}, adaptive: {{min: 600}}"], "The limit cannot adapt", "600 to"),
        (["buffer: 10"], "Up to 10 B of a response", "Each server"),
        ([FIXED, "redis: redis://r"], "each node sends that many", "The lowest"),
        ([FIXED], "Nothing is buffered", "Redis"),
        ([queue("size: 0")], "Nothing waits.", "shared"),
        ([queue("fair_by: all")], "one client can crowd out the others", "shared"),
        ([queue("fair_by: ''")], "shared equally by $remote_addr", "crowd"),
        (["buffer: 64k"], "the backend's connection is closed", "Each server"),
        (["balance: round_robin"], "No limit.", "Upstream"),
    ],
)
def test_check_says_only_what_applies(parts, words, absent):
    description = describe(parse_config(text_of(*parts)))
    assert words in description
    assert absent not in description
