"""A balancer names the client in a PROXY header."""

import asyncio
import socket
import ssl
from ipaddress import ip_address

import pytest
import trustme
import uvloop
from hypothesis import given
from hypothesis import strategies as st

from dripgate.frontends.proxy_protocol import BadHeaderError, read_header
from tests.support.programs import need, running
from tests.support.wire import Wire, dribble, request, until

SIGNATURE = bytes.fromhex("0d0a0d0a000d0a515549540a")
BEHIND_A_BALANCER = """
listen: [{address: "127.0.0.1:0", proxy_protocol: true}]
trusted_proxies: 127.0.0.1
zones: {per_ip: {key: $remote_addr, rate: 1r/m}}
limits: per_ip
"""


def v1(client):
    return f"PROXY TCP{ip_address(client).version} {client} {client} 40000 443\r\n".encode()


def v2(client, options=b""):
    address = ip_address(client)
    rest = address.packed + bytes(len(address.packed) + 4) + options
    return SIGNATURE + bytes([0x21, 0x11 if address.version == 4 else 0x21]) + sized(rest)


def sized(data):
    return len(data).to_bytes(2) + data


def read(data):
    """The address, and what is left on the socket."""
    ours, theirs = socket.socketpair()
    with ours, theirs, asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        theirs.sendall(data)
        theirs.shutdown(socket.SHUT_WR)
        ours.setblocking(False)
        return runner.run(read_header(ours)), ours.recv(1 << 16)


headers = st.builds(v1, st.ip_addresses()) | st.builds(v2, st.ip_addresses(), st.binary())


@given(st.ip_addresses(), st.none() | st.binary(), st.binary())
def test_a_header_gives_its_address_and_leaves_what_follows(client, options, behind):
    address, left = read((v1(client) if options is None else v2(client, options)) + behind)
    assert ip_address(address.text) == (getattr(client, "ipv4_mapped", None) or client)
    assert left == behind


@given(headers, st.integers(0, 107), st.integers(0, 4), st.binary(max_size=8))
def test_a_damaged_header_is_refused_or_gives_a_real_address(header, at, cut, noise):
    at %= len(header)
    data = header[:at] + noise + header[at + cut :]
    try:
        address, left = read(data)
    except (BadHeaderError, ConnectionResetError):
        return
    assert data.startswith((b"PROXY ", SIGNATURE))
    assert data.endswith(left)
    assert address is None or int(ip_address(address.text)) == address.number


@given(headers, st.integers(0, 1000))
def test_half_a_header_is_never_taken_for_a_whole_one(header, size):
    with pytest.raises(ConnectionResetError):
        read(header[: size % len(header)])


@pytest.mark.parametrize("header", [v1, v2])
async def test_limits_and_the_backend_see_the_named_client(serve, backend, header):
    proxy = await serve(BEHIND_A_BALANCER)
    for client, status in [("192.0.2.1", 200), ("2001:db8::1", 200), ("192.0.2.1", 429)]:
        wire = await proxy.connect()
        await dribble(wire, header(client) + request(client="198.51.100.9"))
        assert (await wire.read_message()).status == status
    for name in ("x-real-ip", "x-forwarded-for"):
        assert [each.header(name) for each in backend.requests] == ["192.0.2.1", "2001:db8::1"]


async def test_a_named_client_that_is_a_trusted_proxy_is_believed_in_turn(serve, backend):
    proxy = await serve(BEHIND_A_BALANCER.replace("proxies: ", "proxies: 10.0.0.0/8,"))
    await proxy.ask(v2("10.0.0.1") + request(client="198.51.100.9"))
    assert backend.requests[0].header("x-real-ip") == "198.51.100.9"


@pytest.mark.parametrize(
    "header",
    [b"PROXY UNKNOWN\r\n", SIGNATURE + b"\x20\0\0\0", SIGNATURE + b"\x21\x31" + sized(bytes(216))],
    ids=["unknown", "local", "unix"],
)
async def test_a_header_with_no_client_lends_nobody_the_balancers_trust(serve, backend, header):
    await (await serve(BEHIND_A_BALANCER)).ask(header + request(client="198.51.100.9"))
    assert backend.requests[0].header("x-real-ip") == "127.0.0.1"


