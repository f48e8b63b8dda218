"""A concurrency zone's `max_wait`, in virtual time. Each worker is a limiter on the same tables."""

from contextlib import closing, contextmanager
from functools import partial
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dripgate.config import parse_config, policy_of
from dripgate.engine.delay_queue import DelayQueue
from dripgate.engine.limiter import Limiter
from dripgate.engine.slot_lines import MAX_POLL_MS, SlotLines
from dripgate.limits.slot_attempt import OLDEST_WAITER_MS
from dripgate.offline.simulate.replay import Schedule
from dripgate.stores.local.folder import ZoneFolder
from dripgate.stores.local.store import LocalStore
from tests.support.clock import START_MS
from tests.support.limiter import make_request
from tests.support.proxies import complete

SLOT = "algorithm: concurrency, limit: 1, max_wait: 10s"
TWO_IN_ALL = "key: all, algorithm: concurrency, limit: 2, max_wait: 10s"
TWO_A_DAY = "algorithm: fixed_window, limit: 2, window: 1d"


class CountingStore(LocalStore):
    decisions = 0

    def decide(self, *arguments):
        self.decisions += 1
        return super().decide(*arguments)


class Node:
    def __init__(self, policy, folder):
        self.clock, self.queues, self.workers = Schedule([]), [], []
        self.clock.advance_to(START_MS)
        for pid in (101, 102):
            with patch("os.getpid", return_value=pid):
                store = CountingStore(folder, policy.zone_specs)
            self.queues.append(DelayQueue(SlotLines(self.clock)))
            self.workers.append(Limiter(policy, store, self.queues[-1]))

    def ask(self, target="/", worker=0, **options):
        return self.workers[worker].check(make_request(target, **options), self.clock.now_ms())

    def advance(self, duration_ms):
        self.clock.advance_to(self.clock.now_ms() + duration_ms)

    def end(self, *tickets):
        for ticket in tickets:
            ticket.settle(self.clock.now_ms())
        self.advance(0)

    async def remaining(self, zone):
        return (await self.workers[0].look_up(zone, "192.0.2.1", self.clock.now_ms())).remaining


@contextmanager
def node_with(rest="", **zones):
    """Without routes, all the zones apply, in order."""
    keyed = {name: z if "key:" in z else f"key: $remote_addr, {z}" for name, z in zones.items()}
    lines = [f"  {name}: {{size: 256k, {zone}}}" for name, zone in keyed.items()]
    limits = "" if "routes" in rest else f"limits: [{', '.join(zones)}]"
    yaml = complete("\n".join(["zones:", *lines, limits, rest]), "http://127.0.0.1:9")
    policy = policy_of(parse_config(yaml))
    with closing(ZoneFolder.temporary(policy.zone_specs)) as folder:
        folder.prepare(policy.zone_specs, START_MS)
        yield Node(policy, folder.path)


def routes(**limits):
    each = [f"{{path: /{path}, respond: {{}}, limits: {uses}}}" for path, uses in limits.items()]
    return f"routes: [{', '.join(each)}]"


def outcomes(tickets):
    return [ticket.outcome for ticket in tickets]


def test_a_freed_slot_goes_to_the_oldest_and_not_to_a_newcomer():
    with node_with(z=SLOT) as node:
        holder, first, second = node.ask(), node.ask(), node.ask()
        assert node.ask(client="192.0.2.2").outcome == "PASSED"
        node.advance(703)
        holder.settle(node.clock.now_ms())
        newcomer = node.ask()
        node.advance(0)
        assert outcomes([first, second, newcomer]) == ["DELAYED", None, None]
        assert (first.delay_ms, first.wait_ms, first.cause.charge.zone.name) == (703, 0, "z")
        node.end(first)
        assert outcomes([second, newcomer]) == ["DELAYED", None]


