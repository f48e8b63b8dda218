"""The fields of a form, and how backends spell their names."""

import re
from binascii import a2b_qp
from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from dripgate.payloads.fields import (
    MAX_FIELDS,
    UnreadableBodyError,
    folded_name,
    not_a_value,
    too_many,
)

BAD_ESCAPE = re.compile(rb"%(?![0-9A-Fa-f]{2})")
# Express ends the name here, and not at the first equals sign.
END_OF_NAME = re.compile(rb"\]=|%5[Dd]=")
# Not in any standard, but ASP.NET and Jetty have decoded it.
UNICODE_ESCAPE = re.compile(rb"%[uU][0-9A-Fa-f]{4}")

# PHP and Rack skip spaces, Rack and Express brackets, and .NET a BOM. Spring has `!name`.
BEFORE_NAME = r"[\s\ufeff\[\]!]*+"
# PHP turns each of these into an underscore.
UNDERSCORE = r"[_ .\[]"
# `user[email]`, `user.email`, `user['email']` or `user[0][email]`.
BETWEEN_NAMES = r"""[\[\].'"\s]++(?:\d++[\[\].'"\s]++)?"""
AFTER_NAME = r"""(?:['"\s]*+\Z|['"]?(?P<rest>[\[\].].*))"""
# What follows the name of a list's member, as in `email[]` or `email[0]`.
LIST_SUFFIX = re.compile(r"[\[\].\d\s]*+")


class FormFields:
    """A value is decoded only if it is asked for, so a fault in another field does no harm."""

    def __init__(self, decode: Callable[[Any], str | None]) -> None:
        """`decode` returns None for a value that backends would decode in different ways."""
        self._decode = decode
        self._by_name: dict[str, list[Any]] = defaultdict(list)

    def add(self, name: bytes, value: Any) -> None:
        if b"%" in name and UNICODE_ESCAPE.search(name):
            raise UnreadableBodyError(400, "a field's name has a %u escape")
        self._by_name[folded_name(_unescaped(name).decode(errors="ignore"))].append(value)

    def values(self, path: str) -> list[str]:
        texts = []
        for found in filter(None, map(_spellings_of(path).match, self._by_name)):
            if not LIST_SUFFIX.fullmatch(found["rest"] or ""):
                raise not_a_value(path)
            for value in self._by_name[found.string]:
                if (text := self._decode(value)) is None:
                    raise UnreadableBodyError(400, f"the field {path} has an unusual encoding")
                texts.append(text)
        return texts


def urlencoded_fields(data: bytes) -> FormFields:
    if data.count(b"&") + data.count(b";") >= MAX_FIELDS:
        raise too_many(MAX_FIELDS, "fields")
    pairs = data.split(b"&")
    # Some backends also split at a semicolon.
    pairs += [each for pair in pairs if b";" in pair for each in pair.split(b";")]
    fields = FormFields(_urlencoded_value)
    for pair in pairs:
        name, _, value = pair.partition(b"=")
        fields.add(name, value)
    return fields


def _urlencoded_value(value: bytes) -> str | None:
    if BAD_ESCAPE.search(value) or END_OF_NAME.search(value):
        return None
    return _unescaped(value).decode(errors="surrogateescape")


def _unescaped(text: bytes) -> bytes:
    """Quoted-printable has the same escapes behind `=`, and its decoder is in C."""
    text = text.replace(b"+", b" ")
    return a2b_qp(text.replace(b"=", b"=3D").replace(b"%", b"=")) if b"%" in text else text


@lru_cache(maxsize=1024)
def _spellings_of(path: str) -> re.Pattern[str]:
    names = [re.escape(name).replace("_", UNDERSCORE) for name in folded_name(path).split(".")]
    return re.compile(BEFORE_NAME + BETWEEN_NAMES.join(names) + AFTER_NAME, re.DOTALL)
