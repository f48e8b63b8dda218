"""HAProxy's PROXY protocol, versions 1 and 2: a balancer says whose connection this is.

Exactly the header is read off the socket. What follows stays there, for TLS or HTTP.
"""

import asyncio
import re
import socket
from contextlib import suppress

from dripgate.engine.address import Address, parse_address

V1_LINE = re.compile(rb"PROXY (?:UNKNOWN[^\r\n]*|TCP[46] ([!-~]+) [!-~]+ \d{1,5} \d{1,5})\r\n")
V1_MAX_BYTES = 107
V2_SIGNATURE = b"\r\n\r\n\0\r\nQUIT\n"
V2_LOCAL, V2_PROXY = 0x20, 0x21
# By family and transport, for TCP: the address family, and the bytes of one address.
V2_FAMILIES = {0x11: (socket.AF_INET, 4), 0x21: (socket.AF_INET6, 16)}


class BadHeaderError(ValueError):
    def __init__(self, reason: str = "no valid header") -> None:
        super().__init__(reason)


async def read_header(connection: socket.socket) -> Address | None:
    """The client's address. None if the balancer speaks for itself, as in a health check."""
    start = await _read_exactly(connection, len(V2_SIGNATURE))
    if start == V2_SIGNATURE:
        fixed = await _read_exactly(connection, 4)
        return parse_v2(fixed, await _read_exactly(connection, int.from_bytes(fixed[2:])))
    if not start.startswith(b"PROXY "):
        raise BadHeaderError
    while not start.endswith(b"\n") and len(start) < V1_MAX_BYTES:
        with suppress(BlockingIOError):
            ahead = connection.recv(V1_MAX_BYTES - len(start) - 1, socket.MSG_PEEK)
            start += connection.recv(len(ahead.partition(b"\n")[0]))
        start += await _read_exactly(connection, 1)
    return parse_v1(start)


def parse_v1(line: bytes) -> Address | None:
    found = V1_LINE.fullmatch(line)
    if found and not found[1]:
        return None
    if not (found and (address := parse_address(found[1].decode()))):
        raise BadHeaderError
    return address


def parse_v2(fixed: bytes, rest: bytes) -> Address | None:
    if fixed[0] not in (V2_LOCAL, V2_PROXY):
        raise BadHeaderError
    if fixed[0] == V2_LOCAL or fixed[1] not in V2_FAMILIES:
        return None
    family, size = V2_FAMILIES[fixed[1]]
    # Two addresses and two ports, then options that are of no use here.
    if len(rest) < 2 * size + 4:
        raise BadHeaderError
    return parse_address(socket.inet_ntop(family, rest[:size]))


async def _read_exactly(connection: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        more = await asyncio.get_running_loop().sock_recv(connection, size - len(data))
        if not more:
            raise ConnectionResetError
        data += more
    return data
