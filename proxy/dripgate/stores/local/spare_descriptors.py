"""Descriptors that are kept back, so that a table can be mapped when all others are in use.

A worker follows a resize in the middle of a decision or a refund, where it has no way to fail.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

# One for the file, and one for the copy that a mapping keeps. The others are for successors, which
# stay mapped beside their tables during a resize.
SPARE = 4

_descriptors: list[int] = []
_lock = threading.Lock()


@contextmanager
def spare_descriptors_released() -> Iterator[None]:
    with _lock:
        while _descriptors:
            os.close(_descriptors.pop())
        try:
            yield
        finally:
            with suppress(OSError):
                while len(_descriptors) < SPARE:
                    _descriptors.append(os.open(os.devnull, os.O_RDONLY))
