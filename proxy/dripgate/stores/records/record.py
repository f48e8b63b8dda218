"""One version of a record, and its text, which is the same in the journal and in Redis."""

import json
from typing import NamedTuple

# Of both stored formats.
FORMAT_VERSION = 1

# A record's group and name.
RecordId = tuple[str, str]


class Record(NamedTuple):
    # The kind of record, such as the bans of one zone. Bounds are for each group.
    group: str
    name: str
    value: str
    version: int
    # When it ends. Zero if it has been removed.
    until_ms: int
    # It is remembered until every earlier version would have ended, so that none comes back.
    keep_until_ms: int

    @property
    def id(self) -> RecordId:
        return self.group, self.name

    def shifted(self, by_ms: int) -> "Record":
        """The same record, by a clock that is this much ahead."""
        until_ms = self.until_ms and self.until_ms + by_ms
        return self._replace(until_ms=until_ms, keep_until_ms=self.keep_until_ms + by_ms)


def encode(record: Record) -> bytes:
    """One line of ASCII, without its end."""
    return json.dumps(record, separators=(",", ":")).encode()


def decode(line: bytes) -> Record | None:
    """None if the line is damaged."""
    try:
        fields = json.loads(line.decode())
    except (ValueError, RecursionError):
        return None
    if isinstance(fields, list) and [*map(type, fields)] == [str, str, str, int, int, int]:
        return Record(*fields)
    return None
