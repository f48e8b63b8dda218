"""For `stalls`: fills a zone that reports usage, and exports it."""

import csv
import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus

from benchmarks import require
from benchmarks.load import TIMEOUT_S, get
from benchmarks.processes import HOST

KEYS = 100_000
ZONE = "billed"
PATH = "/billed/"
LIMIT = 2
SETTINGS = {
    "algorithm": "fixed_window",
    "key": "$uri",
    "limit": LIMIT,
    "window": "month",
    "size": "64m",
    "report_usage": True,
}
PIPELINED = 500
PROBE_EVERY_S = 0.02


def _requests_of(number: int) -> int:
    """One key in ten asks for more than its limit."""
    return 1 if number % 10 else LIMIT + 1


def _admitted() -> list[tuple[str, int]]:
    return sorted((f"{PATH}{number}", min(_requests_of(number), LIMIT)) for number in range(KEYS))


def fill(port: int) -> None:
    numbers = [number for number in range(KEYS) for _ in range(_requests_of(number))]
    admitted = 0
    with socket.create_connection((HOST, port), TIMEOUT_S) as link, link.makefile("rb") as answers:
        for first in range(0, len(numbers), PIPELINED):
            batch = numbers[first : first + PIPELINED]
            heads = (f"HEAD {PATH}{number} HTTP/1.1\r\nHost: {HOST}\r\n\r\n" for number in batch)
            link.sendall("".join(heads).encode())
            for _ in batch:
                admitted += answers.readline().startswith(b"HTTP/1.1 200")
                while answers.readline().strip():
                    pass
    require(admitted == sum(used for _, used in _admitted()), f"{admitted:,} were admitted")


def export_beside_probes(admin_port: int) -> float:
    """Returns the longest that `/healthz` took meanwhile, in milliseconds."""
    longest_s = 0.0
    with ThreadPoolExecutor(1) as thread:
        exporting = thread.submit(_export, admin_port)
        while not exporting.done():
            sent_s = time.monotonic()
            require(get(admin_port, "/healthz")[0] == HTTPStatus.OK, "a probe failed")
            longest_s = max(longest_s, time.monotonic() - sent_s)
            time.sleep(PROBE_EVERY_S)
    paged, whole = exporting.result()
    admitted = _admitted()
    require(sorted(paged) == admitted, "the pages differ from what was admitted")
    rows = csv.DictReader(whole.decode().splitlines())
    in_csv = sorted((row["key"], int(row["used"])) for row in rows)
    require(in_csv == admitted, "the CSV differs from what was admitted")
    return longest_s * 1000


def _export(admin_port: int) -> tuple[list[tuple[str, int]], bytes]:
    paged: list[tuple[str, int]] = []
    cursor: str | None = ""
    while cursor is not None:
        page = json.loads(get(admin_port, f"/zones/{ZONE}/usage?cursor={cursor}")[1])
        paged += [(row["key"], row["used"]) for row in page["keys"]]
        cursor = page["next"]
    return paged, get(admin_port, f"/zones/{ZONE}/usage?format=csv")[1]
