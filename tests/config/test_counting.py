"""Costs, reservations, and where a variable is known in time."""

import pytest

from dripgate.config import parse_config, policy_of
from dripgate.engine.templates import Variable

RATE = "key: $uri, rate: 1r/s, burst: 9"


def zone(settings, more=""):
    return f"zones: {{a: {{{settings}}}}}\nlimits: [a]\nroutes: [{{respond: {{}}}}]\n{more}"


@pytest.mark.parametrize(
    ("settings", "reserve"),
    [
        ("cost: 3", None),
        ("cost: $arg_n", None),
        ("cost: 3, count_when: {$status: 401}", 3),
        ("cost: $body_n, count_unless: {$status: 5xx}", Variable("body_n")),
        ("cost: $upstream_http_x_cost", 1),
        ("cost: $llm_output_tokens", Variable("llm_estimate")),
        ("cost: $llm_tokens, reserve: 0", 0),
    ],
)
def test_what_is_reserved(settings, reserve):
    [use] = policy_of(parse_config(zone(f"{RATE}, {settings}"))).routes[0].uses
    assert use.reserve == reserve


@pytest.mark.parametrize(
    "text",
    [
        zone("key: $status, rate: 1r/s"),
        zone(f"{RATE}, when: {{$status: 404}}"),
        zone(f"{RATE}, unless: {{$upstream_http_x_free: yes}}"),
        zone(f"{RATE}, reserve: $llm_tokens"),
        zone("key: $uri, algorithm: concurrency, limit: 2, cost: $llm_tokens"),
        zone("key: $failed, rate: 1r/s", "maps: {failed: {from: $status, values: {401: x}}}"),
        "deny: [{when: {$status: 404}}]",
    ],
)
def test_a_variable_of_the_response_cannot_decide_on_the_request(problems_in, text):
    [problem] = problems_in(text)
    assert "response" in problem


@pytest.mark.parametrize("setting", ["reserve: 1", "count_when: {$status: 404}"])
@pytest.mark.parametrize("rule", ["concurrency, limit: 2", "bandwidth, rate: 1k/s"])
def test_concurrency_and_bandwidth_do_not_settle(problems_in, rule, setting):
    [problem] = problems_in(zone(f"key: $uri, algorithm: {rule}, {setting}"))
    assert setting.partition(":")[0] in problem


@pytest.mark.parametrize("pattern", ["40", "4x", "6xx", "failed"])
def test_a_status_that_no_response_has_is_an_error(problems_in, pattern):
    [problem] = problems_in(zone(f"{RATE}, count_when: {{$status: {pattern}}}"))
    assert f'"{pattern}"' in problem


def test_nginxs_body_bytes_sent_is_no_field_of_the_body(problems_in):
    [problem] = problems_in(zone(f"{RATE}, cost: $body_bytes_sent"))
    assert "body_bytes_sent" in problem


@pytest.mark.parametrize("name", ["status", "body_x", "bearer_token", "llm_tokens"])
def test_a_map_with_the_name_of_a_newer_variable_still_wins(limiter, name):
    maps = f"maps: {{{name}: {{from: $uri, default: mapped}}}}"
    mapped = limiter(zone(f"key: ${name}, rate: 1r/s, size: 32k", maps))
    ticket = mapped.decide(0)
    assert ([charge.label for charge in ticket.charges], ticket.needs_body()) == (["mapped"], False)


@pytest.mark.parametrize(
    ("settings", "more", "words"),
    [
        ("cost: llm_tokens", "", 'Did you mean "$llm_tokens"?'),
        ("cost: price", "maps: {price: {from: $uri}}", 'Did you mean "$price"?'),
        ("cost: $llm_tokens * 2", "", "there is no arithmetic"),
        ("reserve: 2 * $llm_estimate", "", "there is no arithmetic"),
        ("count_when: {$upstream_status: 401}", "", 'Did you mean "$status"?'),
        ("cost: $sent_http_x_cost", "", 'Did you mean "$upstream_http_x_cost"?'),
        ("cost: '${body_order[size]}'", "", "write it as ${body_user.email}"),
        ("when: {$status: 401}", "", '"$status" is known only after the response'),
        ("cost: 1", "allow: 10.0.0.0/8", "write deny: [{unless: {$remote_addr: 10.0.0.0/8}}]."),
        ("cost: 1", "deny: [{$remote_addr: 192.0.2.1}]", "belongs in a condition, such as when:"),
        ("cost: 1", "deny: {file: blocked.txt}", "when: {$remote_addr: {file: blocked.txt}}"),
    ],
)
def test_a_likely_mistake_is_told_what_to_write(problems_in, settings, more, words):
    [problem] = problems_in(zone(f"{RATE}, {settings}", more))
    assert words in problem