@pytest.mark.parametrize("names", ["a", "ab"])
def test_slots_that_are_freed_together_are_taken_together(names):
    with node_with(**dict.fromkeys(names, SLOT.replace("limit: 1", "limit: 3"))) as node:
        tickets = [node.ask() for _ in range(7)]
        node.advance(1)
        node.end(*tickets[:3])
        assert outcomes(tickets[3:]) == ["DELAYED"] * 3 + [None]


def test_cheap_requests_do_not_starve_a_costly_one():
    uses = routes(cheap="z", costly="{zone: z, cost: 2}")
    with node_with(uses, z=SLOT.replace("limit: 1", "limit: 2")) as node:
        holder, costly = node.ask("/cheap"), node.ask("/costly")
        node.advance(1)
        cheap = [node.ask("/cheap", worker) for worker in (0, 1)]
        node.advance(1000)
        node.end(holder)
        assert outcomes([costly, *cheap]) == ["DELAYED", None, None]


async def test_a_timeout_is_the_zones_refusal_and_costs_nothing():
    with node_with(day=TWO_A_DAY, z=f"{SLOT}, status: 503") as node:
        _, late = node.ask(), node.ask()
        node.advance(9999)
        assert late.is_pending
        node.advance(1)
        assert (late.outcome, late.refusal, late.status) == ("REJECTED", "limit", 503)
        assert (late.cause.charge.zone.name, late.wait_ms) == ("z", 1000)
        assert (await node.remaining("day"), node.queues[0].length) == (1, 0)


def test_what_another_zone_refuses_does_not_wait_or_count_against_this_one():
    with node_with(z=f"{SLOT}, ban: {{after: 1, for: 1h}}", rate="rate: 1r/m") as node:
        _, refused = node.ask(), node.ask()
        assert (refused.outcome, refused.cause.charge.zone.name) == ("REJECTED", "rate")
        assert [each.verdict.admitted for each in refused.receipts] == [True, False]


def test_a_request_holds_no_slot_while_it_waits_for_another():
    with node_with(routes(a="a", b="b", two="[a, b]"), a=SLOT, b=SLOT) as node:
        in_b, both = node.ask("/b"), node.ask("/two")
        node.advance(100)
        in_a = node.ask("/a")
        assert in_a.outcome == "PASSED"
        node.end(in_b)
        assert (both.is_pending, node.ask("/b").outcome) == (True, "PASSED")


def test_a_keys_waiters_do_not_all_try_when_another_of_their_zones_fills():
    uses = routes(both="[all, z]", urgent="{zone: all, max_wait: 0}")
    with node_with(uses, all=TWO_IN_ALL, z=SLOT) as node:
        holder, *waiting = [node.ask("/both") for _ in range(100)]
        node.advance(1)
        holder.settle(node.clock.now_ms())
        urgent = [node.ask("/urgent") for _ in range(2)]
        store = node.workers[0].store
        store.decisions = 0
        node.advance(0)
        node.end(*urgent)
        assert outcomes(waiting[:2]) == ["DELAYED", None]
        assert store.decisions <= 3


def test_a_wait_is_put_down_to_the_zone_that_was_full():
    with node_with(all=TWO_IN_ALL, z=SLOT) as node:
        tickets = [node.ask() for _ in range(4)]
        for ticket in tickets:
            node.advance(1)
            node.end(ticket)
        assert [each.cause.charge.zone.name for each in tickets[1:]] == ["z"] * 3


def test_a_client_cannot_fill_the_waiting_places_under_a_key_that_all_share():
    with node_with("max_delayed: 3", all=TWO_IN_ALL, z=SLOT) as node:
        _, holder = node.ask(client="192.0.2.2"), node.ask(client="192.0.2.3")
        greedy, polite = [node.ask() for _ in range(3)], node.ask(client="192.0.2.4")
        assert (greedy[-1].refusal, polite.is_pending) == ("delay_queue_full", True)
        node.advance(1)
        node.end(holder)
        assert outcomes([*greedy[:2], polite]) == ["DELAYED", None, None]


