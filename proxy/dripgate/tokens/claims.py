"""A token's claims as text."""

from collections.abc import Iterable, Mapping
from typing import Any

# OAuth writes these lists as one text, with spaces.
SPACE_SEPARATED = ("scope", "scp")


class Claims:
    """Holds only the claims that the configuration reads."""

    __slots__ = ("expires_ms", "members", "texts")

    def __init__(self, values: Mapping[str, Any], expires_ms: int = 0) -> None:
        """`values` has JSON values, by the names that follow `$jwt_`."""
        self.expires_ms = expires_ms
        # For conditions, which any member of a list can meet.
        self.members: dict[str, tuple[str, ...]] = {}
        # For all else. A list is sorted, so that its order makes no other key.
        self.texts: dict[str, str] = {}
        for name, value in values.items():
            members = tuple(filter(None, map(_text, value if isinstance(value, list) else [value])))
            self.texts[name] = ",".join(sorted(members))
            is_spaced = name in SPACE_SEPARATED and isinstance(value, str)
            self.members[name] = tuple(self.texts[name].split()) if is_spaced else members


def claims_in(payload: dict[str, Any], names: Iterable[str], expires_ms: int) -> Claims:
    return Claims({name: find_claim(payload, name) for name in names}, expires_ms)


def find_claim(content: Any, path: str) -> Any:
    """A dot leads into an object, unless it is part of a name, as in `https://example.com/plan`."""
    if not isinstance(content, dict):
        return None
    if path in content:
        return content[path]
    end = len(path)
    while (end := path.rfind(".", 0, end)) > 0:
        if (found := find_claim(content.get(path[:end]), path[end + 1 :])) is not None:
            return found
    return None


def _text(value: Any) -> str:
    if isinstance(value, str):
        # JSON can spell half of a surrogate pair, which no key or header could hold.
        return value.encode(errors="backslashreplace").decode()
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value) if isinstance(value, (int, float)) else ""


NO_CLAIMS = Claims({})
# Those of a request with two different tokens. Reading one is an error.
AMBIGUOUS_CLAIMS = Claims({})
