"""The `redis` settings, and the files in config/ that use them."""

import re
from pathlib import Path

import pytest
import yaml

from dripgate.config import json_schema, load_config, parse_config, policy_of
from dripgate.sockets import SocketAddress
from dripgate.stores.redis.settings import RedisUrl

ROOT = Path(__file__).parents[2]
ZONES = """
zones:
  shared: {key: $uri, rate: 1r/s}
  own: {key: $uri, rate: 1r/s, store: local}
  paced: {key: $uri, algorithm: bandwidth, rate: 1m/s}
"""


def fleet_wide(config):
    return [zone.name for zone in policy_of(config).zone_specs if zone.is_fleet_wide]


@pytest.mark.parametrize(
    ("text", "address", "db", "username", "password"),
    [
        ("redis://cache", SocketAddress("cache", 6379), 0, None, None),
        ("cache:7000", SocketAddress("cache", 7000), 0, None, None),
        ("redis://[::1]:7000/3", SocketAddress("::1", 7000), 3, None, None),
        ("redis://:a%2Fb@cache/", SocketAddress("cache", 6379), 0, None, "a/b"),
        ("redis://app:p@ss#1@cache?db=2", SocketAddress("cache", 6379), 2, "app", "p@ss#1"),
        ("unix:///run/redis.sock?db=1&password=x", Path("/run/redis.sock"), 1, None, "x"),
    ],
)
def test_a_url_is_read(text, address, db, username, password):
    url = parse_config(f"redis: '{text}'").redis.url
    assert url == RedisUrl(address, db, username, password, None)


def test_the_defaults():
    redis = parse_config("redis: {sentinel: {servers: 'a, b:1', master: main}}").redis
    assert [str(url) for url in redis.urls] == ["a:26379", "b:1"]
    assert (redis.prefix, redis.timeout_ms, redis.lease_ms) == ("dripgate", 100, 10_000)
    assert redis.on_failure == "local"


def test_zones_are_fleet_wide_unless_local_or_for_bandwidth():
    assert fleet_wide(parse_config(f"redis: cache{ZONES}")) == ["shared"]


@pytest.mark.parametrize("redis", ["'${env:NONE:-}'", "{url: '${env:NONE:-}', prefix: app}"])
def test_an_empty_address_leaves_every_zone_local(monkeypatch, redis):
    monkeypatch.delenv("NONE", raising=False)
    assert fleet_wide(parse_config(f"redis: {redis}{ZONES}")) == []


@pytest.mark.parametrize(
    ("redis", "advice"),
    [
        ("'http://:hunter2@cache'", "is not a Redis URL"),
        ("'redis://:hunter2/x@cache'", "percent-encoded"),
        ("'redis://:hunter2@cache:port'", "is not a Redis URL"),
        ("'redis://:hunter2@cache/first'", "is not a Redis URL"),
        ("'redis://:hunter2@'", "is not a Redis URL"),
        ("'redis://:hunter2@cache?retry=3'", "unknown option"),
        ("'redis://:hunter2@cache?ssl_cert_reqs=required'", "start it with rediss://"),
        ("'rediss://:hunter2@cache?ssl_ca_certs=none.pem'", "ssl_ca_certs that is not a file"),
        ("['redis://:hunter2@cache']", "redis"),
        ("{cluster: ['redis://:hunter2@cache/1']}", "a Cluster has only 0"),
        ("{cluster: 'redis://a, unix://:hunter2@/run/s'}", "is a Unix socket"),
        ("{url: 'redis://:hunter2@a', cluster: [b]}", "exactly one of url, cluster and sentinel"),
        ("{secret: hunter2}", "exactly one of url, cluster and sentinel"),
        ("{sentinel: {servers: ['redis://:hunter2@a']}}", "master"),
        ("{sentinel: 'redis://:hunter2@a'}", "sentinel"),
        ("{uri: 'redis://:hunter2@a'}", "url"),
        ("{url: a, prefix: '{app}'}", "is not a prefix"),
        ("{url: a, on_failure: allow}", "local, open or closed"),
        ("{url: a, timeout: 0}", "timeout"),
        ("{url: a, lease: soon}", "lease"),
    ],
)
def test_a_mistake_is_named_without_the_password(problems_in, redis, advice):
    message = "\n".join(problems_in(f"redis: {redis}"))
    assert advice in message
    assert "hunter2" not in message


def test_a_zone_cannot_ask_for_a_redis_that_is_not_there(problems_in):
    (problem,) = problems_in("zones: {z: {key: $uri, rate: 1r/s, store: redis}}")
    assert "needs a top-level redis" in problem


def test_printing_the_settings_shows_no_secret():
    sentinel = "{servers: ['redis://:hunter2@a'], master: m, password: hunter3}"
    assert "hunter" not in repr(parse_config(f"redis: {{sentinel: {sentinel}, secret: hunter4}}"))


def test_the_manual_has_every_setting():
    manual, sections = (ROOT / "docs/fleet.md").read_text(), json_schema()["$defs"]
    names = {*sections["Redis"]["properties"], *sections["Sentinel"]["properties"], "store"}
    assert names <= set(re.findall(r"`(?:sentinel\.)?(\w+)`", manual))


def test_the_default_file_uses_redis_only_when_given_one_as_by_the_compose_file(monkeypatch):
    services = yaml.safe_load((ROOT / "config/compose.yaml").read_text())["services"]
    for name, value in services["proxy-1"]["environment"].items():
        monkeypatch.setenv(name, value)
    config = load_config(ROOT / "config/default.yaml")
    assert fleet_wide(config) == ["per_ip"]
    assert config.redis.url.address.host in services
    monkeypatch.setenv("REDIS_URL", "")
    assert fleet_wide(load_config(ROOT / "config/default.yaml")) == []
