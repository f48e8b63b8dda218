"""An app behind real gateways, which ask a real dripgate on the shipped file's listeners."""

import asyncio
import itertools
from contextlib import AsyncExitStack, asynccontextmanager

import yaml

from tests.support.gateways import APP_PORT, SHIPPED, on_ports, shipped_gateway
from tests.support.ports import free_port
from tests.support.proxies import proxy_command
from tests.support.wire import PATIENCE_S, Backend

FILES = {
    "nginx": "nginx.conf",
    "traefik": "traefik.yaml",
    "caddy": "Caddyfile",
    "envoy": "envoy.yaml",
}
# What the shipped files say to change, so that requests pass while dripgate is down.
FAILING_OPEN = {
    "nginx": ("# error_page 502 504", "error_page 502 504"),
    "envoy": ("failure_mode_allow: false", "failure_mode_allow: true"),
}
GATEWAYS = [*FILES]
OPEN_GATEWAYS = [f"{name}-open" for name in FAILING_OPEN]
DRIPGATE_PORTS = range(8081, 8085)

_addresses = (f"127.0.{third}.{last}" for third in itertools.count(1) for last in range(1, 255))


def new_address():
    """A loopback address that no test has connected from, so its allowances are whole."""
    return next(_addresses)


def replacing(*pairs):
    """An edit of a shipped file, which fails if the file no longer has the old text."""

    def edit(text):
        for old, new in pairs:
            assert old in text
            text = text.replace(old, new)
        return text

    return edit


def reached_the_app(response):
    return response.header("x-app") == "reached"


class App(Backend):
    """Answers 200, or the status that a request asks for in `X-Answer`."""

    async def answer_ok(self, wire):
        self.requests.append(asked := await wire.read_message())
        status = (asked.header("x-answer") or "200").encode()
        fields = b"X-App: reached\r\nContent-Length: 0\r\nConnection: close\r\n"
        wire.send(b"HTTP/1.1 %b Answered\r\n%b\r\n" % (status, fields))


class Site:
    def __init__(self, stack, new_folder, app):
        self._stack, self._new_folder, self.app = stack, new_folder, app
        self.choose_new_ports()

    def choose_new_ports(self):
        """For the next dripgate, and the gateways that ask it."""
        self.ports = {port: self._stack.enter_context(free_port()) for port in DRIPGATE_PORTS}
        self.ports[APP_PORT] = self.app.port

    async def start_dripgate(self, changes=""):
        """The shipped file with two workers, and with the top-level settings of this YAML."""
        shipped = yaml.safe_load(on_ports((SHIPPED / "dripgate.yaml").read_text(), self.ports))
        settings = {**shipped, "workers": 2, **(yaml.safe_load(changes) or {})}
        self.config_path = path = self._new_folder("dripgate") / "dripgate.yaml"
        path.write_text(yaml.safe_dump(settings, sort_keys=False))
        return await self._stack.enter_async_context(proxy_command("run", "-c", path))

    async def start_gateway(self, name, edit=str):
        """`name` is in GATEWAYS or OPEN_GATEWAYS. The caller has it as `kind`, without `-open`."""
        kind, _, fails_open = name.partition("-")
        opening = replacing(FAILING_OPEN[kind]) if fails_open else str
        folder = self._new_folder(name)
        gateway = await self._stack.enter_async_context(
            shipped_gateway(FILES[kind], folder, self.ports, lambda text: edit(opening(text)))
        )
        gateway.kind, gateway.folder = kind, folder
        # Traefik listens before it has read its routes.
        async with asyncio.timeout(PATIENCE_S):
            while kind == "traefik" and (await gateway.get()).status == 404:
                await asyncio.sleep(0.02)
        return gateway


@asynccontextmanager
async def new_site(tmp_path_factory):
    async with AsyncExitStack() as stack:
        app = await App().start()
        stack.push_async_callback(app.stop)
        yield Site(stack, tmp_path_factory.mktemp, app)
