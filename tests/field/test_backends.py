"""Backends as they are found in the field, behind the real command."""

import asyncio
import ssl
from email.utils import parsedate_to_datetime

import pytest

from tests.support.certificates import ca_without_key_usage
from tests.support.sign_in import sign_in, signing_in_connections, user_on
from tests.support.wire import DATE, OK, answering, request


async def test_a_private_ca_from_plain_openssl_is_trusted_unless_strict(launch, backend, tmp_path):
    ca, context = ca_without_key_usage(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    ca.cert_pem.write_to_path(tmp_path / "ca.pem")
    ca.issue_cert("127.0.0.1").configure_cert(context)
    server = await asyncio.start_server(backend._serve, "127.0.0.1", 0, ssl=context)
    url = f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    try:
        for more, status in [("", 200), ("strict: true", 502)]:
            proxy = await launch(f"""
                upstreams: {{app: {{servers: "{url}", tls: {{ca: ca.pem, {more}}}}}}}
                routes: [{{upstream: app}}]
            """)
            assert await proxy.statuses(1) == [status]
    finally:
        server.close()


async def test_a_stranger_never_gets_a_connection_that_is_signed_in(launch, backend):
    backend.script = signing_in_connections
    proxy = await launch()
    alice = await proxy.connect()
    assert await sign_in(alice, "alice") == "alice"
    assert (await proxy.get(source="127.0.0.2")).status == 401
    assert await user_on(alice) == "alice"


async def test_a_sloppy_answer_is_passed_on_clean_unless_its_framing_conflicts(launch, backend):
    proxy = await launch()
    for sloppy in (
        OK.replace(b"\r", b""),
        OK.replace(b"Length: 2", b"Length: 2\r\nContent-Length: 2"),
        OK.replace(b"Length: 2", b"Length: 2, 2"),
    ):
        backend.script = answering(sloppy, close=True)
        answer = await proxy.get()
        assert answer.head + answer.body == OK
    backend.script = answering(OK.replace(b"Length: 2", b"Length: 2, 1"), close=True)
    assert await proxy.statuses(1) == [502]


async def test_an_answer_without_a_date_gets_one(launch, backend):
    backend.script = answering(OK.replace(DATE, b""))
    date = (await (await launch()).get()).header("date")
    assert date is not None
    assert parsedate_to_datetime(date).tzname() == "UTC"


async def test_a_426_says_what_to_upgrade_to(launch, backend):
    offer = b"426 Upgrade Required\r\nConnection: Upgrade\r\nUpgrade: websocket"
    backend.script = answering(OK.replace(b"200 OK", offer))
    answer = await (await launch()).get()
    assert (answer.header("upgrade"), answer.header("connection")) == ("websocket", "upgrade")


async def test_the_only_backend_is_served_half_a_second_after_its_return(
    launch, backend, tmp_path_factory
):
    path = tmp_path_factory.mktemp("s") / "socket"
    proxy = await launch(f"routes: [{{upstream: 'unix:{path}'}}]")
    assert set(await proxy.statuses(6)) <= {502, 503}
    server = await asyncio.start_unix_server(backend._serve, path)
    try:
        await asyncio.sleep(0.5)
        assert await proxy.statuses(3) == [200] * 3
    finally:
        server.close()


@pytest.mark.parametrize("protocol", ["tcp", "SPDY/3.1"])
async def test_a_routes_upgrades_are_tunnelled_past_the_end_of_input(launch, backend, protocol):
    async def shout(wire):
        asked = await wire.read_message()
        assert (asked.header("upgrade"), asked.body) == (protocol, b"{}")
        wire.send(f"HTTP/1.1 101 UPGRADED\r\nUpgrade: {protocol}\r\n\r\n".encode())
        wire.send((await wire.read_to_end()).upper())

    backend.script = shout
    proxy = await launch("routes: [{upstream: BACKEND, upgrades: [tcp, SPDY/3.1]}]")
    headers = {"Connection": "Upgrade", "Upgrade": protocol}
    wire = await proxy.connect(request("/attach", headers, "POST", b"{}"))
    answer = await wire.read_head()
    assert (answer.status, answer.header("upgrade")) == (101, protocol)
    wire.send(b"input")
    wire.writer.write_eof()
    assert await wire.read_to_end() == b"INPUT"
