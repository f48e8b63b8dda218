"""Passes a large object to other processes without holding up the event loop of any of them.

It is pickled once, to a file in memory, which each of them reads. Both directions run in a thread.
`pickle` keeps the interpreter's lock while it works, but gives it up at each write and read, which
are 64 KiB apart. So a table of text or numbers may be of any size. One of Python objects may not:
the garbage collector would visit each of them in a single pause.
"""

import io
import os
import pickle
import time
import weakref
from typing import Any

# After each read. A loop that has to ask for the lock at every callback would hardly get on.
YIELD_S = 0.001


class Packed:
    """The file stays open while anything refers to this."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        weakref.finalize(self, os.close, descriptor)

    @classmethod
    def of(cls, content: object) -> "Packed":
        """Blocks."""
        packed = cls(os.memfd_create("dripgate-setup"))
        with open(packed.descriptor, "wb", closefd=False) as file:
            pickle.dump(content, file, pickle.HIGHEST_PROTOCOL)
        return packed

    def unpack(self) -> object:
        """Blocks."""
        return pickle.load(io.BufferedReader(_SlowReader(self.descriptor)))


class _SlowReader(io.RawIOBase):
    """Keeps its own position, since all the processes share the descriptor's."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._position = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size_bytes = os.preadv(self._descriptor, [buffer], self._position)
        self._position += size_bytes
        time.sleep(YIELD_S)
        return size_bytes
