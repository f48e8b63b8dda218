"""The channel between a supervisor and a worker.

Pickles go over a stream socket. A datagram socket carries descriptors to the worker, and notices
of a wait for a lock to the supervisor.
"""

import asyncio
import pickle
import socket
import struct
from collections.abc import Sequence
from contextlib import suppress

# A message's length, and how many descriptors come with it.
HEADER = struct.Struct("=QI")


class Channel:
    """It uses no asyncio stream, which drops what it has yet to read when a write fails.

    That would be the last report of a worker that has just ended.
    """

    def __init__(self, stream: socket.socket, datagrams: socket.socket) -> None:
        self._loop = asyncio.get_running_loop()
        self._stream = stream
        self._datagrams = datagrams
        self._unsent = bytearray()
        self._all_sent = asyncio.Event()
        self._all_sent.set()
        stream.setblocking(False)
        datagrams.setblocking(False)

    def send(self, message: object, descriptors: Sequence[int] = ()) -> None:
        """Sends a message without waiting. If the other end is gone, `receive` raises."""
        if self._stream.fileno() < 0:
            return
        data = pickle.dumps(message)
        with suppress(ConnectionError):
            if descriptors:
                socket.send_fds(self._datagrams, [b"."], descriptors)
            self._unsent += HEADER.pack(len(data), len(descriptors)) + data
            self._flush()

    async def receive(self) -> tuple[object, list[int]]:
        """Returns a message and its descriptors. Raises EOFError if the other end is gone."""
        size, count = HEADER.unpack(await self._read(HEADER.size))
        data = await self._read(size)
        descriptors = socket.recv_fds(self._datagrams, 1, count)[1] if count else []
        return pickle.loads(data), descriptors

    def send_lock_notice(self) -> None:
        """Needs no event loop, and may be called from any thread."""
        with suppress(OSError):
            self._datagrams.send(b".")

    def take_lock_notices(self) -> bool:
        """Returns whether any has come since the last call."""
        has_come = False
        with suppress(OSError):
            while self._datagrams.recv(1):
                has_come = True
        return has_come

    async def close(self) -> None:
        await self._all_sent.wait()
        self._stream.close()
        self._datagrams.close()

    async def _read(self, size_bytes: int) -> bytearray:
        data = bytearray()
        while len(data) < size_bytes:
            try:
                piece = await self._loop.sock_recv(self._stream, size_bytes - len(data))
            except ConnectionError:
                piece = b""
            if not piece:
                raise EOFError
            data += piece
        return data

    def _flush(self) -> None:
        try:
            del self._unsent[: self._stream.send(self._unsent)]
        except BlockingIOError:
            pass
        except ConnectionError:
            self._unsent.clear()
        if self._unsent:
            self._all_sent.clear()
            self._loop.add_writer(self._stream, self._flush)
        elif not self._all_sent.is_set():
            self._all_sent.set()
            self._loop.remove_writer(self._stream)
