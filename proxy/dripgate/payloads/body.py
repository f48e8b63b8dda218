"""A request's body, read as a form or as JSON."""

import json
from collections.abc import Sequence
from typing import Any
from urllib.parse import parse_qsl


class UnreadableBodyError(Exception):
    """The text quotes nothing from the body."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


def too_large_to_read(max_bytes: int) -> UnreadableBodyError:
    return UnreadableBodyError(413, f"the body is over the {max_bytes} bytes that limits can read")


class Body:
    def __init__(self, data: bytes, types: Sequence[str], encodings: Sequence[str]) -> None:
        """Takes the values of Content-Type and Content-Encoding. Raises UnreadableBodyError."""
        if encodings and data:
            raise UnreadableBodyError(415, "the body is compressed")
        self.size_bytes = len(data)
        self.json: dict[str, Any] | None = None
        self._fields: list[tuple[str, Any]] = []
        try:
            if data.lstrip().startswith(b"{"):
                self.json = document = json.loads(data)
                self._fields = list(document.items())
            else:
                self._fields = parse_qsl(data.decode())
        except ValueError:
            raise UnreadableBodyError(400, "the body is malformed") from None

    def values(self, path: str) -> Sequence[str]:
        """Each value of a field. `path` is in lower case, with dots between nested names."""
        return [str(value) for name, value in self._fields if name.lower() == path]
