"""Which of an upstream's servers gets a request. Each worker decides for itself.

A request can make a healthy server time out or hang up. So that no client can shut everybody out
that way, the last server that is up stays in for as long as it accepts connections.
"""

import asyncio

from dripgate.config import upstreams as config
from dripgate.http.connection import Connection
from dripgate.http.errors import RefusedError, UnreachableError, UpstreamError
from dripgate.upstream.breaker import CircuitBreaker
from dripgate.upstream.health import keep_checking
from dripgate.upstream.pool import Pool


class Target:
    """One server, and what is known of it."""

    __slots__ = ("active", "breaker", "check_fault", "credit", "is_healthy", "pool", "weight")

    def __init__(self, pool: Pool, weight: int, breaker: CircuitBreaker) -> None:
        self.pool = pool
        self.weight = weight
        self.breaker = breaker
        self.is_healthy = True
        # None until a health check has ended. Then why the last one failed, or empty.
        self.check_fault: str | None = None
        self.active = self.credit = 0

    @property
    def is_up(self) -> bool:
        return self.is_healthy and not self.breaker.open_until_ms

    def on_probe(self, now_ms: int) -> None:
        self.breaker.on_probe(now_ms)
        # A restarted container may have another address.
        self.pool.resolve()

    def set_healthy(self, is_healthy: bool, fault: str = "") -> None:
        if is_healthy and not self.is_healthy:
            self.breaker.on_success()
        self.is_healthy, self.check_fault = is_healthy, fault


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

    def candidates(
        self, now_ms: int, tried: tuple[Target, ...], avoided: Target | None
    ) -> list[Target]:
        """The servers that a request may go to. `avoided` is among them only if no other is."""
        ready = []
        for target in self.targets:
            if target.is_healthy and target.breaker.open_until_ms <= now_ms and target not in tried:
                ready.append(target)
        if avoided is not None and avoided in ready and len(ready) > 1:
            ready.remove(avoided)
        return ready or self._last_resort(now_ms, tried)

    def choose(self, candidates: list[Target], now_ms: int) -> Target:
        """The request must go there, since it may be the server's probe."""
        chosen = candidates[0] if len(candidates) == 1 else self._choose_among(candidates)
        chosen.breaker.tried_ms = now_ms
        if chosen.breaker.open_until_ms:
            chosen.on_probe(now_ms)
        return chosen

    def _last_resort(self, now_ms: int, tried: tuple[Target, ...]) -> list[Target]:
        """A server to probe early, since none is ready."""
        for target in self.targets:
            is_due = target.breaker.last_resort_at_ms <= now_ms
            if is_due and target.is_healthy and target not in tried:
                return [target]
        return []

    def on_connected(self, target: Target, now_ms: int) -> None:
        if not target.breaker.open_until_ms:
            return
        if self._has_alternative_to(target):
            target.breaker.on_connected(now_ms)
        else:
            target.breaker.close()

    def on_failure(self, target: Target, error: UpstreamError, now_ms: int) -> None:
        target.breaker.seen_ms, target.breaker.failure = now_ms, str(error)
        if isinstance(error, UnreachableError) or self._has_alternative_to(target):
            target.breaker.on_failure(now_ms, isinstance(error, RefusedError))
        else:
            target.breaker.close()

    def _has_alternative_to(self, target: Target) -> bool:
        return any(other.is_up for other in self.targets if other is not target)

    def retry_ms(self, now_ms: int) -> int:
        """How long until some server gets another chance."""
        check_ms = self._upstream.health.every_ms if self._upstream.health else 0
        return min(
            max(1, target.breaker.last_resort_at_ms - now_ms) if target.is_healthy else check_ms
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
