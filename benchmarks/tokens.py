"""What a cached token costs beside a plain header key, and what junk tokens cost a bystander."""

import json
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from http import HTTPStatus
from http.client import HTTPConnection
from pathlib import Path
from statistics import median

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa

from benchmarks import backend, require
from benchmarks.bystander import ADDRESS, MARGIN_S, REQUESTS_PER_S
from benchmarks.load import TIMEOUT_S, Requests, flood
from benchmarks.peers import dripgate
from benchmarks.plan import Plan
from benchmarks.processes import HOST, Server, free_ports, serving
from benchmarks.report import Row, Table, Verdict, percentile
from benchmarks.setups import KEY_HEADER, OPEN, Ports

MOST_COST = 1.20
ISSUER, AUDIENCE, KID = "https://login.example.com/", "https://api.example.com/", "key-1"
CUSTOMER = "customer-5f7c8ec7c33c6c004bbafe82"
PLAIN_KEY = f"$http_{KEY_HEADER.replace('-', '_')}"


class _Issuer:
    def __init__(self) -> None:
        self._key = rsa.generate_private_key(65537, 2048)

    def jwks(self) -> str:
        key = jwt.get_algorithm_by_name("RS256").to_jwk(self._key.public_key(), as_dict=True)
        return json.dumps({"keys": [key | {"kid": KID}]})

    def token(self, number: int = 0) -> str:
        claims = {"iss": ISSUER, "aud": AUDIENCE, "sub": CUSTOMER, "scope": "read write"}
        claims |= {"exp": int(time.time()) + 86_400, "jti": f"{number:032}"}
        return jwt.encode(claims, self._key, "RS256", {"kid": KID})


def measure(plan: Plan) -> Table:
    issuer = _Issuer()
    with ExitStack() as stack:
        origin = stack.enter_context(backend.running(plan.cores.load))
        plain, verifying = (
            stack.enter_context(_running(key, issuer, origin, plan))
            for key in (PLAIN_KEY, "$jwt_sub")
        )
        rows = [*_costs(plain, verifying, issuer, plan), *_latencies(verifying, issuer, plan)]
    return Table("`jwt`: tokens signed with RS256.", ["measure", "figure", "target"], rows)


@contextmanager
def _running(key: str, issuer: _Issuer, origin: Server, plan: Plan) -> Iterator[Server]:
    listen, admin = free_ports(2)
    signed_in = [{"when": {key: ""}, "status": 401}]
    settings = {
        "zones": {"z": {"key": key, "rate": OPEN.rate, "burst": OPEN.burst, "nodelay": True}},
        "limits": "z",
        "routes": [
            {"upstream": "backend"},
            {"path": "/private", "upstream": "backend", "deny": signed_in},
        ],
    }
    if key != PLAIN_KEY:
        terms = {"algorithms": ["RS256"], "issuer": ISSUER, "audience": AUDIENCE}
        settings["jwt"] = {"jwks": "keys.json", **terms}

    def launch(directory: Path) -> list[str]:
        (directory / "keys.json").write_text(issuer.jwks())
        return dripgate.launch_with(settings, Ports(listen, admin, origin.port, None), directory)

    with serving(launch, listen, plan.cores.proxy) as proxy:
        yield proxy


def _costs(plain: Server, verifying: Server, issuer: _Issuer, plan: Plan) -> list[Row]:
    token = issuer.token()
    _behave(verifying.port, [token], 0)
    with_token = Requests(key=CUSTOMER, headers=(f"Authorization: Bearer {token}",))
    cases = [(plain, Requests(key=CUSTOMER)), (plain, with_token), (verifying, with_token)]
    rounds: list[list[float]] = [[], [], []]
    for number in range(-1, plan.rounds):
        # The first round warms up. The order turns round, so that a drift favours nobody.
        for at in (2, 1, 0) if number % 2 else (0, 1, 2):
            proxy, requests = cases[at]
            before_s = proxy.cpu_s()
            load = flood(proxy.port, requests, plan.cores.load, plan.seconds if number >= 0 else 1)
            require(not load.error_responses, "requests were refused")
            if number >= 0:
                rounds[at].append((proxy.cpu_s() - before_s) / load.responses * 1e6)
    to_short, to_same = (
        median(ours / theirs for ours, theirs in zip(rounds[2], each, strict=True))
        for each in rounds[:2]
    )
    short_us, same_us, cached_us = (f"{median(each):.1f} µs" for each in rounds)
    verdict = Verdict(f"under {MOST_COST:.2f}", to_same < MOST_COST)
    return [
        ["CPU time with a header key, and no token sent", short_us, ""],
        [f"With a header key, and {len(token)} bytes of token passed on", same_us, ""],
        ["With a claim of that token, cached", cached_us, ""],
        ["Its ratio to the first", f"{to_short:.2f}", ""],
        ["Its ratio to the second", f"{to_same:.2f}", verdict],
    ]


def _latencies(proxy: Server, issuer: _Issuer, plan: Plan) -> Iterator[Row]:
    # Each has its own wrong signature, of the right length.
    good = issuer.token()
    start = good.rindex(".") + 1
    junk = f"Authorization: Bearer {good[:start]}AA%010d{good[start + 12 :]}"
    requests = Requests("/private", variants=10**9, headers=(junk,))
    seconds = plan.rounds * plan.seconds
    fresh = [issuer.token(number + 1) for number in range(seconds * REQUESTS_PER_S + 1)]
    yield _row("A bystander alone", _behave(proxy.port, [good], seconds))
    for name, tokens in ("a cached token", [good]), ("a new token each time", fresh):
        with ThreadPoolExecutor(1) as thread:
            duration_s = seconds + 2 * MARGIN_S
            flooding = thread.submit(flood, proxy.port, requests, plan.cores.load, duration_s)
            time.sleep(MARGIN_S)
            latencies_ms = _behave(proxy.port, tokens, seconds)
            load = flooding.result()
        require(load.error_responses == load.responses, "junk was admitted")
        rate = f"{load.responses / load.duration_s:,.0f}"
        yield _row(f"With {name}, among {rate} junk tokens a second", latencies_ms)


def _row(name: str, latencies_ms: list[float]) -> Row:
    middle, p99, worst = (f"{percentile(latencies_ms, each):.1f} ms" for each in (50, 99, 100))
    return [name, f"median {middle}, p99 {p99}, worst {worst}", ""]


def _behave(port: int, tokens: list[str], seconds: int) -> list[float]:
    """One request at a time, and at least one. Each must be admitted on its token."""
    latencies_ms: list[float] = []
    end_s = time.monotonic() + seconds
    with closing(HTTPConnection(HOST, port, TIMEOUT_S, source_address=(ADDRESS, 0))) as connection:
        while (sent_s := time.monotonic()) < end_s or not latencies_ms:
            token = tokens[len(latencies_ms) % len(tokens)]
            connection.request("GET", "/private", headers={"Authorization": f"Bearer {token}"})
            response = connection.getresponse()
            response.read()
            latencies_ms.append((time.monotonic() - sent_s) * 1000)
            require(response.status == HTTPStatus.OK, f"the bystander got {response.status}")
            time.sleep(max(0, sent_s + 1 / REQUESTS_PER_S - time.monotonic()))
    return latencies_ms
