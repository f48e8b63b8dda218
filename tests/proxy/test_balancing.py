"""Several servers: who gets a request, the breaker, and health checks."""

import asyncio
import logging
import socket
import sys
from collections import Counter
from contextlib import AsyncExitStack

import pytest

from dripgate.config import parse_config
from dripgate.config.upstreams import Breaker
from dripgate.upstream.breaker import CircuitBreaker
from tests.support.programs import running
from tests.support.proxies import complete
from tests.support.wire import PATIENCE_S, request, until


def page(body, status=200):
    return b"HTTP/1.1 %d X\r\nContent-Length: %d\r\n\r\n%b" % (status, len(body), body)


class Named:
    """Answers with its name, but never to /hang and with a close to /drop.

    It is on a Unix socket, since a port that is given up could be taken by anybody.
    """

    def __init__(self, name, folder, backend):
        self.name, self.path, self._backend = name, folder / name, backend
        self.url = f"unix:{self.path}"
        self.health, self.requests = 200, []

    async def start(self):
        self._server = await asyncio.start_unix_server(self._backend._serve, self.path)

    def stop(self):
        self._server.close()
        for wire in self._backend.wires:
            if wire.writer.get_extra_info("sockname") == str(self.path):
                wire.close()

    async def answer(self, wire):
        while True:
            self.requests.append(asked := await wire.read_message())
            target = asked.first_line.split()[1]
            if target == b"/drop":
                return
            if target != b"/hang":
                wire.send(page(self.name.encode(), self.health if target == b"/health" else 200))


@pytest.fixture
async def servers(backend, tmp_path_factory):
    folder = tmp_path_factory.mktemp("s")
    both = {str(folder / name): Named(name, folder, backend) for name in "ab"}
    backend.script = lambda wire: both[wire.writer.get_extra_info("sockname")].answer(wire)
    for server in both.values():
        await server.start()
    yield list(both.values())
    for server in both.values():
        server.stop()


def upstream(servers, more="", weights=(1, 1)):
    pairs = zip(servers, weights, strict=False)
    listed = [f"{{url: '{each.url}', weight: {weight}}}" for each, weight in pairs]
    return (
        f"upstreams: {{app: {{servers: [{', '.join(listed)}], {more}}}}}\n"
        "routes: [{upstream: app}]\n"
    )


async def names(proxy, count):
    return "".join([(await proxy.get()).body.decode() for _ in range(count)])


def up(proxy):
    (balancer,) = proxy.worker.state.balancers.values()
    return [target.is_up for target in balancer.targets]


async def hang(proxy, servers):
    """Leaves a request waiting on whichever server gets it."""
    before = sum(len(server.requests) for server in servers)
    wire = await proxy.connect(request("/hang"))
    await until(lambda: sum(len(server.requests) for server in servers) > before)
    return wire


async def test_servers_take_turns_by_weight_on_kept_connections(serve, servers, backend):
    proxy = await serve(upstream(servers, weights=(2, 1)))
    assert await names(proxy, 6) == "abaaba"
    assert len(backend.wires) == 2


async def test_least_connections_avoids_a_busy_server_until_it_is_free(serve, servers):
    proxy = await serve(upstream(servers, "balance: least_connections"))
    waiting = await hang(proxy, servers)
    assert await names(proxy, 4) == "bbbb"
    waiting.close()
    await until(lambda: not proxy.server.connections)
    assert sorted(await names(proxy, 4)) == list("aabb")


async def test_least_connections_follows_the_weights(serve, servers):
    proxy = await serve(upstream(servers, "balance: least_connections", weights=(3, 1)))
    for _ in range(8):
        await hang(proxy, servers)
    assert [len(server.requests) for server in servers] == [6, 2]


@pytest.mark.parametrize("size", [10, 500_000])
async def test_a_failed_connect_moves_on_with_the_body_and_is_charged_once(serve, servers, size):
    servers[0].stop()
    limit = "zones: {z: {key: all, algorithm: fixed_window, limit: 3, window: 1h}}\nlimits: z"
    proxy = await serve(upstream(servers) + limit)
    assert await proxy.statuses(3, method="POST", body=bytes(size)) == [200] * 3
    assert await proxy.statuses(1) == [429]
    assert [each.body for each in servers[1].requests] == [bytes(size)] * 3


async def test_a_post_that_a_server_has_seen_goes_to_no_other(serve, servers):
    proxy = await serve(upstream(servers))
    assert await proxy.statuses(1, "/drop", method="POST", body=b"x") == [502]
    assert [len(server.requests) for server in servers] == [1, 0]


