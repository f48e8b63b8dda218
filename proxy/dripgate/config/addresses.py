"""Where to listen, where to forward, host names and address ranges. No name is looked up here."""

import re
from dataclasses import dataclass
from ipaddress import IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

from dripgate.config.problems import BadValueError, did_you_mean
from dripgate.engine.address import Network
from dripgate.sockets import SocketAddress

_HOST_AND_PORT = re.compile(r"(\[[^\]]*\]|[^:]*)(?::([0-9]{1,5}))?")
_HOST_NAME = re.compile(r"[a-z0-9_-]+(\.[a-z0-9_-]+)*")
_MAX_PORT = 65535
_DEFAULT_PORTS = {"http": 80, "https": 443}
_MAX_SOCKET_PATH_BYTES = 103


DEFAULT_LISTEN = SocketAddress("127.0.0.1", 8080)
DEFAULT_ADMIN = SocketAddress("127.0.0.1", 9090)


@dataclass(frozen=True, slots=True)
class ServerUrl:
    scheme: str
    # For the scheme `unix`, the socket's path.
    host: str
    port: int

    def __str__(self) -> str:
        return f"unix:{self.host}" if self.scheme == "unix" else f"{self.scheme}://{self.authority}"

    @property
    def authority(self) -> str:
        """The `Host` header for a request that dripgate makes itself."""
        return "localhost" if self.scheme == "unix" else str(SocketAddress(self.host, self.port))


def parse_address(text: str) -> SocketAddress:
    """Parses a listen address. As in nginx, a bare port and `*:port` mean every IPv4 interface."""
    match = _HOST_AND_PORT.fullmatch(re.sub(r"^(\*?:)?(?=[0-9]+$)", "0.0.0.0:", text.strip()))
    if match and match[2] and int(match[2]) <= _MAX_PORT and (host := _host(match[1])):
        return SocketAddress(host.strip("[]"), int(match[2]))
    raise BadValueError(
        'is not an address; write 8080, 127.0.0.1:8080 or, in quotes, "[::]:8080", '
        f"with a port up to {_MAX_PORT}"
    )


def parse_server_url(text: str) -> ServerUrl:
    text = text.strip()
    if "@" in text:
        raise BadValueError("has a user name or password; write just http://host:port", secret=True)
    if text.startswith("unix:"):
        return _parse_unix_url(text.removeprefix("unix:").removeprefix("//"))
    scheme, _, rest = text.rpartition("://")
    scheme = scheme.lower() or "http"
    if scheme not in _DEFAULT_PORTS:
        raise BadValueError("is not an http://, https:// or unix: URL; write http://app:8000")
    authority, _, path = rest.partition("/")
    match = _HOST_AND_PORT.fullmatch(authority)
    port = int(match[2] or _DEFAULT_PORTS[scheme]) if match else 0
    if not (match and (host := _host(match[1])) and 0 < port <= _MAX_PORT):
        bare_port = re.fullmatch(r":?([0-9]{1,5})", text)
        raise BadValueError(
            "is not a backend's URL; write http://app:8000, app:8000 or http://[::1]:8000",
            did_you_mean(bare_port and f"127.0.0.1:{bare_port[1]}"),
        )
    url = ServerUrl(scheme, host.strip("[]"), port)
    if path:
        reason = "has a path, but a request's own is forwarded unchanged; write http://host:port"
        raise BadValueError(reason, did_you_mean(str(url)))
    return url


def _parse_unix_url(path: str) -> ServerUrl:
    if not (path.startswith("/") and path.isprintable()):
        raise BadValueError("is not a socket's absolute path; write unix:/run/app.sock")
    if len(path.encode()) > _MAX_SOCKET_PATH_BYTES:
        raise BadValueError(
            f"is longer than a socket's path may be, {_MAX_SOCKET_PATH_BYTES} bytes"
        )
    return ServerUrl("unix", path, 0)


def parse_host(text: str) -> str:
    """Parses a host name: exact, or `*.example.com`."""
    text = text.strip()
    wildcard = "*." if text.startswith("*.") else ""
    if host := _host(text.removeprefix(wildcard)):
        return wildcard + host
    raise BadValueError('is not a host; write example.com or "*.example.com", with no port')


def parse_network(text: str) -> Network:
    """Parses a range or one address. As in nginx, bits beyond the prefix are ignored."""
    try:
        network = ip_network(text.strip(), strict=False)
    except ValueError:
        examples = "192.0.2.7, 10.0.0.0/8 or 2001:db8::/32"
        raise BadValueError(f"is not an IP address or a range; write {examples}") from None
    # Clients that arrive as ::ffff:a.b.c.d are known by their IPv4 address.
    if isinstance(network, IPv6Network) and (mapped := network.network_address.ipv4_mapped):
        return IPv4Network((mapped, network.prefixlen - 96))
    return network


def _host(text: str) -> str | None:
    """Returns a name or an address in canonical form, or None if it is neither."""
    try:
        if text.startswith("[") and text.endswith("]"):
            return f"[{IPv6Address(text[1:-1])}]"
        if re.fullmatch(r"[0-9.]+", text):
            return str(ip_address(text))
        name = text[:300].encode("idna").decode().lower().removesuffix(".")
    except ValueError:
        return None
    return name if len(name) <= 253 and _HOST_NAME.fullmatch(name) else None
