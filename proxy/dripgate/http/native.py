"""Reads and writes the bytes of heads.

A compiled build has `native.pyx` in this module's place. This one is what runs uncompiled: it
reads no head, so the general parsers read all of them.

"Fields" are a head's header lines, each exactly `Name: value` and CRLF. Names are given in lower
case.
"""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache

PLAIN_IN_NAME = b"abcdefghijklmnopqrstuvwxyz0123456789-"


def read_plain_request(data: bytes, start: int) -> tuple[str, str, bool, bytes, int] | None:
    """The method, the target, whether it is HTTP/1.1, the fields, and where the head ends.

    None unless a plain head starts there: whole, well-formed, with a path for a target, and with no
    chunking, upgrade or `Expect`.
    """
    return None


def read_plain_response(data: bytes) -> tuple[int, bytes, bytes, int] | None:
    """The status, its line, the fields, and where the head ends. None unless the head is plain."""
    return None


def field_values(fields: bytes, name: str) -> list[str]:
    return [value.decode("utf-8", "surrogateescape") for value in _finder(name)(b"\n" + fields)]


def field_value(fields: bytes, name: str) -> str | None:
    """The values of that name as one list, or None if there are none."""
    found = _finder(name)(b"\n" + fields)
    return b", ".join(found).decode("utf-8", "surrogateescape") if found else None


def sole_values(fields: bytes, lower_names: tuple[bytes, ...]) -> list[str] | None:
    """The value of each of these distinct names, or None unless each comes exactly once."""
    found = [field_values(fields, name.decode()) for name in lower_names]
    return [values[0] for values in found] if all(len(values) == 1 for values in found) else None


@lru_cache(maxsize=1024)
def _finder(name: str) -> Callable[[bytes], list[bytes]]:
    return re.compile(rb"\n(?i:%b): (.*)\r" % re.escape(name.encode())).findall


class FieldFilter:
    """Removes fields by name. An odd name has anything but letters, digits and `-`."""

    def __init__(self, names: Iterable[str], drops_odd_names: bool = False) -> None:
        self._names = frozenset(name.encode("utf-8", "surrogateescape") for name in names)
        self._drops_odd_names = drops_odd_names

    def apply(self, fields: bytes) -> bytes:
        kept = []
        for line in fields.splitlines(keepends=True):
            name = line.partition(b":")[0].lower()
            if not (name in self._names or (self._drops_odd_names and name.strip(PLAIN_IN_NAME))):
                kept.append(line)
        return b"".join(kept)


def render(parts: tuple[bytes | str | int, ...]) -> bytes:
    """Joins bytes, text as UTF-8, and numbers that are not negative."""
    return b"".join(
        [
            part if type(part) is bytes else str(part).encode("utf-8", "surrogateescape")
            for part in parts
        ]
    )
