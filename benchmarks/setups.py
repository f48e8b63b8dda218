"""What a proxy is asked to be, in terms that favour none of them."""

from dataclasses import dataclass
from typing import Literal

CONNECTIONS = 64
KEY_HEADER = "X-Client"


@dataclass(frozen=True)
class Zone:
    """A limit for each client, which admits `burst` + 1 at once and never delays."""

    requests: int
    per: Literal["s", "m", "h"]
    burst: int = 0

    @property
    def rate(self) -> str:
        return f"{self.requests}r/{self.per}"

    @property
    def period_s(self) -> int:
        return {"s": 1, "m": 60, "h": 3600}[self.per]


OPEN = Zone(1_000_000, "s", burst=1_000_000)  # charged on every request, and never full
CLOSED = Zone(1, "m")  # admits one request, then refuses; nginx has no slower rate


@dataclass(frozen=True)
class Setup:
    """Everything that a peer turns into its own configuration."""

    zone: Zone = OPEN
    keyed_by_header: bool = False  # or else by the client's address
    large_bodies: bool = False
    in_redis: bool = False  # dripgate and Traefik only
    zone_mib: int = 10  # dripgate and nginx only
    routes: int = 1  # dripgate only: `/`, then `/app1/` and so on
    max_in_flight: Literal["fixed", "adaptive"] | None = None  # dripgate only; never reached
    decide_for: str = ""  # dripgate only: it answers this gateway's checks, and forwards nothing
    # dripgate and nginx only:
    api: bool = False  # three such zones: by address, by header, and by a map of the header
    tls: bool = False
    logged: bool = False


@dataclass(frozen=True)
class Ports:
    listen: int
    admin: int
    backend: int
    redis: int | None
