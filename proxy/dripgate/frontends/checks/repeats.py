"""The checks that were lately admitted, so that nginx's internal redirect is charged once.

The second check may reach another worker, so the table is in a file that all of them map. A check
has one place, and one word there: a part of its hash, and how many repeats it has left. No lock is
needed, since the worst that a race or a collision does is to charge a repeat.
"""

import mmap
import os
from importlib.util import source_hash
from pathlib import Path

from dripgate.engine.request import Request
from dripgate.http.native import field_value, render
from dripgate.stores.local.table_file import WORD_BYTES
from dripgate.stores.local.words import word_of

FILE_NAME = "admitted-checks"
PLACES = 1 << 18
# nginx allows this many internal redirects. It also bounds the gain from a client's own id.
MAX_REPEATS = 10
COUNT_MASK = 0xF


class Repeats:
    __slots__ = ("_words",)

    def __init__(self, folder: Path) -> None:
        path = folder / FILE_NAME
        path.touch(0o600)
        with path.open("r+b") as file:
            # A full disk is then an error now, and not SIGBUS later.
            os.posix_fallocate(file.fileno(), 0, PLACES * WORD_BYTES)
            self._words = memoryview(mmap.mmap(file.fileno(), PLACES * WORD_BYTES)).cast("q")

    def mark_of(self, fields: bytes, request: Request) -> int:
        """Zero for a check without an id. The method is left out, as `error_page` changes it."""
        request_id = field_value(fields, "x-request-id")
        if not request_id:
            return 0
        parts = request_id, b" ", request.address.text, b" ", request.host, request.target
        # This is SipHash with a key that all workers share, and much quicker than `hashlib`.
        return word_of(source_hash(render(parts))) & ~COUNT_MASK

    def remember(self, mark: int) -> None:
        self._words[_place_of(mark)] = mark | MAX_REPEATS

    def take_repeat(self, mark: int) -> bool:
        """Whether this check has been admitted already."""
        word = self._words[_place_of(mark)]
        if word & ~COUNT_MASK != mark or not word & COUNT_MASK:
            return False
        self._words[_place_of(mark)] = word - 1
        return True


def _place_of(mark: int) -> int:
    return mark // (COUNT_MASK + 1) % PLACES
