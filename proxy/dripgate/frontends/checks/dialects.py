"""Where each gateway's check has the original request, and how that gateway must be refused.

A gateway passes on the client's own headers too, and among them those of the other dialects. So a
listener has one dialect, and reads nothing else.
"""

import re

from dripgate.engine.address import Address, TrustedProxies, parse_address
from dripgate.engine.request import BadRequestError, Request, host_of
from dripgate.http.heads import RequestHead
from dripgate.http.native import FieldFilter, field_values, sole_values
from dripgate.http.pages import CLOSE_WITHOUT_REPLY, Page, status_page
from dripgate.http.underscores import with_plain_names

FORWARDED_NAMES = (
    b"x-forwarded-method",
    b"x-forwarded-proto",
    b"x-forwarded-host",
    b"x-forwarded-uri",
)
NGINX_NAMES = (b"x-original-method", b"x-original-url", b"x-real-ip")
METHOD = re.compile(r"[\w!#$%&'*+.^`|~-]{1,64}", re.ASCII)
USUAL_METHODS = frozenset({"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"})
SCHEMES = {"http": "http", "https": "https", "ws": "http", "wss": "https"}
MAX_ADDRESS_LENGTH = 64
MAX_CACHED_ADDRESSES = 2048
MAX_CACHED_PAGES = 1024

_WITHOUT_CONTENT = FieldFilter(["content-length", "content-type"])
_WITHOUT_ODD_NAMES = FieldFilter([], drops_odd_names=True)
_addresses: dict[str, Address] = {}


class BadCheckError(Exception):
    """The gateway is not set up for the listener's dialect. The text quotes nothing from it."""


class OriginalHeaders:
    """A check's headers are the client's, except for `Host`."""

    __slots__ = ("_authority", "_head")

    def __init__(self, head: RequestHead, authority: str) -> None:
        self._head = head
        self._authority = authority

    def getall(self, name: str, default: tuple[()], /) -> list[str]:
        if name == "host":
            return [self._authority]
        # The gateway may pass `X_Api_Key` on, whatever `allow_underscores` says.
        fields = self._head.fields
        if "-" in name and len(_WITHOUT_ODD_NAMES.apply(fields)) < len(fields):
            fields = with_plain_names(fields)
        return field_values(fields, name)


class Dialect:
    """The base class is that of Traefik and Caddy."""

    __slots__ = ("_proxies", "_refusals", "names_repeats")

    def __init__(self, proxies: TrustedProxies) -> None:
        """`proxies` are those that may stand before the gateway, in `X-Forwarded-For`."""
        self._proxies = proxies
        self._refusals: dict[Page, Page] = {}
        # Whether the gateway may ask again about one request, with the same `X-Request-Id`.
        self.names_repeats = False

    def read(self, head: RequestHead) -> Request:
        """Raises BadCheckError, or BadRequestError if the client's own request is at fault."""
        fields = head.fields
        method, scheme, authority, target = _one_of_each(fields, FORWARDED_NAMES)
        return self._request(head, self._forwarded_for(fields), method, scheme, authority, target)

    def refusal(self, page: Page) -> Page:
        """The page in the form in which the gateway takes it for a refusal."""
        converted = self._refusals.get(page)
        if converted is None:
            if len(self._refusals) >= MAX_CACHED_PAGES:
                self._refusals.clear()
            converted = self._refusals[page] = self._convert(page)
        return converted

    def _convert(self, page: Page) -> Page:
        # A closed connection would tell the gateway that we are down.
        return status_page(403) if page.status == CLOSE_WITHOUT_REPLY else page

    def _forwarded_for(self, fields: bytes) -> Address:
        lines = field_values(fields, "x-forwarded-for")
        if not lines:
            raise BadCheckError("the check has no X-Forwarded-For")
        if len(lines) == 1 and "," not in lines[0]:
            return _address_in(lines[0], "X-Forwarded-For")
        nearest = _address_in(lines[-1].rpartition(",")[2], "X-Forwarded-For")
        return self._proxies.client_behind(nearest, lines)

    def _request(
        self,
        head: RequestHead,
        address: Address,
        method: str,
        scheme: str,
        authority: str,
        target: str,
    ) -> Request:
        if method not in USUAL_METHODS and not METHOD.fullmatch(method):
            raise BadRequestError("the method is malformed")
        known_scheme = SCHEMES.get(scheme) or SCHEMES.get(scheme.lower())
        if known_scheme is None:
            raise BadRequestError("the scheme is not http or https")
        if not target.startswith("/") and (target != "*" or method != "OPTIONS"):
            raise BadRequestError("the target is not a path")
        host = host_of(authority) if authority else ""
        # Headers that `Connection` names stay, as the gateway may pass them to the backend.
        headers = OriginalHeaders(head, authority)
        request = Request(address, method, known_scheme, host, target, headers, 0)
        request.is_check = True
        return request


