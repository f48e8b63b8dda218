"""nginx's recorded decisions, replayed over sockets against the running proxy."""

import asyncio
import json

import pytest

from tests.support.clock import FakeClock
from tests.support.vectors import NGINX_CASES, config_of, zone_and_excess
from tests.support.wire import request


class ImpatientClock(FakeClock):
    """Notes how long a request is to be held, and lets it go at once."""

    slept_ms = 0

    def call_later(self, delay_ms, callback):
        self.slept_ms = delay_ms
        return asyncio.get_running_loop().call_soon(callback)


def test_every_recorded_decision_is_replayed():
    assert sum(len(case["requests"]) for case in NGINX_CASES) == 6000


@pytest.mark.parametrize("number", range(len(NGINX_CASES)))
async def test_decisions_match_nginx(serve, tmp_path, number):
    clock, log, requests = (
        ImpatientClock(),
        tmp_path / "access.log",
        NGINX_CASES[number]["requests"],
    )
    proxy = await serve(f"{config_of(NGINX_CASES[number])}access_log: {log}\n", clock)
    wire = await proxy.connect()
    for at_ms, target, outcome, delay_ms, _, _ in requests:
        clock.elapsed_ms, clock.slept_ms = at_ms, 0
        wire.send(request(target))
        status = (await wire.read_message()).status
        assert (status, clock.slept_ms) == (429 if outcome == "REJECTED" else 200, delay_ms)

    wire.close()
    await proxy.worker.stop()
    lines = map(json.loads, log.read_text().splitlines())
    assert [(line["limit_status"], line["zone"]) for line in lines] == [
        (outcome, zone) for _, _, outcome, _, zone, _ in requests
    ]


@pytest.mark.parametrize("number", range(len(NGINX_CASES)))
def test_the_excess_matches_nginx(limiter, number):
    zones = limiter(config_of(NGINX_CASES[number]))
    for at_ms, target, _, _, *expected in NGINX_CASES[number]["requests"]:
        assert list(zone_and_excess(zones.decide(at_ms, target).cause)) == expected
