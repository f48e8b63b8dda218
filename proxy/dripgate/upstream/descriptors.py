"""Keeps a worker's connections within its limit on open files."""

import resource

from dripgate.http.connection import Connection
from dripgate.upstream.backend import BackendConnection

# For listeners, zones, logs, Redis and health checks.
RESERVED_DESCRIPTORS = 128
# Connections that are about to close may briefly use this much of the reserve.
CLOSING_DESCRIPTORS = 32


def usable_descriptors() -> int:
    """How many connections there may be, to clients and to backends."""
    allowed = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return max(allowed // 2, allowed - RESERVED_DESCRIPTORS)


def make_room(connections: set[Connection]) -> None:
    """Closes idle backend connections if descriptors are short. Signed-in ones go last."""
    usable = usable_descriptors()
    if len(connections) <= usable + CLOSING_DESCRIPTORS:
        return
    staying = [each for each in connections if not each.transport.is_closing()]
    idle = [each for each in staying if isinstance(each, BackendConnection) and each.is_reusable]
    idle.sort(key=lambda each: (each.is_private, -each.idle_ms))
    # A tenth more than it must, so that this search is rare.
    for backend in idle[: max(0, len(staying) - usable * 9 // 10)]:
        backend.is_reusable = False
        backend.transport.abort()