async def test_a_post_takes_no_connection_whose_close_has_already_arrived(serve, servers, backend):
    proxy = await serve(upstream(servers[:1]))
    assert await proxy.statuses(2, method="POST") == [200, 200]
    (wire,), (balancer,) = backend.wires, proxy.worker.state.balancers.values()
    with wire.writer.get_extra_info("socket").dup() as connection:
        connection.shutdown(socket.SHUT_WR)
    assert balancer.targets[0].pool.reuse(can_resend=False) is None


async def test_with_every_server_down_the_answer_is_503_until_the_next_probe(serve, servers, clock):
    for server in servers:
        server.stop()
    proxy = await serve(upstream(servers, "breaker: {failures: 2, open_for: 30s}"))
    assert await proxy.statuses(3) == [502, 502, 503]
    clock.advance(29_000)
    assert (await proxy.get()).header("retry-after") == "1"
    clock.advance(1000)
    assert await proxy.statuses(1) == [502]
    await servers[1].start()
    refusal = await proxy.get()
    assert (refusal.status, refusal.header("retry-after")) == (503, "30")
    clock.advance(30_000)
    assert await names(proxy, 3) == "bbb"


async def test_dead_servers_get_four_probes_a_second_and_all_return_at_once(serve, servers, clock):
    for server in servers:
        server.stop()
    proxy = await serve(upstream(servers))
    assert await proxy.statuses(6) == [502] * 5 + [503]
    for _ in range(3):
        clock.advance(249)
        assert (await proxy.get()).header("retry-after") == "1"
        clock.advance(1)
        assert await proxy.statuses(2) == [502, 503]
    for server in servers:
        await server.start()
    clock.advance(250)
    assert sorted(await names(proxy, 4)) == list("aabb")


async def test_a_server_that_returns_but_hangs_gets_no_quick_probes(serve, servers, clock):
    servers[0].stop()
    proxy = await serve(upstream(servers, "breaker: {failures: 1}", weights=(1000, 1)))
    assert await names(proxy, 1) == "b"
    await servers[0].start()
    clock.advance(250)
    await hang(proxy, servers[:1])
    clock.advance(9999)
    assert await names(proxy, 2) == "bb"


async def test_a_server_that_is_out_stands_in_when_the_last_one_dies(serve, servers, clock):
    proxy = await serve(upstream(servers, "breaker: {failures: 1}", weights=(1000, 1)))
    assert await proxy.statuses(1, "/drop", method="POST") == [502]
    clock.advance(250)
    assert await names(proxy, 2) == "bb"
    servers[1].stop()
    assert await names(proxy, 2) == "aa"


def test_probes_that_time_out_late_do_not_put_off_the_last_resort():
    breaker = CircuitBreaker(Breaker.model_construct(failures=1))
    breaker.on_failure(1000, False)
    breaker.on_probe(1250)
    breaker.on_failure(1499, False)
    assert (breaker.last_resort_at_ms, breaker.open_until_ms) == (1500, 11_499)


async def test_only_failures_in_a_row_open_the_breaker(serve, servers):
    proxy = await serve(upstream(servers[:1]))
    for _ in range(2):
        servers[0].stop()
        await until(lambda: not proxy.connections)
        assert await proxy.statuses(4) == [502] * 4
        await servers[0].start()
        assert await proxy.statuses(1) == [200]


async def test_the_breaker_can_be_turned_off(serve, servers):
    servers[0].stop()
    proxy = await serve(upstream(servers[:1], "breaker: off"))
    assert await proxy.statuses(10) == [502] * 10
    await servers[0].start()
    assert await proxy.statuses(1) == [200]


async def test_a_server_that_timed_out_gets_one_probe_at_a_time(serve, servers, clock):
    proxy = await serve(upstream(servers, "breaker: {failures: 1}", weights=(1000, 1)))
    waiting = await hang(proxy, servers)
    proxy.age(60_000)
    assert (await waiting.read_message()).status == 504
    assert await names(proxy, 3) == "bbb"
    clock.advance(10_000)
    await hang(proxy, servers[:1])
    assert await names(proxy, 3) == "bbb"
    clock.advance(10_000)
    assert await names(proxy, 3) == "aaa"


@pytest.mark.parametrize("count", [1, 2])
async def test_no_client_can_open_every_breaker_with_requests_that_fail(serve, servers, count):
    proxy = await serve(upstream(servers[:count]))
    assert await proxy.statuses(20, "/drop") == [502] * 20
    waiting = [await hang(proxy, servers) for _ in range(10)]
    proxy.age(60_000)
    assert {(await wire.read_message()).status for wire in waiting} == {504}
    assert await proxy.statuses(1) == [200]


