from contextlib import AsyncExitStack
from pathlib import Path

import pytest

from dripgate.offline.nginx import import_nginx
from tests.support.importing import Result
from tests.support.nginx import FRAME, nginx_in
from tests.support.ports import free_port
from tests.support.simulating import Simulator


@pytest.fixture
def simulator(tmp_path):
    return Simulator(tmp_path)


@pytest.fixture
def convert(tmp_path, monkeypatch):
    """Imports this text as nginx's `site.conf`."""
    monkeypatch.chdir(tmp_path)

    def convert(text, **options):
        Path("site.conf").write_bytes(text if isinstance(text, bytes) else text.encode())
        return Result(import_nginx(Path("site.conf"), **options))

    return convert


@pytest.fixture
async def both(tmp_path, backend, serve):
    """Starts nginx and dripgate on what goes inside `http`."""
    async with AsyncExitStack() as stack:

        async def start(site, imported="nginx.conf", **files):
            port = stack.enter_context(free_port())
            words = {
                "LISTEN": f"listen 127.0.0.1:{port}",
                "PASS": "proxy_pass http://APP",
                "APP": f"127.0.0.1:{backend.port}",
            }
            for name, text in {"nginx.conf": FRAME, "site.conf": site, **files}.items():
                for word, meaning in words.items():
                    text = text.replace(word, meaning)
                (tmp_path / name).write_text(text)
            nginx = await stack.enter_async_context(nginx_in(tmp_path, port))
            return nginx, await serve(import_nginx(tmp_path / imported).yaml)

        yield start
