"""The container image's build, configuration and health check, tested without a container."""

import asyncio
import json
import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from dripgate.admin import healthcheck
from dripgate.build import is_compiled
from dripgate.config import load_config
from tests.support.proxies import frozen
from tests.support.wire import answering

ROOT = Path(__file__).parents[2]
_, BUILD_STAGE, FINAL_STAGE = re.split(r"^FROM .*", (ROOT / "Dockerfile").read_text(), flags=re.M)


def copies_in(stage):
    """Each file or folder that the stage takes from the project, and where it goes."""
    for line in re.findall(r"^COPY (?!--from)(.*)", stage, re.M):
        *sources, target = line.split()
        yield from ((source, target) for source in sources)


def test_the_builder_is_sent_exactly_what_is_copied():
    sent = re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.M)
    assert set(sent) == {source for source, _ in copies_in(BUILD_STAGE + FINAL_STAGE)}


def test_the_build_stage_fails_without_a_compiler(tmp_path):
    for source, target in copies_in(BUILD_STAGE):
        (tmp_path / target).mkdir(exist_ok=True)
        if (ROOT / source).is_file():
            shutil.copy(ROOT / source, tmp_path / target)
    command = re.search(r"^RUN (.* wheel .*)", BUILD_STAGE, re.M)[1]
    command = command.replace("/opt/tools/bin/pip", f"'{sys.executable}' -m pip")
    env = os.environ | {"CC": "/bin/false", "DRIPGATE_BUILD": "", "PIP_NO_INDEX": "1"}
    built = subprocess.run(command, shell=True, cwd=tmp_path, env=env, capture_output=True)
    assert built.returncode != 0
    assert b"needs a C compiler" in built.stderr


def test_the_final_stage_takes_only_the_installed_package_and_checks_that_it_is_compiled():
    assert re.findall(r"^COPY --from=build (\S+)", FINAL_STAGE, re.M) == ["/opt/dripgate"]
    (check,) = re.findall(r"^RUN (.*)", FINAL_STAGE, re.M)
    command = f"'{sys.executable}' -m {check}"
    assert (subprocess.run(command, shell=True).returncode == 0) == is_compiled()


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
