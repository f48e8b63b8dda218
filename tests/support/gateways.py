"""The real nginx, Traefik, Caddy and Envoy, started from the files in config/gateways/."""

import asyncio
import re
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from tests.support.ports import free_port
from tests.support.programs import need
from tests.support.wire import PATIENCE_S, Caller

SHIPPED = Path(__file__).parents[2] / "config/gateways"
# In every shipped file.
GATEWAY_PORT, APP_PORT = 8080, 8000

ENVOY = "envoy --disable-hot-restart --concurrency 1 --file-flush-interval-msec 10 --config-path"
# The command that takes each file.
COMMANDS = {
    "nginx.conf": "nginx -p . -e stderr -c main.conf",
    "traefik.yaml": "traefik --configFile traefik.yaml",
    "Caddyfile": "caddy run --config Caddyfile",
    "envoy.yaml": f"{ENVOY} envoy.yaml",
    "envoy-grpc.yaml": f"{ENVOY} envoy-grpc.yaml",
}
# The shipped file is a part of the `http` block. Only root can change the workers' user.
NGINX_MAIN = """
daemon off; user root; worker_processes 2; pid nginx.pid; error_log stderr warn;
events {}
http {
    access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
    uwsgi_temp_path .; scgi_temp_path .;
    include nginx.conf;
}
"""


def on_ports(text, ports):
    """A shipped file's text on loopback, with each port that is a key of `ports` replaced."""
    text = text.replace("0.0.0.0", "127.0.0.1")
    return re.sub(r"\b\d{4}\b", lambda found: str(ports.get(int(found[0]), found[0])), text)


@asynccontextmanager
async def shipped_gateway(file_name, folder, ports, edit=str):
    """A caller of the gateway that runs this file, with its log in `folder`.

    `ports` maps the shipped ports of dripgate and of the app to the test's. `edit` changes the
    file's text first.
    """
    program, *arguments = COMMANDS[file_name].split()
    log = folder / "gateway.log"
    with free_port() as port, log.open("w") as output:
        ports = {**ports, GATEWAY_PORT: port}
        (folder / file_name).write_text(on_ports(edit((SHIPPED / file_name).read_text()), ports))
        if program == "traefik":
            routes = "traefik-routes.yaml"
            (folder / routes).write_text(on_ports((SHIPPED / routes).read_text(), ports))
        if program == "nginx":
            (folder / "main.conf").write_text(NGINX_MAIN)
        process = await asyncio.create_subprocess_exec(
            need(program),
            *arguments,
            cwd=folder,
            env={"HOME": str(folder)},
            stdout=output,
            stderr=output,
        )
        caller = Caller(port)
        try:
            await until_it_listens(caller, process, log)
            yield caller
        finally:
            caller.hang_up()
            await _stop(process)


async def until_it_listens(caller, process, log):
    # Starting takes seconds of CPU time, which a busy machine stretches.
    async with asyncio.timeout(4 * PATIENCE_S):
        while process.returncode is None:
            with suppress(ConnectionError):
                return (await caller.connect()).close()
            await asyncio.sleep(0.02)
    raise AssertionError(log.read_text())


async def _stop(process):
    # SIGKILL at once would leave nginx's workers running.
    with suppress(ProcessLookupError):
        process.terminate()
    try:
        await asyncio.wait_for(process.wait(), PATIENCE_S)
    except TimeoutError:
        process.kill()
        await process.wait()
