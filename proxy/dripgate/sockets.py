"""The address of a socket, to listen on or to connect to."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class SocketAddress:
    # An IPv6 address is held without its brackets.
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def overlaps(self, other: "SocketAddress") -> bool:
        """Whether the two cannot be bound together. Each port 0 becomes a different port."""
        hosts = {"127.0.0.1" if each.host == "localhost" else each.host for each in (self, other)}
        is_one_family = (":" in self.host) == (":" in other.host)
        shares_host = len(hosts) == 1 or (is_one_family and bool(hosts & {"0.0.0.0", "::"}))
        return shares_host and self.port == other.port != 0
