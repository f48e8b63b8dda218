"""TLS towards clients and towards backends. It closes, ends and pushes back unlike plain TCP."""

import asyncio
import gc
import json
import os
import signal
import socket
import ssl
import threading

import pytest
import trustme
import websockets

from dripgate.config import parse_config
from dripgate.tls import client_context
from tests.support.certificates import ca_without_key_usage
from tests.support.programs import need, running
from tests.support.proxies import complete
from tests.support.wire import DATE, OK, PATIENCE_S, Wire, answering, flood, request, until

LONG_HEAD = b"HTTP/1.1 200 OK\r\n%bConnection: close\r\n\r\n" % DATE


class Authority:
    def __init__(self, folder):
        self.folder, self.path = folder, folder / "ca.pem"
        self.trust(trustme.CA())

    def trust(self, ca):
        self.ca = ca
        self.ca.cert_pem.write_to_path(self.path)
        self.client = ssl.create_default_context(cafile=self.path)

    def listener(self, name="127.0.0.1"):
        """Issues a certificate, and gives the YAML to listen with it."""
        issued, cert, key = self.ca.issue_cert(name), self.folder / "c.pem", self.folder / "k.pem"
        issued.cert_chain_pems[0].write_to_path(cert)
        issued.private_key_pem.write_to_path(key)
        return f"listen: [{{address: '127.0.0.1:0', tls: {{cert: {cert}, key: {key}}}}}]\n"

    def server(self, name="127.0.0.1"):
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self.ca.issue_cert(name).configure_cert(context)
        return context

    def upstream(self, port, more=""):
        return (
            f"upstreams: {{app: {{servers: 'https://127.0.0.1:{port}', "
            f"tls: {{ca: {self.path}, {more}}}}}}}\nroutes: [{{upstream: app}}]\n"
        )


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path)


@pytest.fixture
async def connect(authority):
    wires = []

    async def connect(proxy, data=b"", name="127.0.0.1"):
        streams = await asyncio.open_connection(
            "127.0.0.1", proxy.port, ssl=authority.client, server_hostname=name
        )
        wires.append(Wire(*streams))
        wires[-1].send(data)
        return wires[-1]

    yield connect
    for wire in wires:
        wire.close()


@pytest.fixture
async def secure_port(backend, authority):
    """Puts the backend on a TLS port too."""
    servers = []

    async def listen(name="127.0.0.1"):
        context = authority.server(name)
        servers.append(await asyncio.start_server(backend._serve, "127.0.0.1", 0, ssl=context))
        return servers[-1].sockets[0].getsockname()[1]

    yield listen
    for server in servers:
        server.close()


def shrink_send_buffers(proxy):
    """So that what a slow reader has not taken waits in the proxy, and not in the kernel."""
    for link in proxy.connections:
        link.live_socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)


@pytest.fixture
async def slow_client(serve, authority):
    """A proxy, and a blocking TLS connection to it, which reads nothing unless told to."""
    proxy = await serve(authority.listener())
    plain = socket.socket()
    plain.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16384)
    plain.settimeout(PATIENCE_S)
    plain.connect(("127.0.0.1", proxy.port))
    with await asyncio.to_thread(
        authority.client.wrap_socket, plain, server_hostname="127.0.0.1", suppress_ragged_eofs=False
    ) as client:
        await until(lambda: proxy.connections)
        shrink_send_buffers(proxy)
        yield proxy, client


def read_to_end(client):
    return b"".join(iter(lambda: client.recv(1 << 16), b""))


async def test_curl_gets_through_and_the_backend_learns_the_scheme(serve, backend, authority):
    proxy = await serve(authority.listener())
    url = f"https://127.0.0.1:{proxy.port}/"
    command = need("curl"), "-qsS", "--noproxy", "*", "--cacert", authority.path, "-d", "a=1"
    async with running(*command, "-w", "%{num_connects}", url, url, stdout=-1) as curl:
        assert await asyncio.wait_for(curl.stdout.read(), PATIENCE_S) == b"ok1ok0"
    assert [each.body for each in backend.requests] == [b"a=1"] * 2
    assert backend.requests[0].header("x-forwarded-proto") == "https"
    await until(lambda: not proxy.server.connections)


