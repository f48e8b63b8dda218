"""Which of an upstream's servers gets a request. Each worker decides for itself.

A request can make a healthy server time out or hang up. So that no client can shut everybody out
that way, the last server that is up stays in for as long as it accepts connections.
"""

import asyncio

from dripgate.config import upstreams as config
from dripgate.http.connection import Connection
from dripgate.upstream.health import keep_checking
from dripgate.upstream.pool import Pool


class CircuitBreaker:
    """Closed until `failures` come in a row. Then open, but for one probe each `open_for`."""

    __slots__ = ("_failures", "_settings", "open_until_ms")

    def __init__(self, settings: config.Breaker | None) -> None:
        self._settings = settings
        self._failures = 0
        # Zero while closed.
        self.open_until_ms = 0

    def on_probe(self, now_ms: int) -> None:
        # Nothing waits for a probe to end, so one whose client leaves cannot keep this open.
        if self._settings:
            self.open_until_ms = now_ms + self._settings.open_for_ms

    def on_success(self) -> None:
        self._failures = self.open_until_ms = 0

    def on_failure(self, now_ms: int) -> None:
        self._failures += 1
        if self._settings and self._failures >= self._settings.failures:
            self.open_until_ms = now_ms + self._settings.open_for_ms


class Target:
    """One server, and what is known of it."""

    __slots__ = ("active", "breaker", "credit", "is_healthy", "pool", "weight")

    def __init__(self, pool: Pool, weight: int, breaker: CircuitBreaker) -> None:
        self.pool = pool
        self.weight = weight
        self.breaker = breaker
        self.is_healthy = True
        self.active = self.credit = 0

    @property
    def is_up(self) -> bool:
        return self.is_healthy and not self.breaker.open_until_ms

    def set_healthy(self, is_healthy: bool) -> None:
        if is_healthy and not self.is_healthy:
            self.breaker.on_success()
        self.is_healthy = is_healthy


class Balancer:
    def __init__(self, upstream: config.Upstream, connections: set[Connection]) -> None:
        self._upstream = upstream
        self._choose_among = (
            _least_connections if upstream.balance == "least_connections" else _round_robin
        )
        tls = upstream.tls.context() if upstream.speaks_tls else None
        self.targets = [
            Target(
                Pool(server.url, connections, tls, upstream.tls.server_name),
                server.weight,
                CircuitBreaker(upstream.breaker),
            )
            for server in upstream.servers
        ]
        self._checks = [
            asyncio.create_task(keep_checking(target.pool, health, target.set_healthy))
            for target in self.targets
            if (health := upstream.health)
        ]

    def close(self) -> None:
        for check in self._checks:
            check.cancel()
        for target in self.targets:
            target.pool.close()

    def maintain(self, now_ms: int) -> None:
        for target in self.targets:
            target.pool.maintain(now_ms)

    def choose(self, now_ms: int, tried: tuple[Target, ...]) -> Target | None:
        ready = []
        for target in self.targets:
            if target.is_healthy and target.breaker.open_until_ms <= now_ms and target not in tried:
                ready.append(target)
        if not ready:
            return None
        chosen = ready[0] if len(ready) == 1 else self._choose_among(ready)
        if chosen.breaker.open_until_ms:
            chosen.breaker.on_probe(now_ms)
        return chosen

    def on_connected(self, target: Target) -> None:
        if target.breaker.open_until_ms and not self._has_alternative_to(target):
            target.breaker.on_success()

    def on_failure(self, target: Target, was_reached: bool, now_ms: int) -> None:
        if not was_reached or self._has_alternative_to(target):
            target.breaker.on_failure(now_ms)
        else:
            target.breaker.on_success()

    def _has_alternative_to(self, target: Target) -> bool:
        return any(other.is_up for other in self.targets if other is not target)

    def retry_ms(self, now_ms: int) -> int:
        """How long until some server gets another chance."""
        check_ms = self._upstream.health.every_ms if self._upstream.health else 0
        return min(
            max(1, target.breaker.open_until_ms - now_ms) if target.is_healthy else check_ms
            for target in self.targets
        )


def _round_robin(targets: list[Target]) -> Target:
    """Smooth weighted round robin: weights 2 and 1 give a, b, a and not a, a, b."""
    chosen, total_weight = targets[0], 0
    for target in targets:
        target.credit += target.weight
        total_weight += target.weight
    for target in targets:
        if target.credit > chosen.credit:
            chosen = target
    chosen.credit -= total_weight
    return chosen


def _least_connections(targets: list[Target]) -> Target:
    lightest = min(target.active / target.weight for target in targets)
    return _round_robin([target for target in targets if target.active / target.weight == lightest])
