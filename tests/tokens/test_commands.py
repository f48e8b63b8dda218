"""The `jwt` setting's errors and warnings, and what `check`, `explain` and `simulate` say."""

import pytest
import trustme

from dripgate.config import parse_config
from dripgate.config.problems import ConfigError
from dripgate.config.warnings import warnings_for
from dripgate.offline.check import describe
from dripgate.offline.explain import explain
from tests.support.issuer import SECRET, pem, token
from tests.support.simulating import Simulator, combined, json_line

ZONE = "zones: {z: {key: $jwt_sub, rate: 1r/m}}\nlimits: z\nroutes: [{respond: {status: 200}}]\n"
SHARED = f"jwt: {{secret: {SECRET}, algorithms: HS256}}\n"
FETCHED = "jwt: {jwks: 'https://u:hunter2@127.0.0.1:9/keys?hunter2', algorithms: ES256}\n"
PRIVATE = trustme.CA().private_key_pem.bytes().decode()
# As Keycloak shows a realm's key.
BARE = "".join(pem("one").splitlines()[1:-1])


@pytest.mark.parametrize(
    ("yaml", "message"),
    [
        (ZONE, "add a top-level jwt"),
        ("maps: {tier: {from: $jwt_plan}}", "add a top-level jwt"),
        (f"jwt: {{secret: {SECRET}}}", '"algorithms" is missing'),
        (f"jwt: {{secret: {SECRET}, algorithms: none}}", "is not an algorithm"),
        (f"jwt: {{secret: {SECRET}, algorithms: [HS256, RS256]}}", "can verify RS256"),
        (f"jwt: {{secret: {SECRET}, jwks: 'https://a.test', algorithms: HS256}}", "only one"),
        ("jwt: {secret: '${env:NO_SUCH_SECRET:-}', algorithms: HS256}", "leaves no key"),
        ("jwt: {algorithms: HS256}", "it has no keys"),
        (f"jwt: {{secret: {pem('one')!r}, algorithms: HS256}}", "use public_key"),
        (f"jwt: {{secret: {BARE}, algorithms: HS256}}", "use public_key"),
        ("jwt: {secret: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5, algorithms: HS256}", "use public_key"),
        (f"jwt: {{public_key: {pem('one')!r}, algorithms: HS256}}", "They are for ES256"),
        (f"jwt: {{public_key: {PRIVATE!r}, algorithms: ES256}}", "the text here holds a private"),
        ("jwt: {jwks: 'https://a.test', algorithms: HS256}", "never taken from a URL"),
        ("jwt: {jwks: 'ftp://a.test', algorithms: RS256}", "is not an https URL"),
        ("jwt: {jwks: missing.json, algorithms: RS256}", "cannot be read"),
        (SHARED.replace("}", ", from: $jwt_sub}"), "known only once the token is"),
        (SHARED.replace("}", ", from: $body_token}"), "comes from the body"),
        (SHARED + ZONE.replace("$jwt_sub", "$jwt_org.id"), "write ${jwt_org.id}"),
    ],
    ids=lambda value: value[:20].partition("-----")[0],
)
def test_a_bad_setting_is_named_and_no_secret_is_shown(yaml, message):
    with pytest.raises(ConfigError) as raised:
        parse_config(yaml)
    assert message in str(raised.value)
    assert SECRET[:8] not in str(raised.value)


def test_a_map_named_like_a_claim_wins(limiter):
    maps = "maps: {jwt_Sub: {from: $uri, default: mapped}}\n"
    [charge] = limiter(maps + ZONE.replace("jwt_sub", "jwt_SUB")).decide(0).charges
    assert charge.label == "mapped"


@pytest.mark.parametrize(
    ("yaml", "expected"),
    [
        (SHARED + ZONE, []),
        (SHARED, ["no route reads a claim"]),
        (SHARED.replace(SECRET, "short") + ZONE, ["at least 32 random bytes"]),
        (FETCHED.replace("https", "http") + ZONE, ["no issuer", "no audience"]),
        (FETCHED + ZONE + "deny: [{unless: {$jwt_client_id: app}}]", ["no issuer"]),
        (
            "jwt: {jwks: 'http://a.test', algorithms: ES256, issuer: a, audience: b}\n" + ZONE,
            ["plain http"],
        ),
    ],
)
def test_warnings(yaml, expected):
    warnings = [each for each in warnings_for(parse_config(yaml)) if each.startswith("jwt:")]
    assert all(words in warning for words, warning in zip(expected, warnings, strict=True))


def test_a_preflight_has_no_claims():
    yaml = f"{SHARED}{ZONE}cors: {{origins: ['*']}}\ndeny: [{{when: {{$jwt_sub: ''}}}}]"
    [warning] = [each for each in warnings_for(parse_config(yaml)) if "preflight" in each]
    assert warning.startswith("deny 1: cors is set")


def test_check_describes_the_setting_without_its_secrets():
    assert "HS256, by the shared secret;" in describe(parse_config(SHARED + ZONE))
    assert "fetched from https://127.0.0.1:9/keys;" in describe(parse_config(FETCHED + ZONE))


@pytest.mark.parametrize(
    ("setting", "text", "words"),
    [
        (SHARED, token(algorithm="HS256"), ["is verified", '$jwt_sub is "ann"', 'key is "ann"']),
        (SHARED, token(algorithm="HS256", exp=1), ["it has expired", "Zone z is skipped"]),
        (FETCHED, token(), ["signature is not checked", 'key is "ann"']),
        (FETCHED, token(algorithm="HS256"), ["its alg is not among"]),
    ],
    ids=["verified", "expired", "unchecked", "algorithm"],
)
def test_explain_shows_the_claims_or_why_there_are_none(setting, text, words):
    config = parse_config(setting + ZONE)
    output = explain(config, "/", "GET", [f"Authorization: Bearer {text}"], "192.0.2.1")
    assert [each for each in words if each in output] == words
    assert not [each for each in (text, "hunter2", SECRET) if each in output]


def test_simulate_reads_claims_from_fields_or_says_that_it_cannot(tmp_path):
    simulator, config = Simulator(tmp_path), FETCHED + ZONE
    log = [json_line(n, jwt_sub=sub) for n, sub in enumerate(["a", 7, "a", "7", "-", "-", None])]
    outcomes = ["PASSED"] * 2 + ["REJECTED"] * 2 + ["PASSED"] * 3
    assert simulator.outcomes(log, config=config) == outcomes
    for log in [json_line()], [combined()]:
        reason = simulator.summary(log, config=config)["unjudged"]["z"]
        assert reason == "the log lacks $jwt_sub (a claim of the token); add jwt_sub to a JSON log"