def test_the_shortest_max_wait_among_the_full_zones_ends_the_wait():
    with node_with(a=SLOT, b=SLOT.replace("10s", "1s")) as node:
        _, *waiting = [node.ask() for _ in range(3)]
        node.advance(1000)
        assert [each.cause.charge.zone.name for each in waiting] == ["b", "b"]


def test_a_buckets_delay_runs_during_the_wait():
    with node_with(rate="rate: 1r/s, burst: 5", z=SLOT) as node:
        holder, waiter = node.ask(), node.ask()
        node.advance(300)
        node.end(holder)
        assert (waiter.wait_ms, waiter.delay_ms, node.queues[0].length) == (700, 1000, 1)


async def test_a_request_that_ends_while_it_waits_takes_no_slot_and_stays_charged():
    with node_with(day=TWO_A_DAY, z=SLOT) as node:
        holder, gone = node.ask(), node.ask()
        node.advance(250)
        node.end(gone, holder)
        node.advance(20_000)
        assert (gone.outcome, gone.delay_ms, node.queues[0].length) == ("DELAYED", 250, 0)
        assert [await node.remaining(zone) for zone in ("z", "day")] == [1, 0]


def test_a_slot_that_is_withdrawn_wakes_the_line():
    with node_with(z=SLOT) as node:
        holder, waiter = node.ask(), node.ask()
        node.advance(1)
        holder.shed(node.clock.now_ms(), 1000)
        node.advance(0)
        assert waiter.outcome == "DELAYED"


async def test_the_key_with_the_most_waiting_gives_way():
    with node_with("max_delayed: 2", day=TWO_A_DAY.replace("2", "9"), z=SLOT) as node:
        _, older, newer, extra = [node.ask() for _ in range(4)]
        _, polite = [node.ask(client="192.0.2.2") for _ in range(2)]
        assert [each.refusal for each in (newer, extra)] == ["delay_queue_full"] * 2
        assert (older.is_pending, polite.is_pending, await node.remaining("day")) == (True, True, 7)


@pytest.mark.parametrize(
    ("use", "outcome"), [("dry_run: true", "REJECTED_DRY_RUN"), ("max_wait: 0", "REJECTED")]
)
def test_a_use_may_never_wait(use, outcome):
    with node_with(routes(a=f"{{zone: z, {use}}}"), z=SLOT) as node:
        assert outcomes([node.ask("/a"), node.ask("/a")]) == ["PASSED", outcome]


def test_a_plan_has_its_own_max_wait_or_the_zones():
    plans = "plan: $arg_p, plans: {free: {max_wait: 0}, slow: {max_wait: 20s}, same: {limit: 1}}"
    with node_with(z=f"{SLOT}, {plans}") as node:
        _, *tickets = [node.ask(f"/?p={plan}") for plan in ("", "free", "same", "slow")]
        node.advance(30_000)
        assert [each.now_ms - START_MS for each in tickets] == [0, 10_000, 20_000]


def test_a_slot_is_kept_for_another_workers_older_request():
    with node_with(z=SLOT) as node:
        holder, older = node.ask(), node.ask(worker=1)
        node.advance(1)
        younger = node.ask()
        node.advance(2000)
        node.end(holder)
        assert outcomes([older, younger]) == [None, None]
        node.advance(MAX_POLL_MS)
        assert outcomes([older, younger]) == ["DELAYED", None]


def test_a_slot_is_not_kept_long_for_a_request_that_has_gone():
    with node_with(z=SLOT) as node:
        holder, gone = node.ask(), node.ask(worker=1)
        node.advance(1)
        waiter = node.ask()
        node.end(gone, holder)
        node.advance(OLDEST_WAITER_MS + MAX_POLL_MS)
        assert waiter.outcome == "DELAYED"


