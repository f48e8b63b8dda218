"""Backend connections that are signed in, and so belong to one client."""

import pytest

from dripgate.config import parse_config
from dripgate.upstream.pinning import MAX_PINS_PER_CLIENT
from dripgate.upstream.pool import MAX_IDLE_MS, RECENTLY_USED_MS
from tests.support.proxies import complete, proxy_command
from tests.support.sign_in import CHALLENGE, sign_in, signing_in_connections, user_on
from tests.support.wire import OK, Backend, answering, request, status_on, until


def upstream(more="", servers="BACKEND"):
    return f"upstreams: {{app: {{servers: [{servers}], {more}}}}}\nroutes: [{{upstream: app}}]\n"


def still_open(backend):
    return [wire for wire in backend.wires if not wire.writer.is_closing()]


@pytest.fixture
def signed_in(serve, backend):
    """Gives a proxy, and a connection to it on which alice has signed in."""

    async def start(yaml="", **options):
        backend.script = signing_in_connections
        proxy = await serve(yaml)
        alice = await proxy.connect()
        assert await sign_in(alice, "alice", **options) == "alice"
        return proxy, alice

    return start


@pytest.mark.parametrize(
    ("line", "is_private"),
    [
        (b"Authorization: NTLM abc", True),
        (b"authorization:\t ntlm\tabc", True),
        (b"AUTHORIZATION:NEGOTIATE   abc", True),
        (b"Authorization: Nego2 abc", True),
        (b"Authorization: Kerberos abc", True),
        (b"Authorization: GSS-Negotiate abc", True),
        (b"Authorization: Basic abc\r\nAuthorization: NTLM abc", True),
        (b"Authorization: Basic abc,NTLM abc", True),
        (b"Authorization: Bearer ntlm", False),
        # The backend never sees this one.
        (b"Proxy-Authorization: NTLM abc", False),
    ],
)
async def test_only_some_credentials_make_a_connection_private(serve, backend, line, is_private):
    proxy = await serve()
    wire = await proxy.connect(request()[:-2] + line + b"\r\n\r\n")
    assert [(await wire.read_message()).status, *await proxy.statuses(1)] == [200, 200]
    assert len(backend.wires) == 1 + is_private


@pytest.mark.parametrize("name", ["Authorization", "Proxy-Authorization"])
async def test_credentials_that_the_route_sets_count(serve, backend, name):
    proxy = await serve(
        f"routes: [{{upstream: BACKEND, request_headers: {{set: {{{name}: $arg_a}}}}}}]"
    )
    assert await proxy.statuses(1, "/?a=%20NTLM%20abc") + await proxy.statuses(2) == [200] * 3
    assert len(backend.wires) == 2


@pytest.mark.parametrize(
    ("challenges", "is_private"), [(b"Basic realm=x, negotiate", True), (b"Basic realm=x", False)]
)
async def test_a_challenge_makes_a_connection_private(serve, backend, challenges, is_private):
    backend.script = answering(CHALLENGE.replace(b"NTLM", challenges), OK)
    proxy = await serve()
    assert await status_on(await proxy.connect()) == 401
    assert await proxy.statuses(1) == [401 if is_private else 200]


async def test_interleaved_handshakes_work_over_several_servers(serve, backend):
    second = await Backend().start()
    backend.script = second.script = signing_in_connections
    proxy = await serve(upstream(servers=f"BACKEND, '{second.url}'"))
    wires = {name: await proxy.connect() for name in ("alice", "bob", "carol")}
    for step in ("hello", "proof"):
        for name, wire in wires.items():
            await user_on(wire, headers={"Authorization": f"NTLM {step}:{name}"})
    assert await proxy.statuses(2) == [401, 401]
    assert [await user_on(wire) for wire in wires.values()] == list(wires)
    (balancer,) = proxy.worker.state.balancers.values()
    assert [target.active for target in balancer.targets] == [0, 0]
    await second.stop()


