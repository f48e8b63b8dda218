"""Which protocols a request may switch to. Names ignore case, and get the route's spelling."""

from dripgate.http.heads import RequestHead, ResponseHead
from dripgate.http.native import field_value, render


def upgrade_lines(protocols: str) -> bytes:
    return render((b"Connection: upgrade\r\nUpgrade: ", protocols, b"\r\n"))


def is_websocket(protocol: str) -> bool:
    return protocol.lower() == "websocket"


def offered_protocols(allowed: tuple[str, ...], head: RequestHead) -> list[str]:
    """Those of the client's that the backend is offered, in the client's order."""
    if not head.is_http_11:
        return []
    may_be_websocket = head.method == "GET" and not head.is_chunked and head.body_bytes <= 0
    by_name = {each.lower(): each for each in allowed if may_be_websocket or not is_websocket(each)}
    asked = dict.fromkeys(each.strip(" \t") for each in head.upgrade.lower().split(","))
    return [by_name[name] for name in asked if name in by_name]


def granted_protocol(
    allowed: tuple[str, ...], request: RequestHead, response: ResponseHead
) -> str | None:
    """The protocol that a 101 switches to, if the backend was offered it."""
    granted = (field_value(response.fields, "upgrade") or "").lower()
    offered = offered_protocols(allowed, request)
    return next((each for each in offered if each.lower() == granted), None)