@pytest.mark.parametrize(
    ("trusted", "header"),
    [
        ("10.0.0.0/8", v2("192.0.2.1")),
        ("127.0.0.1", b""),
        ("127.0.0.1", b"PROXY TCP4 192.0.2.256 192.0.2.1 1 2\r\n"),
        ("127.0.0.1", b"PROXY UNKNOWN " + b"x" * 100 + b"\r\n"),
        ("127.0.0.1", SIGNATURE + b"\x21\x11" + sized(bytes(11))),
        ("127.0.0.1", SIGNATURE + b"\x31\x11" + sized(bytes(12))),
    ],
    ids=["untrusted", "none", "address", "long", "short", "version"],
)
async def test_an_untrusted_peer_or_a_bad_header_gets_no_answer(serve, caplog, trusted, header):
    proxy = await serve(BEHIND_A_BALANCER.replace("proxies: 127.0.0.1", f"proxies: {trusted}"))
    with pytest.raises((ConnectionError, asyncio.IncompleteReadError)):
        await proxy.ask(header + request())
    proxy.worker.state.errors.flush()
    assert "the PROXY protocol refused" in caplog.text


async def test_a_header_that_stalls_runs_out_the_head_timeout(serve):
    proxy = await serve(BEHIND_A_BALANCER + "timeouts: {head: 200ms}")
    for wire in [await proxy.connect(data) for data in (b"", b"PROXY TCP4 192.0", SIGNATURE)]:
        assert await wire.read_to_end() == b""
    await until(lambda: not proxy.server.connections)


async def test_a_listener_that_expects_no_header_refuses_one(serve):
    proxy = await serve("trusted_proxies: 127.0.0.1")
    assert (await proxy.ask(v1("192.0.2.1") + request())).status == 400


@pytest.mark.parametrize("has_tls", [False, True], ids=["plain", "tls"])
@pytest.mark.parametrize("option", ["send-proxy", "send-proxy-v2 proxy-v2-options crc32c"])
async def test_haproxy_in_front_yields_the_true_client(serve, backend, tmp_path, option, has_tls):
    yaml, context = BEHIND_A_BALANCER, None
    if has_tls:
        ca, pem, context = trustme.CA(), tmp_path / "both.pem", ssl.create_default_context()
        ca.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
        ca.configure_trust(context)
        yaml = yaml.replace("true}", f"true, tls: {{cert: {pem}, key: {pem}}}}}")
    proxy = await serve(yaml)
    with socket.create_server(("127.0.0.1", 0)) as front:
        (tmp_path / "haproxy.cfg").write_text(f"""
            global
                maxconn 10
            listen front
                bind fd@0
                timeout connect 10s
                timeout client 10s
                timeout server 10s
                server dripgate 127.0.0.1:{proxy.port} {option}\n""")
        command = need("haproxy"), "-db", "-f", tmp_path / "haproxy.cfg"
        async with running(*command, stdin=front.fileno()):
            for client, status in [("127.0.0.2", 200), ("127.0.0.3", 200), ("127.0.0.2", 429)]:
                streams = await asyncio.open_connection(
                    *front.getsockname(), local_addr=(client, 0), ssl=context
                )
                wire = Wire(*streams)
                wire.send(request(client="198.51.100.9"))
                assert (await wire.read_message()).status == status
                wire.close()
    assert [each.header("x-real-ip") for each in backend.requests] == ["127.0.0.2", "127.0.0.3"]


@pytest.mark.parametrize("turns", range(8))
async def test_a_connection_whose_handshake_is_cancelled_is_not_counted(serve, turns):
    proxy = await serve(BEHIND_A_BALANCER)
    wire = await proxy.connect()
    (handshake,) = await until(lambda: proxy.server.arriving)
    wire.send(v1("192.0.2.1"))
    for _ in range(turns):
        await asyncio.sleep(0)
    handshake.cancel()
    wire.close()
    await until(lambda: not proxy.server.connections)
