"""Reservations and debt in a local table."""

from contextlib import closing

import pytest

from dripgate.config import parse_config, policy_of
from dripgate.stores.local.table_reader import TableReader
from tests.support.clock import START_MS
from tests.support.limiter import LocalLimiter

DAY_MS = 86_400_000
# Each admits 10, and this is how long a key that has spent 100 at midnight must wait.
ZONES = {
    "leaky_bucket": ("rate: 1r/d, burst: 9, nodelay: true", 91 * DAY_MS),
    "token_bucket": ("algorithm: token_bucket, rate: 1r/d, capacity: 10", 91 * DAY_MS),
    "fixed_window": ("algorithm: fixed_window, limit: 10, window: 1d", DAY_MS),
    "sliding_window": ("algorithm: sliding_window, limit: 10, window: 1d", DAY_MS * 191 // 100),
}
each_zone = pytest.mark.parametrize(("rule", "wait_ms"), ZONES.values(), ids=ZONES)


def zone(rule, reserve=1, size="32k"):
    counting = f"cost: $upstream_http_x_cost, reserve: {reserve}"
    return f"limits: z\nzones: {{z: {{key: $uri, size: {size}, {rule}, {counting}}}}}"


def reserve(zones, target="/"):
    (receipt,) = zones.decide(0, target).receipts
    assert receipt.verdict.admitted
    return receipt


def stored_keys(zones):
    with closing(TableReader(zones.store.zones["z"].paths["keys"])) as table:
        return len(list(table.entries()))


@each_zone
def test_with_no_reservation_a_key_is_stored_only_once_it_counts(limiter, rule, wait_ms):
    zones = limiter(zone(rule, reserve=0))
    for number in range(50):
        reserve(zones, f"/{number}").settle(0, START_MS)
    assert stored_keys(zones) == 0
    reserve(zones).settle(100, START_MS)
    assert (stored_keys(zones), zones.decide(0).wait_ms) == (1, wait_ms)


@each_zone
async def test_a_key_that_was_reset_meanwhile_pays_what_is_above_its_reservation(
    limiter, rule, wait_ms
):
    zones = limiter(zone(rule))
    receipt = reserve(zones)
    await zones.reset("z", "/")
    receipt.settle(101, START_MS)
    assert zones.decide(0).wait_ms == wait_ms


@each_zone
async def test_a_flood_evicts_a_reservation_but_no_debtor_and_both_pay(limiter, rule, wait_ms):
    zones = limiter(zone(rule))
    reserve(zones, "/debtor").settle(100, START_MS)
    evicted = reserve(zones, "/evicted")
    for number in range(10_000):
        reserve(zones, f"/{number}")
    assert (await zones.look_up("z", "/evicted", START_MS)).remaining == 10
    evicted.settle(101, START_MS)
    assert [zones.decide(0, each).wait_ms for each in ("/debtor", "/evicted")] == [wait_ms] * 2


@each_zone
def test_debt_survives_a_restart_with_other_settings(tmp_path, rule, wait_ms):
    with closing(LocalLimiter(zone(rule), tmp_path)) as before:
        reserve(before).settle(100, START_MS)
    with closing(LocalLimiter(zone(rule, reserve=0), tmp_path)) as after:
        assert after.decide(0).wait_ms == wait_ms


def test_a_resize_keeps_debt_and_takes_the_settlements_of_older_requests(limiter):
    rule, wait_ms = ZONES["token_bucket"]
    zones = limiter(zone(rule))
    reserve(zones, "/before").settle(100, START_MS)
    in_flight, slots = reserve(zones, "/across"), zones.store.zones["z"].keys.slots
    zones.folder.prepare(policy_of(parse_config(zone(rule, size="64k"))).zone_specs, START_MS)
    in_flight.settle(100, START_MS)
    assert zones.store.zones["z"].keys.slots > slots
    assert [zones.decide(0, each).wait_ms for each in ("/before", "/across")] == [wait_ms] * 2


def test_a_zone_that_starts_to_reserve_keeps_its_state_and_a_resize_keeps_its_tallies(tmp_path):
    rule, _ = ZONES["token_bucket"]
    plain = f"limits: z\nzones: {{z: {{key: $uri, size: 32k, {rule}}}}}"
    with closing(LocalLimiter(plain, tmp_path)) as before:
        assert before.store.zones["z"].tallies is None
        before.outcomes(6)
    with closing(LocalLimiter(zone(rule, reserve=3), tmp_path)) as zones:
        stream, later_ms = reserve(zones), 4 * DAY_MS
        zones.folder.prepare(policy_of(parse_config(zone(rule, size="64k"))).zone_specs, START_MS)
        assert zones.decide(later_ms).receipts[0].verdict.remaining == 2
        stream.settle(0, START_MS + later_ms)
        assert zones.decide(later_ms).receipts[0].verdict.remaining == 2
