"""The settings `access_log` and `request_id`."""

import re
from pathlib import Path

import pytest

from dripgate.config import parse_config, policy_of
from dripgate.config.access_log import BUILT_IN_FIELDS
from dripgate.config.warnings import warnings_for

MANY = ", ".join(f"f{number}: x" for number in range(33))


def with_fields(fields):
    return f"access_log: {{to: stdout, fields: {{{fields}}}}}\n"


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (with_fields("status: $status"), "is the name of a built-in field"),
        (with_fields("headers: $uri"), "is the name of a built-in field"),
        (with_fields("request_id: $uri") + "request_id: X-Id", "while request_id is set"),
        (with_fields("'a\"b': $uri"), "is not a field's name"),
        (with_fields("a: $nothing"), "nothing"),
        (with_fields("a: $jwt_sub"), "add a top-level jwt"),
        (with_fields("a: [$uri]"), "one value is expected"),
        (with_fields(MANY), "at most 32"),
        ("access_log: {to: stdout, fields: [$uri]}", "such as {customer: $jwt_sub}"),
        ("access_log: {fields: {a: $uri}}", '"to" is missing'),
        ("access_log: {to: stdot}", "stdout"),
        ("request_id: true", "such as X-Request-Id"),
        ("request_id: $http_x_request_id", "such as X-Request-Id"),
        ("request_id: X Id", "is not a header's name"),
        ("request_id: X_Id", "many servers would drop it"),
        ("request_id: Content-Length", "has a meaning of its own"),
        ("request_id: X-Client\nclient_ip_header: x-client", "is the client_ip_header too"),
    ],
)
def test_a_mistake_is_named(problems_in, text, problem):
    assert problem in "\n".join(problems_in(text))


def test_without_the_setting_a_field_may_be_named_request_id():
    config = parse_config(with_fields("request_id: $request_id") + "request_id: off")
    assert (config.request_id, [*config.access_log.fields]) == (None, ["request_id"])


def test_the_fields_of_a_log_that_is_off_are_not_read():
    config = parse_config("access_log: {to: off, fields: {a: $body_a}}")
    assert policy_of(config).log_variables == set()


def test_no_field_can_take_the_name_of_a_documented_one():
    page = (Path(__file__).parents[2] / "docs/logs.md").read_text().partition("###")[0]
    cells = " ".join(re.findall(r"^\| (`.*?) \|", page, re.MULTILINE))
    assert {*re.findall(r"\w+", cells)} ^ BUILT_IN_FIELDS == {"request_id", "headers"}


@pytest.mark.parametrize("variable", ["$body_model", "$llm_estimate", "$llm_input_tokens"])
def test_a_field_that_no_route_can_fill_gets_a_warning(variable):
    zone = "{key: all, algorithm: fixed_window, limit: 9999, window: 1h, cost: $llm_tokens}"
    text = with_fields(f"a: {variable}") + "routes: [{upstream: 'http://127.0.0.1:9'}]\n"
    assert f"the field a never has {variable}" in warnings_for(parse_config(text))[0]
    counted = parse_config(text + f"zones: {{z: {zone}}}\nlimits: z")
    assert not [each for each in warnings_for(counted) if "access_log" in each]