async def test_no_client_can_prolong_an_outage_by_taking_the_probe(serve, servers, clock):
    servers[0].stop()
    proxy = await serve(upstream(servers[:1], "breaker: {failures: 1}"))
    assert await proxy.statuses(2) == [502, 503]
    await servers[0].start()
    clock.advance(10_000)
    await hang(proxy, servers)
    assert await proxy.statuses(1) == [200]


async def test_a_servers_own_errors_do_not_open_the_breaker(serve, servers):
    servers[0].health = 500
    proxy = await serve(upstream(servers, "breaker: {failures: 1}"))
    assert await proxy.statuses(4, "/health") == [500, 200] * 2


async def test_an_open_breaker_outlasts_a_reload(serve, servers):
    servers[0].stop()
    yaml = complete(upstream(servers[:1], "breaker: {failures: 1}"), "")
    proxy = await serve(yaml)
    assert await proxy.statuses(1) == [502]
    await proxy.load(parse_config(yaml))
    assert await proxy.statuses(1) == [503]


async def test_health_checks_take_servers_out_and_bring_them_back(serve, servers, caplog):
    caplog.set_level(logging.INFO)
    a, b = servers
    a.health = 500
    proxy = await serve(upstream(servers, "health: {path: /health, every: 100ms}"))
    await until(lambda: up(proxy) == [False, True])
    assert len(a.requests) >= 2
    assert await names(proxy, 4) == "bbbb"
    assert f"{a.url} fails its health check: it answers 500" in caplog.text

    b.stop()
    await until(lambda: up(proxy) == [False, False])
    refusal = await proxy.get()
    assert (refusal.status, refusal.header("retry-after")) == (503, "1")

    a.health = 200
    await until(lambda: up(proxy) == [True, False])
    assert await names(proxy, 2) == "aa"
    assert f"{a.url} passes its health check again" in caplog.text


async def test_a_health_check_that_gets_no_answer_fails(serve, servers):
    proxy = await serve(upstream(servers[:1], "health: {path: /hang, every: 10ms}"))
    await until(lambda: proxy.age(100) or up(proxy) == [False])


# Takes a port, and a name to answer with.
REAL_BACKEND = """
import asyncio, socket, sys

HEAD = b"HTTP/1.1 200 OK\\r\\nContent-Length: 1\\r\\n\\r\\n"

async def answer(reader, writer):
    try:
        while await reader.readuntil(b"\\r\\n\\r\\n"):
            await asyncio.sleep(0.005)
            writer.write(HEAD + sys.argv[2].encode())
    except (asyncio.IncompleteReadError, ConnectionError):
        writer.close()

async def main():
    bound = socket.socket()
    bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    bound.bind(("127.0.0.1", int(sys.argv[1])))
    await (await asyncio.start_server(answer, sock=bound)).start_serving()
    print("ready", flush=True)
    await asyncio.sleep(60)

asyncio.run(main())
"""
CLIENTS = 16


async def test_killing_one_of_two_backends_under_load_fails_only_what_was_on_it(launch):
    async def start(name):
        command = sys.executable, "-c", REAL_BACKEND, ports[name], name
        process = await stack.enter_async_context(running(*command, stdout=-1))
        assert await asyncio.wait_for(process.stdout.readline(), PATIENCE_S) == b"ready\n"
        return process

    async def load(method):
        wire = await proxy.connect()
        while is_loading:
            began_after_death = has_died
            wire.send(request(method=method))
            answer = await wire.read_message()
            served[answer.body] += 1
            if answer.status != 200:
                failures.append((method, answer.status, began_after_death))

    async def serves_more(name):
        goal = served[name] + 100
        await until(lambda: served[name] >= goal)

    served, failures, is_loading, has_died, ports = Counter(), [], True, False, {}
    async with AsyncExitStack() as stack:
        for name in "ab":
            # Bound but not listening, which keeps the port for its backend.
            held = stack.enter_context(socket.socket())
            held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            held.bind(("127.0.0.1", 0))
            ports[name] = held.getsockname()[1]
        victim, _ = await start("a"), await start("b")
        proxy = await launch(f"""
            workers: 2
            upstreams:
              app:
                servers: [127.0.0.1:{ports["a"]}, 127.0.0.1:{ports["b"]}]
                breaker: {{open_for: 200ms}}
            routes: [{{upstream: app}}]
        """)
        clients = asyncio.gather(*map(load, ["GET", "POST"] * (CLIENTS // 2)))
        await serves_more(b"a")
        victim.kill()
        await victim.wait()
        has_died = True
        await serves_more(b"b")
        await start("a")
        await serves_more(b"a")
        is_loading = False
        await clients
    # A GET is sent again. A POST may have been acted on.
    assert set(failures) <= {("POST", 502, False)}
