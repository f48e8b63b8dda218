from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from dripgate.holdings import Holdings

HOLDERS = "abcd"


@given(st.lists(st.tuples(st.sampled_from(HOLDERS), st.integers(0, 15)), max_size=80))
def test_holdings_agree_with_counting_afresh(steps):
    """Each step adds a unit or, if it is in use, discards it."""
    holdings, model = Holdings(), {}
    for holder, unit in steps:
        if model.pop(unit, None):
            holdings.discard(unit)
        else:
            holdings.add(holder, unit)
            model[unit] = holder
        counts = Counter(model.values())
        most = max(counts.values(), default=0)
        assert (len(holdings), holdings.most) == (len(model), most)
        assert set(holdings.of_largest()) == {each for each in model if counts[model[each]] == most}
        for newcomer in HOLDERS:
            assert holdings.count(newcomer) == counts[newcomer]
            displaced = holdings.to_displace_for(newcomer)
            assert (displaced is None) == (most - 1 < counts[newcomer] + 1)
            if displaced is not None:
                same_holder = [each for each in model if model[each] == model[displaced]]
                assert (len(same_holder), same_holder[-1]) == (most, displaced)


def test_discarding_twice_changes_nothing():
    holdings = Holdings()
    holdings.add("a", 1)
    holdings.add("a", 2)
    holdings.discard(1)
    holdings.discard(1)
    assert list(holdings.of_largest()) == [2]