async def test_an_upload_after_a_pause_is_still_signed_in(signed_in):
    proxy, alice = await signed_in()
    proxy.age(RECENTLY_USED_MS)
    assert await user_on(alice, method="POST", body=bytes(500_000)) == "alice"
    assert await user_on(alice) == "alice"


@pytest.mark.parametrize("last_bytes", [b"", request(headers={"Connection": "close"})])
async def test_it_closes_with_the_clients_connection(signed_in, last_bytes):
    proxy, alice = await signed_in()
    alice.send(last_bytes) if last_bytes else alice.close()
    await until(lambda: not proxy.connections)


async def test_it_closes_when_unused(signed_in, backend):
    proxy, alice = await signed_in("timeouts: {idle: 1h}")
    proxy.age(MAX_IDLE_MS)
    await until(lambda: not still_open(backend))
    assert await user_on(alice) is None


@pytest.mark.parametrize("target", ["/", "/drop"], ids=["while idle", "under a request"])
async def test_after_its_loss_a_client_is_nobody_and_can_sign_in_again(signed_in, backend, target):
    proxy, alice = await signed_in()
    bob = await proxy.connect()
    assert await sign_in(bob, "bob") == "bob"
    if target == "/":
        backend.wires[0].close()
    assert await user_on(alice, target) is None
    assert await sign_in(alice, "alice") == "alice"
    assert await user_on(bob) == "bob"


async def test_a_sign_in_that_is_sent_again_makes_the_new_connection_private(serve, backend):
    backend.script = answering(OK, b"", close=True)
    proxy = await serve()
    await proxy.get()
    backend.script = backend.answer_ok
    wire = await proxy.connect(request(headers={"Authorization": "Negotiate abc"}))
    assert [(await wire.read_message()).status, *await proxy.statuses(1)] == [200, 200]
    assert len(backend.wires) == 3


async def test_clients_on_one_connection_of_a_trusted_proxy_stay_apart(signed_in, backend):
    _, shared = await signed_in("trusted_proxies: 127.0.0.1", client="192.0.2.100")
    for number in range(10):
        assert await user_on(shared, client=f"192.0.2.{number}") is None
        assert await user_on(shared, client="192.0.2.100") == "alice"
    await until(lambda: len(still_open(backend)) == MAX_PINS_PER_CLIENT)


@pytest.mark.parametrize(("more", "user"), [("", "alice"), ("breaker: off", None)])
async def test_it_lasts_over_a_reload_unless_its_upstream_changes(signed_in, backend, more, user):
    proxy, alice = await signed_in(upstream())
    await proxy.load(parse_config(complete(upstream(more) + "max_body_size: 1k", backend.url)))
    assert await proxy.statuses(1) == [401]
    assert await user_on(alice) == user
    alice.close()
    await until(lambda: not proxy.connections)


async def test_a_sign_in_works_without_keepalive(signed_in):
    _, alice = await signed_in(upstream("keepalive: off"))
    assert await user_on(alice) == "alice"


async def test_signed_in_connections_cannot_use_up_the_descriptors(backend, tmp_path):
    names = "abcd"
    # Their settings differ, so each has connections of its own.
    upstreams = [
        f"{name}: {{servers: BACKEND, breaker: {{failures: {ord(name)}}}}}" for name in names
    ]
    routes = [f"{{path: /{name}, upstream: {name}}}" for name in names]
    yaml = f"upstreams: {{{', '.join(upstreams)}}}\nroutes: [{', '.join(routes)}]"
    (path := tmp_path / "dripgate.yaml").write_text(complete(yaml, backend.url))
    async with proxy_command("run", "-c", path, under=["prlimit", "--nofile=200"]) as proxy:
        for _ in range(50):
            wire = await proxy.connect(source="127.0.0.9")
            for name in names:
                wire.send(request(f"/{name}", {"Authorization": "NTLM abc"}))
                assert (await wire.read_message()).status == 200
        assert await proxy.statuses(3, "/a") == [200] * 3
