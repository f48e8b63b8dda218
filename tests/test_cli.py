import json
import socket
import subprocess
import sys
from importlib.metadata import version

import pytest

from dripgate.build import describe_build
from tests.support.proxies import proxy_command

ROUTES = "routes: [{upstream: 'http://127.0.0.1:9'}]\n"


@pytest.fixture
def dripgate(tmp_path):
    def run(*arguments, config=None):
        if config is not None:
            (tmp_path / "my.yaml").write_text(config)
            arguments += ("-c", "my.yaml")
        command = [sys.executable, "-m", "dripgate", *arguments]
        done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, timeout=30)
        assert "Traceback" not in done.stderr
        return done

    return run


def test_version(dripgate):
    assert dripgate("--version").stdout == f"dripgate {version('dripgate')} ({describe_build()})\n"


def test_schema_prints_json(dripgate):
    assert "zones" in json.loads(dripgate("schema").stdout)["properties"]


def test_check_describes_and_warns_without_failing(dripgate):
    done = dripgate("check", config=ROUTES + "limits: z\nzones: {z: {key: $host, rate: 50r/s}}")
    assert done.returncode == 0
    assert "50r/s" in done.stdout
    assert "20 ms" in done.stderr or "20ms" in done.stderr


@pytest.mark.parametrize("command", ["check", "run"])
def test_a_bad_configuration_exits_2_with_its_line(dripgate, command):
    done = dripgate(command, config=ROUTES + "status: soon")
    assert done.returncode == 2
    assert "my.yaml:2" in done.stderr


@pytest.mark.parametrize("arguments", [["run"], ["run", "-c", "absent.yaml"], ["launch"]])
def test_bad_usage_exits_2(dripgate, arguments):
    assert dripgate(*arguments).returncode == 2


def test_a_port_in_use_exits_1(dripgate):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        done = dripgate("run", config=f"{ROUTES}listen: {address}")
    assert done.returncode == 1
    assert f"cannot listen on {address}: Address already in use" in done.stderr


async def test_the_demo_limits_requests():
    async with proxy_command("demo", "--listen", "127.0.0.1:0") as demo:
        statuses = await demo.statuses(20)
    assert statuses[:5] == [200] * 5
    assert 429 in statuses
    assert f"http://127.0.0.1:{demo.port}/".encode() in demo.stdout
    assert await demo.exit_status() == 0
