"""IP addresses: their spellings, ranges of them, and which one is the client's."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from ipaddress import IPv4Network, IPv6Network
from socket import AF_INET, AF_INET6, inet_ntop, inet_pton
from typing import Final, Generic, TypeVar

T = TypeVar("T")
Network = IPv4Network | IPv6Network

# One client usually has this many leading bits in common.
IPV6_PREFIX = 64
IPV4_MAPPED = bytes(10) + b"\xff\xff"
FORWARDED_FOR = re.compile(r"(?:^|;)\s*for=([^;]*)", re.IGNORECASE)


class Address:
    __slots__ = ("_group", "_group_prefix", "bits", "number", "text")

    def __init__(self, text: str, number: int, bits: int) -> None:
        self.text: Final = text
        self.number: Final = number
        self.bits: Final = bits
        # The latest result of `grouped`, which each of a client's requests asks for.
        self._group, self._group_prefix = text, bits

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Address) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __repr__(self) -> str:
        return f"Address({self.text!r})"

    def __reduce__(self) -> tuple[object, ...]:
        return Address, (self.text, self.number, self.bits)

    def grouped(self, ipv6_prefix: int, ipv4_prefix: int = 32) -> str:
        """The address as a key. An IPv6 client owns a whole prefix, so that is what counts."""
        bits = self.bits
        prefix = ipv4_prefix if bits == 32 else ipv6_prefix
        if prefix >= bits:
            return self.text
        if prefix != self._group_prefix:
            network = (self.number >> bits - prefix << bits - prefix).to_bytes(bits // 8)
            self._group = f"{inet_ntop(AF_INET if bits == 32 else AF_INET6, network)}/{prefix}"
            self._group_prefix = prefix
        return self._group


def parse_address(text: str) -> Address | None:
    """Reads what balancers write: with a port, in brackets or quotes, IPv4 mapped into IPv6."""
    text = text.strip(' \t"')
    try:
        if text.count(":") < 2:
            text = text.partition(":")[0]
            return Address(text, int.from_bytes(inet_pton(AF_INET, text)), 32)
        text = text.removeprefix("[").partition("]")[0].partition("%")[0]
        # Without brackets, a port shows only after eight groups or a dotted tail.
        without_port, _, _ = text.rpartition(":")
        if "." in without_port or (text.count(":") == 8 and "::" not in text):
            text = without_port
        packed = inet_pton(AF_INET6, text)
    except (OSError, ValueError):
        return None
    if packed.startswith(IPV4_MAPPED):
        return Address(inet_ntop(AF_INET, packed[12:]), int.from_bytes(packed[12:]), 32)
    return Address(inet_ntop(AF_INET6, packed), int.from_bytes(packed), 128)


def named_client(name: str) -> Address:
    """A client that a log knows only by its host name. It is in no range, and has no prefix."""
    return Address(name, -1, 0)


@lru_cache(maxsize=1024)
def peer_address(host: str) -> Address:
    """The address of a socket's other end, as the kernel spells it."""
    address = parse_address(host)
    assert address is not None
    return address


class Ranges(Generic[T]):
    """Finds the longest range that holds an address, with one look-up for each prefix length."""

    def __init__(self, entries: Iterable[tuple[Network, T]]) -> None:
        tables: dict[int, dict[int, dict[int, T]]] = {0: {}, 32: {}, 128: {}}
        for network, value in entries:
            host_bits = network.max_prefixlen - network.prefixlen
            table = tables[network.max_prefixlen].setdefault(host_bits, {})
            table.setdefault(int(network.network_address) >> host_bits, value)
        self._tables = {bits: sorted(by_length.items()) for bits, by_length in tables.items()}

    def find(self, address: Address) -> T | None:
        for host_bits, table in self._tables[address.bits]:
            if (value := table.get(address.number >> host_bits)) is not None:
                return value
        return None


class TrustedProxies:
    def __init__(self, networks: Iterable[Network], header: str | None) -> None:
        """Without a `header`, they can name a client only through the PROXY protocol."""
        self._ranges = Ranges((network, True) for network in networks)
        self.header = header or ""
        self.lower_header = self.header.lower()
        self._is_rfc7239 = self.lower_header == "forwarded"

    def has(self, address: Address) -> bool:
        return self._ranges.find(address) is not None

    def believes_headers_of(self, peer: Address) -> bool:
        return bool(self.header) and self.has(peer)

    def client_behind(self, proxy: Address, header_lines: Sequence[str]) -> Address:
        """The rightmost address that is not trusted. A client can forge what lies left of it."""
        client = proxy
        for hop in reversed(",".join(header_lines).split(",")):
            if not hop.strip():
                continue
            if self._is_rfc7239:
                hop = found[1] if (found := FORWARDED_FOR.search(hop)) else ""
            address = parse_address(hop)
            if address is None:
                break
            client = address
            if not self.has(client):
                break
        return client
