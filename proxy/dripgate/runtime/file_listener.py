"""The supervisor's end of the socket in `admin/file_socket.py`."""

import asyncio
import os
import socket
import struct
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from dripgate.admin.file_socket import socket_name
from dripgate.runtime.sockets import accept_from

# A process id, a user id and a group id.
CREDENTIALS = struct.Struct("=iII")
RETRY_BIND_S = 5


async def serve_file_socket(path: Path, try_file: Callable[[], Awaitable[None]]) -> None:
    """Calls `try_file` for each connection from a user who could change the proxy anyway."""
    with await _listen(path) as listening:
        while True:
            connection, _ = await accept_from(listening, on_error=lambda _: None)
            with connection:
                if _user_of(connection) in await asyncio.to_thread(_allowed_users, path):
                    await try_file()


async def _listen(path: Path) -> socket.socket:
    """Waits while the name is taken, as by an earlier proxy that is still draining."""
    while True:
        with suppress(OSError):
            name = await asyncio.to_thread(socket_name, path)
            return socket.create_server(name, family=socket.AF_UNIX)
        await asyncio.sleep(RETRY_BIND_S)


def _allowed_users(path: Path) -> set[int]:
    users = {0, os.geteuid()}
    with suppress(OSError):
        users.add(path.parent.stat().st_uid)
        users.add(path.stat().st_uid)
    return users


def _user_of(connection: socket.socket) -> int:
    packed = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, CREDENTIALS.size)
    return int(CREDENTIALS.unpack(packed)[1])
