"""Makes the request that limits see from a head, and refuses what is ambiguous."""

from dripgate.engine.address import TrustedProxies
from dripgate.engine.request import Request, host_of, split_absolute
from dripgate.frontends.client import ClientConnection
from dripgate.http.errors import HttpError
from dripgate.http.heads import RequestHead
from dripgate.http.underscores import NamesWithUnderscores

# Each is compared with every header.
MAX_CONNECTION_OPTIONS = 100


def read_request(
    client: ClientConnection,
    head: RequestHead,
    proxies: TrustedProxies,
    odd_names: NamesWithUnderscores | None,
) -> Request:
    """Raises HttpError or BadRequestError."""
    target = head.target
    if head.method == "CONNECT":
        # What follows is meant for the tunnel.
        client.allows_keep_alive = False
        raise HttpError(405)
    if target[0] != "/" and target != "*":
        # The target's host outranks the header, for routing, keys and the backend alike.
        authority, target = split_absolute(target)
        head.set_authority(authority)
    if head.authority != client.authority:
        client.host = "" if head.authority is None else host_of(head.authority)
        client.authority = head.authority

    address = client.address
    if client.is_trusted:
        address = proxies.client_behind(address, head.getall(proxies.lower_header, ()))
    if len(head.options) > MAX_CONNECTION_OPTIONS:
        raise HttpError(431)
    head.drop_connection_headers()
    seen = head if odd_names is None else odd_names.admit(head)
    body_bytes = max(0, head.body_bytes)
    return Request(address, head.method, client.scheme, client.host, target, seen, body_bytes)
