"""Which tokens have claims, and what those read as."""

import hmac
import json
from textwrap import indent

import pytest
import trustme
from hypothesis import given
from hypothesis import strategies as st
from jwt import encode
from jwt.utils import base64url_encode

from dripgate.config import parse_config, policy_of
from dripgate.engine.readers import Readers
from dripgate.engine.token_reader import ENTRY_BYTES, TokenReader
from dripgate.tokens.terms import ALGORITHMS, TokenFault
from tests.support.clock import START_MS
from tests.support.issuer import AUDIENCE, ISSUER, SECRET, bearer, jwk, pem, token, unsigned
from tests.support.limiter import make_request

NOW_S = START_MS // 1000
USE = "\ndeny: [{when: {$jwt_sub: nobody}}]\n"
SHARED = f"jwt: {{secret: {SECRET}, algorithms: HS256}}\n"


def reader(settings, **options):
    policy = policy_of(parse_config(f"jwt:\n{indent(settings, '  ')}{USE}"))
    return TokenReader(policy, Readers({}), **options)


def subject(tokens, text, now_ms=START_MS):
    """The token's `sub`, or its fault."""
    request = make_request(headers=bearer(text))
    fault = None if tokens.recall(request, now_ms) else tokens.verify(request, now_ms)
    return fault or request.claims.texts["sub"]


def is_cached(tokens, text):
    return tokens.recall(make_request(headers=bearer(text)), START_MS)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_each_algorithm_verifies_with_each_form_of_its_key(algorithm, tmp_path):
    if algorithm.startswith("HS"):
        key = {"kty": "oct", "k": base64url_encode(SECRET.encode()).decode()}
        forms = [f"secret: {SECRET}", f"secret: |\n  {SECRET}"]
        forged = encode({"sub": "ann"}, SECRET[::-1], algorithm)
    else:
        key, text = jwk("one", algorithm), pem("one", algorithm)
        (tmp_path / "key.pem").write_text("\ufeff" + text.replace("\n", "\r\n"))
        bare = "".join(text.splitlines()[1:-1])
        spellings = [tmp_path / "key.pem", text.replace("\n", " "), text.replace("\n", r"\n"), bare]
        forms = [f"public_key: '{each}'" for each in spellings]
        forms.append(f"public_key: |\n{indent(text, '  ')}")
        forged = token("two", algorithm, {"kid": "one"})
    (tmp_path / "keys.json").write_text("\ufeff" + json.dumps({"keys": [7, {"kty": "?"}, key]}))
    for form in [*forms, f"jwks: {tmp_path / 'keys.json'}"]:
        tokens = reader(f"algorithms: {algorithm}\n{form}")
        assert subject(tokens, token("one", algorithm)) == "ann"
        cut = forged.rpartition(".")[0]
        for each in forged, f"{cut}.", f"{cut}.AAAA", f"{cut}.{'_' * 4000}":
            assert subject(tokens, each) == TokenFault.SIGNATURE


def test_of_a_chain_only_the_first_certificate_verifies(tmp_path):
    authority = trustme.CA()
    issued = authority.issue_cert("example.com")
    path = tmp_path / "chain.pem"
    path.write_bytes(issued.cert_chain_pems[0].bytes() + authority.cert_pem.bytes())
    tokens = reader(f"algorithms: ES256\npublic_key: {path}")
    signed = [
        encode({"sub": "a"}, each.private_key_pem.bytes(), "ES256") for each in (issued, authority)
    ]
    assert [subject(tokens, each) for each in signed] == ["a", TokenFault.SIGNATURE]


@pytest.mark.parametrize(
    ("members", "expected"),
    [
        ({"use": "sig", "x5t": "a", "x5c": ["a"], "issuer": "https://a.test/{tenantid}"}, "ann"),
        ({"key_ops": ["verify"], "ext": True}, "ann"),
        ({"key_ops": [], "alg": None, "use": "", "d": None}, "ann"),
        ({"key_ops": ["encrypt"]}, "unknown_key"),
        ({"alg": "RSA-OAEP"}, "unknown_key"),
    ],
)
def test_a_key_verifies_unless_its_members_forbid_it(members, expected, tmp_path):
    path = tmp_path / "keys.json"
    path.write_text(json.dumps({"keys": [jwk("one", "RS256", **members), jwk("two", "RS256")]}))
    assert subject(reader(f"algorithms: RS256\njwks: {path}"), token("one", "RS256")) == expected


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    path = tmp_path_factory.mktemp("keys") / "keys.json"
    keys = [jwk("one"), jwk("rsa", "RS256", alg="RS256"), jwk("sealing", use="enc")]
    path.write_text(json.dumps({"keys": keys}))
    algorithms = "algorithms: [ES256, RS256, PS256, HS256]"
    return reader(f"{algorithms}\njwks: {path}\nissuer: {ISSUER}\naudience: {AUDIENCE}")


