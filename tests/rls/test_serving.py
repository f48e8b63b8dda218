"""The real command: its workers, its port, reloads and draining."""

import asyncio
import json
import os
import signal
import socket
from contextlib import AsyncExitStack
from datetime import datetime
from pathlib import Path

import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.hashes import SHA512
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from dripgate.config import parse_config
from dripgate.config.warnings import warnings_for
from dripgate.runtime.sockets import reserve
from dripgate.sockets import SocketAddress
from tests.rls.asking import asker_of, deciding, error_of
from tests.support.observing import OBSERVED, logged_statuses, metric_reaches
from tests.support.ports import free_port
from tests.support.proxies import complete, finished_command, frozen

GRPC = "{address: '127.0.0.1:%d', decide_for: envoy_grpc}"


def limit_of(count):
    zone = f"key: $remote_addr, rate: 1r/h, burst: {count - 1}, nodelay: true"
    return f"zones: {{z: {{{zone}}}}}\nlimits: z\n"


@pytest.fixture
def rewrite(tmp_path, backend):
    return lambda yaml: (tmp_path / "dripgate.yaml").write_text(complete(yaml, backend.url))


@pytest.mark.parametrize("is_in_redis", [False, True])
async def test_two_workers_and_the_proxy_share_one_exact_limit(launch, redis, prefix, is_in_redis):
    fleet = f"redis: {{url: '{redis.url}', prefix: {prefix}, timeout: 10s}}\n" * is_in_redis
    listen = f"listen: [127.0.0.1:0, {GRPC % 0}]\nworkers: 2\n"
    proxy = await launch(listen + fleet + limit_of(20) + OBSERVED)
    port = int((await proxy.logs(r":(\d+) \(gRPC\)"))[1])
    assert await proxy.statuses(5) == [200] * 5
    async with AsyncExitStack() as stack:
        askers = [await stack.enter_async_context(asker_of(port)) for _ in range(30)]
        calls = [each.status(remote_address="127.0.0.1", path="/a") for each in askers]
        assert sorted(await asyncio.gather(*calls)) == [200] * 15 + [429] * 15
        assert sorted(await logged_statuses(proxy, 35)) == [200] * 20 + [429] * 15
        # Each worker has some of the connections.
        for worker in proxy.workers:
            with frozen([worker]):
                probes = [asyncio.create_task(each.health()) for each in askers]
                await asyncio.wait(probes, return_when=asyncio.FIRST_COMPLETED)
            assert await asyncio.gather(*probes) == [1] * 30
    lines = [json.loads(line) for line in proxy.stdout.splitlines()]
    assert {(each["uri"], each["zone"]) for each in lines if each["status"] == 429} == {("/a", "z")}
    await metric_reaches(proxy, 15, "dripgate_requests_total", code="429")


async def test_a_reload_adds_changes_and_removes_the_listener(launch, rewrite):
    proxy = await launch(limit_of(1))
    with free_port() as port:
        both = f"listen: [127.0.0.1:0, {GRPC % port}]\n"
        rewrite(both + limit_of(1))
        assert await proxy.reloaded()
        async with asker_of(port) as asker:
            assert await asker.statuses(2) == [200, 429]
            rewrite(both + limit_of(2))
            assert await proxy.reloaded()
            assert await asker.statuses(2) == [200, 429]

            rewrite(f"listen: [127.0.0.1:0, '127.0.0.1:{port}']\n")
            assert not await proxy.reloaded()
            await proxy.logs("a change between HTTP and gRPC on .* needs a restart")
            assert await asker.status() == 429

            rewrite(limit_of(2))
            assert await proxy.reloaded()
            while (error := await error_of(asker.ask())) is None:
                await asyncio.sleep(0.01)
            assert error in ("UNAVAILABLE", "CANCELLED")
        rewrite(both + limit_of(2))
        assert await proxy.reloaded()
        async with asker_of(port) as asker:
            assert await asker.status() == 429
    assert (await proxy.get()).status == 200


async def test_a_worker_that_dies_is_replaced_on_the_same_port(launch):
    proxy = await launch(deciding(limit_of(1)))
    async with asker_of(proxy.port) as asker:
        assert await asker.status() == 200
        os.kill(proxy.workers[0], signal.SIGKILL)
        await proxy.logs("will be replaced")
        async with asyncio.timeout(40):
            while await error_of(asker.health()):
                await asyncio.sleep(0.05)
        assert await asker.status() == 429


async def test_draining_answers_a_call_that_waits(launch):
    zone = "zones: {z: {key: $remote_addr, rate: 1r/m, burst: 1}}\nlimits: z\n"
    proxy = await launch(deciding(zone))
    async with asker_of(proxy.port) as asker:
        assert await asker.status() == 200
        # One of them is refused at once, so the other is waiting by then.
        calls = [asyncio.create_task(asker.ask(timeout_s=4)) for _ in range(2)]
        _, [waiting] = await asyncio.wait(calls, return_when=asyncio.FIRST_COMPLETED)
        proxy.process.terminate()
        assert (await waiting).overall_code == 1
        assert await proxy.exit_status() == 0


