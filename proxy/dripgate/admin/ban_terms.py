"""Reads what an operator asks to ban, and for how long."""

import json

from dripgate.config.addresses import parse_network
from dripgate.config.problems import BadValueError
from dripgate.config.units import parse_duration
from dripgate.engine.address import Network
from dripgate.errors import OperatorError

MAX_NOTE_LENGTH = 200
MAX_SHOWN_LENGTH = 60
BODY_EXAMPLE = '{"for": "1h", "note": "scraper"}'


class BadBanError(OperatorError):
    """The request is at fault."""


def read_range(text: str) -> Network:
    try:
        network = parse_network(text)
    except BadValueError as error:
        raise BadBanError(f"{_quoted(text)} {error.reason}") from None
    # Without an IPv6 scope, which no client's address has.
    return type(network)((int(network.network_address), network.prefixlen))


def read_terms(body: bytes) -> tuple[int, str]:
    """Returns a ban's length and its note."""
    try:
        terms = json.loads(body)
    except (ValueError, RecursionError):
        terms = None
    if not isinstance(terms, dict):
        raise BadBanError(f"the body must be a JSON object, such as {BODY_EXAMPLE}")
    for name in terms.keys() - {"for", "note"}:
        raise BadBanError(f"{_quoted(name)} is not a field of a ban; use for and note")
    length, note = terms.get("for"), terms.get("note")
    if length is None:
        raise BadBanError(f"the ban needs a length, as in {BODY_EXAMPLE}")
    if not isinstance(note, str | None) or len(note or "") > MAX_NOTE_LENGTH:
        raise BadBanError(f"the note must be text of at most {MAX_NOTE_LENGTH} characters")
    try:
        return parse_duration(str(length)), note or ""
    except BadValueError as error:
        raise BadBanError(f"{_quoted(str(length))} {error.reason}. {error.hint}".rstrip()) from None


def _quoted(text: str) -> str:
    return json.dumps(text[:MAX_SHOWN_LENGTH])