@pytest.mark.parametrize(("keys", "most_a_second"), [(1, 20), (500, 1000)])
def test_polls_are_bounded_however_many_wait(keys, most_a_second):
    with node_with(z=SLOT) as node:
        for number in range(1500):
            node.ask(client=f"10.0.{number % keys // 256}.{number % keys % 256}")
        node.advance(1000)
        store = node.workers[0].store
        store.decisions = 0
        node.advance(5000)
        assert 0 < store.decisions <= 5 * most_a_second


# The gap before it, its worker, its route, and after how long it ends, served or not.
ARRIVAL = st.tuples(
    st.integers(0, 40),
    st.integers(0, 1),
    st.sampled_from(["/a", "/b", "/two"]),
    st.integers(1, 400),
)


@given(st.lists(ARRIVAL, max_size=40))
def test_no_limit_is_exceeded_and_nothing_is_left_behind(arrivals):
    zones = {"a": "algorithm: concurrency, limit: 2, max_wait: 200ms", "b": SLOT}
    with node_with("max_delayed: 6\n" + routes(a="a", b="b", two="[a, b]"), **zones) as node:
        served = {}

        def on_decided(ticket):
            if ticket.refusal is None:
                served[ticket] = [charge.zone.name for charge in ticket.charges]
            held = [zone for names in served.values() for zone in names]
            assert held.count("a") <= 2
            assert held.count("b") <= 1

        def end(ticket):
            served.pop(ticket, None)
            ticket.settle(node.clock.now_ms())

        for gap_ms, worker, target, lasts_ms in arrivals:
            node.advance(gap_ms)
            ticket = node.ask(target, worker)
            ticket.on_decided = partial(on_decided, ticket)
            if not ticket.is_pending:
                on_decided(ticket)
            node.clock.call_later(lasts_ms, partial(end, ticket))
        node.advance(1000)
        for each in node.queues:
            assert (each.length, each.slot_lines.lines, each.slot_lines.peers) == (0, {}, {})
        assert outcomes([node.ask("/two"), node.ask("/a")]) == ["PASSED"] * 2


@given(st.lists(ARRIVAL, max_size=40))
def test_within_a_worker_no_request_depends_on_a_poll(arrivals):
    zones = {"a": "key: all, limit: 3", "b": "limit: 2"}
    zones = {name: f"algorithm: concurrency, max_wait: 1h, {zone}" for name, zone in zones.items()}
    with node_with(routes(a="a", b="b", two="[a, b]"), **zones) as node:
        node.queues[0].slot_lines.is_polling = False

        def serve(ticket, lasts_ms):
            node.clock.call_later(lasts_ms, lambda: ticket.settle(node.clock.now_ms()))

        for gap_ms, client, target, lasts_ms in arrivals:
            node.advance(gap_ms)
            ticket = node.ask(target, client=f"192.0.2.{client}")
            ticket.on_decided = partial(serve, ticket, lasts_ms)
            if not ticket.is_pending:
                serve(ticket, lasts_ms)
        node.advance(sum(lasts_ms for *_, lasts_ms in arrivals))
        assert node.queues[0].length == 0


def test_a_zone_on_the_body_waits_too_and_its_timeout_refunds_the_rest():
    with node_with(all="algorithm: concurrency, limit: 3", z=f"{SLOT}, cost: $body_n") as node:
        tickets = []
        for _ in range(3):
            request = make_request(method="POST", headers={"Content-Type": "application/json"})
            tickets.append(node.workers[0].check(request, START_MS))
            node.workers[0].check_body(request, tickets[-1], b'{"n": 1}', START_MS)
        node.advance(400)
        node.end(tickets[0])
        node.advance(10_000)
        assert (outcomes(tickets[1:]), tickets[1].delay_ms) == (["DELAYED", "REJECTED"], 400)
        assert outcomes([node.ask() for _ in range(3)]) == ["PASSED", "PASSED", "REJECTED"]
