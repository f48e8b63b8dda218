"""The setting `everywhere` of a zone's ban."""

import pytest

from dripgate.config import parse_config, policy_of
from dripgate.limits.ban import Ban

ALGORITHMS = ["rate: 1r/s", "algorithm: concurrency, limit: 1"]


def file_with(key, everywhere="true", algorithm=ALGORITHMS[0]):
    return f"""
maps: {{who: {{from: $uri, default: $remote_addr}}}}
zones:
  z: {{key: {key}, {algorithm}, ban: {{after: 1, for: 1h, everywhere: {everywhere}}}}}
routes: [{{respond: {{}}, limits: z}}]
"""


def ban_of(text):
    return policy_of(parse_config(text)).zones["z"].spec.ban


@pytest.mark.parametrize("key", ["$remote_addr", "$binary_remote_addr", "['${remote_addr} ']"])
def test_a_zone_that_is_keyed_by_address_may_ban_everywhere(key):
    ban = ban_of(file_with(key))
    assert ban == Ban(1, 60_000, 3_600_000, everywhere=True)
    assert ban.describe() == "An address that is refused once is banned on every route for 1 h."


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize(
    "key", ["$host", "all", "$remote_addr$uri", "[$http_x_key, $remote_addr]", "$who"]
)
def test_no_other_zone_may(problems_in, key, algorithm):
    [problem] = problems_in(file_with(key, algorithm=algorithm))
    assert problem.startswith("dripgate.yaml:4: zones.z.ban.everywhere: this bans an address")
    assert not ban_of(file_with(key, "false", algorithm)).everywhere


def test_a_misspelt_key_is_reported_once(problems_in):
    [problem] = problems_in(file_with("$remote_adr"))
    assert "$remote_addr" in problem
    assert "everywhere" not in problem
