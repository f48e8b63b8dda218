"""Deny rules, without sockets."""

import pytest

from dripgate.config import ConfigError, parse_config

BLOCKED, OTHER = "192.0.2.1", "198.51.100.1"
ONE_AN_HOUR = "zones: {z: {key: all, rate: 1r/h}}\nlimits: z\n"


def refusal(limiter, target="/", **options):
    """The reason, the status and the rules that matched."""
    ticket = limiter.decide(0, target, **options)
    return ticket.refusal, ticket.status, [rule.name for rule in ticket.denials]


def is_denied(limiter, target="/", **options):
    return limiter.decide(0, target, **options).refusal == "denied"


def test_a_rule_comes_before_zones_and_charges_nothing(limiter):
    limits = limiter(f"{ONE_AN_HOUR}deny: [{{when: {{$remote_addr: {BLOCKED}}}}}]")
    assert refusal(limits, client=BLOCKED) == ("denied", 403, ["deny 1"])
    assert limits.outcomes(2, client=OTHER) == ["PASSED", "REJECTED"]
    assert refusal(limits, client=BLOCKED) == ("denied", 403, ["deny 1"])


def test_top_level_rules_hold_on_every_route_and_on_none(limiter):
    limits = limiter("""
        deny: [{when: {$remote_addr: 192.0.2.0/24}, status: 451}]
        routes:
          - {path: /free, upstream: BACKEND, inherit: false}
          - {path: /admin, upstream: BACKEND, deny: [{unless: {$remote_addr: 10.0.0.0/8}}]}
    """)
    for target in ("/free", "/admin", "/nowhere"):
        assert refusal(limits, target, client=BLOCKED) == ("denied", 451, ["deny 1"])
    assert refusal(limits, "/admin", client=OTHER) == ("denied", 403, ["/admin deny 1"])
    assert refusal(limits, "/nowhere", client=OTHER) == ("no_route", 404, [])
    assert not is_denied(limits, "/free", client=OTHER)
    assert not is_denied(limits, "/admin", client="10.1.2.3")


def test_a_rule_needs_every_when_and_no_unless(limiter):
    limits = limiter("""
        deny:
          - when: {$request_method: POST, $uri: ~^/wp-}
            unless: {$remote_addr: 10.0.0.0/8, $arg_pass: open}
    """)
    assert is_denied(limits, "//%77p-login", method="POST")
    assert not is_denied(limits, "/wp-login")
    assert not is_denied(limits, "/login", method="POST")
    assert not is_denied(limits, "/wp-login", method="POST", client="10.0.0.1")
    assert not is_denied(limits, "/wp-login?pass=open", method="POST")


def test_a_dry_run_is_recorded_and_leaves_the_rest_to_decide(limiter):
    limits = limiter(
        ONE_AN_HOUR + "deny: [{when: {$uri: ~^/a}, dry_run: true}, {when: {$uri: /ab}}]"
    )
    assert refusal(limits, "/ab") == ("denied", 403, ["deny 1", "deny 2"])
    first, second = limits.decide(0, "/a"), limits.decide(0, "/a")
    assert (first.outcome, second.outcome) == ("PASSED", "REJECTED")
    assert [rule.name for rule in first.denials] == ["deny 1"]


@pytest.mark.parametrize("from_file", [False, True])
@pytest.mark.parametrize("values", [("x", "other"), ("other", "x"), ("", "x")])
def test_repeating_neither_dodges_a_rule_nor_gains_an_exemption(
    limiter, tmp_path, values, from_file
):
    (tmp_path / "list.txt").write_text("x")
    pattern = f"{{file: {tmp_path}/list.txt}}" if from_file else "x"
    headers, target = [("A", value) for value in values], "/?a={}&%41={}".format(*values)
    for variable in ("$http_a", "$arg_a"):
        for kind in ("when", "unless"):
            limits = limiter(f"deny: [{{{kind}: {{{variable}: {pattern}}}}}]")
            assert is_denied(limits, target, headers=headers)
            assert is_denied(limits, "/?a=x&a=x", headers=[("A", "x")] * 2) == (kind == "when")


def test_a_map_that_reads_two_values_refuses_unless_the_rule_is_a_dry_run(limiter):
    text = "maps: {m: {from: $arg_a, values: {x: bad}}}\ndeny: [{when: {$m: bad}, dry_run: %s}]"
    assert refusal(limiter(text % "no"), "/?a=y&a=x") == ("ambiguous", 400, [])
    assert not limiter(text % "yes").decide(0, "/?a=y&a=x").refusal


def test_a_file_and_inline_patterns_are_one_list(limiter, tmp_path):
    (tmp_path / "a.txt").write_text("192.0.2.0/24\n~\\.99$")
    (tmp_path / "b.txt").write_text("2001:db8::/32")
    patterns = f"[{{file: {tmp_path}/a.txt}}, 10.0.0.0/8, '::1', {{file: {tmp_path}/b.txt}}]"
    limits = limiter(f"deny: [{{when: {{$remote_addr: {patterns}}}}}]")
    listed = [BLOCKED, "203.0.113.99", "10.0.0.1", "::1", "2001:db8::1"]
    assert [each for each in [*listed, OTHER, "::2"] if is_denied(limits, client=each)] == listed


def test_a_file_exempts_from_a_zone(limiter, tmp_path):
    (tmp_path / "office.txt").write_text(OTHER)
    unless = f"{{$remote_addr: {{file: {tmp_path}/office.txt}}}}"
    limits = limiter(f"zones: {{z: {{key: all, rate: 1r/h, unless: {unless}}}}}\nlimits: z")
    assert limits.outcomes(2, client=BLOCKED) == ["PASSED", "REJECTED"]
    assert not limits.decide(0, client=OTHER).refusal


def test_an_empty_environment_variable_blocks_nobody_and_exempts_nobody(limiter, monkeypatch):
    monkeypatch.setenv("RANGES", "")
    assert not is_denied(limiter("deny: [{when: {$remote_addr: '${env:RANGES}'}}]"))
    assert is_denied(limiter("deny: [{unless: {$remote_addr: '${env:RANGES}'}}]"))


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("{when: {}}", '"when" is empty, so the rule would deny everybody'),
        ("{unless: }", '"unless" is empty, so the rule would deny everybody'),
        ("{when: {$remote_addr: []}}", "would never match"),
        ("{when: {$remote_addr: 192.0.2.300}}", "is not an IP address or a range"),
        ("{when: {$status: 404}}", "is known only after the response"),
        ("{when: {$uri: /a}, status: 200}", '"200" is not'),
        ("{wehn: {$uri: /a}}", 'Did you mean "when"?'),
        ("192.0.2.1", "is given where a mapping is expected, such as {when: ...}"),
    ],
)
def test_a_bad_rule_is_named(rule, message):
    with pytest.raises(ConfigError) as caught:
        parse_config(f"deny:\n  - {rule}")
    assert str(caught.value).startswith("dripgate.yaml:2: deny[0]")
    assert message in str(caught.value)
