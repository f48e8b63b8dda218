"""The batch script by itself, without a store."""

import secrets
import struct

from dripgate.limits.refund_tally import NO_TALLY
from dripgate.stores.redis import wire
from dripgate.stores.store import ALL

LEASE_MS = 10_000


class LuaKey:
    """One key, through the script alone."""

    def __init__(self, redis):
        self.name, self._client = secrets.token_hex(8).encode(), redis.client
        self._sha = self._client.script_load(wire.batch_script().source)

    def ask(self, rule, now_ms, cost=1, ban=None, holder=1, reserves=False, skew_ms=0):
        """Whether it was charged, when its ban ends, and its state before."""
        job = wire.pack_decision(1, ALL) + wire.pack_charge(rule, ban, False, cost, reserves)
        job += wire.pack_calendar(rule, now_ms + skew_ms)
        names = [self.name, self.name + wire.BAN_SUFFIX][: 2 if ban else 1]
        reply = self._client.evalsha(self._sha, len(names), *names, job, holder, LEASE_MS, now_ms)
        self.now_ms, results = wire.unpack_reply(reply)
        flag, banned_until_ms, *state = next(results)
        self.tally = next(results)[1:3] if reserves else NO_TALLY
        assert next(results, None) is None
        return flag == wire.CHARGED, banned_until_ms, tuple(state[: rule.state_length])

    def refund(self, rule, now_ms, cost, charged, holder=1):
        self.adjust(rule, now_ms, -cost, charged, holder=holder)

    def adjust(self, rule, now_ms, amount, charged=(), kept=0, tally=NO_TALLY, holder=1):
        charge = wire.pack_charge(rule, None, False, amount) + wire.pack_calendar(rule, now_ms)
        job = wire.pack_adjustment(charge, charged, kept, tally)
        self._client.evalsha(self._sha, 1, self.name, job, holder, LEASE_MS, now_ms)

    def drop_tally(self):
        """As a node does that knows none."""
        if value := self._client.get(self.name):
            self._client.set(self.name, value[:25], keepttl=True)

    def stored(self, length, suffix=b""):
        value = self._client.get(self.name + suffix) or b"\1"
        assert value[0] == 1
        return struct.unpack(f"<{length}q", value[1:].ljust(8 * length, b"\0"))


def redis_ms(redis):
    seconds, microseconds = redis.client.time()
    return seconds * 1000 + microseconds // 1000


def assert_life(redis, name, written_after_ms, matters_ms):
    left_ms = redis.client.pttl(name)
    passed_ms = redis_ms(redis) - written_after_ms
    assert matters_ms + 1000 - passed_ms <= left_ms <= matters_ms + 1000
