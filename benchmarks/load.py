"""Send requests to a server: a single one, or as many as wrk can for some seconds."""

import json
from collections import Counter
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPSConnection
from pathlib import Path

from benchmarks import require
from benchmarks.processes import HOST, output_of, pinned
from benchmarks.setups import CONNECTIONS, KEY_HEADER
from benchmarks.tls import client_context

TIMEOUT_S = 10
_SCRIPT = Path(__file__).with_name("load.lua")


@dataclass(frozen=True)
class Requests:
    """A `%d` in the path or the key takes each number below `variants` in turn."""

    path: str = "/"
    key: str = ""
    variants: int = 1
    close: bool = False
    pipelined: int = 1
    headers: tuple[str, ...] = ()
    body: str = ""  # which makes it a POST
    has_ids: bool = False  # each has an `X-Request-Id` of its own; it needs a `%d` before it

    @property
    def template(self) -> str:
        method = "POST" if self.body else "GET"
        lines = [f"{method} {self.path} HTTP/1.1", f"Host: {HOST}", *self.headers]
        if self.key:
            lines.append(f"{KEY_HEADER}: {self.key}")
        if self.has_ids:
            lines.append("X-Request-Id: %032x")
        if self.close:
            lines.append("Connection: close")
        if self.body:
            lines.append(f"Content-Length: {len(self.body)}")
        return "\r\n".join([*lines, "", self.body])


@dataclass(frozen=True)
class Load:
    duration_s: float
    responses: int
    received_bytes: int
    error_responses: int  # status 400 and above, which wrk counts at no cost
    statuses: Counter[int]  # this and `closes` are empty unless tallied
    closes: int


def get(port: int, path: str = "/", *, tls: bool = False) -> tuple[int, bytes]:
    connection = (
        HTTPSConnection(HOST, port, timeout=TIMEOUT_S, context=client_context())
        if tls
        else HTTPConnection(HOST, port, timeout=TIMEOUT_S)
    )
    with closing(connection):
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read()


def flood(
    port: int,
    requests: Requests,
    core: int,
    seconds: int,
    *,
    first: int = 0,
    tally: bool = False,
    tls: bool = False,
) -> Load:
    """`first` is the variant to start from."""
    url = f"{'https' if tls else 'http'}://{HOST}:{port}"
    command = ["wrk", "--threads=1", f"--connections={CONNECTIONS}", f"--duration={seconds}"]
    command += [f"--timeout={TIMEOUT_S}", f"--script={_SCRIPT}", url]
    command += map(str, [requests.template, requests.variants, first, requests.pipelined])
    command += ["tally"] if tally else []
    output = output_of(pinned(core, command), timeout_s=seconds + TIMEOUT_S)
    summary = json.loads(output.splitlines()[-1])
    is_answered = summary["responses"] and not summary["socket_errors"]
    require(is_answered, f"requests went unanswered:\n{output}")
    return Load(
        duration_s=summary["duration_us"] / 1e6,
        responses=summary["responses"],
        received_bytes=summary["bytes"],
        error_responses=summary["error_responses"],
        statuses=Counter(dict(summary["tally"])),
        closes=summary["closes"],
    )
