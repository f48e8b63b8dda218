"""Slow clients in front of a real gunicorn, which has as many sync workers as there are of them."""

import asyncio
import os
import signal
import socket
import subprocess

import pytest

from benchmarks.overload import wsgi
from benchmarks.overload.slow_clients import narrow_socket
from tests.support.holding import in_flight, queued, wait_in_queue
from tests.support.wire import Wire, request, until


@pytest.fixture(scope="module")
def gunicorn_url():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = wsgi.gunicorn_command(f"fd://{listener.fileno()}")
        with subprocess.Popen(command, pass_fds=[listener.fileno()], process_group=0) as process:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
            os.killpg(process.pid, signal.SIGKILL)


class Uploader:
    """Stops halfway through its body."""

    async def start(self, proxy, wire):
        before = proxy.server.gateway.in_flight
        wire.send(request("/", {"Content-Length": 8}, "POST") + b"half")
        await until(lambda: proxy.server.gateway.in_flight > before)

    async def finish(self, wire):
        wire.send(b"more")
        assert (await wire.read_message()).body == b"8"


class Reader:
    """Stops after the head of a large page."""

    async def start(self, proxy, wire):
        wire.send(request(wsgi.LARGE_PATH))
        assert (await wire.read_head()).status == 200

    async def finish(self, wire):
        assert await wire.read_exactly(wsgi.LARGE_BYTES) == bytes(wsgi.LARGE_BYTES)


@pytest.fixture(params=[Uploader, Reader])
async def stalled(request, serve, gunicorn_url):
    """Gives a proxy with a stalled client for each of gunicorn's workers, and their way to end."""
    client, wires = request.param(), []

    async def start(settings):
        proxy = await serve(queued(gunicorn_url, settings, limit=wsgi.WORKERS))
        for _ in range(wsgi.WORKERS):
            connection = narrow_socket("127.0.0.1")
            await asyncio.get_running_loop().sock_connect(connection, ("127.0.0.1", proxy.port))
            wires.append(Wire(*await asyncio.open_connection(sock=connection, limit=1024)))
            await client.start(proxy, wires[-1])
        return proxy, finish

    async def finish():
        for wire in wires:
            await client.finish(wire)

    yield start
    for wire in wires:
        wire.close()


async def test_with_a_buffer_a_bystander_is_served_meanwhile(stalled):
    proxy, finish = await stalled("buffer: 1m")
    assert await proxy.statuses(2 * wsgi.WORKERS) == [200] * 2 * wsgi.WORKERS
    await finish()


async def test_without_one_it_waits_for_them(stalled):
    proxy, finish = await stalled("")
    await until(lambda: in_flight(proxy) == wsgi.WORKERS)
    bystander = await wait_in_queue(proxy, "/")
    await finish()
    assert (await bystander.read_message()).status == 200
