"""How to reach Redis, as plain values."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from dripgate.sockets import SocketAddress


@dataclass(frozen=True, slots=True)
class RedisUrl:
    # A path for a Unix socket.
    address: SocketAddress | Path
    db: int
    username: str | None
    password: str | None = field(repr=False)
    # redis-py's `ssl_` options, or None without TLS.
    tls: tuple[tuple[str, str | bool], ...] | None

    def __str__(self) -> str:
        return str(self.address)


@dataclass(frozen=True, slots=True)
class SentinelMaster:
    name: str
    # None where they are the first sentinel's.
    username: str | None
    password: str | None = field(repr=False)


@dataclass(frozen=True, slots=True)
class RedisSettings:
    # The one server, some of a Cluster's nodes, or the sentinels.
    urls: tuple[RedisUrl, ...]
    is_cluster: bool
    master: SentinelMaster | None
    prefix: str
    secret: bytes = field(repr=False)
    timeout_ms: int
    lease_ms: int
    on_failure: Literal["local", "open", "closed"]
