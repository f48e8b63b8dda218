"""Exact integer arithmetic that gives the same results in 64 bits as in Python's own integers.

A product of a rate and a time can pass 64 bits, for one with a key never seen. So rules multiply
only through `scale_down` and `scale_up`, whose results stop at `MAX_AMOUNT`. That is far above what
any valid limit counts, and is the most that a word of a state may hold.
"""

MAX_AMOUNT = (1 << 56) - 1
# Below both of these, a product fits in 63 bits.
SMALL_AMOUNT = 1 << 31
SMALL_NUMERATOR = 1 << 32


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def scale_down(amount: int, numerator: int, denominator: int) -> int:
    """`amount * numerator / denominator`, rounded down. None of them is negative."""
    if amount < SMALL_AMOUNT and numerator < SMALL_NUMERATOR:
        return min(amount * numerator // denominator, MAX_AMOUNT)
    # Compiled too, this is a Python integer, which has no bound.
    unbounded = amount
    return min(unbounded * numerator // denominator, MAX_AMOUNT)


def scale_up(amount: int, numerator: int, denominator: int) -> int:
    """Like `scale_down`, rounded up."""
    if amount < SMALL_AMOUNT and numerator < SMALL_NUMERATOR:
        return min(-(-amount * numerator // denominator), MAX_AMOUNT)
    unbounded = amount
    return min(-(-unbounded * numerator // denominator), MAX_AMOUNT)
