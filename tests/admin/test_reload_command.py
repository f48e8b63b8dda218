"""`dripgate reload`, and the route behind it."""

import asyncio
import json
import socket

import pytest

from dripgate.admin.client import request_reload
from dripgate.errors import OperatorError
from tests.support.proxies import complete, finished_command
from tests.support.wire import Caller, answering, until


@pytest.fixture
def port():
    """Bound but not listening, so it refuses connections and only the proxy can take it."""
    with socket.socket() as reserved:
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


def yaml(port, word="old", token="sesame"):
    return complete(
        f"admin: {{listen: '127.0.0.1:{port}', token: {token}}}\n"
        f"routes: [{{respond: {{status: 200, body: {word}}}}}]\n",
        "",
    )


async def failure_of_reload(path, text):
    path.write_text(text)
    with pytest.raises(OperatorError) as caught:
        await asyncio.to_thread(request_reload, path)
    return caught.value.exit_status, str(caught.value)


async def test_the_exit_status_tells_whether_the_file_is_in_force(launch, tmp_path, port):
    proxy, path = await launch(yaml(port)), tmp_path / "dripgate.yaml"
    path.write_text(yaml(port, "new"))
    assert await finished_command("reload", "-c", path) == (0, f"Reloaded {path}.\n")
    assert (await proxy.get()).body == b"new"

    path.write_text("status: soon\n" + yaml(port, "newer"))
    status, output = await finished_command("reload", "-c", path)
    assert status == 2
    assert f"{path}:1: status" in output

    for file, text, expected_status, reason in [
        (path, yaml(port) + "zones: [", 2, "dripgate.yaml:"),
        (path, yaml(port) + "state_dir: state", 1, "a new state_dir needs a restart"),
        (path, yaml(port, token="wrong"), 1, "the proxy has another admin token"),
        (tmp_path / "other.yaml", yaml(port), 1, f"the proxy reads {path}, which differs"),
    ]:
        status, message = await failure_of_reload(file, text)
        assert status == expected_status
        assert reason in message
    assert (await proxy.get()).body == b"new"
    assert b"sesame" not in proxy.stderr


async def test_the_admin_port_opens_and_closes_by_reload(launch, tmp_path, port):
    proxy, path, admin = await launch(), tmp_path / "dripgate.yaml", Caller(port)
    path.write_text(yaml(port))
    assert await proxy.reloaded()
    assert (await admin.get("/reload", method="POST")).status == 401
    assert (await admin.ask(b"nonsense\r\n\r\n")).status == 400

    path.write_text(complete("", "http://127.0.0.1:9"))
    answer = await admin.get("/reload", method="POST", headers={"Authorization": "Bearer sesame"})
    assert answer.status == 200
    with pytest.raises(ConnectionRefusedError):
        await admin.connect()


async def test_without_admin_it_says_to_send_sighup(tmp_path):
    status, message = await failure_of_reload(tmp_path / "my.yaml", "status: 429")
    assert status == 2
    assert "SIGHUP" in message


async def test_with_no_proxy_running_it_fails(tmp_path, port):
    assert await failure_of_reload(tmp_path / "my.yaml", yaml(port)) == (
        1,
        f"no reload through the admin port 127.0.0.1:{port}: Connection refused",
    )


@pytest.mark.parametrize("body", [b"ok", b"{}", b"[]"])
async def test_another_servers_200_is_no_success(tmp_path, backend, body):
    backend.script = answering(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n" + body)
    status, message = await failure_of_reload(tmp_path / "my.yaml", yaml(backend.port))
    assert status == 1
    assert "its answer was not dripgate's" in message


async def test_the_proxy_shows_the_latest_failure_however_it_came(launch, tmp_path, port):
    proxy, path, admin = await launch(yaml(port)), tmp_path / "dripgate.yaml", Caller(port)
    token = {"Authorization": "Bearer sesame"}

    async def shown():
        return json.loads((await admin.get("/status", headers=token)).body)["reload_error"]

    for text in [
        yaml(port) + "zones: [",
        "admin: {listen: [\n",
        "",
        yaml(port, word="'${env:NEVER_SET}'"),
    ]:
        assert await failure_of_reload(path, text) == (2, await shown())

    await failure_of_reload(path, yaml(port, token="'${env:NO_TOKEN}'"))
    assert "NO_TOKEN" in await shown()

    path.unlink()
    with pytest.raises(OperatorError, match="cannot be read"):
        await asyncio.to_thread(request_reload, path)
    assert "cannot be read" in await shown()

    path.write_text("[")
    await until(lambda: b"cannot be read" in proxy.stderr)
    assert not await proxy.reloaded()
    assert "not valid YAML" in await shown()
    path.unlink()
    assert (await admin.get("/reload?sha256=0", method="POST", headers=token)).status == 422
    assert "cannot be read" in await shown()

    path.write_text(yaml(port))
    await asyncio.to_thread(request_reload, path)
    assert await shown() is None


async def test_a_file_that_only_the_terminal_cannot_read_changes_nothing(
    launch, tmp_path, port, monkeypatch
):
    monkeypatch.setenv("TOKEN", "sesame")
    proxy = await launch(yaml(port, token="'${env:TOKEN}'"))
    monkeypatch.delenv("TOKEN")
    text = yaml(port, "new", token="'${env:TOKEN}'")
    await failure_of_reload(tmp_path / "dripgate.yaml", text)
    assert (await proxy.get()).body == b"old"
    assert b"dripgate_last_reload_success 1" in (await Caller(port).get("/metrics")).body
