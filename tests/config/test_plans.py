"""Reading `plan` and `plans`, and which keys are shown in full."""

import pytest

from dripgate.config import ConfigError, parse_config, policy_of

WINDOW = "key: $uri, algorithm: fixed_window, window: 1d, limit: 10, plan: $arg_plan"


def zone(settings, more=""):
    return f"zones: {{a: {{{settings}}}}}\nlimits: [a]\nroutes: [{{respond: {{}}}}]\n{more}"


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (f"{WINDOW}, plans: [pro]", "such as {pro: {limit: ...}, internal: unlimited}"),
        (f"{WINDOW}, plans: {{pro: 100}}", "is not a plan; write {limit: ...}, unlimited, or {}"),
        (f"{WINDOW}, plans: {{pro: }}", "is not a plan"),
        (f"{WINDOW}, plans: {{pro: unlimted}}", 'Did you mean "unlimited"?'),
        (f"{WINDOW}, plans: {{pro: {{window: 1h}}}}", "is not a setting here; use limit"),
        (f"{WINDOW}, plans: {{pro: {{limit: 0}}}}", "plans.pro.limit"),
        (f"{WINDOW}, plans: {{'': unlimited}}", "is no name"),
        (f"{WINDOW}, cost: 50, plans: {{pro: {{limit: 20}}}}", "admits at most 20 at once"),
        ("key: k, rate: 1r/s, plan: $status", "known only after the response"),
        ("key: k, rate: 1r/d, plans: {pro: {burst: 1000000000}}", "too large to count exactly"),
        ("key: k, rate: 1r/s, plans: {pro: {delay: 1, nodelay: true}}", "nodelay"),
        (f"{WINDOW}, plans: {dict.fromkeys(range(257), 'unlimited')}", "Give at most 256"),
    ],
    ids=lambda each: each[-30:],
)
def test_a_wrong_plan_is_named_with_its_cause(settings, cause):
    with pytest.raises(ConfigError) as error:
        parse_config(zone(settings))
    assert cause in str(error.value)


@pytest.mark.parametrize(
    ("mapped", "is_secret"),
    [
        ("values: {k-1: alice}", False),
        ("values: {k-1: alice}, default: $remote_addr", False),
        ("values: {k-1: alice}, default: $bearer_token", True),
        ("values: {'~^(k-.*)': $1}", True),
    ],
)
def test_a_maps_result_is_secret_only_if_a_secrets_text_can_be_in_it(mapped, is_secret):
    maps = f"maps: {{customer: {{from: $bearer_token, {mapped}}}}}"
    (spec,) = policy_of(parse_config(zone("key: $customer, rate: 1r/s", maps))).zone_specs
    assert spec.secret_entries == (is_secret,)
