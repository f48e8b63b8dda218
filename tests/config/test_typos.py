import pytest

from dripgate.config import json_schema
from dripgate.config.problems import closest

SCHEMA = json_schema()
SECTIONS = [list(section["properties"]) for section in (SCHEMA, *SCHEMA["$defs"].values())]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("ipv4_prefix", "ipv6_prefix"),
        ("ipv4prefix", "ipv6_prefix"),
        ("min_body_size", "max_body_size"),
        ("max_head_size", "max_body_size"),
        ("max_idle_connections", "max_connections"),
        ("apply_when", "apply_unless"),
        ("read_timeout", "send_timeout"),
        ("head", "read"),
        ("cost", "host"),
        ("delay", "nodelay"),
        ("no_verify", "verify"),
        ("response_headers", "request_headers"),
        ("strip_suffix", "strip_prefix"),
        ("error_log", "access_log"),
        ("stderr", "stdout"),
        ("$remote_port", "$remote_addr"),
        ("$remote_user", "$remote_addr"),
        ("$server_addr", "$server_name"),
        ("$request_time", "$request_uri"),
        ("LIST", "POST"),
        ("count_when", "count_unless"),
        ("count", "cost"),
        ("reset", "reserve"),
        ("max_inspected_body", "max_body_size"),
        ("$llm_input_tokens", "$llm_output_tokens"),
        ("$llm_cached_tokens", "$llm_input_tokens"),
        ("$basic_token", "$bearer_token"),
    ],
)
def test_a_name_with_another_meaning_is_not_offered(one, other):
    assert (closest(one, [other]), closest(other, [one])) == (None, None)


@pytest.mark.parametrize(
    ("written", "name"),
    [
        ("ipv6_prefx", "ipv6_prefix"),
        ("ip6_prefix", "ipv6_prefix"),
        ("ipv6-prefix", "ipv6_prefix"),
        ("maxBodySize", "max_body_size"),
        ("no_delay", "nodelay"),
        ("dryrun", "dry_run"),
        ("trusted_proxy", "trusted_proxies"),
        ("kye", "key"),
        ("ipv4_prefx", "ipv4_prefix"),
        ("costs", "cost"),
        ("dney", "deny"),
        ("reserved", "reserve"),
        ("$llm_token", "$llm_tokens"),
        ("unles", "unless"),
        ("$remote_address", "$remote_addr"),
        ("$request_url", "$request_uri"),
    ],
)
def test_a_typo_is_offered_its_name(written, name):
    assert (
        closest(written, ["ipv4_prefix", "ipv6_prefix", "min_body_size", "delay", "when", name])
        == name
    )


def test_every_setting_is_found_with_a_letter_dropped_or_two_swapped():
    for names in SECTIONS:
        for name in names:
            for at in (at for at in range(1, len(name) - 1) if name[at : at + 2].isalpha()):
                dropped = name[:at] + name[at + 1 :]
                swapped = name[:at] + name[at + 1] + name[at] + name[at + 2 :]
                assert (closest(dropped, names), closest(swapped, names)) == (name, name), name


def test_a_setting_in_the_wrong_section_is_offered_only_its_plural_or_singular():
    settings = {name for names in SECTIONS for name in names}
    for names in SECTIONS:
        for name in settings - set(names):
            assert closest(name, names) in (None, f"{name}s", name.removesuffix("s")), name


def test_an_unknown_variable_is_not_offered_one_with_another_meaning(problems_in):
    [problem] = problems_in("zones: {z: {key: $remote_user, rate: 1r/s}}")
    assert "Did you mean" not in problem
