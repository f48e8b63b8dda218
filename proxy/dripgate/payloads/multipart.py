"""The fields of a multipart form.

Parsers of this format differ most of all, so only the shape that browsers and HTTP libraries send
is accepted: in it, every parser finds the same parts under the same names.
"""

import logging
import re
from dataclasses import dataclass, field
from typing import NoReturn

from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError

from dripgate.payloads.fields import UnreadableBodyError, is_utf8, too_many
from dripgate.payloads.form_fields import FormFields

MAX_PARTS = 1000
MAX_PART_HEAD_BYTES = 4096

CHARSET = r"""(?:\s*+;\s*+charset=[\w"-]++)?"""
# PHP looks for the word `boundary` in lower case first, wherever it stands.
MULTIPART_TYPE = re.compile(
    rf"multipart/form-data{CHARSET}\s*+;\s*+(?-i:boundary)="
    r"""(?:([\w+.*-]{1,200}+)|"((?![^"]*(?:boundary|charset)[*\d]*=)[\w+.*/:=?-]{1,200}+)")"""
    rf"{CHARSET}[\s;]*+",
    re.ASCII | re.IGNORECASE,
)
# Up to eight headers, none of them folded.
PART_HEAD = re.compile(rb"(?:\r\n[\w-]++:[ \t]{0,4}+(?![ \t])[^\r\n\0]*+){1,8}+(?=\r\n\r\n)")
# The name comes once, and has no backslash or encoded word that a backend might decode.
DISPOSITION = re.compile(
    rb"""form-data(?:;[ \t]*+(?:
        name=(?:"(?P<quoted>(?:[^"\\=]++|=(?!\?))++)"|(?P<token>[\w.\[\]$-]++))
        |filename\*?=(?:"(?:[^"\\]++|\\.)*+"|[\w-]++'[\w-]*+'[^\s;"'\\]*+|[^\s;"'\\=]++)
    ))++;?""",
    re.IGNORECASE | re.VERBOSE,
)
# Some backends search a part's headers for these, even inside quotes.
NAME_PARAMETER = re.compile(rb";\s*+name[\s*\d]*+=")
PLAIN_ENCODINGS = (b"7bit", b"8bit", b"binary", b"identity")

# It would log each malformed body, with some of the client's bytes.
logging.getLogger(MultipartParser.__module__).disabled = True


@dataclass(slots=True)
class Part:
    # Names are in lower case.
    headers: list[tuple[bytes, bytes]] = field(default_factory=list)
    pieces: list[memoryview] = field(default_factory=list)


def multipart_fields(data: bytes, content_type: str) -> FormFields:
    """A part with a filename is a field too, since some backends take it for one."""
    if not (found := MULTIPART_TYPE.fullmatch(content_type)):
        raise UnreadableBodyError(415, "Content-Type is not that of a plain multipart form")
    boundary = (found[1] or found[2]).encode()
    part_count = _count_parts(data, b"--" + boundary)
    parts = _PartCollector().parse(data, boundary) if part_count else []
    if len(parts) != part_count:
        _malformed()
    fields = FormFields(_text_of)
    for part in parts:
        fields.add(_name_of(part), part)
    return fields


def _malformed() -> NoReturn:
    raise UnreadableBodyError(400, "the multipart form is malformed") from None


def _count_parts(data: bytes, delimiter: bytes) -> int:
    """Also checks what the parser lets by, such as a preamble or a boundary inside a value."""
    if data.count(delimiter) > MAX_PARTS + 1:
        raise too_many(MAX_PARTS, "parts")
    before, *parts = data.split(delimiter)
    if not parts or before not in (b"", b"\r\n") or parts.pop().rstrip(b"\r\n") != b"--":
        _malformed()
    for part in parts:
        found = PART_HEAD.match(part, 0, MAX_PART_HEAD_BYTES)
        if not (found and part.endswith(b"\r\n", found.end() + 4)):
            _malformed()
        head = found[0].lower()
        if head.count(b"content-disposition") != 1 or len(NAME_PARAMETER.findall(head)) != 1:
            _malformed()
    return len(parts)


class _PartCollector:
    def __init__(self) -> None:
        self._parts: list[Part] = []
        self._name = self._value = b""

    def parse(self, data: bytes, boundary: bytes) -> list[Part]:
        parser = MultipartParser(
            boundary,
            {
                "on_part_begin": lambda: self._parts.append(Part()),
                "on_header_field": self._on_name,
                "on_header_value": self._on_value,
                "on_header_end": self._on_header_end,
                "on_part_data": self._on_data,
            },
        )
        try:
            parser.write(data)
        except FormParserError:
            _malformed()
        return self._parts

    def _on_name(self, data: bytes, start: int, end: int) -> None:
        self._name += data[start:end]

    def _on_value(self, data: bytes, start: int, end: int) -> None:
        self._value += data[start:end]

    def _on_header_end(self) -> None:
        self._parts[-1].headers.append((self._name.lower(), self._value.strip()))
        self._name = self._value = b""

    def _on_data(self, data: bytes, start: int, end: int) -> None:
        self._parts[-1].pieces.append(memoryview(data)[start:end])


def _name_of(part: Part) -> bytes:
    found = DISPOSITION.fullmatch(dict(part.headers).get(b"content-disposition", b""))
    if not (name := found and (found["quoted"] or found["token"])):
        _malformed()
    return name


def _text_of(part: Part) -> str | None:
    """None if one of its headers would make some backend read another value."""
    value = b"".join(part.pieces)
    for name, text in part.headers:
        label = text.lower()
        if name in (b"content-transfer-encoding", b"content-encoding"):
            is_plain = label in PLAIN_ENCODINGS
        elif name == b"content-length":
            is_plain = label == b"%d" % len(value)
        elif name == b"content-type":
            is_known = is_utf8(label.decode("latin-1")) or value.isascii()
            is_plain = is_known and b"multipart" not in label and b"urlencoded" not in label
        else:
            is_plain = True
        if not is_plain:
            return None
    return value.decode(errors="surrogateescape")