def signed_with_the_public_key():
    signed = unsigned({"alg": "HS256", "kid": "rsa"})[:-1]
    signature = hmac.digest(pem("rsa", "RS256").encode(), signed.encode(), "sha256")
    return f"{signed}.{base64url_encode(signature).decode()}"


def respelt(text):
    """The same signature, with a spare bit of its last character set."""
    return text[:-1] + chr(ord(text[-1]) + 1)


CASES = {
    "audience in a list": (token(aud=["other", AUDIENCE]), "ann"),
    "no kid": (token(header={"kid": None}), "ann"),
    "its last moment": (token(nbf=NOW_S, exp=NOW_S + 0.5), "ann"),
    "exp beyond 64 bits": (token(exp=10**40), "ann"),
    "expired": (token(exp=NOW_S), "expired"),
    "from a clock that is ahead": (token(nbf=NOW_S + 60), "ann"),
    "early": (token(nbf=NOW_S + 61), "not_yet_valid"),
    "exp as text": (token(exp=str(NOW_S + 60)), "malformed"),
    "exp is NaN": (token(exp=float("nan")), "malformed"),
    "part of the audience": (token(aud="api2"), "audience"),
    "no audience": (token(aud=None), "audience"),
    "part of the issuer": (token(iss=ISSUER[:-1]), "issuer"),
    "none": (unsigned({"alg": "none"}), "algorithm"),
    "alg as a list": (unsigned({"alg": ["ES256"]}), "algorithm"),
    "unlisted alg": (token("rsa", "RS512"), "algorithm"),
    "not the key's alg": (token("rsa", "PS256"), "unknown_key"),
    "RS to HS": (signed_with_the_public_key(), "unknown_key"),
    "a key for encryption": (token("sealing"), "unknown_key"),
    "its own key": (token("two", header={"kid": None, "jwk": jwk("two")}), "signature"),
    "no signature": (unsigned({"alg": "ES256"}), "signature"),
    "kid as a list": (unsigned({"alg": "ES256", "kid": []}), "malformed"),
    "crit": (unsigned({"alg": "ES256", "crit": ["x"]}), "malformed"),
    "respelt": (respelt(token()), "malformed"),
    "opaque": ("sk-12345", "malformed"),
    "deep": (base64url_encode(b"[" * 9000).decode() + ".e30.", "malformed"),
    "large": (token(padding="x" * 16384), "too_large"),
}


@pytest.mark.parametrize("name", CASES)
def test_a_token_has_claims_or_a_fault(strict, name):
    text, expected = CASES[name]
    assert subject(strict, text) == expected


@given(st.integers(0, 10_000), st.sampled_from("Aa0-_.=é"))
def test_no_changed_token_has_claims(strict, place, character):
    text = CASES["no kid"][0]
    place %= len(text)
    changed = text[:place] + character + text[place + 1 :]
    assert isinstance(subject(strict, changed), TokenFault) == (changed != text)


def test_a_cached_token_ends_at_its_expiry(strict):
    text = token(exp=NOW_S + 1)
    assert [subject(strict, text, START_MS + ms) for ms in (0, 999, 1000)] == [
        "ann",
        "ann",
        "expired",
    ]


def test_neither_junk_nor_one_subjects_many_tokens_evict_another():
    tokens = reader(f"algorithms: HS256\nsecret: {SECRET}", max_bytes=10 * ENTRY_BYTES)
    quiet = token(algorithm="HS256", sub="bob")
    many = [token(algorithm="HS256", jti=number) for number in range(50)]
    for text in [quiet, *many, *(unsigned({"alg": "HS256"}, sub=n) for n in range(50))]:
        subject(tokens, text)
    assert is_cached(tokens, quiet)
    assert 5 < sum(is_cached(tokens, each) for each in many) < 10


def test_expired_tokens_give_way_before_a_subjects_live_ones():
    tokens = reader(f"algorithms: HS256\nsecret: {SECRET}", max_bytes=30 * ENTRY_BYTES)
    for number in range(30):
        text = token(algorithm="HS256", sub=number, exp=NOW_S if number % 10 else NOW_S + 60)
        subject(tokens, text, START_MS - 1)
    live = [token(algorithm="HS256", jti=number) for number in range(10)]
    assert [subject(tokens, each) for each in live] == ["ann"] * 10
    assert all(is_cached(tokens, each) for each in live)


