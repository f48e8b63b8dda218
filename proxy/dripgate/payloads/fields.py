"""What the readers of forms and of JSON have in common."""

import re

# Fields in a form, and members or keys on the way to one field of JSON.
MAX_FIELDS = 10_000

CHARSET = re.compile(r"charset[\s*\d]*+=[\s\"]*+([^\s\";,]*+)")
UTF_8 = frozenset({"utf-8", "utf8"})
# Some HTTP libraries name one of these by default. They agree with UTF-8 on ASCII.
LIKE_ASCII = frozenset({"us-ascii", "ascii", "iso-8859-1", "latin1", "windows-1252"})


class UnreadableBodyError(Exception):
    """The text quotes nothing from the body."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


def too_many(limit: int, things: str) -> UnreadableBodyError:
    return UnreadableBodyError(413, f"the body has over {limit} {things}")


def not_a_value(path: str) -> UnreadableBodyError:
    """Some databases would take `{"$eq": "ann"}` for `ann`."""
    return UnreadableBodyError(400, f"the field {path} has fields of its own")


def is_utf8(content_type: str) -> bool:
    """False if only ASCII can be read under its charset. Raises if not even that can."""
    charsets = set(CHARSET.findall(content_type.lower()))
    if charsets - UTF_8 - LIKE_ASCII:
        raise UnreadableBodyError(415, "the body's charset is not UTF-8")
    return charsets <= UTF_8


def folded_name(name: str) -> str:
    """One spelling of a name. C ends it at a NUL, and Go, Java and .NET may ignore its case."""
    return without_case(name.partition("\0")[0])


def without_case(text: str) -> str:
    """The same for two texts that are equal in upper case, or in lower case."""
    if text.isascii():
        return text.lower()
    # The dotless and the dotted I of Turkish both count as an i.
    return text.casefold().upper().casefold().replace("i\N{COMBINING DOT ABOVE}", "i")
