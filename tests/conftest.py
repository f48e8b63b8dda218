import asyncio
import os
import secrets
import subprocess
from contextlib import AsyncExitStack, ExitStack

import pytest
import uvloop
from hypothesis import settings

from scripts import past_commit
from tests.support.clock import FakeClock
from tests.support.holding import HoldingBackend
from tests.support.issuer import Issuer
from tests.support.limiter import LocalLimiter
from tests.support.proxies import complete, proxy_command, proxy_in_process
from tests.support.redis import Server, put_lua_on
from tests.support.wire import Backend

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# Otherwise pytest-asyncio makes a default loop, which a command's `asyncio.run` drops unclosed.
asyncio.set_event_loop(None)


def pytest_addoption(parser):
    parser.addoption("--against", metavar="COMMIT", help="run that commit's `dripgate` command")
    parser.addoption("--lowest", action="store_true", help="expect the lowest allowed libraries")


def pytest_asyncio_loop_factories(config, item):
    return {"uvloop": uvloop.new_event_loop}


@pytest.fixture(scope="session", autouse=True)
def command_under_test(request, tmp_path_factory):
    if commit := request.config.getoption("against"):
        os.environ.update(past_commit.extract(commit, tmp_path_factory.mktemp("against")))


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
async def backend():
    backend = await Backend().start()
    yield backend
    await backend.stop()


@pytest.fixture
async def holding():
    backend = await HoldingBackend().start()
    yield backend
    await backend.stop()


@pytest.fixture
async def issuer():
    issuer = await Issuer().start()
    yield issuer
    await issuer.stop()


@pytest.fixture
async def serve(backend, clock, caplog):
    """Starts a proxy in this process from YAML."""
    async with AsyncExitStack() as stack:
        yield lambda yaml="", clock=clock: stack.enter_async_context(
            proxy_in_process(complete(yaml, backend.url), clock)
        )
    logged = [*caplog.get_records("call"), *caplog.records]
    assert not [
        record for record in logged if "internal error" in record.getMessage() or record.exc_info
    ]


@pytest.fixture
async def launch(backend, tmp_path):
    """Starts `dripgate run` from YAML."""
    async with AsyncExitStack() as stack:

        def start(yaml="", *flags):
            path = tmp_path / "dripgate.yaml"
            path.write_text(complete(yaml, backend.url))
            return stack.enter_async_context(proxy_command("run", "-c", path, *flags))

        yield start


@pytest.fixture
def limiter(tmp_path_factory):
    """Makes a limiter from YAML."""
    made = []

    def make(yaml):
        made.append(LocalLimiter(yaml, tmp_path_factory.mktemp("zones")))
        return made[-1]

    yield make
    for each in made:
        each.close()


@pytest.fixture(scope="session")
def redis(tmp_path_factory):
    """A server for the tests that do it no harm. Each keeps to its own `prefix`."""
    with Server(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture
def prefix():
    return f"test-{secrets.token_hex(4)}"


@pytest.fixture
def lua_clock(clock, monkeypatch):
    """`clock`, which now rules in Redis too."""
    put_lua_on(clock, monkeypatch)
    return clock


@pytest.fixture
def own_redis(tmp_path_factory):
    """Starts a server that the test may harm."""
    with ExitStack() as stack:
        yield lambda *settings, **options: stack.enter_context(
            Server(tmp_path_factory.mktemp("redis"), *settings, **options)
        )


@pytest.fixture
def unshare():
    """Gives the `unshare` command with these options, if this machine permits it."""

    def command(*options):
        words = ["unshare", "--map-root-user", *options]
        try:
            subprocess.run([*words, "true"], check=True, capture_output=True)
        except (OSError, subprocess.CalledProcessError):
            pytest.skip(f"needs `{' '.join(words)}`, which is missing or not permitted here")
        return words

    return command
