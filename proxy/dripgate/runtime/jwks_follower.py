"""Runs a `JwksKeeper` for as long as the configuration names its URL."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING

from dripgate.clock import Clock
from dripgate.config.settings import Config
from dripgate.frontends.key_wait import KeyStatus
from dripgate.telemetry.totals import Totals

if TYPE_CHECKING:
    from dripgate.runtime.jwks import JwksKeeper


class JwksFollower:
    def __init__(self, clock: Clock, totals: Totals, publish: Callable[[KeyStatus], None]) -> None:
        self._clock, self._totals, self._publish = clock, totals, publish
        self._running: tuple[JwksKeeper, asyncio.Task[None]] | None = None

    def follow(self, config: Config) -> None:
        url = config.jwt.key_source.url if config.jwt else None
        if self._running and self._running[0].url != url:
            self.stop()
        if not (config.jwt and url):
            return
        algorithms = frozenset(config.jwt.algorithms)
        if self._running:
            self._running[0].algorithms = algorithms
            return
        # Imported late, so that a proxy without `jwt` loads no cryptography.
        from dripgate.runtime.jwks import JwksKeeper

        keeper = JwksKeeper(
            url, algorithms, config.state_dir, self._clock, self._totals, self._publish
        )
        self._running = keeper, asyncio.create_task(keeper.run())

    def request(self) -> None:
        if self._running:
            self._running[0].request()

    def stop(self) -> None:
        if self._running:
            self._running[1].cancel()
        self._running = self._totals.jwks = None