async def test_a_websocket_library_talks_through_tls_on_both_sides(serve, authority):
    async def echo(connection):
        async for message in connection:
            await connection.send(message)

    async with websockets.serve(echo, "127.0.0.1", 0, ssl=authority.server()) as server:
        port = server.sockets[0].getsockname()[1]
        proxy = await serve(authority.listener() + authority.upstream(port))
        url = f"wss://127.0.0.1:{proxy.port}/"
        async with websockets.connect(url, ssl=authority.client, proxy=None) as client:
            for message in ("text", os.urandom(900_000)):
                await client.send(message)
                assert await client.recv() == message
        assert client.close_code == 1000
        await until(lambda: not proxy.connections)


async def test_a_large_upload_passes_through_tls_on_both_sides(
    serve, backend, authority, connect, secure_port
):
    proxy = await serve(authority.listener() + authority.upstream(await secure_port()))
    body = os.urandom(8 << 20)
    wire = await connect(proxy, request(method="POST", body=body))
    assert (await wire.read_message()).status == 200
    assert backend.requests[0].body == body


async def test_a_drain_waits_for_a_slow_readers_last_byte(slow_client, backend):
    proxy, client = slow_client
    body = os.urandom(60_000)
    backend.script = answering(LONG_HEAD + body, close=True)
    client.sendall(b"GET / HTTP/1.0\r\n\r\n")
    (link,) = proxy.connections
    await until(link.transport.is_closing)
    draining = asyncio.create_task(proxy.server.drain())
    proxy.age(30_000)
    assert not (await asyncio.wait([draining], timeout=0.05))[0]
    assert await asyncio.to_thread(read_to_end, client) == LONG_HEAD + body
    await asyncio.wait_for(draining, PATIENCE_S)


async def test_a_slow_reader_holds_the_backend_back_and_gets_everything(slow_client, backend):
    proxy, client = slow_client
    sent = asyncio.Future()

    async def script(wire):
        await wire.read_head()
        wire.send(LONG_HEAD)
        sent.set_result(
            await flood(wire, lambda: any(link.congested for link in proxy.connections))
        )

    backend.script = script
    client.sendall(b"GET / HTTP/1.0\r\n\r\n")
    expected = LONG_HEAD + bytes(await asyncio.wait_for(sent, PATIENCE_S))
    assert await asyncio.to_thread(read_to_end, client) == expected


async def test_a_reader_that_never_takes_the_last_bytes_is_reset(slow_client, backend):
    proxy, client = slow_client
    backend.script = answering(LONG_HEAD + bytes(60_000), close=True)
    client.sendall(b"GET / HTTP/1.0\r\n\r\n")
    (link,) = proxy.connections
    await until(link.transport.is_closing)
    await until(lambda: proxy.age(60_000) or not proxy.connections)
    with pytest.raises((ConnectionResetError, ssl.SSLEOFError)):
        read_to_end(client)


async def test_an_idle_client_that_ignores_the_goodbye_does_not_hold_up_a_drain(slow_client):
    proxy, client = slow_client
    await asyncio.wait_for(proxy.server.drain(), PATIENCE_S)
    assert not proxy.connections
    assert read_to_end(client) == b""


async def test_a_cut_off_answer_ends_without_waiting_for_the_linger(slow_client, backend):
    proxy, client = slow_client
    (connection,) = proxy.connections
    # Out of the sweep's sight, so that no timeout can end it.
    proxy.connections.remove(connection)
    backend.script = answering(OK[:-1], close=True)
    client.sendall(request())
    assert await asyncio.to_thread(read_to_end, client) == OK[:-1]


async def test_a_client_that_is_still_uploading_gets_to_read_its_refusal(slow_client):
    proxy, client = slow_client
    upload = request(method="POST", body=bytes(4 << 20), target="/../")
    await asyncio.to_thread(client.sendall, upload)
    assert (await asyncio.to_thread(read_to_end, client)).startswith(b"HTTP/1.1 400 ")
    await until(lambda: proxy.age(2000) or not proxy.connections)


async def test_the_sweep_survives_a_socket_that_closed_beneath_tls(slow_client):
    proxy, _ = slow_client
    (link,) = proxy.connections
    link.set_paused(True)
    link.transport.abort()
    async with asyncio.timeout(PATIENCE_S):
        while link.is_open:
            link.age(100)
            link.set_reset_on_close(True)
            await asyncio.sleep(0)


