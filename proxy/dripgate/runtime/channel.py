"""The channel between a supervisor and a worker: pickles on one socket, descriptors on another."""

import asyncio
import pickle
import socket
import struct
from collections.abc import Sequence
from contextlib import suppress

# A message's length, and how many sockets come with it.
HEADER = struct.Struct("=QI")


class Channel:
    def __init__(
        self,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        descriptor_socket: socket.socket,
    ) -> None:
        self._reader = reader
        self._writer = writer
        self._descriptor_socket = descriptor_socket

    @classmethod
    async def over(cls, stream: socket.socket, descriptor_socket: socket.socket) -> "Channel":
        descriptor_socket.setblocking(False)
        return cls(*await asyncio.open_unix_connection(sock=stream), descriptor_socket)

    def send(self, message: object, sockets: Sequence[socket.socket] = ()) -> None:
        """Sends a message without waiting. If the other end is gone, `receive` raises."""
        data = pickle.dumps(message)
        if not self._writer.is_closing():
            with suppress(ConnectionError):
                if sockets:
                    socket.send_fds(
                        self._descriptor_socket, [b"."], [each.fileno() for each in sockets]
                    )
                self._writer.write(HEADER.pack(len(data), len(sockets)) + data)

    async def receive(self) -> tuple[object, list[socket.socket]]:
        """Returns the next message and its sockets. Raises EOFError once the other end is gone."""
        try:
            size, count = HEADER.unpack(await self._reader.readexactly(HEADER.size))
            data = await self._reader.readexactly(size)
        except ConnectionError:
            raise EOFError from None
        descriptors = socket.recv_fds(self._descriptor_socket, 1, count)[1] if count else []
        return pickle.loads(data), [socket.socket(fileno=each) for each in descriptors]

    async def close(self) -> None:
        self._descriptor_socket.close()
        self._writer.close()
        with suppress(ConnectionError):
            await self._writer.wait_closed()
