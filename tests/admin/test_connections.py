"""How many connections the admin port keeps and for how long, on a fake clock."""

import asyncio
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import pytest

from dripgate.admin import connections
from dripgate.admin.connections import HEAD_TIMEOUT_MS, IDLE_TIMEOUT_MS
from dripgate.config import parse_config
from dripgate.runtime.admin_port import AdminListener
from dripgate.telemetry.totals import Totals
from tests.support.wire import Caller, request, status_on, until

LOCALHOST = {"Host": "localhost"}


@pytest.fixture
async def admin(clock):
    """An admin port whose reloads last until `may_reload` is set."""
    config, may_reload, reloads = parse_config("admin: 127.0.0.1:0"), asyncio.Event(), []

    async def reload():
        reloads.append(1)
        await may_reload.wait()

    workers = SimpleNamespace(trouble=None)
    listener = AdminListener(
        SimpleNamespace(
            config=config, clock=clock, totals=Totals(), workers=workers, path=None, reload=reload
        )
    )
    bound = listener.prepare(config.admin, ExitStack())
    await listener.switch_to(bound)
    caller = Caller(next(iter(bound.values())).getsockname()[1])

    async def begin_reload():
        before = len(reloads)
        wire = await caller.connect(request("/reload", LOCALHOST, "POST"))
        await until(lambda: len(reloads) > before)
        return wire

    caller.may_reload, caller.begin_reload = may_reload, begin_reload
    yield caller
    may_reload.set()
    caller.hang_up()
    await listener.close()


async def is_cut_off(wire):
    with suppress(ConnectionError):
        await wire.read_to_end()
    return True


@pytest.mark.parametrize(
    ("sent", "timeout_ms"),
    [
        (b"", HEAD_TIMEOUT_MS),
        (b"GET /healthz HTTP/1.1\r\nHo", HEAD_TIMEOUT_MS),
        (request("/healthz"), IDLE_TIMEOUT_MS),
        (request("/healthz") + b"GET /hea", IDLE_TIMEOUT_MS),
        (request("/healthz", {"Content-Length": 99}) + b"a part", IDLE_TIMEOUT_MS),
    ],
    ids=["silent", "slow head", "idle", "slow second head", "slow body"],
)
async def test_a_slow_peer_is_cut_off_on_time(admin, clock, sent, timeout_ms):
    wire = await admin.connect(sent)
    await until(lambda: list(clock.sleepers.values()) == [timeout_ms])
    clock.advance(timeout_ms)
    assert await is_cut_off(wire)


async def test_a_peer_that_reads_no_answer_is_cut_off(admin, clock):
    wire = await admin.connect()
    wire.writer.transport.pause_reading()
    wire.send(request("/", LOCALHOST) * 2000)
    await until(lambda: clock.sleepers)
    # While answers still go out, each one starts a new timer.
    await until(lambda: clock.advance(IDLE_TIMEOUT_MS) or not clock.sleepers)
    wire.writer.transport.resume_reading()
    with suppress(ConnectionError):
        assert (await wire.read_to_end()).count(b"HTTP/1.1 200") < 2000


async def test_a_request_that_is_being_worked_on_has_no_timeout(admin, clock):
    wire = await admin.begin_reload()
    clock.advance(10 * IDLE_TIMEOUT_MS)
    admin.may_reload.set()
    assert (await wire.read_message()).status == 200


async def test_when_full_the_largest_holder_gives_way_idle_first(admin, monkeypatch):
    monkeypatch.setattr(connections, "MAX_CONNECTIONS", 4)
    other = await admin.connect(source="127.0.0.2")
    busy = [await admin.begin_reload() for _ in range(2)]
    idle = await admin.connect()
    busy.append(await admin.begin_reload())
    assert await is_cut_off(idle)

    assert (await admin.get("/healthz", source="127.0.0.3")).status == 200
    assert await is_cut_off(busy[0])
    admin.may_reload.set()
    assert [(await wire.read_message()).status for wire in busy[1:]] == [200, 200]
    assert await status_on(other, "/healthz") == 200
