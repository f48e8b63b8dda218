"""The longest that a steady client waits during a resize, a reload, an export or a freeze."""

import os
import signal
import socket
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from http.client import HTTPConnection
from pathlib import Path
from threading import Event
from typing import Any

from benchmarks import block_list, require, store, usage
from benchmarks.load import Requests, flood, get
from benchmarks.peers import dripgate
from benchmarks.plan import Plan
from benchmarks.processes import HOST, Server, free_ports, serving
from benchmarks.report import Row, Table, Verdict
from benchmarks.setups import Ports

TARGET_MS = 250

PATIENCE_S = 300
PAUSE_S = 0.005  # between the steady client's requests
MARGIN_S = 0.5  # the client starts this much earlier than the work, and lasts as much longer
LIVE_KEYS = 1_000_000
BURST = 2
MAP_ENTRIES = 200_000
# A worker is killed after 10 s of silence, which is checked twice a second.
FROZEN_TARGET_MS = 11_000
# With so many, a flooded worker holds the first zone's lock most of the time.
LOCKED_ZONES = 100
OFFENDER = "/?key=offender"

Settings = dict[str, Any]
LaunchWith = Callable[[Settings, Ports, Path], list[str]]


@dataclass(frozen=True)
class Proxy:
    server: Server
    ports: Ports
    launch_with: LaunchWith
    plan: Plan

    def reload(self, settings: Settings) -> None:
        """Returns once the new settings are in force."""
        log = self.server.directory / "output.log"
        start = log.stat().st_size
        self.launch_with(settings, self.ports, self.server.directory)
        os.kill(self.server.group, signal.SIGHUP)
        deadline_s = time.monotonic() + PATIENCE_S
        while b"reloaded" not in (lines := log.read_bytes()[start:]):
            require(b"reload failed" not in lines, lines.decode())
            require(time.monotonic() < deadline_s, "the reload did not end")
            time.sleep(0.05)


@dataclass(frozen=True)
class Case:
    name: str
    settings: Settings
    # The long work, which returns when it is over.
    work: Callable[[Proxy], None]
    prepare: Callable[[Proxy], None] = lambda _: None
    target_ms: int = TARGET_MS
    # False if an earlier commit would hang for good, or lacks the feature.
    ends_in_past: bool = True
    in_redis: bool = False


def settings_with(size: str = "10m", **more: Any) -> Settings:
    """The zone that refuses the steady client throughout. Its keys stay live for an hour."""
    zone = {"key": "$arg_key", "rate": "1r/h", "burst": BURST, "nodelay": True, "size": size}
    return {"zones": {"z": zone}, "routes": [{"respond": {"status": 200}, "limits": "z"}]} | more


def _fill(proxy: Proxy) -> None:
    requests, sent = Requests("/?key=%d", variants=2 * LIVE_KEYS), 0
    while sent < LIVE_KEYS:
        sent += flood(proxy.server.port, requests, proxy.plan.cores.load, 1, first=sent).responses


def _resize_to(size: str) -> Case:
    return Case(
        f"`64m` to `{size}`, with {LIVE_KEYS:,} live keys",
        settings_with("64m"),
        lambda proxy: proxy.reload(settings_with(size)),
        _fill,
    )


def _with_map(values_file: str) -> Settings:
    settings = settings_with()
    settings["maps"] = {"customer": {"from": "$arg_key", "default": "$arg_key"}}
    settings["zones"]["z"]["key"] = "$customer"
    if values_file:
        settings["maps"]["customer"]["values_file"] = values_file
    return settings


def _load_map(proxy: Proxy) -> None:
    lines = (f"key-{number:032}: customer-{number}\n" for number in range(MAP_ENTRIES))
    (proxy.server.directory / "customers.yaml").write_text("".join(lines))
    proxy.reload(_with_map("customers.yaml"))


def _reload_map() -> Case:
    """The map replaces one as large, so the time to free that counts too."""
    return Case(
        f"A reload with a map of {MAP_ENTRIES:,} entries",
        _with_map(""),
        lambda proxy: proxy.reload(_with_map("customers.yaml")),
        _load_map,
    )


def _reload_block_list() -> Case:
    """As with the map, the list replaces one as large."""
    settings = settings_with(deny=block_list.DENY)

    def load(proxy: Proxy) -> None:
        block_list.write_list(proxy.server.directory, block_list.IPV4, block_list.RANGES)
        proxy.reload(settings)

    return Case(
        f"A reload with a block list of {block_list.RANGES:,} ranges",
        settings_with(),
        lambda proxy: proxy.reload(settings),
        load,
        ends_in_past=False,
    )


def _export_usage(in_redis: bool) -> Case:
    """It fails if the export is not what was admitted, or a probe waits too long."""
    settings = settings_with()
    settings["zones"][usage.ZONE] = usage.SETTINGS
    settings["routes"].append({"path": usage.PATH, "respond": {}, "limits": usage.ZONE})

    def export(proxy: Proxy) -> None:
        probe_ms = usage.export_beside_probes(proxy.ports.admin)
        require(probe_ms <= TARGET_MS, f"a probe waited {probe_ms:,.0f} ms during the export")

    return Case(
        f"The usage of {usage.KEYS:,} keys{' in Redis' if in_redis else ''}, as JSON and as CSV",
        settings,
        export,
        lambda proxy: usage.fill(proxy.server.port),
        ends_in_past=False,
        in_redis=in_redis,
    )