async def test_tls_and_the_health_check(launch, rewrite, tmp_path):
    first, second, pem = trustme.CA(), trustme.CA(), tmp_path / "server.pem"
    first.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    tls = f"tls: {{cert: {pem}, key: {pem}}}"
    proxy = await launch(f"listen: [{{address: '127.0.0.1:0', decide_for: envoy_grpc, {tls}}}]")
    async with asker_of(proxy.port, first) as asker, asker_of(proxy.port) as plain:
        assert await asker.status() == 200
        assert await asker.health() == 1
        assert await asker.health(b"envoy.service.ratelimit.v3.RateLimitService") == 1
        assert await error_of(asker.health(b"other")) == "NOT_FOUND"
        assert await error_of(plain.ask()) == "UNAVAILABLE"
    second.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    assert await proxy.reloaded()
    async with asker_of(proxy.port, second) as asker:
        assert await asker.status() == 200
    assert all(line[:2] == b"20" for line in proxy.stderr.splitlines())


@pytest.mark.parametrize(
    ("key", "digest"),
    [(Ed25519PrivateKey.generate(), None), (ec.generate_private_key(ec.SECP521R1()), SHA512())],
)
async def test_a_key_that_fails_every_handshake_is_an_error(tmp_path, rewrite, key, digest):
    pem, name = tmp_path / "server.pem", x509.Name([])
    year = datetime(2026, 1, 1), datetime(2027, 1, 1)
    cert = x509.CertificateBuilder(name, name, key.public_key(), 1, *year).sign(key, digest)
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    pem.write_bytes(private + cert.public_bytes(Encoding.PEM))
    for gateway, is_error in [("envoy", False), ("envoy_grpc", True)]:
        tls = f"tls: {{cert: {pem}, key: {pem}}}"
        rewrite(f"listen: [{{address: '127.0.0.1:0', decide_for: {gateway}, {tls}}}]")
        status, output = await finished_command("check", "-c", tmp_path / "dripgate.yaml")
        assert (bool(status), "needs an RSA, P-256 or P-384 key" in output) == (is_error, is_error)


async def test_a_busy_port_is_an_error_even_if_its_owner_would_share_it(tmp_path, rewrite):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as busy:
        address = f"127.0.0.1:{busy.getsockname()[1]}"
        rewrite(deciding("", address))
        status, output = await finished_command("run", "-c", tmp_path / "dripgate.yaml")
    assert status == 1
    assert f"cannot listen on {address}: Address already in use" in output


async def test_a_port_is_busy_before_its_workers_listen(tmp_path, rewrite):
    with reserve(SocketAddress("127.0.0.1", 0)) as of_another:
        address = f"127.0.0.1:{of_another.getsockname()[1]}"
        rewrite(deciding("", address))
        status, output = await finished_command("run", "-c", tmp_path / "dripgate.yaml")
    assert status == 1
    assert f"cannot listen on {address}: Address already in use" in output


@pytest.mark.parametrize("command", ["run", "check"])
async def test_the_missing_extra_is_a_clear_error(command, tmp_path, rewrite):
    rewrite(deciding(""))
    (tmp_path / "sitecustomize.py").write_text("import sys\nsys.modules['grpc'] = None\n")
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    status, output = await finished_command(
        command, "-c", tmp_path / "dripgate.yaml", env=os.environ | {"PYTHONPATH": path}
    )
    assert (status, "Install dripgate with its extra grpc" in output) == (1, True)


async def test_a_proxy_without_such_a_listener_does_not_load_grpc(launch):
    proxy = await launch()
    for pid in (proxy.process.pid, *proxy.workers):
        assert "cygrpc" not in Path(f"/proc/{pid}/maps").read_text()


def test_check_warns_of_a_delay_but_not_of_a_cost_that_envoy_can_send():
    yaml = """
        zones:
          slow: {key: $remote_addr, rate: 10r/s, burst: 5}
          quick: {key: $remote_addr, rate: 1000r/s, burst: 5}
          tokens: {key: $remote_addr, rate: 1r/s, burst: 9, nodelay: true, cost: $llm_tokens}
        routes: [{limits: [slow, quick, tokens]}]
    """
    warnings = [
        each
        for each in warnings_for(parse_config(deciding(yaml)))
        if "gateway" in each or "envoy" in each
    ]
    assert [each.partition(":")[0] for each in warnings] == ["zone slow"]


@pytest.mark.parametrize(
    ("settings", "count"),
    [("", 0), ("on_failure: closed", 1), ("on_failure: closed, timeout: 10ms", 0)],
)
def test_check_warns_if_envoy_admits_before_a_silent_redis_refuses(settings, count):
    yaml = f"redis: {{url: 'redis://127.0.0.1', {settings}}}\n{limit_of(1)}"
    warnings = warnings_for(parse_config(deciding(yaml)))
    assert sum("failure_mode_deny" in each for each in warnings) == count
