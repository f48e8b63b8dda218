"""The supervisor's part in a search of the fleet's refusals: it asks, and it answers."""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from dripgate.clock import Clock
from dripgate.errors import OperatorError
from dripgate.stores.redis.settings import RedisSettings
from dripgate.telemetry import refusal_messages as messages
from dripgate.telemetry.refusal_log import RecordedRefusal, RefusalLog, RefusalQuery

if TYPE_CHECKING:
    from dripgate.stores.redis.questions import QuestionBoard

POLL_EVERY_S = 0.25


class Peers:
    """`refresh` is awaited before each answer, to bring the log up to date."""

    def __init__(
        self, node_id: str, log: RefusalLog, clock: Clock, refresh: Callable[[], Awaitable[None]]
    ) -> None:
        self._node_id = node_id
        # Several nodes may have one host's name.
        self._name = f"{socket.gethostname()} ({node_id[:4]})"
        self._log = log
        self._clock = clock
        self._refresh = refresh
        self._link: tuple[QuestionBoard, asyncio.Task[None]] | None = None

    async def use_redis(self, settings: RedisSettings | None) -> None:
        if settings == (self._link and self._link[0].settings):
            return
        if self._link:
            (board, task), self._link = self._link, None
            # Repeatedly: redis-py uses `wait_for`, which can swallow a cancellation on 3.11.
            while task.cancel():
                await asyncio.wait([task], timeout=0.01)
            await board.close()
        if settings:
            # Imported late, so that a proxy without Redis never loads its client.
            from dripgate.stores.redis.questions import QuestionBoard

            board = QuestionBoard(settings, self._node_id)
            self._link = board, asyncio.create_task(self._keep_answering(board))

    async def search(self, query: RefusalQuery) -> tuple[list[RecordedRefusal], int]:
        """What the other nodes have, and how many did not say. Raises if Redis fails."""
        if not self._link:
            return [], 0
        answers, silent = await self._link[0].ask(messages.encode_query(query))
        found: list[RecordedRefusal] = []
        for answer in answers:
            try:
                found += messages.decode_refusals(answer, self._clock.now_ms())
            except ValueError:
                silent += 1
        return found, silent

    async def _keep_answering(self, board: "QuestionBoard") -> None:
        while True:
            await asyncio.sleep(POLL_EVERY_S)
            # The workers log an outage, and whoever asked is told that this node was silent.
            with suppress(OperatorError, ValueError):
                await board.answer_new(self._answer)

    async def _answer(self, question: bytes) -> bytes:
        query = messages.decode_query(question)
        await self._refresh()
        now_ms = self._clock.now_ms()
        return messages.encode_refusals(self._log.search(query, now_ms), self._name, now_ms)