class NginxDialect(Dialect):
    __slots__ = ()

    def __init__(self, proxies: TrustedProxies) -> None:
        super().__init__(proxies)
        self.names_repeats = True

    def read(self, head: RequestHead) -> Request:
        method, url, real_ip = _one_of_each(head.fields, NGINX_NAMES)
        scheme, separator, rest = url.partition("://")
        if not separator or "/" in scheme:
            raise BadCheckError("X-Original-URL is not a whole URL, with its scheme and host")
        address = _address_in(real_ip, "X-Real-IP")
        # Only a slash ends the host. nginx accepts `Host: a?`, which would make the path a query.
        authority, _, path = rest.partition("/")
        return self._request(head, address, method, scheme, authority, "/" + path)

    def _convert(self, page: Page) -> Page:
        """`auth_request` takes only 401 and 403, and closes a connection that has a body."""
        fields = _WITHOUT_CONTENT.apply(page.fields) + b"Content-Length: 0\r\n"
        return Page(403, fields + _real_status(page), b"")


class EnvoyDialect(Dialect):
    __slots__ = ()

    def read(self, head: RequestHead) -> Request:
        fields = head.fields
        schemes = field_values(fields, "x-forwarded-proto")
        scheme = schemes[-1] if schemes else "http"
        address = self._forwarded_for(fields)
        return self._request(head, address, head.method, scheme, head.authority or "", head.target)

    def _convert(self, page: Page) -> Page:
        """Envoy takes a 5xx for our own failure, and may then admit the request."""
        if page.status < 500:
            return Dialect._convert(self, page)
        return Page(429, page.fields + _real_status(page), page.body)


DIALECTS: dict[str, type[Dialect]] = {
    "nginx": NginxDialect,
    "traefik": Dialect,
    "caddy": Dialect,
    "envoy": EnvoyDialect,
}


def _one_of_each(fields: bytes, names: tuple[bytes, ...]) -> list[str]:
    values = sole_values(fields, names)
    if values is None:
        raise BadCheckError(_fault_among(fields, names))
    return values


def _fault_among(fields: bytes, names: tuple[bytes, ...]) -> str:
    for name in map(bytes.decode, names):
        if (count := len(field_values(fields, name))) != 1:
            spelt = name.title().replace("-Url", "-URL").replace("-Ip", "-IP")
            return f"the check has {'more than one' if count else 'no'} {spelt}"
    raise AssertionError("each comes once")


def _address_in(text: str, header: str) -> Address:
    address = _addresses.get(text)
    if address is None:
        if len(text) > MAX_ADDRESS_LENGTH or (address := parse_address(text)) is None:
            raise BadCheckError(f"{header} is not an address")
        if len(_addresses) >= MAX_CACHED_ADDRESSES:
            _addresses.clear()
        _addresses[text] = address
    return address


def _real_status(page: Page) -> bytes:
    return b"X-Dripgate-Status: %d\r\n" % page.status
