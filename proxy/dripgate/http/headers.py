"""The headers that stop at the proxy. Limits see only those that the backend gets too."""

from collections.abc import Iterable

from multidict import CIMultiDict, MultiMapping

HOP_BY_HOP = frozenset(
    b"connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer"
    b" transfer-encoding upgrade".split()
)
# We write these ourselves, so naming them in `Connection` removes nothing.
REWRITTEN_IN_RESPONSES = HOP_BY_HOP | {b"content-length"}
REWRITTEN_IN_REQUESTS = REWRITTEN_IN_RESPONSES | frozenset(
    b"expect host x-forwarded-for x-forwarded-host x-forwarded-proto x-real-ip".split()
)

PLAIN_CONNECTION_VALUES = frozenset({None, b"keep-alive", b"Keep-Alive", b"close"})
PLAIN_NAME_BYTES = b"abcdefghijklmnopqrstuvwxyz0123456789-"

Header = tuple[bytes, bytes]

_KEPT_THOUGH_NAMED = {name.decode() for name in REWRITTEN_IN_REQUESTS}


def without_connection_headers(headers: MultiMapping[str]) -> MultiMapping[str]:
    """A header that `Connection` names stops here, so no limit may depend on it."""
    options = ",".join(headers.getall("Connection", ())).lower()
    if options in ("keep-alive", "close"):
        return headers
    named = {name.strip() for name in options.split(",")} - _KEPT_THOUGH_NAMED
    return CIMultiDict([item for item in headers.items() if item[0].lower() not in named])


def sort_headers(
    headers: Iterable[Header], rewritten: frozenset[bytes], drop_odd_names: bool = False
) -> tuple[bytes, dict[bytes, bytes]]:
    """The lines that pass on unchanged, and by lower-case name the values of the `rewritten`."""
    lines = []
    taken: dict[bytes, bytes] = {}
    for header in headers:
        name = header[0].lower()
        if name in rewritten:
            taken[name] = taken[name] + b", " + header[1] if name in taken else header[1]
        elif not (drop_odd_names and name.translate(None, PLAIN_NAME_BYTES)):
            lines.append(b": ".join(header))
    if taken.get(b"connection") not in PLAIN_CONNECTION_VALUES:
        named = {name.strip() for name in taken[b"connection"].lower().split(b",")}
        lines = [line for line in lines if line.partition(b":")[0].lower() not in named]
    lines.append(b"")
    return b"\r\n".join(lines), taken
