"""The latency of a client that keeps to its limit, while another address floods the proxy."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from http import HTTPStatus
from http.client import HTTPConnection

from benchmarks import backend, require
from benchmarks.load import TIMEOUT_S, Requests, flood
from benchmarks.peers import Peer, dripgate, nginx, running
from benchmarks.plan import Plan
from benchmarks.processes import HOST
from benchmarks.report import Row, Table, Verdict, percentile
from benchmarks.setups import CONNECTIONS, Setup, Zone

TARGET_P99_RATIO = 1.5  # to nginx's

ZONE = Zone(200, "s", burst=20)
ADDRESS = "127.0.0.2"
REQUESTS_PER_S = 100
FLOODS = {"plain": Requests(), "pipelined": Requests(pipelined=100)}
MARGIN_S = 1  # the flood starts this much earlier than the client, and lasts as much longer


@dataclass
class _Tally:
    """All of one proxy's rounds together, since a single round is too short for a p99."""

    latencies_ms: list[float] = field(default_factory=list)
    refused: int = 0
    flood_responses: int = 0
    flood_s: float = 0


def measure(plan: Plan) -> Table:
    rows: list[Row] = []
    for name, requests in FLOODS.items():
        tallies = _take_turns(requests, plan)
        rows += [
            [
                name,
                peer.NAME,
                *_figures(tally),
                _verdict(tally, tallies.get(nginx)) if peer is dripgate else "",
            ]
            for peer, tally in tallies.items()
        ]
    return Table(
        f"`flood`: a well-behaved client while another floods from {CONNECTIONS} connections.",
        ["flood", "proxy", "flood's requests/s", "refused", "median", "p99", "worst", "target"],
        rows,
    )


def _take_turns(requests: Requests, plan: Plan) -> dict[Peer, _Tally]:
    peers = plan.among(dripgate, nginx)
    tallies = {peer: _Tally() for peer in peers}
    with ExitStack() as stack:
        origin = stack.enter_context(backend.running(plan.cores.load))
        ports = {}
        for peer in peers:
            proxy, _ = stack.enter_context(
                running(peer, Setup(ZONE), plan.cores.proxy, origin.port)
            )
            ports[peer] = proxy.port
        for number in range(plan.rounds):
            # The order turns round, so that a drift in the machine's speed favours nobody.
            for peer in reversed(peers) if number % 2 else peers:
                _run_round(peer, ports[peer], requests, plan, tallies[peer])
    return tallies


def _run_round(peer: Peer, port: int, requests: Requests, plan: Plan, tally: _Tally) -> None:
    with ThreadPoolExecutor(1) as thread:
        flooding = thread.submit(
            flood, port, requests, plan.cores.load, plan.seconds + 2 * MARGIN_S
        )
        time.sleep(MARGIN_S)
        latencies_ms, refused = _behave(port, plan.seconds)
        load = flooding.result()

    passed = load.responses - load.error_responses
    due = ZONE.requests * (load.duration_s + MARGIN_S) + ZONE.burst
    require(passed <= due < load.error_responses, f"{peer.NAME} passed {passed} of the flood")
    tally.latencies_ms += latencies_ms
    tally.refused += refused
    tally.flood_responses += load.responses
    tally.flood_s += load.duration_s


def _figures(tally: _Tally) -> Row:
    return [
        f"{tally.flood_responses / tally.flood_s:,.0f}",
        f"{tally.refused} of {len(tally.latencies_ms):,}",
        *(f"{percentile(tally.latencies_ms, each):.1f} ms" for each in (50, 99, 100)),
    ]


def _verdict(ours: _Tally, of_nginx: _Tally | None) -> Verdict:
    if of_nginx is None:
        return Verdict("none refused", not ours.refused)
    ratio = percentile(ours.latencies_ms, 99) / percentile(of_nginx.latencies_ms, 99)
    return Verdict(
        f"none refused, p99 at most {TARGET_P99_RATIO} times nginx's (it is {ratio:.2f})",
        not ours.refused and ratio <= TARGET_P99_RATIO,
    )


def _behave(port: int, seconds: int) -> tuple[list[float], int]:
    """One request at a time, on one connection. Returns the latencies, and a count of refusals."""
    latencies_ms, refused = [], 0
    end_s = time.monotonic() + seconds
    with closing(HTTPConnection(HOST, port, TIMEOUT_S, source_address=(ADDRESS, 0))) as connection:
        while (sent_s := time.monotonic()) < end_s:
            connection.request("GET", "/")
            response = connection.getresponse()
            body = response.read()
            latencies_ms.append((time.monotonic() - sent_s) * 1000)
            if response.status == HTTPStatus.TOO_MANY_REQUESTS:
                refused += 1
            else:
                require(body == backend.SMALL_BODY.encode(), f"the client got {response.status}")
            time.sleep(max(0, sent_s + 1 / REQUESTS_PER_S - time.monotonic()))
    return latencies_ms, refused
