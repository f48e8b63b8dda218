"""Whose turn it is: start-time fair queuing of the backend's time.

A flow is the requests of one key and priority. Its `_used_us` grows for as long as it holds slots,
and the waiting flow that has used the least is next. A virtual clock follows the flows that are
served. No flow is further than a little behind or ahead of it, so that a key neither saves up
while it is idle nor pays for long for capacity that nobody else wanted.

A new key has used nothing, so a crowd of new keys would always go before a key that returns. A key
that asks for little beside that crowd is therefore light, and ranks as a new key does.
"""

from dripgate.overload.columns import Columns, clear
from dripgate.overload.lists import Lists

PRIORITIES = 10
# More than there can be requests, so that some row is always idle.
FLOW_ROWS = 1 << 16
# A key is looked for in this many rows.
PROBES = 8
# How far a flow may be behind the virtual clock, in requests of the mean length.
CREDIT_REQUESTS = 16
# How far it may be ahead.
MAX_DEBT_US = 30_000_000
# The mean time for which a slot is held is a moving average over about this many requests.
HOLD_SMOOTHING = 16
# A light key sends at most one request for this many new keys, in bursts of up to so many.
NEW_KEYS_PER_REQUEST, LIGHT_BURST = 32, 8


class Flows:
    __slots__ = (
        "_arrived_us",
        "_backlog",
        "_backlog_length",
        "_held",
        "_hold_us",
        "_key",
        "_light_from",
        "_new_keys",
        "_only_server",
        "_place",
        "_priority",
        "_requests",
        "_standing_after_us",
        "_standing_until_us",
        "_updated_us",
        "_used_us",
        "_virtual_us",
        "_waiting",
    )

    def __init__(self, columns: Columns, arrived_us: memoryview) -> None:
        """`arrived_us` has a row for each request."""
        self._arrived_us = arrived_us
        self._key, self._priority = columns.take(FLOW_ROWS), columns.take(FLOW_ROWS)
        self._only_server = columns.take(FLOW_ROWS)
        self._held, self._waiting = columns.take(FLOW_ROWS), columns.take(FLOW_ROWS)
        self._used_us, self._updated_us = columns.take(FLOW_ROWS), columns.take(FLOW_ROWS)
        # How many new keys each priority has had, and from what count of them a flow is light.
        self._new_keys, self._light_from = columns.take(PRIORITIES), columns.take(FLOW_ROWS)
        # Each flow's waiting requests, the oldest first.
        self._requests = Lists(columns, FLOW_ROWS, len(arrived_us))
        # The flows that have any, in no order, and the place of each among them.
        self._backlog, self._place = columns.take(FLOW_ROWS), columns.take(FLOW_ROWS)
        self._backlog_length = columns.take()
        self._virtual_us = columns.take(PRIORITIES)
        self._hold_us = columns.take()
        self._standing_after_us, self._standing_until_us = columns.take(), columns.take()

    def find(self, key: int, priority: int, only_server: int, now_us: int) -> int:
        """The flow of a new request. A new flow replaces the idle one that was used longest ago."""
        idle = probes = 0
        while probes < PROBES or not idle:
            flow = (key % FLOW_ROWS + probes) % FLOW_ROWS or 1
            probes += 1
            is_same = self._key[flow] == key and self._priority[flow] == priority
            if is_same and self._only_server[flow] == only_server:
                self._count_requests(flow, 1)
                return flow
            is_idle = not (self._held[flow] or self._waiting[flow])
            if is_idle and (not idle or self._updated_us[flow] < self._updated_us[idle]):
                idle = flow
        self._key[idle], self._priority[idle], self._only_server[idle] = key, priority, only_server
        self._used_us[idle], self._updated_us[idle] = 0, now_us
        self._new_keys[priority] += 1
        self._light_from[idle] = self._new_keys[priority]
        return idle

    def begin_hold(self, flow: int, now_us: int) -> None:
        priority = self._priority[flow]
        used_us = self._used_us[flow] = max(self._used_by(flow, now_us), self._floor_us(priority))
        # A light flow is served out of turn, so its use says nothing about the others'.
        if not self._is_light(flow):
            self._virtual_us[priority] = max(self._virtual_us[priority], used_us)
        self._updated_us[flow] = now_us
        self._held[flow] += 1

    def end_hold(self, flow: int, held_us: int, now_us: int) -> None:
        self._used_us[flow] = self._used_by(flow, now_us)
        self._updated_us[flow] = now_us
        self._held[flow] -= 1
        mean_us = self._hold_us[0] or held_us
        self._hold_us[0] = mean_us + (held_us - mean_us) // HOLD_SMOOTHING
        if held_us > 2 * mean_us > 0:
            self._count_requests(flow, held_us // mean_us - 1)

    def add_waiting(self, flow: int, request: int) -> None:
        oldest = self._requests.first[flow]
        if not oldest:
            place = self._place[flow] = self._backlog_length[0]
            self._backlog[place] = flow
            self._backlog_length[0] = place + 1
        if oldest and self._arrived_us[request] < self._arrived_us[oldest]:
            self._requests.prepend(flow, request)
        else:
            self._requests.append(flow, request)
        self._waiting[flow] += 1

    def remove_waiting(self, flow: int, request: int) -> None:
        self._requests.remove(flow, request)
        self._waiting[flow] -= 1
        if not self._waiting[flow]:
            self._backlog_length[0] -= 1
            moved = self._backlog[self._backlog_length[0]]
            self._backlog[self._place[flow]] = moved
            self._place[moved] = self._place[flow]

    def note_loss(self, waited_us: int, now_us: int) -> None:
        """A request has waited this long in vain, so the queue stands.

        For half as long, a flow whose oldest request is halfway to the same end has its newest
        served first. A queue that loses nobody stays first in, first out, however long it is.
        """
        self._standing_after_us[0] = waited_us // 2
        self._standing_until_us[0] = max(self._standing_until_us[0], now_us + waited_us // 2)

    def next_for(self, server: int, now_us: int) -> int:
        """The waiting request that gets this server's free slot, or 0."""
        is_standing = now_us < self._standing_until_us[0]
        best, best_priority, best_us, best_order = 0, PRIORITIES, 0, 0
        for place in range(self._backlog_length[0]):
            flow = self._backlog[place]
            priority = self._priority[flow]
            if priority > best_priority or self._only_server[flow] not in (0, server):
                continue
            rank_us = self._rank_us(flow, now_us)
            if priority == best_priority and rank_us > best_us:
                continue
            # Among equals the oldest request decides, or the newest while the queue stands.
            if is_standing:
                order = -self._arrived_us[self._requests.last[flow]]
            else:
                order = self._arrived_us[self._requests.first[flow]]
            if priority < best_priority or rank_us < best_us or order < best_order:
                best, best_priority, best_us, best_order = flow, priority, rank_us, order
        return self._next_of(best, is_standing, now_us) if best else 0

    def to_displace(self) -> int:
        """The oldest request of the flow with the most waiting, in the last priority with any."""
        worst, worst_priority, most = 0, -1, 0
        for place in range(self._backlog_length[0]):
            flow = self._backlog[place]
            priority, waiting = self._priority[flow], self._waiting[flow]
            if priority < worst_priority or (priority == worst_priority and waiting < most):
                continue
            request = self._requests.first[flow]
            is_tie = priority == worst_priority and waiting == most
            if not is_tie or self._arrived_us[request] < self._arrived_us[worst]:
                worst, worst_priority, most = request, priority, waiting
        return worst

    def clear(self) -> None:
        clear(self._held, self._waiting, self._backlog_length)
        self._requests.clear()

    def _next_of(self, flow: int, is_standing: bool, now_us: int) -> int:
        oldest = self._requests.first[flow]
        if is_standing and now_us - self._arrived_us[oldest] >= self._standing_after_us[0]:
            return self._requests.last[flow]
        return oldest

    def _rank_us(self, flow: int, now_us: int) -> int:
        """How much more the flow has used than a new one."""
        if self._is_light(flow):
            return 0
        used_us = max(0, self._used_by(flow, now_us) - self._floor_us(self._priority[flow]))
        # Slots that were granted a moment ago have cost nothing yet, but will.
        return used_us + self._held[flow] * (self._hold_us[0] or 1)

    def _floor_us(self, priority: int) -> int:
        return max(0, self._virtual_us[priority] - CREDIT_REQUESTS * self._hold_us[0])

    def _is_light(self, flow: int) -> bool:
        return self._light_from[flow] <= self._new_keys[self._priority[flow]]

    def _count_requests(self, flow: int, requests: int) -> None:
        """Puts off when the flow is light. It is a leaky bucket, which each new key drains."""
        new_keys, burst = self._new_keys[self._priority[flow]], LIGHT_BURST * NEW_KEYS_PER_REQUEST
        light_from = max(self._light_from[flow], new_keys - burst) + requests * NEW_KEYS_PER_REQUEST
        # Requests that still wait are not forgiven, or a whole backlog would soon go out of turn.
        most_debt = burst + self._waiting[flow] * NEW_KEYS_PER_REQUEST
        self._light_from[flow] = min(light_from, new_keys + most_debt)

    def _used_by(self, flow: int, now_us: int) -> int:
        # Workers read the clock before they take the lock, so it can seem to go back.
        used_us = self._used_us[flow] + self._held[flow] * max(0, now_us - self._updated_us[flow])
        return min(used_us, self._virtual_us[self._priority[flow]] + MAX_DEBT_US)
