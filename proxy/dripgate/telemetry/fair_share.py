"""Which refusals a full record keeps: whoever holds the most of it gives way.

A flood may invent keys, addresses or both. So a refusal has several holders, from the narrowest to
the widest: its key, its client, two networks around that, and the zone or rule that refused it.
"""

from socket import AF_INET6, inet_pton
from typing import Any

# What refusals must have in common to be counted as one: the address, the route, the zone or deny
# rule, the key's fingerprint, the reason, and whether it was a dry run.
Subject = tuple[str, str, str, bytes, str, bool]

KINDS_OF_HOLDER = 5


def fairest_first(subjects: list[Subject]) -> list[Subject]:
    """Every holder's first comes before any holder's second. Equals keep their order."""
    holders = [_holders_of(subject) for subject in subjects]
    places, order = [0] * len(subjects), list(range(len(subjects)))
    for kind in range(KINDS_OF_HOLDER):
        of_one_kind = [each[kind] for each in holders]
        if len(set(of_one_kind)) == len(subjects):
            continue
        held: dict[Any, int] = {}
        for at in order:
            holder = of_one_kind[at]
            place = held[holder] = held.get(holder, 0) + 1
            if place > places[at]:
                places[at] = place
        order.sort(key=places.__getitem__)
    return [subjects[at] for at in order]


def _holders_of(subject: Subject) -> tuple[Any, ...]:
    address, _, refuser, fingerprint, reason, _ = subject
    if ":" in address:
        # Its /64, /48 and /32.
        packed = inet_pton(AF_INET6, address)
        return fingerprint or address, packed[:8], packed[:6], packed[:4], refuser or reason
    network = address[: address.rfind(".")]
    wider = network[: network.rfind(".")]
    return fingerprint or address, address, network, wider, refuser or reason
