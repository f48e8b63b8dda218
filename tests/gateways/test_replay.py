"""The default access log of each real gateway replays to the decisions that were made live."""

import asyncio
import json
import re
from collections import defaultdict

import pytest

from tests.support.gateways import until_it_listens
from tests.support.ports import free_port
from tests.support.programs import need, running
from tests.support.proxies import complete, finished_command, proxy_command
from tests.support.site import new_address, replacing
from tests.support.wire import PATIENCE_S, Caller

pytestmark = pytest.mark.asyncio(loop_scope="module")

# The rates are so slow that only the order of one client's requests matters.
SETTINGS = """
zones:
  pages: {key: $remote_addr, rate: 1r/h, burst: 2, nodelay: true}
  posts: {key: $remote_addr, rate: 1r/h, when: {$request_method: POST}}
  users: {key: $remote_addr $arg_user, rate: 1r/h}
limits: []
routes:
  - {path: /}
  - {path: /pages, limits: pages}
  - {path: /login, limits: posts}
  - {path: /users, limits: users}
"""
REQUESTS = [
    *[("GET", "/pages/a"), ("GET", "/login"), ("POST", "/login"), ("GET", "/users?user=a")],
    *[("GET", "/%70ages/b"), ("GET", "/users?user=b"), ("POST", "/login"), ("GET", "/pages/c")],
    *[("GET", "/users?x=1&user=a"), ("GET", "/pages/d"), ("GET", "/login"), ("GET", "/")],
]
AGENT = 'probe "1" \\ [x]'
OWN_FORMAT = (
    "log_format own escape=json '$msec|$remote_addr:$remote_port|$request_method '\n"
    "    '$scheme://$host$request_uri|\"$http_user_agent\"|$status|$request_time';"
)
STDOUT_LOG = "type.googleapis.com/envoy.extensions.access_loggers.stream.v3.StdoutAccessLog"
ENVOY_LOG = f"access_log: [{{name: stdout, typed_config: {{'@type': {STDOUT_LOG}}}}}]"
# Each gateway, and the edit that turns on its access log.
LOGGING = {
    "nginx": ("nginx", "server_name _;", "access_log access.log;"),
    "nginx-own": ("nginx", "server {\n", f"{OWN_FORMAT}\nserver {{ access_log access.log own;\n"),
    "traefik": ("traefik", "providers:", "accessLog: {}\nlog: {level: INFO}\nproviders:"),
    "traefik-json": ("traefik", "providers:", "accessLog: {format: json}\nproviders:"),
    "caddy": ("caddy", "\troute {", "\tlog\n\troute {"),
    "caddy-console": ("caddy", "\troute {", "\tlog {\n\t\tformat console\n\t}\n\troute {"),
    "envoy": ("envoy", "stat_prefix: web", f"stat_prefix: web\n{' ' * 16}{ENVOY_LOG}"),
}
HAPROXY = """
global
    log stdout {log_format} local0
defaults
    mode http
    log global
    option {option}
    timeout client 30s
    timeout connect 30s
    timeout server 30s
frontend web
    bind 127.0.0.1:{port}
    capture request header User-Agent len 40
    option forwardfor
    default_backend dripgate
backend dripgate
    server one 127.0.0.1:{dripgate_port}
"""


async def assert_replays_as_it_went(gateway, log, config, *options):
    live = {new_address(): [] for _ in range(3)}
    for place, (method, target) in enumerate(REQUESTS):
        # Each client skips other requests, so each gets other decisions.
        for skipped, (client, statuses) in enumerate(live.items()):
            if place % 6 != skipped:
                headers = {"User-Agent": AGENT, "Content-Length": 0}
                statuses.append(
                    (await gateway.get(target, client, method=method, headers=headers)).status
                )
                # A line is written after its response. The waits keep the log in the live order,
                # and one client's times further apart than their rounding.
                await until_logged(log, client, len(statuses))
        await asyncio.sleep(0.005)
    assert all(set(statuses) == {200, 429} for statuses in live.values())

    status, output = await finished_command("simulate", "-c", config, log, "--each", *options)
    replayed = defaultdict(list)
    for line in (json.loads(each) for each in output.splitlines() if each.startswith("{")):
        replayed[line["remote_addr"]].append(429 if line["limit_status"] == "REJECTED" else 200)
    assert (status, {client: replayed[client] for client in live}) == (0, live), output
    # The gateway's own messages are in most of these logs, and are not unreadable lines.
    assert "not in a known format" not in output


async def until_logged(log, client, count):
    address = re.compile(re.escape(client) + r"\b")
    async with asyncio.timeout(PATIENCE_S):
        while sum(bool(address.search(line)) for line in log.read_text().splitlines()) < count:
            await asyncio.sleep(0.005)


@pytest.mark.parametrize("name", LOGGING)
async def test_a_gateways_log_replays_to_its_live_decisions(site, name):
    kind, *edit = LOGGING[name]
    gateway = await site.start_gateway(kind, replacing(edit))
    log = gateway.folder / ("access.log" if kind == "nginx" else "gateway.log")
    options = ["--log-format", OWN_FORMAT] if name == "nginx-own" else []
    await assert_replays_as_it_went(gateway, log, site.config_path, *options)


@pytest.mark.parametrize(("option", "log_format"), [("httplog", ""), ("httpslog", "format raw")])
async def test_so_does_that_of_haproxy_in_front_of_dripgate(site, tmp_path, option, log_format):
    config, log = tmp_path / "dripgate.yaml", tmp_path / "haproxy.log"
    settings = (
        SETTINGS.replace("{path:", "{upstream: BACKEND, path:") + "trusted_proxies: [127.0.0.1]"
    )
    config.write_text(complete(settings, f"http://127.0.0.1:{site.app.port}"))
    async with proxy_command("run", "-c", config) as dripgate:
        with free_port() as port, log.open("w") as output:
            path = tmp_path / "haproxy.cfg"
            path.write_text(
                HAPROXY.format(
                    option=option, log_format=log_format, port=port, dripgate_port=dripgate.port
                )
            )
            async with running(
                need("haproxy"), "-f", path, stdout=output, stderr=output
            ) as haproxy:
                await until_it_listens(caller := Caller(port), haproxy, log)
                await assert_replays_as_it_went(caller, log, config)
