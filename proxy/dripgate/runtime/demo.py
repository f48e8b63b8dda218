"""The proxy in front of a small built-in backend."""

import json
import socket

import click
from aiohttp import web

from dripgate.config import parse_config
from dripgate.runtime.loading import Loaded
from dripgate.runtime.local_zones import LocalZones
from dripgate.runtime.sockets import url_of
from dripgate.runtime.supervisor import Supervisor
from dripgate.runtime.watch import Watch

CONFIG = """\
listen: {listen}
workers: 1
zones:
  per_ip: {{key: $remote_addr, rate: 1r/s, burst: 4, nodelay: true}}
routes:
  - upstream: {backend}
    limits: [per_ip]
"""

INSTRUCTIONS = """\
dripgate is running with this configuration:

{config}
Of eight quick requests, five pass and three get 429. Try it in another terminal:

  curl -s -w '%{{http_code}}\\n' '{url}/[1-8]'

Ctrl-C stops it."""


async def greet(request: web.BaseRequest) -> web.Response:
    return web.Response(text=f"The backend got {request.method} {request.raw_path}\n")


async def run_demo(listen: str) -> None:
    with socket.create_server(("127.0.0.1", 0)) as bound:
        text = CONFIG.format(listen=json.dumps(listen), backend=url_of(bound))
        loaded = Loaded.of(parse_config(text))
        runner = web.ServerRunner(web.Server(greet, access_log=None))
        await runner.setup()
        try:
            await web.SockSite(runner, bound).start()
            zones = LocalZones(None, loaded.policy.zone_specs)
            await Supervisor(loaded, None, Watch(), zones).run(
                watches=False,
                on_ready=lambda url: click.echo(INSTRUCTIONS.format(config=text, url=url)),
            )
        finally:
            await runner.cleanup()
