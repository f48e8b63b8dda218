"""At the extremes of what a configuration accepts, 64 bits give what unbounded integers give.

The reference for a rule is its own source, run as plain Python. Uncompiled, this still shows that
stopping at `MAX_AMOUNT` changes no result, and that every result fits in a table.
"""

import sys
from fractions import Fraction
from itertools import product
from math import ceil, floor
from random import Random
from typing import NamedTuple

import pytest

from dripgate.config import parse_config, policy_of
from dripgate.config.algorithms import ALGORITHMS
from dripgate.config.units import parse_byte_rate, parse_duration, parse_rate
from dripgate.limits import arithmetic
from dripgate.limits.arithmetic import ceil_div, scale_down, scale_up
from dripgate.limits.bandwidth import MAX_PIECE_BYTES, Bandwidth
from dripgate.limits.concurrency import Concurrency
from dripgate.limits.fixed_window import FixedWindow
from dripgate.limits.leaky_bucket import LeakyBucket
from dripgate.limits.rule import MAX_COST, MAX_EXACT, MAX_RULE_NUMBER
from dripgate.limits.sliding_window import SlidingWindow
from dripgate.limits.token_bucket import TokenBucket
from dripgate.stores.local.folder import ZoneFolder
from dripgate.stores.local.store import LocalStore
from dripgate.stores.store import ALL, Charge
from tests.support.clock import START_MS
from tests.support.proxies import complete
from tests.support.uncompiled import load_source

plain_arithmetic = load_source(arithmetic)
MAX_AMOUNT = plain_arithmetic.MAX_AMOUNT
MAX_COUNT = 1_000_000_000
MAX_DURATION_MS = parse_duration("3650d")
# In the year 10889.
FAR_FUTURE_MS = 1 << 48
# The slowest, the fastest, and those with the largest terms, among others.
RATES = [
    *("0.000001r/d", "1r/d", "1r/s", "1000000000r/d", "1000000000r/s"),
    *("999999999.999997r/s", "999999999.999997r/d"),
]


def exact_scale_down(amount, numerator, denominator):
    return floor(Fraction(amount * numerator, denominator))


def exact_scale_up(amount, numerator, denominator):
    return ceil(Fraction(amount * numerator, denominator))


def span(make_rule, least, most):
    """The least and the largest setting whose rule is accepted. Empty if there is none."""
    if make_rule(least).largest_number > MAX_RULE_NUMBER:
        return []
    largest = least
    for bit in reversed(range(most.bit_length())):
        tried = largest + (1 << bit)
        if tried <= most and make_rule(tried).largest_number <= MAX_RULE_NUMBER:
            largest = tried
    return sorted({least, largest})


def leaky_buckets():
    for text, rate in zip(RATES, map(parse_rate, RATES), strict=True):
        for burst in span(lambda burst, rate=rate: LeakyBucket(rate, burst), 0, MAX_COUNT):
            for delay in sorted({0, burst}):
                yield f"rate: {text}, burst: {burst}, delay: {delay}"


def token_buckets():
    for text, rate in zip(RATES, map(parse_rate, RATES), strict=True):
        for wait_ms in span(lambda ms, rate=rate: TokenBucket(rate, 1, ms), 0, MAX_DURATION_MS):
            for capacity in span(lambda n, r=rate, ms=wait_ms: TokenBucket(r, n, ms), 1, MAX_COUNT):
                yield f"rate: {text}, capacity: {capacity}, max_wait: {wait_ms}ms"


def windows(kind):
    for limit in [1, *span(lambda limit: kind(limit, MAX_DURATION_MS), 2, MAX_COUNT), MAX_COUNT]:
        for window_ms in span(lambda ms, limit=limit: kind(limit, ms), 1, MAX_DURATION_MS):
            yield f"limit: {limit}, window: {window_ms}ms"


def bandwidths():
    for text in ("1/s", "1024g/s"):
        for burst in span(lambda n, text=text: Bandwidth(parse_byte_rate(text), n), 0, 1 << 50):
            yield f"rate: {text}, burst: {burst}"


