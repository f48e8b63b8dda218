"""The time that a worker's bodies share."""

import pytest

from dripgate.engine import body_variables
from tests.support.wire import request, until

SETTINGS = """
zones:
  address: {key: $remote_addr, rate: 1r/h, burst: 1, nodelay: true}
  account: {key: $body_user, rate: 1r/h}
limits: [address, account]
"""
GREEDY, OTHER = "127.0.0.2", "127.0.0.3"
PARSE_MS = 50
# It holds one block of the worker's budget.
MALFORMED = b'{"slow": '.ljust(10_000)


@pytest.fixture(autouse=True)
def slow_bodies(monkeypatch, clock):
    """A body takes `PARSE_MS` of the clock if it says so."""
    parse = body_variables.Body

    def parse_slowly(data, *headers):
        clock.elapsed_ms += PARSE_MS * (b"slow" in data)
        return parse(data, *headers)

    monkeypatch.setattr(body_variables, "Body", parse_slowly)


def post(body):
    return request(method="POST", body=body)


async def waiting(proxy, body):
    held = proxy.worker.state.body_blocks
    before = len(held)
    wire = await proxy.connect(post(body), GREEDY)
    await until(lambda: len(held) > before)
    return wire


def pauses_ms(clock):
    return [due_ms - clock.elapsed_ms for due_ms in clock.sleepers.values()]


@pytest.mark.parametrize(
    ("body", "status"),
    [(MALFORMED, 400), (b"user=ann&slow=".ljust(10_000), 429)],
    ids=["400", "429"],
)
async def test_slow_bodies_wait_one_by_one_and_others_pass(serve, clock, body, status):
    proxy = await serve(SETTINGS)
    assert (await proxy.ask(post(b"user=ann"), OTHER)).status == 200
    assert (await proxy.ask(post(body), GREEDY)).status == status
    wires = [await waiting(proxy, body) for _ in range(2)]
    assert (await proxy.ask(post(b"user=bob"), OTHER)).status == 200
    for left, wire in zip((1, 0), wires, strict=True):
        assert pauses_ms(clock) == [2 * PARSE_MS]
        clock.advance(2 * PARSE_MS)
        assert (await wire.read_message()).status == status
        assert len(proxy.worker.state.body_blocks) == left
    # It is still paused, but these have no body. None of its refused requests was charged.
    assert await proxy.statuses(3, source=GREEDY) == [200, 200, 429]


async def test_a_pause_is_longer_when_more_addresses_have_one(serve, clock):
    proxy = await serve(SETTINGS)
    for source in (GREEDY, OTHER):
        assert (await proxy.ask(post(MALFORMED), source)).status == 400
    assert pauses_ms(clock) == [PARSE_MS, 4 * PARSE_MS]


async def test_a_body_whose_client_has_left_is_not_parsed(serve, backend, clock):
    proxy = await serve(SETTINGS)
    state, body = proxy.worker.state, b"user=ann&x=".ljust(10_000, b"x")
    assert (await proxy.ask(post(MALFORMED), GREEDY)).status == 400
    leaving, staying = await waiting(proxy, MALFORMED), await waiting(proxy, body)
    leaving.close()
    await until(lambda: state.counters.requests["/", 499])
    clock.advance(2 * PARSE_MS)
    assert (await staying.read_message()).status == 200
    assert [each.body for each in backend.requests] == [body]
    assert (clock.sleepers, len(state.body_blocks)) == ({}, 0)
