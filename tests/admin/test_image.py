"""The container image's configuration and health check, run without a container."""

import asyncio
import json
import os
import re
import socket
import sys
from pathlib import Path

import pytest

from dripgate.admin import healthcheck
from dripgate.config import load_config
from tests.support.proxies import frozen
from tests.support.wire import answering

ROOT = Path(__file__).parents[2]


async def health_status(port):
    """The exit status of the Dockerfile's own command."""
    found = re.search(
        r"^HEALTHCHECK .*?CMD (\[.*?\])", (ROOT / "Dockerfile").read_text(), re.M | re.S
    )
    environment = os.environ | {"ADMIN_LISTEN": f"0.0.0.0:{port}"}
    arguments = json.loads(found[1])[1:]
    return await (
        await asyncio.create_subprocess_exec(sys.executable, *arguments, env=environment)
    ).wait()


@pytest.mark.parametrize(
    ("listen", "address"),
    [("", "127.0.0.1:9090"), ("9100", "0.0.0.0:9100"), ("0.0.0.0:9100\n", "0.0.0.0:9100")],
)
def test_the_default_file_and_the_health_check_agree_on_the_port(monkeypatch, listen, address):
    monkeypatch.setenv("UPSTREAM", "http://app:8000")
    monkeypatch.setenv("ADMIN_LISTEN", listen)
    monkeypatch.setenv("ADMIN_TOKEN", "sesame")
    admin = load_config(ROOT / "config/default.yaml").admin
    assert (str(admin.listen), admin.bearer) == (address, b"sesame")
    assert healthcheck.admin_port() == admin.listen.port


async def test_a_running_proxy_is_healthy_and_a_stuck_one_is_not(node, monkeypatch):
    proxy = await node("", "admin: {listen: '127.0.0.1:0', token: sesame}")
    assert await health_status(proxy.admin.port) == 0
    monkeypatch.setattr(healthcheck, "TIMEOUT_S", 0.1)
    with frozen([proxy.process.pid]):
        assert healthcheck.health_error(proxy.admin.port) == "the admin port does not answer"


@pytest.mark.parametrize(
    ("answer", "status"),
    [(b"HTTP/1.1 503 No\r\n\r\n", 1), (b"HTTP/1.1 404 No\r\n\r\n", 0), (b"not HTTP\r\n", 0)],
)
async def test_of_all_answers_only_503_is_unhealthy(backend, answer, status):
    backend.script = answering(answer)
    assert await health_status(backend.port) == status


async def test_a_file_with_no_admin_port_there_is_not_unhealthy():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert await health_status(closed.getsockname()[1]) == 0
