"""The CPU time of a request behind a block list of a million ranges, and behind a list of one."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from http.client import HTTPConnection
from pathlib import Path
from statistics import median

from benchmarks import backend, require
from benchmarks.load import TIMEOUT_S, Requests
from benchmarks.peers import dripgate
from benchmarks.plan import Plan
from benchmarks.processes import HOST, Server, free_ports, output_of, pinned, serving
from benchmarks.report import Row, Table, Verdict
from benchmarks.setups import CONNECTIONS, OPEN, Ports

RANGES = 1_000_000
MOST_COST = 1.10
FILE_NAME = "blocked.txt"
DENY = [{"when": {"$remote_addr": {"file": FILE_NAME}}}]

# Odd, so that its multiples visit every 24-bit number once, and in no order.
_STRIDE = 10_368_889
_SCRIPT = Path(__file__).with_suffix(".lua")


@dataclass(frozen=True)
class Family:
    """Three bytes make a range, or the address of a client that is beside it and in no range."""

    name: str
    listed: str
    prefix: int
    client: str

    def blocked(self, number: int) -> str:
        return self.listed % tuple((number * _STRIDE % (1 << 24)).to_bytes(3))


IPV4 = Family("IPv4", "%d.%d.%d.128", 26, "%d.%d.%d.200")
IPV6 = Family("IPv6", "2a%02x:%02x%02x::", 48, "2a%02x:%02x%02x:1::7")


def write_list(directory: Path, family: Family, ranges: int) -> None:
    """No two ranges touch, so none are merged."""
    lines = (f"{family.blocked(n)}/{family.prefix} ; entry {n}\n" for n in range(ranges))
    with (directory / FILE_NAME).open("w") as file:
        file.writelines(lines)


def measure(plan: Plan) -> Table:
    rows: list[Row] = []
    for family in (IPV4, IPV6):
        one_us, many_us = _cpu_us_per_request(family, plan)
        ratio = median(many / one for one, many in zip(one_us, many_us, strict=True))
        times = [f"{median(each):.1f} µs" for each in (one_us, many_us)]
        verdict = Verdict(f"under {MOST_COST:.2f}", ratio < MOST_COST)
        rows.append([family.name, *times, f"{ratio:.2f}", verdict])
    return Table(
        "`block-list`: CPU time to forward a request, each from another client that is not listed.",
        ["clients", "one range", f"{RANGES:,} ranges", "ratio", "target"],
        rows,
    )


def _cpu_us_per_request(family: Family, plan: Plan) -> list[list[float]]:
    """Returns each round's figure for the list of one, and then for the large list."""
    with ExitStack() as stack:
        origin = stack.enter_context(backend.running(plan.cores.load))
        proxies = [stack.enter_context(_running(family, n, origin, plan)) for n in (1, RANGES)]
        rounds: list[list[float]] = [[], []]
        for number in range(plan.rounds):
            # The order turns round, so that a drift in the machine's speed favours neither.
            for at in (1, 0) if number % 2 else (0, 1):
                before_s = proxies[at].cpu_s()
                responses = _flood(proxies[at].port, family, plan, plan.seconds, seed=number + 1)
                rounds[at].append((proxies[at].cpu_s() - before_s) / responses * 1e6)
        return rounds


@contextmanager
def _running(family: Family, ranges: int, origin: Server, plan: Plan) -> Iterator[Server]:
    listen, admin = free_ports(2)
    settings = {
        "trusted_proxies": HOST,
        "deny": DENY,
        # One key for all. A key for each client would slow both proxies, and so flatter the ratio.
        "zones": {"z": {"key": "all", "rate": OPEN.rate, "burst": OPEN.burst, "nodelay": True}},
        "routes": [{"upstream": "backend", "limits": "z"}],
    }

    def launch(directory: Path) -> list[str]:
        write_list(directory, family, ranges)
        return dripgate.launch_with(settings, Ports(listen, admin, origin.port, None), directory)

    with serving(launch, listen, plan.cores.proxy) as proxy:
        status = _status_for(family.blocked(ranges - 1), listen)
        require(status == HTTPStatus.FORBIDDEN, f"the last client on the list got {status}")
        _flood(listen, family, plan, 1, seed=0)
        yield proxy


def _status_for(client: str, port: int) -> int:
    with closing(HTTPConnection(HOST, port, timeout=TIMEOUT_S)) as connection:
        connection.request("GET", "/", headers={"X-Forwarded-For": client})
        return connection.getresponse().status


def _flood(port: int, family: Family, plan: Plan, seconds: int, seed: int) -> int:
    """Returns the number of responses."""
    template = Requests(headers=(f"X-Forwarded-For: {family.client}",)).template
    command = ["wrk", "--threads=1", f"--connections={CONNECTIONS}", f"--duration={seconds}"]
    command += [f"--timeout={TIMEOUT_S}", f"--script={_SCRIPT}", f"http://{HOST}:{port}"]
    command += [template, str(seed)]
    output = output_of(pinned(plan.cores.load, command), timeout_s=seconds + TIMEOUT_S)
    responses, failed = map(int, output.splitlines()[-1].split())
    require(responses and not failed, f"requests failed:\n{output}")
    return responses
