"""The upstreams' queues at one moment, over all of a node's workers."""

from typing import NamedTuple


class ServerLoad(NamedTuple):
    limit: int
    in_flight: int


class QueueState(NamedTuple):
    length: int
    # By the server's URL.
    servers: dict[str, ServerLoad]
