"""One request, as a line of any log tells of it."""

from collections.abc import Sequence

from dripgate.engine.address import Address
from dripgate.offline.simulate.answers import Answer
from dripgate.tokens.claims import NO_CLAIMS

Headers = Sequence[tuple[str, str]]

# What `logged_fields` may hold, besides the names of variables.
DURATION, EVERY_HEADER, OWN_FORMAT = "duration", "every header", "written by dripgate"
BANNED_BY_HAND = "banned by hand"
HOST_NAMES, NO_PEER, NO_QUERY, NO_TIME_ZONE = "host names", "no peer", "no query", "no time zone"
# The name of the deny rule that refused a line's request, as a header that no client can send.
DENIED_BY = "denied by"


def header_variable(name: str) -> str:
    return "http_" + name.lower().replace("-", "_")


def redacted_field(header: str) -> str:
    """What `logged_fields` holds once a line has hidden this header's value."""
    return f"redacted {header}"


class UnreadableLineError(Exception):
    """The text says why, and quotes nothing from the line."""


class Entry:
    __slots__ = (
        "address",
        "answer",
        "authority",
        "claims",
        "headers",
        "is_whole_second",
        "method",
        "scheme",
        "service_ms",
        "target",
        "time_ms",
    )

    def __init__(
        self,
        time_ms: int,
        is_whole_second: bool,
        address: Address,
        method: str,
        authority: str,
        target: str,
        headers: Headers = (),
        service_ms: int = 0,
    ) -> None:
        self.time_ms = time_ms
        self.is_whole_second = is_whole_second
        self.address = address
        self.method = method
        # As the client wrote it, and empty if the log does not say.
        self.authority = authority
        # Empty if the request was malformed.
        self.target = target
        self.headers = headers
        # How long the request took, less any delay that a limit gave it then.
        self.service_ms = service_ms
        # Empty if the log does not say.
        self.scheme = ""
        # Only read if some zone's cost is not a constant.
        self.answer: Answer | None = None
        self.claims = NO_CLAIMS
