"""The files in config/, the JSON Schema, and the manual's list of settings."""

from pathlib import Path

import pytest
import yaml
from jsonschema import Draft202012Validator

from dripgate.config import json_schema, load_config, parse_config, policy_of
from dripgate.config.warnings import warnings_for
from dripgate.limits.leaky_bucket import LeakyBucket
from dripgate.limits.rate import Rate

ROOT = Path(__file__).parents[2]
DEFAULT = ROOT / "config/default.yaml"
SCHEMA = json_schema()
VALIDATOR = Draft202012Validator(SCHEMA)


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    monkeypatch.setenv("UPSTREAM", "http://app:8000")
    for name in ("RATE", "BURST", "TRUSTED_PROXIES"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize(
    "path",
    [DEFAULT, ROOT / "config/gateways/dripgate.yaml", *sorted(ROOT.glob("config/recipes/*.yaml"))],
    ids=lambda path: path.name,
)
def test_a_shipped_file_loads_without_warnings_and_fits_the_schema(path):
    assert warnings_for(load_config(path)) == []
    VALIDATOR.validate(yaml.safe_load(path.read_text()))


def test_the_default_file_needs_only_an_upstream():
    config = load_config(DEFAULT)
    [route] = config.routes
    assert str(config.listen[0].address) == "0.0.0.0:8080"
    assert str(config.upstream_of(route).servers[0].url) == "http://app:8000"
    assert [use.rule for use in policy_of(config).routes[0].uses] == [
        LeakyBucket(Rate(1, 100), 20, 20)
    ]
    assert config.trusted_proxies == ()


def test_the_default_file_follows_the_environment(monkeypatch):
    monkeypatch.setenv("RATE", "30r/m")
    monkeypatch.setenv("BURST", "0")
    monkeypatch.setenv("TRUSTED_PROXIES", "10.0.0.0/8, 192.0.2.7")
    config = load_config(DEFAULT)
    assert config.zones["per_ip"].rule() == LeakyBucket(Rate(1, 2000), 0, 0)
    assert list(map(str, config.trusted_proxies)) == ["10.0.0.0/8", "192.0.2.7/32"]


def test_the_schema_is_well_formed():
    Draft202012Validator.check_schema(SCHEMA)


@pytest.mark.parametrize(
    "text",
    [
        "listen: 8080\naccess_log: off\nlimits:\nx-anything: [1]",
        "listen: [80, {address: '[::]:80'}]\ntimeouts: {read: 1.5}\nmax_body_size: 100",
        "upstreams: {a: 'a:1', b: ['b:1'], c: {servers: [{url: 'c:1'}]}}",
        "zones: {a: {key: [$uri], rate: 1r/s, burst: '${env:BURST:-2}', nodelay: yes}}\nlimits: a",
        "zones: {a: {key: $uri, rate: 1r/s, when: {$arg_a: [1, x]}}}\nlimits: {zone: a}",
        "maps: {m: {from: $uri, default: 0, values: {/a: 1, /b: '', /c: }}}",
        "routes: [{respond: {status: 301, headers: {Location: /, Age: 0}}}]",
    ],
)
def test_the_schema_accepts_what_dripgate_does(text):
    parse_config(text)
    VALIDATOR.validate(yaml.safe_load(text))


@pytest.mark.parametrize(
    "text",
    [
        "zone: {}",
        "zones: {a: {key: $uri}}",
        "zones: {a: {key: $uri, rate: 1r/s, brust: 2}}",
        "zones: {a: {key: $uri, rate: 1r/s, burst: [2]}}",
        "limits: [{burst: 2}]",
        "maps: {m: {values: {}}}",
        "routes: [{timeouts: {idle: 1s}}]",
    ],
)
def test_the_schema_refuses_wrong_names_and_shapes(text):
    assert not VALIDATOR.is_valid(yaml.safe_load(text))


def test_the_manual_names_every_setting():
    manual = "".join(page.read_text() for page in ROOT.glob("docs/*.md"))
    sections = [SCHEMA, *SCHEMA["$defs"].values()]
    names = {name for section in sections for name in section["properties"]}
    assert {name for name in names if f"`{name}`" not in manual} == set()
