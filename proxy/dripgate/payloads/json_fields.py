"""The fields of a JSON body."""

import json
from array import array
from codecs import BOM_UTF8
from collections import defaultdict
from itertools import accumulate
from typing import Any, NoReturn

from dripgate.payloads.fields import (
    MAX_FIELDS,
    UnreadableBodyError,
    folded_name,
    not_a_value,
    too_many,
)

MAX_DEPTH = 200
# Strings, keys, lists and objects. Numbers are cheap, and a prompt may be a long list of them.
MAX_ITEMS = 100_000
# Converting a number takes quadratic time.
MAX_DIGITS = 100

# As signed bytes, an opening bracket is 1 and a closing one is -1.
DEPTH_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
NOT_BRACKETS = bytes(set(range(256)) - set(b"[{]}"))
DIGITS_TO_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)


def _malformed(_: str = "") -> NoReturn:
    raise UnreadableBodyError(400, "the body is not valid JSON") from None


# An object becomes a tuple of pairs, which keeps the keys that are repeated.
_decode = json.JSONDecoder(object_pairs_hook=tuple, parse_constant=_malformed).decode


class JsonFields:
    """A list stands for each of its members, wherever it is."""

    def __init__(self, data: bytes) -> None:
        _check_size(data)
        try:
            self._text = data.removeprefix(BOM_UTF8).decode()
            self._document = _decode(self._text)
        except ValueError:
            _malformed()
        self._keys_by_path: dict[tuple[str, ...], dict[str, list[Any]]] = {}

    def as_dict(self) -> dict[str, Any] | None:
        return json.loads(self._text) if isinstance(self._document, tuple) else None

    def values(self, path: str) -> list[str]:
        return [_as_text(each, path) for each in self._find(tuple(folded_name(path).split(".")))]

    def _find(self, names: tuple[str, ...]) -> list[Any]:
        if not names:
            return _flattened([self._document])
        found: list[Any] = []
        # Some backends take the key "user.email" for the nested field.
        for at in range(len(names)):
            found += self._keys_under(names[:at]).get(".".join(names[at:]), ())
        return _flattened(found)

    def _keys_under(self, names: tuple[str, ...]) -> dict[str, list[Any]]:
        """The values of all the objects at this path, by key."""
        if names not in self._keys_by_path:
            objects = [each for each in self._find(names) if isinstance(each, tuple)]
            if sum(map(len, objects)) > MAX_FIELDS:
                raise too_many(MAX_FIELDS, "fields")
            keys = self._keys_by_path[names] = defaultdict(list)
            for pairs in objects:
                for key, value in pairs:
                    keys[folded_name(key)].append(value)
        return self._keys_by_path[names]


def _check_size(data: bytes) -> None:
    """Refuses what would take long to parse, or go too deep, in a few passes at the speed of C."""
    unescaped = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    strings = unescaped.count(b'"') // 2
    if strings > MAX_ITEMS:
        raise too_many(MAX_ITEMS, "strings, lists and objects")
    outside_strings = b"".join(unescaped.split(b'"')[::2])
    if b"0" * (MAX_DIGITS + 1) in outside_strings.translate(DIGITS_TO_ZEROS):
        raise too_many(MAX_DIGITS, "digits in a number")
    steps = outside_strings.translate(DEPTH_STEPS, NOT_BRACKETS)
    opened = steps.count(1)
    if strings + max(opened, len(steps) - opened) > MAX_ITEMS:
        raise too_many(MAX_ITEMS, "strings, lists and objects")
    if opened > MAX_DEPTH and max(accumulate(array("b", steps))) > MAX_DEPTH:
        raise too_many(MAX_DEPTH, "levels of nesting")


def _flattened(values: list[Any]) -> list[Any]:
    """With each list's members in its place."""
    flat, pending, count = [], values[::-1], len(values)
    while pending:
        if not isinstance(value := pending.pop(), list):
            flat.append(value)
        elif (count := count + len(value)) > MAX_FIELDS:
            raise too_many(MAX_FIELDS, "values in one field")
        else:
            pending += value[::-1]
    return flat


def _as_text(value: Any, path: str) -> str:
    """A number has one spelling, since `1`, `1.0` and `1e0` are one value to a backend."""
    match value:
        case str():
            return value
        case None:
            return ""
        case bool():
            return "true" if value else "false"
        case tuple():
            raise not_a_value(path)
        case float() if abs(value) >= 10.0**MAX_DIGITS:
            raise UnreadableBodyError(400, f"the field {path} is too large a number")
        case float() if value.is_integer():
            return str(int(value))
    return str(value)