SETTLING = [LeakyBucket, TokenBucket, SlidingWindow, FixedWindow]
SETTINGS = {
    LeakyBucket.algorithm: leaky_buckets(),
    TokenBucket.algorithm: token_buckets(),
    SlidingWindow.algorithm: windows(SlidingWindow),
    FixedWindow.algorithm: windows(FixedWindow),
    Concurrency.algorithm: ["limit: 1", f"limit: {MAX_COUNT}"],
    Bandwidth.algorithm: bandwidths(),
}


@pytest.fixture(scope="module", params=ALGORITHMS)
def zones(request):
    """One algorithm's extreme zones, as the configuration reads them."""
    lines = [
        f"  z{number}: {{key: $remote_addr, size: 64k, algorithm: {request.param}, {settings}}}\n"
        for number, settings in enumerate(SETTINGS[request.param])
    ]
    config = parse_config(complete("zones:\n" + "".join(lines), "http://127.0.0.1:9"))
    specs = list(policy_of(config).zone_specs)
    assert len(specs) == len(lines) > 1
    return specs


class UnboundedVerdict(NamedTuple):
    admitted: bool
    wait_ms: int
    state: tuple
    remaining: int
    reset_ms: int


def reference_for(rule, scale_down=exact_scale_down, scale_up=exact_scale_up):
    kind, arguments = rule.__reduce__()
    source = load_source(
        sys.modules[kind.__module__],
        ceil_div=lambda dividend, divisor: ceil(Fraction(dividend, divisor)),
        scale_down=scale_down,
        scale_up=scale_up,
        Verdict=UnboundedVerdict,
    )
    return getattr(source, kind.__name__)(*arguments)


def fields_of(verdict):
    return verdict.admitted, verdict.wait_ms, verdict.state, verdict.remaining, verdict.reset_ms


def largest_cost(rule):
    return min(rule.quota.size, MAX_COUNT) if rule.quota else MAX_PIECE_BYTES