async def test_a_silent_or_plain_client_is_closed_and_leaves_nothing(serve, authority, caplog):
    proxy = await serve(authority.listener() + "timeouts: {head: 200ms}")
    wires = [await proxy.connect(data) for data in (b"", b"\x16\x03\x01\x02\x00\x01", request())]
    for wire in wires:
        assert b"HTTP" not in await wire.read_to_end()
    await until(lambda: not proxy.server.connections)
    gc.collect()
    assert not proxy.connections
    proxy.worker.state.errors.flush()
    assert "127.0.0.1, HTTP_REQUEST" in caplog.text


async def test_handshakes_count_towards_max_connections_and_end_at_a_drain(serve, authority):
    proxy = await serve(authority.listener() + "max_connections: 1")
    first = await proxy.connect()
    await until(lambda: proxy.server.connections)
    assert await (await proxy.connect()).read_to_end() == b""
    assert not first.reader.at_eof()
    await proxy.server.drain()
    assert await first.read_to_end() == b""


async def test_a_stalled_handshake_gives_way_to_another_address(serve, authority, connect):
    proxy = await serve(authority.listener() + "max_connections: 2")
    stalled = [await proxy.connect(source="127.0.0.9") for _ in range(2)]
    await until(lambda: proxy.server.connections == 2)
    assert (await (await connect(proxy, request())).read_message()).status == 200
    assert await stalled[0].read_to_end() == b""


async def test_a_request_over_tls_gives_way_with_a_503(serve, backend, authority, connect):
    backend.script = answering()
    proxy = await serve(authority.listener() + "max_connections: 2")
    wires = [await connect(proxy, request()) for _ in range(2)]
    await until(lambda: len(backend.wires) == 2)
    await proxy.connect(source="127.0.0.9")
    assert (await wires[1].read_message()).status == 503
    await until(lambda: len(proxy.server.clients) == 1)


async def test_certificates_reload_and_a_bad_one_leaves_the_old_serving(launch, authority, connect):
    async def status_as(name):
        wire = await connect(proxy, request(), name)
        return (await wire.read_message()).status

    proxy = await launch(authority.listener("old.test"))
    kept = await connect(proxy, name="old.test")
    authority.listener("new.test")
    assert await proxy.reloaded()
    assert await status_as("new.test") == 200
    kept.send(request())
    assert (await kept.read_message()).status == 200

    (authority.folder / "c.pem").write_text("half a certificate")
    assert not await proxy.reloaded()
    await proxy.logs("are not a certificate and its key")
    assert await status_as("new.test") == 200

    # A worker that starts now does not depend on the disk either.
    os.kill(*proxy.workers, signal.SIGKILL)
    await proxy.logs("will be replaced")
    assert await status_as("new.test") == 200


@pytest.mark.parametrize(
    ("name", "tls", "fault"),
    [
        ("127.0.0.1", {"ca": "CA"}, None),
        ("127.0.0.1", {}, "unable to get local issuer certificate"),
        ("app.internal", {"ca": "CA"}, "IP address mismatch"),
        ("app.internal", {"ca": "CA", "server_name": "app.internal"}, None),
        ("app.internal", {"ca": "CA", "server_name": "db.internal"}, "Hostname mismatch"),
        ("app.internal", {"verify": False}, None),
    ],
)
async def test_a_backends_certificate_is_verified_unless_that_is_turned_off(
    serve, backend, authority, secure_port, caplog, name, tls, fault
):
    app = {"servers": f"https://127.0.0.1:{await secure_port(name)}", "tls": tls}
    upstreams = json.dumps({"app": app}).replace("CA", str(authority.path))
    proxy = await serve(f"upstreams: {upstreams}\nroutes: [{{upstream: app}}]")
    assert await proxy.statuses(2) == [502 if fault else 200] * 2
    proxy.worker.state.errors.flush()
    if fault:
        assert fault in caplog.text
        assert not backend.requests
    else:
        assert len(backend.wires) == 1


