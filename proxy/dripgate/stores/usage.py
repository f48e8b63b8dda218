"""What the stores share in keeping usage: a key's name, how many keys fit, and a page of them."""

from typing import NamedTuple

from dripgate.errors import OperatorError
from dripgate.limits.rule import State

# OpenID Connect allows a subject no more.
MAX_NAME_BYTES = 255
CUT_MARK = "…".encode()
# Of a zone's `size`, in either store. It leaves a local table the free slots that it needs.
# Each entry of the zone's list of keys has that room to itself, so addresses take no customer's.
BYTES_PER_KEY = 512
PAGE_KEYS = 1000


class StaleCursorError(OperatorError):
    """Going on from this cursor could miss keys or repeat them."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"{cause} since the first page. Start again without a cursor.")


class UsageEntry(NamedTuple):
    fingerprint: bytes
    ledger: State
    # As `stored_name` makes it.
    name: bytes


class UsagePage(NamedTuple):
    entries: list[UsageEntry]
    # Where the next page begins, in hex. None after the last.
    position: str | None
    # The store's own time, after the entries were read.
    now_ms: int


def keys_held_by(size_bytes: int) -> int:
    return size_bytes // BYTES_PER_KEY


def stored_name(shown_key: str) -> bytes:
    """`shown_key` is a key as `stored_key` makes it, and masked if it is secret."""
    name = shown_key[: MAX_NAME_BYTES + 2].encode(errors="backslashreplace")
    return cut_to(name, 1 + MAX_NAME_BYTES)


def cut_to(text: bytes, most_bytes: int) -> bytes:
    """Cuts UTF-8 between two characters, and marks the cut."""
    if len(text) <= most_bytes:
        return text
    return text[: most_bytes - len(CUT_MARK)].decode(errors="ignore").encode() + CUT_MARK
