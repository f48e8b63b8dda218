"""The listening sockets.

The supervisor binds them and all workers accept from the same ones. With `SO_REUSEPORT` each worker
would have its own, and closing one resets the connections queued on it. gRPC allows no
other way, so its addresses are only reserved here: bound, and never listened on.
"""

import asyncio
import os
import resource
import socket
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

from dripgate.errors import OperatorError
from dripgate.sockets import SocketAddress

# After accept() has failed, as when descriptors have run out.
RETRY_ACCEPT_S = 0.1

# By address and, since port 0 may be given twice, by which occurrence of it this is.
Bound = dict[tuple["Wanted", int], socket.socket]


class Wanted(NamedTuple):
    address: SocketAddress
    is_only_reserved: bool = False


class ListeningSockets:
    def __init__(self) -> None:
        self._bound: Bound = {}

    @property
    def current(self) -> list[socket.socket]:
        return list(self._bound.values())

    def prepare(self, addresses: Sequence[Wanted], undo: ExitStack) -> Bound:
        """Returns a socket for each address. It reuses current ones, and binds the rest."""
        occurrences: Counter[Wanted] = Counter()
        bound: Bound = {}
        for wanted in addresses:
            address, is_only_reserved = wanted
            if address.port and (Wanted(address, not is_only_reserved), 1) in self._bound:
                raise OperatorError(f"a change between HTTP and gRPC on {address} needs a restart")
            occurrences[wanted] += 1
            key = wanted, occurrences[wanted]
            bound[key] = self._bound.get(key) or undo.enter_context(_bind(*wanted))
        return bound

    def switch_to(self, bound: Bound) -> list[socket.socket]:
        """Closes the sockets that are no longer wanted, and returns those that are new."""
        before, self._bound = self._bound, bound
        for key in before.keys() - bound.keys():
            before[key].close()
        return [each for key, each in bound.items() if key not in before]


def _bind(address: SocketAddress, is_only_reserved: bool) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        if is_only_reserved:
            return reserve(address, family)
        return socket.create_server(
            (address.host, address.port), family=family, backlog=socket.SOMAXCONN
        )
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise OperatorError(f"cannot listen on {address}: {reason}") from None


def reserve(address: SocketAddress, family: int = socket.AF_INET) -> socket.socket:
    """Fails where any server listens or another dripgate has reserved, though both would share."""
    with ExitStack() as undo:
        reserved = undo.enter_context(socket.socket(family))
        if family == socket.AF_INET6:
            reserved.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind((address.host, address.port))
        # From here on only a socket with SO_REUSEPORT can, as a worker's has.
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 0)
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        # Linux keeps admitting any socket with SO_REUSEADDR until the port has been listened on.
        socket.create_server(reserved.getsockname(), family=family, reuse_port=True).close()
        undo.pop_all()
    return reserved


async def accept_from(
    listening: socket.socket, on_error: Callable[[str], None]
) -> tuple[socket.socket, Any]:
    """Returns the next connection and its peer's address, however many attempts that takes."""
    listening.setblocking(False)
    while True:
        # Otherwise a queue that is never empty would keep the loop from all else.
        await asyncio.sleep(0)
        try:
            return await asyncio.get_running_loop().sock_accept(listening)
        except OSError as error:
            on_error(str(error.strerror))
            await asyncio.sleep(RETRY_ACCEPT_S)


def address_of(bound: socket.socket) -> SocketAddress:
    return SocketAddress(*bound.getsockname()[:2])


def url_of(bound: socket.socket, scheme: str = "http") -> str:
    return f"{scheme}://{address_of(bound)}"


def raise_descriptor_limit() -> None:
    """Raises the soft limit on open files to the hard limit.

    The usual soft limit of 1,024 would stop a worker at some 500 requests in flight.
    """
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
