"""Lets one node put a question to the fleet's other nodes, through Redis.

Questions wait in one sorted set, which every node polls. The answers to each go in another. Both
expire within seconds, so Redis holds nothing while nobody asks.
"""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from typing import Any

from dripgate.errors import OperatorError
from dripgate.stores.redis import wire
from dripgate.stores.redis.connection import RedisConnection
from dripgate.stores.redis.deadline import within
from dripgate.stores.redis.key_names import KeyNames
from dripgate.stores.redis.settings import RedisSettings

FORMAT_VERSION = 1
MAX_QUESTIONS = 32
MAX_ANSWERS = 256
EXPIRY_MS = 5000
TIMEOUT_MS = 1500
ANSWER_WAIT_S = 2
COLLECT_EVERY_S = 0.05


class QuestionBoard:
    """Its methods raise OperatorError if Redis fails."""

    def __init__(self, settings: RedisSettings, node_id: str) -> None:
        self.settings = settings
        self._node = node_id.encode()
        self._connection = RedisConnection(settings)
        self._nodes_key = KeyNames(settings.prefix, settings.secret).nodes
        self._key = f"{settings.prefix}:questions-{FORMAT_VERSION}".encode()
        self._scripts = {
            name: wire.script(wire.lua(name)) for name in ("post_message", "list_nodes")
        }
        self._answered: set[bytes] = set()

    async def close(self) -> None:
        await self._connection.close()

    async def ask(self, question: bytes) -> tuple[list[bytes], int]:
        """Returns the answers, and how many nodes gave none in time."""
        others = set(await self._run("list_nodes", self._nodes_key)) - {self._node}
        if not others:
            return [], 0
        name, redis = secrets.token_hex(8).encode(), self._connection.client
        entry = b" ".join([self._node, name, question])
        await self._run("post_message", self._key, entry, EXPIRY_MS, MAX_QUESTIONS)
        key = self._answers_key(name)
        for _ in range(round(ANSWER_WAIT_S / COLLECT_EVERY_S)):
            await asyncio.sleep(COLLECT_EVERY_S)
            if await self._call(redis.zcard(key)) >= len(others):
                break
        entries = [each.partition(b" ") for each in await self._call(redis.zrange(key, 0, -1))]
        answers = {node: text for node, _, text in entries}
        return list(answers.values()), len(others - answers.keys())

    async def answer_new(self, answer: Callable[[bytes], Awaitable[bytes]]) -> None:
        entries = await self._call(self._connection.client.zrange(self._key, 0, MAX_QUESTIONS))
        self._answered.intersection_update(entries)
        for entry in entries:
            asker, _, rest = entry.partition(b" ")
            if asker == self._node or entry in self._answered:
                continue
            name, _, question = rest.partition(b" ")
            self._answered.add(entry)
            text = b"%b %b" % (self._node, await answer(question))
            await self._run("post_message", self._answers_key(name), text, EXPIRY_MS, MAX_ANSWERS)

    def _answers_key(self, name: bytes) -> bytes:
        return b"%b:%b" % (self._key, name)

    async def _run(self, script: str, key: bytes, *arguments: bytes | int) -> Any:
        return await self._call(self._connection.run(self._scripts[script], ([key], arguments)))

    async def _call(self, call: Any) -> Any:
        try:
            return await within(TIMEOUT_MS, call)
        except Exception as error:
            self._connection.doubt_master()
            await self._connection.disconnect()
            raise OperatorError(self._connection.describe(error)) from None
