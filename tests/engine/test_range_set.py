"""The packed sets behind a file of patterns, against the plain way to get the same answer."""

import pickle
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dripgate.engine.range_set import (
    BLOCK_LENGTH,
    RUN_LENGTH,
    RangeSet32,
    RangeSet128,
    SortedRanges,
)

SETS = {32: RangeSet32, 128: RangeSet128}


def set_of(bits, ranges):
    gathered = SortedRanges(bits)
    for first, last in ranges:
        gathered.add(first, last)
    return pickle.loads(pickle.dumps(SETS[bits](gathered.edges())))


def numbers(bits):
    """Often at either end, and where a 128-bit number carries into its upper half."""
    top = (1 << bits) - 1
    places = [0, 1 << bits // 2, 1 << bits - 1, top]
    near = [st.integers(max(0, at - 8), min(top, at + 8)) for at in places]
    return st.one_of(*near, st.integers(0, top))


@pytest.mark.parametrize("bits", SETS)
@given(data=st.data())
def test_it_has_exactly_the_numbers_of_its_ranges(bits, data):
    ranges = data.draw(st.lists(st.tuples(numbers(bits), numbers(bits)).map(sorted), max_size=8))
    packed = set_of(bits, ranges)
    assert bool(packed) == bool(ranges)
    nearby = [end + step for ends in ranges for end in ends for step in (-1, 0, 1)]
    for number in {each % (1 << bits) for each in [0, -1, *nearby]}:
        assert packed.has(number) == any(first <= number <= last for first, last in ranges)


@pytest.mark.parametrize("bits", SETS)
def test_ranges_merge_across_runs(bits):
    choose = random.Random(bits)
    centres = [choose.getrandbits(bits - 8) << 8 for _ in range(RUN_LENGTH // 2)]
    firsts = [choose.choice(centres) + choose.randrange(12) for _ in range(2 * RUN_LENGTH + 5)]
    members = {first + step for first in firsts for step in range(3)}
    packed = set_of(bits, [(first, first + 2) for first in firsts])
    tried = [centre + step for centre in centres for step in range(15)]
    assert set(filter(packed.has, tried)) == members


def test_ranges_that_touch_or_overlap_take_the_room_of_one():
    gathered = SortedRanges(32)
    for first, last in [(20, 29), (10, 19), (12, 14), (10, 19), (31, 31)]:
        gathered.add(first, last)
    assert list(gathered.edges()) == [10, 30, 31, 32]


@pytest.mark.parametrize("per_network", [1, 3, BLOCK_LENGTH // 2, 2 * BLOCK_LENGTH + 1])
def test_ipv6_addresses_are_found_however_many_share_a_network(per_network):
    networks = [number << 64 for number in range(1, 2 * BLOCK_LENGTH, 2)]
    members = {network + 2 * host for network in networks for host in range(per_network)}
    packed = set_of(128, [(member, member) for member in members])
    tried = {member + step for member in members for step in (-1, 0, 1, 1 << 64)}
    assert set(filter(packed.has, tried)) == members
