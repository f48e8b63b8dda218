"""Header names with `_`, where `allow_underscores` or another gateway lets them in.

Many backends take `X_Real_IP` for `X-Real-IP`. So limits do too, and a name that spells a header
which dripgate sets or trusts is dropped.
"""

import re

from dripgate.http.heads import FORWARDING_HEADERS, REWRITTEN_IN_REQUESTS, RequestHead

# A field whose name has anything but letters, digits and `-`.
ODD_FIELD = re.compile(rb"(?m)^([A-Za-z0-9-]*+[^:\n]++):.*\n")
PLAIN_NAME = re.compile(rb"[a-z0-9-]+")
PUNCTUATION = re.compile(rb"[^A-Za-z0-9]")


def dashed(name: bytes) -> bytes:
    """The one spelling of all the names that a backend may confuse."""
    return name.lower().replace(b"_", b"-")


def with_plain_names(fields: bytes) -> bytes:
    """With `-` for all punctuation in names. PHP takes even `X.Real.IP` for `X-Real-IP`."""
    return ODD_FIELD.sub(_with_dashes, fields)


class NamesWithUnderscores:
    def __init__(self, *own_headers: str | None) -> None:
        """`own_headers` are the configured ones that dripgate sets or trusts."""
        names = {*REWRITTEN_IN_REQUESTS, *FORWARDING_HEADERS, *filter(None, own_headers)}
        self._protected = {dashed(name.encode()) for name in names}

    def admit(self, head: RequestHead) -> RequestHead:
        """Drops the odd names that may not pass, and returns the head as limits see it."""
        if not ODD_FIELD.search(head.fields):
            return head
        head.set_fields(ODD_FIELD.sub(self._kept, head.fields))
        fields = with_plain_names(head.fields)
        return RequestHead(head.method, head.target, head.is_http_11, fields)

    def _kept(self, field: re.Match[bytes]) -> bytes:
        name = dashed(field[1])
        return field[0] if PLAIN_NAME.fullmatch(name) and name not in self._protected else b""


def _with_dashes(field: re.Match[bytes]) -> bytes:
    return PUNCTUATION.sub(b"-", field[1].lower()) + field[0].removeprefix(field[1])
