"""Upstreams that lead back to dripgate's own listeners. No name is looked up."""

import socket
from collections.abc import Iterator
from ipaddress import IPv4Address, IPv6Address, ip_address

from dripgate.config.addresses import ServerUrl
from dripgate.config.settings import Config
from dripgate.sockets import SocketAddress

IpAddress = IPv4Address | IPv6Address

_LOOPBACK: dict[int, IpAddress] = {4: IPv4Address("127.0.0.1"), 6: IPv6Address("::1")}
# Reserved for documentation, so no interface should have them.
_UNASSIGNED: dict[int, IpAddress] = {4: IPv4Address("203.0.113.0"), 6: IPv6Address("2001:db8::")}


def about_loops(config: Config) -> Iterator[str]:
    for name, upstream in config.upstreams_in_use.items():
        for url in (server.url for server in upstream.servers):
            subject = f"upstream {name}: {'it' if name == str(url) else url}"
            for address in (listener.address for listener in config.listen):
                if _reaches(url, address):
                    yield (
                        f"{subject} points back at dripgate's own listener {address}, so requests "
                        "can loop until max_connections is reached. Give the backend's address."
                    )
            if config.admin and _reaches(url, config.admin.listen):
                yield (
                    f"{subject} points back at dripgate's own admin port {config.admin.listen}, "
                    "which opens that port to clients. Give the backend's address."
                )


def _reaches(url: ServerUrl, listener: SocketAddress) -> bool:
    # No listener is a Unix socket.
    if url.scheme == "unix" or url.port != listener.port:
        return False
    if url.host == listener.host:
        return True
    # A connection to 0.0.0.0 or :: goes to the loopback address.
    targets = [
        _LOOPBACK[each.version] if each.is_unspecified else each for each in _addresses(url.host)
    ]
    # A listener that is given by name binds IPv4, and one on :: takes only IPv6.
    for bound in _addresses(listener.host)[:1]:
        if not bound.is_unspecified:
            return bound in targets
        if url.host == socket.gethostname().lower():
            return True
        return any(each.version == bound.version and _is_local(each) for each in targets)
    return False


def _addresses(host: str) -> list[IpAddress]:
    """Returns the addresses that a host is known to have without a look-up, IPv4 first."""
    if host == "localhost" or host.endswith(".localhost"):
        return list(_LOOPBACK.values())
    try:
        address = ip_address(host)
    except ValueError:
        return []
    return [getattr(address, "ipv4_mapped", None) or address]


def _is_local(address: IpAddress) -> bool:
    # With Linux's ip_nonlocal_bind every address can be bound, which then proves nothing.
    return address.is_loopback or (
        _can_bind(address) and not _can_bind(_UNASSIGNED[address.version])
    )


def _can_bind(address: IpAddress) -> bool:
    try:
        with socket.socket(socket.AF_INET if address.version == 4 else socket.AF_INET6) as probe:
            probe.bind((str(address), 0))
    except OSError:
        return False
    return True
