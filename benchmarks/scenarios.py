"""The scenarios of CPU time per request, and dripgate's targets in them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from benchmarks import api
from benchmarks.backend import LARGE_PATH
from benchmarks.load import Requests
from benchmarks.peers import PEERS, Peer, baseline, dripgate, haproxy, nginx, traefik, uncompiled
from benchmarks.setups import CLOSED, OPEN, Setup, Zone

# A round is shorter than the time between two requests that CLOSED admits.
LONGEST_ROUND_S = 50


@dataclass(frozen=True)
class Contender:
    peer: Peer
    setup: Setup
    requests: Requests
    variation: str = ""  # what sets it apart from the scenario's other dripgate
    # The target of the scenario's first contender, by CPU time: a share of this one's rate, or a
    # multiple of this one's cost.
    least_rate: float | None = None
    most_cost: float | None = None

    @property
    def name(self) -> str:
        return f"{self.peer.NAME}, {self.variation}" if self.variation else self.peer.NAME

    @property
    def refuses(self) -> bool:
        return self.setup.zone == CLOSED

    @property
    def keys(self) -> int:
        return self.requests.variants if self.setup.keyed_by_header else 1


@dataclass(frozen=True)
class Scenario:
    name: str
    contenders: Sequence[Contender]  # the first is the dripgate that the others stand beside
    most_redis_calls_per_s: int | None = None
    least_rate_against: float | None = None  # the target beside another commit

    def beside(self, peer: Peer) -> "Scenario":
        """With one more contender, which does the same work as the first."""
        first, *others = self.contenders
        added = replace(first, peer=peer, least_rate=self.least_rate_against)
        return replace(self, contenders=[first, added, *others])


def _each(
    peers: Sequence[Peer],
    setup: Setup,
    requests: Requests,
    targets: dict[Peer, float] | None = None,
) -> list[Contender]:
    return [Contender(p, setup, requests, least_rate=(targets or {}).get(p)) for p in peers]


# A key that has come once stays live for an hour. One key gets through a million requests.
LINGERING = Zone(1, "h", burst=1_000_000)

_PRODUCTS: list[Peer] = [dripgate, nginx, haproxy, traefik]
_PLAIN = Requests()
_ONE_KEY = Requests(key="client-%07d")
_MANY_KEYS = replace(_ONE_KEY, variants=1000)
_MANY_PATHS = Requests("/app%d/item", variants=1000)
_API_CALLS = Requests(api.PATH, api.KEY, api.KEYS, headers=api.HEADERS, body=api.BODY)
_BY_HEADER = Setup(keyed_by_header=True)
_LARGE_ZONE = replace(_BY_HEADER, zone=LINGERING, zone_mib=64)
_IN_REDIS = replace(_BY_HEADER, in_redis=True)
_REFUSE_MANY = replace(_BY_HEADER, zone=CLOSED)
_FORWARDED_FOR = "X-Forwarded-For: 192.0.2.1"
# By gateway, the headers that name the original request.
_CHECKS = {
    "nginx": (
        "X-Original-Method: GET",
        "X-Original-URL: http://example.com/",
        "X-Real-IP: 192.0.2.1",
    ),
    "traefik": (
        "X-Forwarded-Method: GET",
        "X-Forwarded-Proto: http",
        "X-Forwarded-Host: example.com",
        "X-Forwarded-Uri: /",
        _FORWARDED_FOR,
    ),
    "envoy": ("X-Forwarded-Proto: http", _FORWARDED_FOR),
}


def _check(gateway: str, outcome: str, zone: Zone) -> Scenario:
    setup = replace(_BY_HEADER, zone=zone, decide_for=gateway)
    requests = replace(_MANY_KEYS, headers=_CHECKS[gateway], has_ids=gateway == "nginx")
    return Scenario(
        f"check-{gateway}-{outcome}",
        [
            Contender(dripgate, setup, requests, f"a check for {gateway}"),
            Contender(dripgate, _REFUSE_MANY, _MANY_KEYS, "refuse-many", most_cost=1.2),
        ],
    )


SCENARIOS = [
    Scenario("forward", _each(PEERS, Setup(), _PLAIN, {nginx: 0.70, traefik: 3, baseline: 4.5})),
    Scenario("refuse", _each(PEERS, Setup(CLOSED), _PLAIN, {nginx: 0.60, traefik: 1})),
    Scenario("refuse-many", _each(_PRODUCTS, _REFUSE_MANY, _MANY_KEYS, {nginx: 0.60})),
    Scenario("api", _each([dripgate, nginx], Setup(api=True), _API_CALLS, {nginx: 0.60})),
    Scenario("tls", _each([dripgate, nginx], Setup(tls=True), _PLAIN, {nginx: 0.40})),
    Scenario("logged", _each([dripgate, nginx], Setup(logged=True), _PLAIN, {nginx: 0.50})),
    Scenario("uncompiled", _each([uncompiled, nginx], Setup(), _PLAIN), least_rate_against=1),
    Scenario("connect", _each(PEERS, Setup(), Requests(close=True), {nginx: 0.45})),
    Scenario("large", _each(PEERS, Setup(large_bodies=True), Requests(LARGE_PATH))),
    Scenario(
        "keys",
        [
            Contender(dripgate, _LARGE_ZONE, replace(_ONE_KEY, variants=10**6), "a million"),
            Contender(dripgate, _LARGE_ZONE, _ONE_KEY, "one", most_cost=1.15),
        ],
    ),
    Scenario(
        "routes",
        [
            Contender(dripgate, Setup(routes=1000), _MANY_PATHS, "1,000"),
            Contender(dripgate, Setup(), _MANY_PATHS, "one", most_cost=1.15),
        ],
    ),
    *(
        Scenario(
            f"overload-cost-{kind}",
            [
                Contender(dripgate, Setup(max_in_flight=kind), _PLAIN, f"{kind} max_in_flight"),
                Contender(dripgate, Setup(), _PLAIN, "without", most_cost=1.10),
            ],
        )
        for kind in ("fixed", "adaptive")
    ),
    *(_check(gateway, "admitted", OPEN) for gateway in _CHECKS),
    *(_check(gateway, "refused", CLOSED) for gateway in _CHECKS),
    Scenario(
        "redis",
        [
            *_each([dripgate, traefik], _IN_REDIS, _MANY_KEYS, {traefik: 2.5}),
            Contender(dripgate, _BY_HEADER, _MANY_KEYS, "local"),
        ],
    ),
    Scenario(
        "redis-refuse",
        _each([dripgate, traefik], Setup(CLOSED, in_redis=True), _PLAIN),
        most_redis_calls_per_s=10,
    ),
]