@pytest.mark.parametrize(("more", "status"), [("", 200), ("strict: true", 502)])
async def test_only_strict_refuses_a_ca_without_key_usage(
    serve, authority, secure_port, caplog, more, status
):
    authority.trust(ca_without_key_usage())
    proxy = await serve(authority.upstream(await secure_port(), more))
    assert await proxy.statuses(1) == [status]
    proxy.worker.state.errors.flush()
    assert ("key usage" in caplog.text) == (status == 502)


@pytest.mark.parametrize("more", ["", "strict: true"])
async def test_an_intermediate_ca_can_be_trusted_alone(serve, authority, secure_port, more):
    authority.trust(authority.ca.create_child_ca())
    proxy = await serve(authority.upstream(await secure_port(), more))
    assert await proxy.statuses(1) == [200]


@pytest.mark.parametrize("strict", [False, True])
def test_verification_does_not_follow_pythons_defaults(monkeypatch, strict):
    def flags_if_default_has(added):
        default = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        default.verify_flags |= added
        monkeypatch.setattr(ssl, "create_default_context", lambda cafile: default)
        return client_context(None, strict=strict).verify_flags

    since_3_13 = ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
    assert flags_if_default_has(since_3_13) == flags_if_default_has(ssl.VERIFY_DEFAULT)


async def test_a_new_ca_file_applies_at_a_reload(serve, authority, secure_port):
    yaml = complete(authority.upstream(await secure_port()), "")
    proxy = await serve(yaml)
    assert await proxy.statuses(1) == [200]
    trustme.CA().cert_pem.write_to_path(authority.path)
    await proxy.load(parse_config(yaml))
    assert await proxy.statuses(1) == [502]


@pytest.mark.parametrize(("length", "is_whole"), [(1004, True), (1005, False)])
async def test_what_a_backend_sent_before_closing_outlasts_a_pause(
    serve, authority, length, is_whole
):
    may_finish = threading.Event()

    def answer():
        with authority.server().wrap_socket(bound.accept()[0], server_side=True) as connection:
            connection.recv(4096)
            connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\nhead" % length)
            may_finish.wait(PATIENCE_S)
            connection.sendall(bytes(1000))

    with socket.create_server(("127.0.0.1", 0)) as bound:
        bound.settimeout(PATIENCE_S)
        proxy = await serve(authority.upstream(bound.getsockname()[1]))
        answered = asyncio.create_task(asyncio.to_thread(answer))
        wire = await proxy.connect(request())
        await wire.read_until(b"\r\n\r\nhead")
        (link,) = (link for link in proxy.connections if link.is_tls)
        link.set_paused(True)
        may_finish.set()
        await answered
    for _ in range(10):
        await asyncio.sleep(0.001)
    link.set_paused(False)
    assert await wire.read_exactly(1000) == bytes(1000)
    if not is_whole:
        assert await wire.read_to_end() == b""


async def test_a_backend_that_stalls_in_the_handshake_is_a_504_and_is_let_go(
    serve, backend, authority
):
    backend.script = answering()
    proxy = await serve(authority.upstream(backend.port) + "timeouts: {connect: 100ms}")
    assert await proxy.statuses(1) == [504]
    await until(
        lambda: all(wire.reader.at_eof() for wire in backend.wires) and not proxy.connections
    )


async def test_a_backend_that_speaks_no_tls_is_a_502(serve, backend, authority):
    async def script(wire):
        await wire.read_exactly(1)
        wire.send(OK)

    backend.script = script
    assert await (await serve(authority.upstream(backend.port))).statuses(1) == [502]


async def test_a_connect_cancelled_at_any_step_leaves_nothing_open(
    serve, backend, authority, secure_port
):
    proxy = await serve(authority.upstream(await secure_port()))
    ((target,),) = (balancer.targets for balancer in proxy.worker.state.balancers.values())
    (await target.pool.connect(10_000)).reset()
    for steps in range(100):
        connecting = asyncio.create_task(target.pool.connect(10_000))
        for _ in range(steps):
            await asyncio.sleep(0)
        if not connecting.cancel():
            connecting.result().reset()
            break
        await asyncio.wait([connecting])
    await until(
        lambda: not proxy.connections and all(wire.writer.is_closing() for wire in backend.wires)
    )
    gc.collect()
