"""Measure what it costs dripgate to read the usage in a language model's answer.

The same answers pass through a route that reads usage and through one that does not. A stream's
next event is sent only once the client has the last, so each is one read and one write for the
proxy, as with a real model. This process is both the client and the backend.
"""

import json
import socket
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from statistics import median
from typing import Any

from benchmarks import require
from benchmarks.load import TIMEOUT_S
from benchmarks.peers import dripgate
from benchmarks.plan import Plan
from benchmarks.processes import HOST, Server, free_ports, serving
from benchmarks.report import Row, Table, Verdict, spread
from benchmarks.setups import Ports

TARGET_RATIO = 2
TARGET_GROWTH_MIB = 20

EVENTS_PER_SECOND_OF_PLAN = 10_000
MIB = 1024 * 1024
CAPACITY, TOKENS = 100_000, 7
BUCKET = {"algorithm": "token_bucket", "key": "$arg_key", "rate": "1r/d", "capacity": CAPACITY}
SETTINGS = {
    "zones": {"requests": BUCKET, "tokens": BUCKET | {"cost": "$llm_tokens"}},
    "routes": [
        {"path": f"/{zone}", "upstream": "backend", "limits": zone}
        for zone in ("requests", "tokens")
    ],
}
USAGE = {"usage": {"prompt_tokens": 3, "completion_tokens": TOKENS - 3}}
# One event of each API, with a word of text. Gemini reports usage in every one.
EVENTS: dict[str, dict[str, Any]] = {
    "OpenAI": {
        "id": "chatcmpl-" + "x" * 29,
        "object": "chat.completion.chunk",
        "created": 1_800_000_000,
        "model": "a-model-2026-01-01",
        "service_tier": "default",
        "system_fingerprint": "fp_0123456789",
        "choices": [
            {"index": 0, "delta": {"content": " word"}, "logprobs": None, "finish_reason": None}
        ],
        "usage": None,
    },
    "Anthropic": {
        "type": "content_block_delta",
        "index": 0,
        "delta": {"type": "text_delta", "text": " word"},
    },
    "Gemini": {
        "candidates": [{"content": {"parts": [{"text": " word"}], "role": "model"}, "index": 0}],
        "usageMetadata": {"promptTokenCount": 3, "candidatesTokenCount": 1, "totalTokenCount": 4},
        "modelVersion": "a-model",
    },
}


@dataclass(frozen=True)
class Stage:
    proxy: Server
    ports: Ports
    backend: socket.socket


def measure(plan: Plan) -> Table:
    rows: list[Row] = []
    with _stage(plan) as stage:
        growth_mib = _growth_mib(stage, plan.body_mib)
        events = plan.seconds * EVENTS_PER_SECOND_OF_PLAN
        for api in EVENTS:
            unmetered, metered = [], []
            for number in range(plan.rounds):
                unmetered.append(_cpu_us(stage, "requests", f"{api}{number}", api, events))
                metered.append(_cpu_us(stage, "tokens", f"{api}{number}", api, events))
            ratio = median(metered) / median(unmetered)
            costs = [f"{spread(each, '.1f')} µs" for each in (unmetered, metered)]
            verdict = Verdict(f"{ratio:.2f} times, under {TARGET_RATIO}", ratio < TARGET_RATIO)
            rows.append([f"CPU for a streamed event, {api}", *costs, verdict])
    verdict = Verdict(f"under {TARGET_GROWTH_MIB} MiB", growth_mib < TARGET_GROWTH_MIB)
    label = f"peak growth in memory, an answer of {plan.body_mib:,} MiB"
    rows.append([label, "", f"{growth_mib:.2f} MiB", verdict])
    caption = "`llm`: reading the usage in a language model's answer."
    return Table(caption, ["figure", "unmetered", "metered", "target"], rows)


@contextmanager
def _stage(plan: Plan) -> Iterator[Stage]:
    with socket.create_server((HOST, 0)) as backend:
        backend.settimeout(TIMEOUT_S)
        listen, admin = free_ports(2)
        ports = Ports(listen, admin, backend=backend.getsockname()[1], redis=None)
        launch = partial(dripgate.launch_with, SETTINGS, ports)
        with serving(launch, listen, plan.cores.proxy) as proxy:
            stage = Stage(proxy, ports, backend)
            _cpu_us(stage, "tokens", "warm-up", "OpenAI", 10)
            yield stage


@contextmanager
def _answering(
    stage: Stage, zone: str, key: str, fields: str
) -> Iterator[tuple[socket.socket, socket.socket]]:
    """The client's socket and the backend's, after both heads. Then it checks the charge."""
    with socket.create_connection((HOST, stage.proxy.port), TIMEOUT_S) as client:
        client.sendall(f"GET /{zone}?key={key} HTTP/1.1\r\nHost: a\r\n\r\n".encode())
        with stage.backend.accept()[0] as server:
            server.settimeout(TIMEOUT_S)
            server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            server.recv(4096)  # so short a head comes in one piece
            server.sendall(f"HTTP/1.1 200 OK\r\nConnection: close\r\n{fields}\r\n".encode())
            require(client.recv(4096).startswith(b"HTTP/1.1 200 "), "the request was refused")
            yield client, server
    spent = CAPACITY - dripgate.ask(stage.ports, f"/zones/{zone}/keys/{key}")["remaining"]
    require(spent == (TOKENS if zone == "tokens" else 1), f"{zone} charged {spent}")


def _cpu_us(stage: Stage, zone: str, key: str, api: str, events: int) -> float:
    fields = "Content-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n"
    event, last = _chunk(EVENTS[api]), _chunk(USAGE) + b"0\r\n\r\n"
    with _answering(stage, zone, key, fields) as (client, server):
        before_s = stage.proxy.cpu_s()
        for _ in range(events):
            server.sendall(event)
            _receive(client, len(event))
        cpu_s = stage.proxy.cpu_s() - before_s
        server.sendall(last)
        _receive(client, len(last))
    return cpu_s / events * 1e6


def _growth_mib(stage: Stage, size_mib: int) -> float:
    """The answer is one string, with its usage after it."""
    end = b'", ' + json.dumps(USAGE).encode().removeprefix(b"{")
    pieces = [b'{"text": "', *[b'say \\"a\\"\\n and ' * (MIB // 16)] * size_mib, end]
    size_bytes = sum(map(len, pieces))
    fields = f"Content-Type: application/json\r\nContent-Length: {size_bytes}\r\n"
    before_kib = stage.proxy.resident_kib()
    with (
        _answering(stage, "tokens", "large", fields) as (client, server),
        ThreadPoolExecutor(1) as reader,
    ):
        received = reader.submit(_receive, client, size_bytes)
        for piece in pieces:
            server.sendall(piece)
        received.result()
    return (stage.proxy.peak_resident_kib() - before_kib) / 1024


def _chunk(event: dict[str, Any]) -> bytes:
    data = b"data: %b\n\n" % json.dumps(event, separators=(",", ":")).encode()
    return b"%x\r\n%b\r\n" % (len(data), data)


def _receive(client: socket.socket, size_bytes: int) -> None:
    while size_bytes:
        data = client.recv(min(size_bytes, MIB))
        require(bool(data), "the answer was cut short")
        size_bytes -= len(data)
