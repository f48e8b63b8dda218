"""A quick, seeded run of both fuzzers."""

import pytest

from dripgate.build import is_compiled
from dripgate.http import native
from tests.native.differential import compare, twin
from tests.native.inputs import assert_fair_share
from tests.native.sanitized import run_sanitized

SEED = 1
INPUTS = 10_000

needs_native = pytest.mark.skipif(not is_compiled(), reason="this build is uncompiled")


@needs_native
async def test_the_native_code_agrees_with_the_general_parsers_and_its_twin():
    # Outside a running loop, the parser would open one for its body streams and never close it.
    assert_fair_share(compare(SEED, INPUTS), INPUTS)


def test_the_sanitizers_find_nothing():
    assert_fair_share(run_sanitized(SEED, INPUTS), INPUTS)


@needs_native
def test_output_is_whole_after_a_very_large_one_and_after_an_error():
    for parts in [(bytes(3 << 20), "é", 1), (b"a", 2), ()]:
        assert native.render(parts) == twin.render(parts)
        with pytest.raises(UnicodeEncodeError):
            native.render((b"left over", "\ud800"))
