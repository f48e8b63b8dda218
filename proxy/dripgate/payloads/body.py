"""A request's body, read as a form or as JSON.

Backends disagree on how to read a body, and a client may use that to show a limit one value and
the backend another. So a field has every value that a common backend could find in it, and what
cannot be read in that way is refused. docs/bodies.md has the rules.
"""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from dripgate.payloads.fields import UnreadableBodyError, is_utf8
from dripgate.payloads.form_fields import FormFields, urlencoded_fields
from dripgate.payloads.json_fields import JsonFields
from dripgate.payloads.multipart import multipart_fields

__all__ = ["Body", "UnreadableBodyError", "too_large_to_read"]

LEADING_SPACE = rb"(?:\xef\xbb\xbf)?+\s*+"
OBJECT_START = re.compile(LEADING_SPACE + rb"\{")
# Anything else may be XML, or JSON behind a comment, to a backend that ignores the type.
FORM_START = re.compile(LEADING_SPACE + rb"[\w%&;=+*.$!@~-]")
FORM_TYPE = re.compile(
    r"(?:application/x-www-form-urlencoded(?:\s*+;\s*+charset=[\w\"-]++)?[\s;]*+)?"
)
JSON_TYPE = re.compile(r"[\w.-]++/(?:[\w.-]++\+|x-)?json(?![^\s;,])")
NOT_TEXT = re.compile("[\0\ud800-\udfff]")


def too_large_to_read(max_bytes: int) -> UnreadableBodyError:
    return UnreadableBodyError(413, f"the body is over the {max_bytes} bytes that limits can read")


class Body:
    def __init__(self, data: bytes, types: Sequence[str], encodings: Sequence[str]) -> None:
        """Takes the values of Content-Type and Content-Encoding. Raises UnreadableBodyError."""
        self.size_bytes = len(data)
        self._json: JsonFields | None = None
        self._form: FormFields | None = None
        self._is_utf8 = True
        if not data:
            return
        if {each.lower() for each in encodings} - {"", "identity"}:
            raise UnreadableBodyError(415, "the body is compressed")
        if len(set(types)) > 1:
            raise UnreadableBodyError(400, "Content-Type arrived twice, with different values")
        content_type = types[0] if types else ""
        self._is_utf8 = is_utf8(content_type)
        self._read(data, content_type)
        if self._form is not None:
            # HTML's way to name a form's charset, which some backends honour.
            for charset in set(self._form.values("_charset_")) - {""}:
                self._is_utf8 &= is_utf8(f"charset={charset}")

    def _read(self, data: bytes, content_type: str) -> None:
        label = content_type.lower()
        # Some backends search the header for these words, wherever they stand.
        may_be_form = not label or "urlencoded" in label
        may_be_multipart = "multipart" in label
        is_object = OBJECT_START.match(data)
        if may_be_multipart and not (is_object and b"--" not in data):
            if may_be_form:
                raise UnreadableBodyError(415, "Content-Type names two kinds of form")
            self._form = multipart_fields(data, content_type)
        elif not (is_object or FORM_TYPE.fullmatch(label) or JSON_TYPE.match(label)):
            raise UnreadableBodyError(415, "the body is neither a form nor JSON")
        elif b"\0" in data:
            # UTF-16 and UTF-32 have them, and some backends detect those whatever the label.
            raise UnreadableBodyError(415, "the body is not UTF-8 text")
        else:
            if not (FORM_TYPE.fullmatch(label) and FORM_START.match(data)):
                self._json = JsonFields(data)
            if may_be_form:
                self._form = urlencoded_fields(data)

    @cached_property
    def json(self) -> dict[str, Any] | None:
        """The top-level object, if there is one. Of a repeated key it has only the last value."""
        return None if self._json is None else self._json.as_dict()

    def values(self, path: str) -> Sequence[str]:
        """Each value of a field. `path` has dots between nested names.

        Raises UnreadableBodyError if backends would not agree on one of them.
        """
        found = [] if self._json is None else self._json.values(path)
        if self._form is not None:
            found += self._form.values(path)
        text = "".join(found)
        if NOT_TEXT.search(text) or not (self._is_utf8 or text.isascii()):
            raise UnreadableBodyError(400, f"the field {path} is not UTF-8 text")
        return found