def test_the_members_of_a_claim_count_towards_the_caches_size():
    tokens = reader(f"algorithms: HS256\nsecret: {SECRET}", max_bytes=100_000)
    texts = [token(algorithm="HS256", sub=[*range(1000)], jti=number) for number in range(2)]
    for text in texts:
        subject(tokens, text)
    assert [is_cached(tokens, each) for each in texts] == [False, True]


@pytest.mark.parametrize(
    ("variable", "claims", "key"),
    [
        ("$jwt_orgId", {"orgId": "a", "orgid": "b"}, "a"),
        ("${jwt_org.id}", {"org": {"id": 7}}, "7"),
        ("${jwt_https://example.com/plan}", {"https://example.com/plan": "pro"}, "pro"),
        ("${jwt_https://example.com/app.id}", {"https://example.com/app": {"id": "a"}}, "a"),
        ("${jwt_cognito:groups}", {"cognito:groups": ["b", "a"]}, "a,b"),
        ("$jwt_n", {"n": 7.0}, "7"),
        ("$jwt_n", {"n": False}, "false"),
        ("$jwt_n", {"n": "\ud800"}, r"\ud800"),
        ("$jwt_n", {"n": {"id": 1}}, None),
        ("${jwt_sub.id}", {}, None),
    ],
)
def test_a_claim_as_a_key(limiter, variable, claims, key):
    zones = limiter(f"{SHARED}zones: {{z: {{key: '{variable}', rate: 1r/s}}}}\nlimits: z")
    ticket = zones.decide(0, headers=bearer(token(algorithm="HS256", **claims)))
    assert ticket.outcome == "PASSED"
    assert [charge.label for charge in ticket.charges] == ([key] if key else [])


@pytest.mark.parametrize(("word", "statuses"), [("when", [403, 0, 0]), ("unless", [0, 403, 403])])
@pytest.mark.parametrize(
    ("name", "values"),
    [("roles", [["user", "admin"], ["user"], []]), ("scope", ["a admin", "a", ""])],
)
def test_a_list_matches_if_any_member_does(limiter, word, statuses, name, values):
    rules = limiter(f"{SHARED}deny: [{{{word}: {{$jwt_{name}: admin}}}}]")
    tokens = [token(algorithm="HS256", **{name: value}) for value in values]
    assert [rules.decide(0, headers=bearer(each)).status for each in tokens] == statuses


def test_a_claim_chooses_a_plan_even_as_a_list(limiter):
    zone = "key: all, algorithm: fixed_window, window: 1h, limit: 1, plan: $jwt_plan"
    zones = limiter(f"{SHARED}zones: {{z: {{{zone}, plans: {{pro: {{limit: 3}}}}}}}}\nlimits: z")
    headers = bearer(token(algorithm="HS256", plan=["pro"]))
    assert zones.outcomes(4, headers=headers) == ["PASSED"] * 3 + ["REJECTED"]


def test_two_different_tokens_are_ambiguous(limiter):
    rules = limiter(SHARED + USE)
    headers = [("Authorization", f"Bearer {token(algorithm='HS256', sub=each)}") for each in "aab"]
    assert [rules.decide(0, headers=headers[:count]).status for count in (1, 2, 3)] == [0, 0, 400]


async def test_a_claim_stays_text_in_a_header(serve, backend):
    route = "{upstream: BACKEND, request_headers: {set: {X-User: $jwt_sub}}}"
    proxy = await serve(f"{SHARED}routes: [{route}]")
    await proxy.get(headers=bearer(token(algorithm="HS256", sub="a\r\nX-Admin: 1")))
    assert [each.header("x-user") for each in backend.requests] == ["a%0D%0AX-Admin: 1"]


async def test_only_a_route_that_reads_a_claim_verifies_and_only_once(serve, backend):
    proxy = await serve(
        f"jwt: {{secret: {SECRET}, algorithms: HS256, from: $arg_t}}\n"
        "routes:\n- {path: /open, upstream: BACKEND}\n"
        "- {path: /api, upstream: BACKEND, request_headers: {set: {X-User: $jwt_sub}}}"
    )
    text, events = token(algorithm="HS256"), proxy.worker.state.counters.events
    await proxy.get(f"/open?t={text}")
    assert not events["jwt_verified", ""]
    await proxy.statuses(2, f"/api?t={text}")
    await proxy.get("/api?t=junk", headers={"X-User": "root"})
    assert [each.header("x-user") for each in backend.requests] == [None, "ann", "ann", None]
    assert (events["jwt_verified", ""], events["jwt_malformed", ""]) == (1, 1)
