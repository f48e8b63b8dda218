import pickle
from pathlib import Path

import pytest
from pydantic import ValidationError

from dripgate.config import ConfigError, load_config, parse_config, policy_of
from dripgate.engine.policy import variables_behind
from dripgate.engine.templates import Variable

CONFIG = """
status: 503
max_body_size: 1m
timeouts: {read: 10s, connect: 1s}
upstreams: {app: {servers: [{url: "http://app:8000"}]}}
zones:
  a: {key: $remote_addr, rate: 1r/s, burst: 5, nodelay: true}
  b: {key: $remote_addr, rate: 1r/s, burst: 5, delay: 2, status: 444, dry_run: true}
  c: {key: $remote_addr, rate: 1r/s, when: {$binary_remote_addr: "10.0.0.0/8, 0::1"}}
limits: [a, b]
routes:
  - upstream: app
  - path: =/own
    host: [A.example, b.example]
    upstream: app:8000
    status: 418
    max_body_size: 0
    timeouts: {read: 10m}
    limits: [c, {zone: a, burst: 9}]
  - path: /alone
    respond: {}
    inherit: false
    limits: [{zone: a, delay: 1}, {zone: b, nodelay: true, dry_run: false}]
"""


@pytest.fixture
def config():
    return parse_config(CONFIG)


def uses(config, index):
    return [
        (use.name, use.rule.burst, use.rule.delay, use.dry_run, use.status)
        for use in policy_of(config).routes[index].uses
    ]


def test_a_route_inherits_the_top_level_limits(config):
    assert uses(config, 0) == [("a", 5, 5, False, 503), ("b", 5, 2, True, 444)]


def test_a_use_of_an_inherited_zone_replaces_it_in_place(config):
    assert uses(config, 1) == [
        ("a", 9, 9, False, 418),
        ("b", 5, 2, True, 418),
        ("c", 0, 0, False, 418),
    ]


def test_delay_and_nodelay_displace_each_other(config):
    assert uses(config, 2) == [("a", 5, 1, False, 503), ("b", 5, 5, False, 444)]


def test_a_named_upstream_and_a_bare_url_resolve_alike(config):
    assert len({config.upstream_of(route) for route in config.routes[:2]}) == 1


def test_a_route_overrides_only_what_it_sets(config):
    plain, own, _ = config.routes
    timeouts = config.timeouts_of(own)
    assert (timeouts.read_ms, timeouts.connect_ms, timeouts.send_ms) == (600_000, 1000, 60_000)
    assert config.timeouts_of(plain) == config.timeouts
    assert (config.max_body_bytes_of(plain), config.max_body_bytes_of(own)) == (1 << 20, None)


def test_a_route_is_named_by_its_hosts_and_path(config):
    assert [route.name for route in config.routes] == ["/", "a.example,b.example = /own", "/alone"]


def test_addresses_in_a_condition_may_be_comma_separated(config):
    patterns = config.zones["c"].when["remote_addr"]
    assert [pattern.text for pattern in patterns] == ["10.0.0.0/8", "::1"]


def test_a_configuration_is_frozen_and_survives_pickling(config):
    assert pickle.loads(pickle.dumps(config)) == config
    with pytest.raises(ValidationError, match="frozen"):
        config.status = 429


def test_a_relative_path_starts_from_the_folder_of_the_file():
    config = parse_config("access_log: logs/a.jsonl", origin=Path("/etc/gate/main.yaml"))
    assert config.access_log.to == Path("/etc/gate/logs/a.jsonl")


def test_variables_are_followed_through_maps_but_captures_are_not_variables():
    config = parse_config("""
        maps:
          Outer: {from: $inner, default: $cookie_S, values: {"~(?<User>.+)(x)": "$User$2$arg_a"}}
          inner: {from: $http_x}
        zones: {a: {key: $host$OUTER, rate: 1r/s}}
    """)
    [(pattern, result)] = config.maps["outer"].entries
    assert result.parts[:2] == (Variable("user"), Variable("2"))
    assert pattern.regex.search("annx")["user"] == "ann"
    behind = variables_behind(config.zones["a"].key[0].variables, policy_of(config).maps)
    assert behind == {"host", "http_x", "cookie_S", "arg_a"}


@pytest.fixture
def map_with_file(tmp_path):
    def load(values):
        (tmp_path / "keys.yaml").write_text(values)
        (tmp_path / "main.yaml").write_text(
            "maps: {m: {from: $http_x, values: {first: a}, values_file: keys.yaml}}"
        )
        return load_config(tmp_path / "main.yaml").maps["m"]

    return load


def test_a_large_values_file_follows_the_inline_values(map_with_file):
    entries = map_with_file("".join(f"k{n}: pro\n" for n in range(100_000))).entries
    assert len(entries) == 100_001
    assert [entries[index][0].text for index in (0, 1, -1)] == ["first", "k0", "k99999"]


def test_a_values_file_may_have_no_entries_yet(map_with_file):
    assert len(map_with_file("# none\n").entries) == 1


@pytest.mark.parametrize(
    ("values", "line"),
    [
        ("a: b\nhunter2: $nope\n", 2),
        ("hunter2: a\nb: c\nhunter2: d\n", 3),
        ("a: b\nfirst: c\n", 2),
        ("a: b\nhunter2: [c]\n", 2),
        ("a: b\nhunter2: c: d\n", 2),
        ("hunter2 pro;\n", 1),
    ],
)
def test_an_error_in_a_values_file_gives_its_line_and_no_key(map_with_file, values, line):
    with pytest.raises(ConfigError, match=rf"keys\.yaml:{line}: ") as caught:
        map_with_file(values)
    assert "hunter2" not in str(caught.value)