def timeline(rule, seed):
    """Instants and costs: bursts, lulls of any length, and steps back as far as the epoch."""
    random, most = Random(seed), largest_cost(rule)
    now_ms = [START_MS, 0, FAR_FUTURE_MS][seed % 3]
    full_ms = (rule.quota and rule.quota.window_ms) or 1000
    gaps_ms = [0, 0, 0, 0, 1, -1, full_ms // 2, full_ms - 1, full_ms, -full_ms, 1 << 31, 1 << 32]
    for _ in range(20):
        yield now_ms, random.choice([1, most, most, random.randint(1, most)])
        gap_ms = random.choice([*gaps_ms, FAR_FUTURE_MS, -FAR_FUTURE_MS])
        now_ms = min(max(0, now_ms + gap_ms), FAR_FUTURE_MS)


def follow(rule, reference, state, seed):
    """Compares every decision, debt and refund on a timeline. Returns what was admitted."""
    random, held, outcomes = Random(seed), [], set()
    for now_ms, cost in timeline(rule, seed):
        case = rule, state, now_ms, cost
        assert rule.owed(state, now_ms) == reference.owed(state, now_ms), case
        verdict = rule.decide(state, now_ms, cost)
        assert fields_of(verdict) == reference.decide(state, now_ms, cost), case
        assert min(verdict.wait_ms, verdict.remaining, verdict.reset_ms) >= 0, case
        outcomes.add(verdict.admitted)
        if verdict.admitted:
            state = verdict.state
            held.append((state, cost))
        if held and random.random() < 0.3:
            charge = held.pop(random.randrange(len(held)))
            expected, state = reference.refund(state, *charge), rule.refund(state, *charge)
            assert state == expected, (case, charge)
        assert all(0 <= word <= MAX_AMOUNT for word in state), case
    return outcomes


def test_the_helpers_are_exact_up_to_the_largest_amount():
    edges = [(1 << bits) + step for bits in (1, 31, 32, 33, 56, 62) for step in (-1, 0, 1)]
    edges.append((1 << 63) - 1)
    for case in product([0, *edges], [0, *edges], edges):
        assert scale_down(*case) == min(exact_scale_down(*case), MAX_AMOUNT), case
        assert scale_up(*case) == min(exact_scale_up(*case), MAX_AMOUNT), case
    for size, sign, divisor in product([0, *edges], (1, -1), edges):
        assert ceil_div(sign * size, divisor) == ceil(Fraction(sign * size, divisor))


def test_a_rule_decides_as_with_unbounded_integers(zones):
    outcomes = set()
    for rule in (zone.rule for zone in zones):
        reference = reference_for(rule)
        assert rule.quota == reference.quota
        for seed in range(18):
            outcomes |= follow(rule, reference, (0,) * rule.state_length, seed)
    assert outcomes == ({True, False} if zones[0].rule.quota else {True})


@pytest.mark.parametrize("zones", [each.algorithm for each in SETTLING], indirect=True)
def test_debt_stops_growing_before_any_number_is_inexact(zones):
    for rule in (zone.rule for zone in zones):
        reference, state = reference_for(rule), (0,) * rule.state_length
        for _ in range(MAX_EXACT // MAX_COST + 2):
            state, before = rule.surcharge(state, START_MS, MAX_COST), state
            if state == before:
                break
        assert state == before == reference.surcharge(state, START_MS, MAX_COST), rule
        assert max(state) <= MAX_EXACT, rule
        almost_twice = rule.decide((0,) * len(state), START_MS, 2 * rule.quota.size - 1).state
        assert rule.owed(state, START_MS) >= rule.owed(almost_twice, START_MS), rule
        refusal = rule.decide(state, START_MS, 1)
        assert fields_of(refusal) == reference.decide(state, START_MS, 1), rule
        retries = [rule.decide(state, START_MS + refusal.wait_ms - ms, 1) for ms in (1, 0)]
        assert [each.admitted for each in retries] == [False, True], rule
        for other, seed in product(zones, range(2)):
            stopping = plain_arithmetic.scale_down, plain_arithmetic.scale_up
            follow(other.rule, reference_for(other.rule, *stopping), state, seed)


def test_a_nodes_share_of_a_rule_decides_as_with_unbounded_integers(zones):
    for zone, nodes in product(zones, (2, 500)):
        rule = zone.rule.share(nodes, 1)
        reference = reference_for(rule)
        for seed in range(3):
            follow(rule, reference, (0,) * rule.state_length, seed)


def test_state_survives_a_reload_from_any_extreme_to_any_other(zones):
    """An old debt at a new rate can pass `MAX_AMOUNT`, so this reference stops there too."""
    rules = [zone.rule for zone in zones]
    for rule in rules:
        reference = reference_for(rule, plain_arithmetic.scale_down, plain_arithmetic.scale_up)
        for old, seed in product(rules, range(3)):
            full = old.decide((0,) * old.state_length, START_MS, largest_cost(old)).state
            follow(rule, reference, full, seed)


def test_the_local_store_keeps_extreme_states_whole(zones, tmp_path, request):
    folder = ZoneFolder(tmp_path)
    request.addfinalizer(folder.close)
    folder.prepare(zones, START_MS)
    store = LocalStore(tmp_path, zones)
    for zone, seed in product(zones, range(3)):
        reference, state = reference_for(zone.rule), (0,) * zone.rule.state_length
        for step, (now_ms, cost) in enumerate(timeline(zone.rule, seed)):
            charge = Charge(zone, f"key {seed}", zone.rule, cost, False)
            (receipt,) = store.decide([charge], now_ms, ALL, None)
            assert fields_of(receipt.verdict) == reference.decide(state, now_ms, cost), zone.rule
            if receipt.verdict.admitted:
                state = receipt.verdict.state
                if step % 3 == 0:
                    receipt.refunded(now_ms)
                    state = reference.refund(state, state, cost)
