"""A list of up to a million patterns, which says only whether any of them matches."""

from dataclasses import dataclass
from hashlib import blake2b

from dripgate.engine.address import Address, parse_address
from dripgate.engine.range_set import RangeSet32, RangeSet128, SortedRanges
from dripgate.engine.regex import Regex
from dripgate.engine.regex_set import RegexSet


@dataclass(frozen=True, slots=True, eq=False)
class PatternList:
    # Each is None if the list has no pattern of that kind.
    ipv4: RangeSet32 | None
    ipv6: RangeSet128 | None
    # Of the literals. As strings, a million would take each process over 100 MB.
    hashes: RangeSet128 | None
    regexes: RegexSet | None

    def matches(self, text: str, address: Address | None = None) -> bool:
        """`address` is the text as an address, if the caller has that already."""
        if address is None and (self.ipv4 or self.ipv6):
            address = parse_address(text)
        if address is not None and address.bits:
            ranges = self.ipv4 if address.bits == 32 else self.ipv6
            if ranges is not None and ranges.has(address.number):
                return True
        if self.hashes is not None and self.hashes.has(_hash(text)):
            return True
        return self.regexes is not None and self.regexes.matches(text)


class PatternListBuilder:
    def __init__(self) -> None:
        self._addresses = {32: SortedRanges(32), 128: SortedRanges(128)}
        self._hashes = SortedRanges(128)
        self._regexes: list[Regex] = []

    def add_range(self, number: int, bits: int, prefix: int) -> None:
        """Adds the addresses that share their first `prefix` bits with this one."""
        host_mask = (1 << bits - prefix) - 1
        self._addresses[bits].add(number & ~host_mask, number | host_mask)

    def add_literal(self, text: str) -> None:
        number = _hash(text)
        self._hashes.add(number, number)

    def add_regex(self, regex: Regex) -> None:
        self._regexes.append(regex)

    def build(self) -> PatternList:
        """Raises ValueError if the regexes are too large for RE2."""
        return PatternList(
            RangeSet32(self._addresses[32].edges()) or None,
            RangeSet128(self._addresses[128].edges()) or None,
            RangeSet128(self._hashes.edges()) or None,
            RegexSet.of(self._regexes) if self._regexes else None,
        )


def _hash(text: str) -> int:
    return int.from_bytes(blake2b(text.encode(errors="surrogatepass"), digest_size=16).digest())
