"""Small writes that wait for the end of the event loop's turn, and then go out together.

A write runs much of the kernel's network code, and may have to wake the reader. Made one after
another, writes find that code in the processor's cache and the reader awake.
"""

import asyncio

from dripgate.http.connection import Connection

# Well below what congests a transport, since a writer learns of congestion only after the turn.
MAX_BATCHED_BYTES = 8 * 1024


class WriteBatch:
    """Bounded by the connections, of which each has at most one write in it."""

    __slots__ = ("_call_soon", "_waiting")

    def __init__(self) -> None:
        self._waiting: list[Connection] = []
        self._call_soon = asyncio.get_running_loop().call_soon

    def write(self, connection: Connection, data: bytes) -> None:
        """Whatever the connection does next, these bytes come first."""
        if len(data) > MAX_BATCHED_BYTES or connection.batched is not None:
            connection.write(data)
            return
        if not self._waiting:
            self._call_soon(self._flush)
        self._waiting.append(connection)
        connection.batched = data

    def _flush(self) -> None:
        waiting, self._waiting = self._waiting, []
        for connection in waiting:
            try:
                connection.flush()
            except Exception as error:
                connection.on_internal_error(error)
