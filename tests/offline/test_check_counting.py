"""`check` on deny rules, bodies and costs that are not constants."""

from textwrap import dedent

import pytest

from dripgate.config import parse_config
from dripgate.config.warnings import warnings_for
from dripgate.offline.check import describe

EVERYTHING = """
zones:
  failed_logins:
    {key: $body_email, ignore_case: true, rate: 5r/h, burst: 4, nodelay: true,
     count_when: {$status: [401, 403]}}
  scanners:
    {key: $remote_addr, ipv4_prefix: 24, rate: 20r/m, burst: 20, nodelay: true, reserve: 0,
     count_when: {$status: 404}, ban: {after: 1, for: 1h, everywhere: true}}
  tokens:
    {algorithm: token_bucket, key: $bearer_token, rate: 60000r/m, capacity: 60000,
     cost: $llm_tokens}
limits: scanners
deny:
  - when: {$remote_addr: {file: blocked.txt}}
  - {when: {$http_user_agent: '~*badbot'}, status: 444, dry_run: true}
routes:
  - {path: = /login, respond: {}, limits: failed_logins, max_inspected_body: 16k}
  - {path: /v1/, respond: {}, limits: tokens}
  - {path: /admin/, respond: {}, inherit: false, deny: [{unless: {$remote_addr: 10.0.0.0/8}}]}
"""
FIXED = "algorithm: fixed_window, limit: 50, window: 1m"


def described(zone, rest=""):
    text = f"zones: {{z: {{key: all, {zone}}}}}\nroutes: [{{respond: {{}}, limits: z}}]\n{rest}"
    return describe(parse_config(text))


def test_a_file_that_uses_everything_is_described_and_gets_no_warning(tmp_path):
    (tmp_path / "blocked.txt").write_text("# a list\n192.0.2.0/24\n2001:db8::1\n")
    config = parse_config(EVERYTHING, origin=tmp_path / "dripgate.yaml")
    assert warnings_for(config) == []
    _, deny, login, llm, admin = describe(config).split("\n\n")
    assert deny == dedent("""\
        Before any zone, on every route and where none matches:
          deny 1:
            A request gets 403 when $remote_addr is covered by the 2 patterns in blocked.txt.
          deny 2:
            A request has its connection closed (444) when $http_user_agent matches ~*badbot.
            Dry run: this is only recorded, and nothing is refused.""")
    assert login == dedent("""\
        = /login -> answered here with 200
          The body is read, up to 16k, when a rule or a zone needs $body_email.
          One that is larger, compressed or malformed is then refused.
          scanners, for each $remote_addr:
            Admits 21 requests at once, then one every 3 s (20r/m).
            None of them waits.
            A request reserves nothing and needs only 1 to be left, so parallel ones all pass.
            It settles to 1 when the response starts.
            It counts only when $status is 404, and otherwise settles to 0.
            Settling can put a key in debt, and it is refused until it has room again.
            Requests over the limit get 429.
            An address that is refused once is banned on every route for 1 h.
            IPv4 addresses in the same /24 count as one.
          failed_logins, for each $body_email:
            Admits 5 requests at once, then one every 12 min (5r/h).
            None of them waits.
            A request reserves 1 when it is admitted.
            It counts only when $status is 401 or is 403, and otherwise settles to 0.
            Requests over the limit get 429.
            Keys are trimmed, and their case is ignored.
            A request whose key is empty is not limited.""")
    assert "up to 1m, when a rule or a zone needs $llm_estimate." in llm
    assert "A request reserves $llm_estimate (the prompt plus" in llm
    assert "It settles to $llm_tokens (the tokens of the prompt and the answer) when the" in llm
    assert admin.splitlines()[1:] == [
        "  /admin/ deny 1:",
        "    Every request gets 403, unless $remote_addr is in 10.0.0.0/8.",
        "  No limit.",
    ]


@pytest.mark.parametrize(
    ("settings", "sentence"),
    [
        ("cost: $arg_n", "Each request counts as $arg_n, or as 1 if that is empty."),
        ("cost: $arg_n", "A cost above 50 is refused outright"),
        ("cost: $arg_n, count_unless: {$status: 5xx}", "A request reserves its cost when"),
        ("count_unless: {$status: 5xx}", "It settles to 0 when $status matches 5xx."),
        ("cost: $upstream_http_x_cost, reserve: 99", "A request reserves 50 when it is admitted."),
        ("cost: $upstream_http_x_cost", "If that is missing or not a number, the reservation"),
        ("cost: 5, reserve: 1", "It settles to 5 when the response starts."),
    ],
)
def test_a_cost_is_described(settings, sentence):
    assert sentence in described(f"{FIXED}, {settings}")


@pytest.mark.parametrize(
    "zone",
    [
        FIXED,
        FIXED.replace("fixed", "sliding"),
        "rate: 1r/s, burst: 49",
        "algorithm: token_bucket, rate: 1r/s, capacity: 50",
    ],
)
def test_a_limit_is_given_in_what_it_counts(zone):
    assert "Admits 50 tokens " in described(f"{zone}, cost: $llm_tokens")
    assert "Admits 50 units " in described(f"{zone}, cost: $arg_n")
    assert "Admits 50 requests " in described(f"{zone}, count_when: {{$status: 404}}")


def test_a_dry_run_is_not_said_to_refuse_anything():
    said = described(f"{FIXED}, cost: $body_n, dry_run: true", "max_body_size: 2k")
    assert "The body is read, up to 2k" in said
    assert "400" not in said
    assert said.count("refused") == said.count("nothing waits or is refused") == 1


def test_no_secret_of_a_deny_rule_or_a_count_is_shown():
    deny = "deny: [{when: {$body_password: hunter2}, unless: {$bearer_token: hunter2}}]"
    said = described(f"{FIXED}, count_unless: {{$http_x_pass: hunter2}}", deny)
    assert said.count("matches a pattern that is not shown") == 3
    assert "hunter2" not in said
