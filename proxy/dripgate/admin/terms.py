"""Reads what an operator asks for in a look-up, a ban or an override."""

import json
import re
from typing import Any, NamedTuple

from dripgate.config.addresses import parse_network
from dripgate.config.problems import BadValueError
from dripgate.config.units import parse_duration
from dripgate.engine.address import Network
from dripgate.engine.key_shape import PADDING
from dripgate.errors import OperatorError

MAX_NOTE_LENGTH = 200
MAX_SHOWN_LENGTH = 60
BAN_EXAMPLE = '{"for": "1h", "note": "scraper"}'
TEXT_EXAMPLE = '{"text": "192.0.2.7"}'
LONE_SURROGATE = re.compile("[\ud800-\udfff]")


class BadTermsError(OperatorError):
    """The request is at fault."""


class RecordTerms(NamedTuple):
    for_ms: int
    note: str
    # The body's other fields.
    others: dict[str, Any]


def read_range(text: str) -> Network:
    try:
        network = parse_network(text)
    except BadValueError as error:
        raise BadTermsError(f"{quoted(text)} {error.reason}") from None
    # Without an IPv6 scope, which no client's address has.
    return type(network)((int(network.network_address), network.prefixlen))


def read_ban_terms(body: bytes) -> RecordTerms:
    terms = read_terms(body, "ban", BAN_EXAMPLE)
    for name in terms.others:
        raise BadTermsError(f"{quoted(name)} is not a field of a ban; use for and note")
    return terms


def read_terms(body: bytes, kind: str, example: str) -> RecordTerms:
    fields = _read_object(body, example)
    length, note = fields.pop("for", None), fields.pop("note", None)
    if length is None:
        raise BadTermsError(f'the {kind} needs a length in "for", as in {example}')
    if not isinstance(note, str | None) or len(note or "") > MAX_NOTE_LENGTH:
        raise BadTermsError(f"the note must be text of at most {MAX_NOTE_LENGTH} characters")
    try:
        return RecordTerms(parse_duration(str(length)), note or "", fields)
    except BadValueError as error:
        message = f"{quoted(str(length))} {error.reason}. {error.hint}"
        raise BadTermsError(message.rstrip()) from None


def read_text(body: bytes) -> str:
    """What is looked up. It may be a secret, so no message quotes it."""
    fields = _read_object(body, TEXT_EXAMPLE)
    if not (text := take_text(fields)) or fields:
        raise BadTermsError(f'the body needs a "text" and nothing else, as in {TEXT_EXAMPLE}')
    return text


def take_text(fields: dict[str, Any]) -> str:
    text = fields.pop("text", "")
    if not isinstance(text, str) or LONE_SURROGATE.search(text):
        raise BadTermsError(f'"text" must be text, as in {TEXT_EXAMPLE}')
    return text.strip(PADDING)


def _read_object(body: bytes, example: str) -> dict[str, Any]:
    try:
        fields = json.loads(body)
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict):
        raise BadTermsError(f"the body must be a JSON object, such as {example}")
    return fields


def quoted(text: str) -> str:
    return json.dumps(text[:MAX_SHOWN_LENGTH])