def _freeze_with_lock(proxy: Proxy) -> None:
    """Stops a worker that holds the zone's lock, and returns once it has been killed."""
    requests = f"GET /busy HTTP/1.1\r\nHost: {HOST}\r\n\r\n".encode() * 200
    supervisor = proxy.server.group
    workers = Path(f"/proc/{supervisor}/task/{supervisor}/children").read_text().split()
    worker = next(int(pid) for pid in workers if not _has_client(int(pid), proxy.server.port))
    deadline_s = time.monotonic() + PATIENCE_S
    while True:
        require(time.monotonic() < deadline_s, "the worker was never caught with the lock")
        with socket.create_connection((HOST, proxy.server.port)) as connection:
            connection.sendall(requests)
            connection.recv(1)
            os.kill(worker, signal.SIGSTOP)
            time.sleep(PAUSE_S)
            if get(proxy.ports.admin, "/zones/z/keys/any")[0] == HTTPStatus.SERVICE_UNAVAILABLE:
                break
            os.kill(worker, signal.SIGCONT)
    while Path(f"/proc/{worker}").exists():
        require(time.monotonic() < deadline_s, "the frozen worker was not killed")
        time.sleep(0.05)


def _has_client(pid: int, port: int) -> bool:
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    established = {
        f"socket:[{row[9]}]" for row in rows if row[1].endswith(f":{port:04X}") and row[3] == "01"
    }
    return any(str(link.readlink()) in established for link in Path(f"/proc/{pid}/fd").iterdir())


def _frozen_worker() -> Case:
    """The steady client is on the other worker, which waits for the lock."""
    settings = settings_with(workers=2)
    settings["zones"]["z"]["key"] = ["$arg_key", "busy"]
    others = {f"z{n}": {"key": "all", "rate": "1r/h", "size": "32k"} for n in range(LOCKED_ZONES)}
    settings["zones"] |= others
    settings["routes"].append(
        {"path": "/busy", "respond": {"status": 200}, "limits": list(settings["zones"])}
    )
    return Case(
        "A frozen worker that holds a zone's lock",
        settings,
        _freeze_with_lock,
        target_ms=FROZEN_TARGET_MS,
        ends_in_past=False,
    )


CASES = [
    _resize_to("128m"),
    _resize_to("10m"),
    _reload_map(),
    _reload_block_list(),
    _export_usage(in_redis=False),
    _export_usage(in_redis=True),
    _frozen_worker(),
]


def measure(plan: Plan) -> Table:
    rows: list[Row] = []
    for case in CASES:
        work_s, longest_ms = _run(case, dripgate.launch_with, plan)
        verdict = Verdict(f"at most {case.target_ms:,} ms", longest_ms <= case.target_ms)
        rows.append([case.name, dripgate.NAME, f"{work_s:.1f} s", f"{longest_ms:,.0f} ms", verdict])
        if (past := plan.against) and case.ends_in_past:
            work_s, longest_ms = _run(case, past.launch_with, plan)
            rows.append([case.name, past.NAME, f"{work_s:.1f} s", f"{longest_ms:,.0f} ms", ""])
    return Table(
        "`stalls`: a client that is over its limit, and asks steadily while the proxy is at work.",
        ["work", "proxy", "it took", "longest wait", "target"],
        rows,
    )


def _run(case: Case, launch_with: LaunchWith, plan: Plan) -> tuple[float, float]:
    """Returns how many seconds the work took, and the client's longest wait in milliseconds."""
    with _running(case, launch_with, plan) as proxy, ThreadPoolExecutor(1) as thread:
        case.prepare(proxy)
        for _ in range(BURST + 1):
            get(proxy.server.port, OFFENDER)
        is_over = Event()
        asking = thread.submit(_longest_wait_ms, proxy.server.port, is_over)
        try:
            time.sleep(MARGIN_S)
            start_s = time.monotonic()
            case.work(proxy)
            work_s = time.monotonic() - start_s
            time.sleep(MARGIN_S)
        finally:
            is_over.set()
        return work_s, asking.result()


@contextmanager
def _running(case: Case, launch_with: LaunchWith, plan: Plan) -> Iterator[Proxy]:
    listen, admin, unused = free_ports(3)
    ports = Ports(listen, admin, backend=unused, redis=None)
    with ExitStack() as stack:
        settings = case.settings
        if case.in_redis:
            url = f"redis://{HOST}:{stack.enter_context(store.running(plan.cores.load)).port}"
            # A slow Redis then shows as a wait, and `on_failure` does not hide it.
            settings = settings | {"redis": {"url": url, "timeout": "10s", "on_failure": "closed"}}
        launch = partial(launch_with, settings, ports)
        server = stack.enter_context(serving(launch, listen, plan.cores.proxy))
        # The port is open before there is a worker to answer on it.
        get(listen)
        yield Proxy(server, ports, launch_with, plan)


def _longest_wait_ms(port: int, is_over: Event) -> float:
    longest_s = 0.0
    with closing(HTTPConnection(HOST, port, PATIENCE_S)) as connection:
        while not is_over.wait(PAUSE_S):
            sent_s = time.monotonic()
            connection.request("GET", OFFENDER)
            response = connection.getresponse()
            response.read()
            longest_s = max(longest_s, time.monotonic() - sent_s)
            is_refused = response.status == HTTPStatus.TOO_MANY_REQUESTS
            require(is_refused, f"a client over its limit got {response.status}")
    return longest_s * 1000
