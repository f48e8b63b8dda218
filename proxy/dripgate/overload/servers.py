"""How many slots each of an upstream's servers has, and how many of them are taken."""

from dripgate.overload.columns import Columns, clear

# A server that a reload removes keeps its row until its requests have ended.
SERVER_ROWS = 4096


class ServerSlots:
    """Only the supervisor sets limits. Each is one word, so it needs no lock for that."""

    __slots__ = ("_highest", "_suspended_until_us", "in_flight", "limit")

    def __init__(self, columns: Columns) -> None:
        self.limit = columns.take(SERVER_ROWS)
        self.in_flight = columns.take(SERVER_ROWS)
        self._suspended_until_us = columns.take(SERVER_ROWS)
        self._highest = columns.take()

    def set_limit(self, server: int, limit: int) -> None:
        self._highest[0] = max(self._highest[0], server)
        self.limit[server] = limit

    def highest(self) -> int:
        return self._highest[0]

    def has_room(self, server: int) -> bool:
        return self.in_flight[server] < self.limit[server]

    def may_grant(self, server: int, now_us: int) -> bool:
        return self.has_room(server) and self._suspended_until_us[server] <= now_us

    def suspend(self, server: int, until_us: int) -> None:
        """Its slots go to no waiting request until then."""
        self._suspended_until_us[server] = until_us

    def occupy(self, server: int) -> None:
        self.in_flight[server] += 1

    def vacate(self, server: int) -> None:
        self.in_flight[server] -= 1

    def vacate_all(self) -> None:
        clear(self.in_flight)
