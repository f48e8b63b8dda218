"""What `check` says of a listener that decides for a gateway."""

import pytest

from dripgate.config import parse_config
from dripgate.config.warnings import warnings_for
from dripgate.offline.check import describe
from tests.checks.asking import GATEWAYS

SLOTS = "zones: {z: {key: $remote_addr, algorithm: concurrency, limit: 2}}\n"


def text_of(gateway, zone="", address="127.0.0.1:8081"):
    return (
        f"listen: [{{address: {address}, decide_for: {gateway}}}]\n"
        f"zones: {{z: {{key: $remote_addr, rate: 1r/s, {zone or 'burst: 5, nodelay: true'}}}}}\n"
        "routes: [{limits: z}]\n"
    )


def warnings_on(text):
    return [each for each in warnings_for(parse_config(text)) if "most clients" not in each]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (text_of("trafik"), 'Did you mean "traefik"?'),
        (text_of("nginx, proxy_protocol: true") + "trusted_proxies: ::1", "conflicts with decide"),
        (text_of("nginx").replace("[{address", "[8080, {address"), "neither upstream nor respond"),
        (text_of("nginx").replace("limits: z", "upstream: a:1, respond: {status: 200}"), "both"),
    ],
)
def test_a_mistake_gets_one_clear_error(problems_in, text, words):
    [problem] = problems_in(text)
    assert words in str(problem)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        *(
            (text_of(name, "burst: 31"), f"up to 31 s, and {name} gives up on a check after 30 s")
            for name in GATEWAYS
        ),
        (text_of("traefik", "burst: 2, plan: pro, plans: {pro: {burst: 40}}"), "up to 40 s"),
        (text_of("caddy", address="0.0.0.0:8081"), "List any other in trusted_proxies"),
        (text_of("caddy", "burst: 1, count_when: {$status: '401'}"), "zone z: it does nothing"),
        (text_of("caddy") + "deny: [{when: {$body_user: root}}]", "deny 1: it does nothing"),
        (text_of("caddy") + "max_body_size: 1m", "max_body_size: it does nothing"),
    ],
)
def test_a_trap_gets_a_warning(text, words):
    assert sum(words in each for each in warnings_on(text)) == 1


@pytest.mark.parametrize(
    "text",
    [
        text_of("Envoy", address="localhost:8081"),
        *(text_of(name, "burst: 29") for name in GATEWAYS),
        text_of("traefik", "burst: 31, dry_run: true"),
        text_of("caddy", address="0.0.0.0:8081") + "trusted_proxies: 10.0.0.0/8",
    ],
)
def test_sound_settings_get_none(text):
    assert warnings_on(text) == []


def test_beside_a_proxying_listener_what_is_left_out_is_named_and_no_warning():
    text = (
        "listen: [8080, {address: 127.0.0.1:8081, decide_for: nginx}]\n"
        f"{SLOTS}routes: [{{upstream: 'http://app', limits: z}}]"
    )
    described = describe(parse_config(text))
    assert "Decides for nginx on 127.0.0.1:8081" in described
    assert "A gateway's check cannot report what these need: zone z." in described
    assert warnings_on(text) == []
