"""The request head that the backend gets. Headers pass as the bytes they came in, and in order."""

from dripgate.engine.request import Request
from dripgate.frontends.client import ClientConnection
from dripgate.frontends.proxy.settings import ForwardSettings
from dripgate.frontends.proxy.upgrades import offered_protocols, upgrade_lines
from dripgate.frontends.request_ids import RequestIds
from dripgate.http.heads import FORWARDING_HEADERS, REWRITTEN_IN_REQUESTS, RequestHead
from dripgate.http.native import FieldFilter, field_value, render


class HeadWriter:
    __slots__ = ("_default_authority", "_ids", "_trusted_filter", "_untrusted_filter", "_upgrades")

    def __init__(self, settings: ForwardSettings) -> None:
        forwarding = FORWARDING_HEADERS | {(settings.client_ip_header or "").lower()}
        # Odd names go, as in nginx: CGI-style backends take `X_Real_IP` for `X-Real-IP`.
        drops_odd_names = not settings.allows_underscores
        self._trusted_filter = FieldFilter(REWRITTEN_IN_REQUESTS, drops_odd_names)
        self._untrusted_filter = FieldFilter(REWRITTEN_IN_REQUESTS | forwarding, drops_odd_names)
        self._default_authority = settings.upstream.servers[0].url.authority
        self._upgrades = settings.upgrades
        self._ids = RequestIds(header) if (header := settings.request_id_header) else None

    def write(
        self, client: ClientConnection, head: RequestHead, request: Request, body: bytes
    ) -> bytes:
        """The head, and then `body`."""
        authority = head.authority or self._default_authority
        chain, scheme, public_authority = client.address.text, client.scheme, authority
        if client.is_trusted:
            fields = self._trusted_filter.apply(head.fields)
            if earlier := field_value(head.fields, "x-forwarded-for"):
                chain = f"{earlier}, {chain}"
            scheme = field_value(head.fields, "x-forwarded-proto") or scheme
            public_authority = field_value(head.fields, "x-forwarded-host") or authority
        else:
            fields = self._untrusted_filter.apply(head.fields)
        if self._ids is not None:
            fields = self._ids.with_id(fields, request.id)

        if head.is_chunked:
            framing = b"Transfer-Encoding: chunked\r\n"
        elif head.body_bytes >= 0:
            framing = render((b"Content-Length: ", head.body_bytes, b"\r\n"))
        else:
            framing = b""
        if head.upgrade and (offered := offered_protocols(self._upgrades, head)):
            framing += upgrade_lines(", ".join(offered))

        parts = (
            request.method, b" ", request.target, b" HTTP/1.1",
            b"\r\nHost: ", authority,
            b"\r\nX-Forwarded-For: ", chain,
            b"\r\nX-Forwarded-Proto: ", scheme,
            b"\r\nX-Forwarded-Host: ", public_authority,
            b"\r\nX-Real-IP: ", request.address.text,
            b"\r\n", fields, framing, b"\r\n", body,
        )  # fmt: skip
        return render(parts)
