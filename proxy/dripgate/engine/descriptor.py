"""What Envoy tells of a request in place of its headers: named entries, and a number of hits."""

import re
from collections.abc import Mapping, Sequence
from enum import Enum, auto

BETWEEN_WORDS = re.compile(r"[^a-z0-9]")


def entry_name(key: str) -> str:
    """As a variable spells it: `X-Tenant.id` is `x_tenant_id`."""
    return BETWEEN_WORDS.sub("_", key.lower())


class HitKind(Enum):
    # Judged, and charged if admitted. No hits at all only ask whether one would be.
    ASKED = auto()
    # The cost of a response that has ended. It is charged even if it does not fit.
    SPENT = auto()
    REFUNDED = auto()


class Descriptor:
    """It stands for a request's `headers`: the entry `http_x_api_key` is `X-API-Key`."""

    __slots__ = ("entries", "hits", "is_stream_done", "kind")

    def __init__(
        self, entries: Mapping[str, Sequence[str]], hits: int | None, is_negative: bool
    ) -> None:
        """`entries` are by `entry_name`."""
        self.entries = entries
        # None if the call states none.
        self.hits = hits
        # The protocol does not mark the call that follows a response, so an entry must.
        self.is_stream_done = "stream_done" in entries
        self.kind = HitKind.SPENT if self.is_stream_done else HitKind.ASKED
        if is_negative:
            self.kind = HitKind.REFUNDED

    def getall(self, name: str, default: tuple[()], /) -> Sequence[str]:
        values = self.entries.get("http_" + name.replace("-", "_"), default)
        return self.entries.get("host", default) if name == "host" and not values else values
