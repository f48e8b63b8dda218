"""No example in the manual or in config/ can be dodged by respelling a request."""

from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from tests.support.dodges import METHODS, Attempt, dodges_of
from tests.support.examples import examples_in, proxies_in, rigged, uses_in
from tests.support.issuer import token

YEAR_MS = 365 * 86_400_000
ANY_PAGE = Attempt()
EXAMPLES = examples_in(Path(__file__).parents[1])


@dataclass(frozen=True)
class Trial:
    """A request that a zone is meant to count, and the methods that it lets by on purpose."""

    zone: str
    plain: Attempt = ANY_PAGE
    exempt_methods: tuple[str, ...] = ()
    cost: int = 1


def with_key(key, target="/page"):
    return Attempt(target, headers=(("X-Api-Key", key),))


LOGIN = Trial("login", Attempt("/login", "POST"), ("GET", "HEAD"))
GUESS = Attempt("/login", "POST", body="email=ann&password=guess")
FAILED_LOGINS = [Trial("failures_per_address", GUESS), Trial("failures_per_account", GUESS)]
PROMPT = Attempt(
    "/v1/chat", "POST", (("Authorization", "Bearer example-key-1"),), body='{"model": "a"}'
)
SIGNED_IN = Attempt(headers=(("Authorization", f"Bearer {token(algorithm='HS256')}"),))
PREFLIGHTS = Trial("preflights", Attempt(method="OPTIONS"), METHODS)
# A zone that counts every request by its address, or all together, needs no entry.
TRIALS = {
    "README.md: failures": [Trial("failures", GUESS)],
    "README.md: monthly": [Trial("monthly", SIGNED_IN)],
    "README.md: tokens": [Trial("tokens", PROMPT)],
    "api-quotas.yaml: bursts, daily, preflights": [
        Trial("bursts", exempt_methods=("OPTIONS",)),
        Trial("daily", exempt_methods=("OPTIONS",)),
        Trial("daily", with_key("example-key-1"), ("OPTIONS",)),
        Trial("daily", Attempt("/export"), ("OPTIONS",), cost=50),
        PREFLIGHTS,
    ],
    "api-tiers.yaml: free, pro": [
        Trial("free", Attempt("/api/page")),
        Trial("pro", with_key("example-key-1", "/api/page")),
    ],
    "behind-a-balancer.yaml: per_ip, tighter": [Trial("per_ip"), Trial("tighter")],
    "fleet.yaml: per_ip, daily, this_node": [
        Trial("daily"),
        Trial("daily", with_key("example-key-1")),
    ],
    "login.yaml: per_ip, failures_per_address, failures_per_account": FAILED_LOGINS,
    "logins.md: failures_per_address, failures_per_account": FAILED_LOGINS,
    "bodies.md: per_ip, per_account": [Trial("per_ip", GUESS), Trial("per_account", GUESS)],
    "llm.yaml: requests, tokens, expensive": [
        Trial("requests", PROMPT),
        Trial("tokens", PROMPT),
        Trial("tokens", with_key("example-key-1")),
        Trial("expensive", PROMPT),
    ],
    "jwt.md: per_customer": [Trial("per_customer"), Trial("per_customer", SIGNED_IN)],
    "envoy-grpc.md: per_ip, tokens": [Trial("tokens", with_key("example-key-1", "/v1/chat"))],
    "llm.md: per_ip, tokens": [Trial("tokens", PROMPT)],
    "plans.yaml: bursts, monthly": [Trial("bursts", SIGNED_IN), Trial("monthly", SIGNED_IN)],
    "plans.md: monthly": [Trial("monthly", SIGNED_IN)],
    "shop.yaml: per_ip, login": [LOGIN],
    "dripgate.yaml: per_ip, login": [LOGIN],
    "choosing-an-algorithm.md: per_ip, backend, daily, exports": [
        Trial("daily"),
        Trial("daily", Attempt("/export"), cost=50),
        Trial("exports", Attempt("/export")),
    ],
    "configuration.md: per_ip, login": [LOGIN],
    "configuration.md: per_ip (again)": [Trial("per_ip")],
    "from-nginx.md: per_ip, login": [LOGIN],
    "matching.md: per_ip, login": [LOGIN],
    "matching.md: free, pro, per_token": [
        Trial("free"),
        Trial("pro", with_key("k-1001")),
        Trial("per_token", Attempt(headers=(("Authorization", "Bearer t-1"),))),
    ],
    "refusals.md: api, preflights": [Trial("api", exempt_methods=("OPTIONS",)), PREFLIGHTS],
}


def trials_of(name):
    listed = TRIALS.get(name, [])
    others = [
        zone for zone in EXAMPLES[name]["zones"] if zone not in {each.zone for each in listed}
    ]
    return [*listed, *map(Trial, others)]


def choosy_zones(settings):
    """The zones that pick among requests: by a condition, by a key of the client's or by cost."""
    uses = [use for route in settings.get("routes", []) for use in uses_in(route)]
    return {use["zone"] for use in uses if "cost" in use} | {
        name
        for name, zone in settings["zones"].items()
        if zone.keys() & {"when", "unless"} or "$" in str(zone["key"]).replace("$remote_addr", "")
    }


def test_each_zone_that_picks_among_requests_has_trials_of_its_own():
    assert TRIALS.keys() <= EXAMPLES.keys()
    for name, settings in EXAMPLES.items():
        tried = {trial.zone for trial in TRIALS.get(name, [])}
        assert choosy_zones(settings) <= tried, f"add to TRIALS for {name!r}"


@pytest.fixture
def client_of(serve):
    """Starts an example, and gives a function that sends it a request from one client."""

    async def start(name, zones, cost=1):
        proxy = await serve(rigged(EXAMPLES[name], zones, cost))

        async def send(attempt):
            if proxies_in(EXAMPLES[name]):
                attempt = attempt.adding("X-Forwarded-For", "203.0.113.1")
            wire = await proxy.connect(bytes(attempt))
            answer = await (wire.read_head() if attempt.method == "HEAD" else wire.read_message())
            wire.close()
            return answer

        return send

    return start


@pytest.mark.parametrize("name", EXAMPLES)
async def test_a_respelt_request_is_charged_like_the_plain_one(name, client_of, clock):
    for trial in trials_of(name):
        send = await client_of(name, [trial.zone], trial.cost)
        first, second = await send(trial.plain), await send(trial.plain)
        assert (first.status, second.status) == (200, 429), f"add to TRIALS for {trial.zone}"
        for dodge in dodges_of(trial.plain, trial.exempt_methods):
            clock.advance(YEAR_MS)
            answer = await send(dodge)
            if answer.status == 200 and answer.body in (first.body, b""):
                assert (await send(trial.plain)).status == 429, (trial.zone, dodge)


@pytest.mark.parametrize("name", TRIALS)
async def test_what_one_zone_lets_by_on_purpose_another_counts(name, client_of, clock):
    send = await client_of(name, EXAMPLES[name]["zones"])
    plain = Attempt(trials_of(name)[0].plain.target)
    for method in METHODS:
        clock.advance(YEAR_MS)
        for key in ("one", "two"):
            attempt = replace(plain, method=method).adding("X-Api-Key", key)
            answer = await send(attempt.adding("Authorization", f"Bearer {key}"))
        assert answer.status != 200, method
