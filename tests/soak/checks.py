"""The verdict on a soak. Each check is pure, and yields a sentence for each thing that is wrong."""

from bisect import bisect
from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import accumulate
from math import inf
from statistics import median

from tests.soak import faults
from tests.soak.clients import ABANDONED, FOREIGN, HUNG, REFUSED, SERVED, TRUNCATED
from tests.soak.setting import AT_ONCE, BACKENDS, RATE_PER_S, RATE_ZONES, SLOTS, ZONES

# The proxy counts whole milliseconds.
ROUNDING_S = 0.002
# A Redis client keeps a spare connection for each call that ever overlapped another.
SPARE_SOCKETS = 2
MOST_GROWTH_KIB = 8 << 10
# What the manual lets a zone in Redis admit under each fault: how many stores give it their rate,
# how many whole bursts it has, and how many requests more.
ALLOWANCES = {
    None: (1, 1, 0),
    # `on_failure: local` adds the node's own count. A Redis that was killed forgets its own.
    faults.REDIS_FROZEN: (2, 2, 0),
    faults.REDIS_KILLED: (2, 3, 0),
    # The step forward costs a burst, and the step back one request.
    faults.CLOCK_STEPPED: (1, 2, 1),
    # Both servers are masters, and the new one forgets what the old one is charged.
    faults.FAILOVER: (2, 2, 0),
}


@dataclass
class Evidence:
    records: list
    faults: list
    setbacks: list[str]
    # What the backends printed, and the proxy's error log.
    complaints: str
    error_log: str
    # At rest afterwards: the proxy's own gauges, and the slots that each zone could give.
    gauges: dict[str, int]
    free_slots: dict[str, int]
    # By long-lived process: its descriptors at rest, before and after; samples of its memory.
    descriptors: dict[str, tuple[list[str], list[str]]]
    memory_kib: dict[str, list[int]]


def responses_are_whole_and_our_own(evidence):
    yield from (str(each) for each in evidence.records if each.outcome in (FOREIGN, TRUNCATED))
    yield from evidence.complaints.splitlines()


def limits_hold(evidence):
    outages = [f for f in evidence.faults if f.kind in faults.REDIS_KINDS]
    for zone in ZONES:
        admitted = [each for each in evidence.records if each.route == zone and each.held_s]
        for records, kind in _stretches(admitted, outages * ("redis" in zone)):
            stores, bursts, requests = ALLOWANCES[kind]
            if zone in RATE_ZONES:
                seen = most_beyond_rate(records, RATE_PER_S * stores)
                allowed = AT_ONCE * bursts + requests
            else:
                seen, allowed = most_at_once(records), SLOTS * bursts
            if seen > allowed:
                yield f"{zone} admitted {seen:.1f} at once, and may {allowed} ({kind or 'calm'})"


def _stretches(records, outages):
    """Groups of requests, each with the kind of fault that Redis was under, if any."""
    calm, beginnings = defaultdict(list), [outage.began_s for outage in outages]
    for record in records:
        if not any(_overlaps(record, each.began_s, each.ended_s) for each in outages):
            calm[bisect(beginnings, record.sent_s)].append(record)
    yield from ((group, None) for group in calm.values())
    for outage in outages:
        group = [each for each in records if _overlaps(each, outage.began_s, outage.ended_s)]
        yield group, outage.kind


def most_beyond_rate(records, rate_per_s):
    """The most that any span of time surely admitted beyond what the rate accounts for."""
    most, best_start, latest_s = 0, -inf, -inf
    for number, record in enumerate(sorted(records, key=lambda each: each.sent_s)):
        # Each was decided after it was sent, and before the backend had it.
        best_start = max(best_start, record.sent_s * rate_per_s - number)
        latest_s = max(latest_s, record.held_s[0] + ROUNDING_S)
        most = max(most, number + 1 - latest_s * rate_per_s + best_start)
    return most


def most_at_once(records):
    steps = sorted(step for each in records for step in zip(each.held_s, (1, -1), strict=True))
    return max(accumulate(change for _, change in steps), default=0)


def failures_have_a_cause(evidence):
    yield from (str(each) for each, cause in failures(evidence) if not cause)
    yield from (line for line in evidence.error_log.splitlines() if "internal error" in line)


def failures(evidence):
    """Each request that failed, and the kind of fault that excuses it, if any."""
    for record in evidence.records:
        is_fairly_refused = record.outcome == REFUSED and record.route in ZONES
        if not is_fairly_refused and record.outcome not in (SERVED, ABANDONED, FOREIGN, TRUNCATED):
            yield record, next((f.kind for f in evidence.faults if _excuses(f, record)), None)


def _excuses(fault, record):
    # Only a frozen worker keeps a client waiting for as long as its patience lasts.
    if record.outcome == REFUSED or (record.outcome == HUNG and fault.kind != faults.WORKER_FROZEN):
        return False
    if fault.held_lock and _overlaps(record, fault.began_s, fault.ended_s):
        return True
    if fault.kind in (faults.WORKER_KILLED, faults.WORKER_FROZEN):
        # A client may rest a moment before it finds its connection dead.
        return record.port in fault.ports and _overlaps(record, fault.began_s, fault.ended_s + 5)
    if not fault.backend or (record.route in BACKENDS and record.route != fault.backend):
        return False
    # Once a backend is dead, a route that has another has no reason to fail.
    has_another = fault.kind == faults.BACKEND_KILLED and record.route not in BACKENDS
    return _overlaps(record, fault.began_s, fault.dead_s if has_another else fault.ended_s)


def _overlaps(record, from_s, to_s):
    return record.sent_s <= to_s and record.ended_s >= from_s


def it_recovers_from_each_fault(evidence):
    yield from evidence.setbacks


def failovers_are_followed(evidence):
    freezes = [each for each in evidence.faults if each.kind == faults.WORKER_FROZEN]
    for fault in evidence.faults:
        # A worker that was frozen has had no chance to ask the sentinel.
        is_excused = any(f.began_s < fault.ended_s and f.ended_s > fault.began_s for f in freezes)
        if fault.late_calls and not is_excused:
            yield f"the old master ran {fault.late_calls} scripts after its first second"


def no_slot_leaks(evidence):
    yield from (f"{name} is {count} at rest" for name, count in evidence.gauges.items() if count)
    for zone, free in evidence.free_slots.items():
        if free != SLOTS:
            yield f"{zone} has {free} of {SLOTS} slots free at rest"


def no_descriptor_leaks(evidence):
    for process, (before, after) in evidence.descriptors.items():
        if has_leaked(before, after):
            yield f"the {process} went from {len(before)} descriptors to these: {sorted(after)}"


def has_leaked(before, after):
    then, now = (Counter(each.startswith("socket:") for each in side) for side in (before, after))
    return now[False] > then[False] or now[True] > then[True] + SPARE_SOCKETS


def no_memory_leaks(evidence):
    for process, samples in evidence.memory_kib.items():
        warm_kib, last_kib = warm_and_last(samples)
        if last_kib - warm_kib > MOST_GROWTH_KIB:
            yield f"the {process} grew from {warm_kib:.0f} KiB to {last_kib:.0f} KiB"


def warm_and_last(samples):
    """The medians of the second quarter and the last. The first is for warming up."""
    quarter = len(samples) // 4
    return median(samples[quarter : 2 * quarter]), median(samples[-quarter:])


def everything_was_tried(evidence):
    """Or the other checks would pass for want of evidence."""
    done = {fault.kind for fault in evidence.faults}
    yield from (f"no {kind}" for kind in faults.KINDS if kind not in done)
    seen = {(who, each.outcome) for each in evidence.records for who in (each.client, each.route)}
    wanted = [(who, SERVED) for who in ("brisk", "pipelining", "HTTP/1.0", "slow", *ZONES)]
    wanted += [("vanishing", ABANDONED), *((zone, REFUSED) for zone in ZONES)]
    yield from (f"{who}: none {outcome}" for who, outcome in wanted if (who, outcome) not in seen)


CHECKS = (
    responses_are_whole_and_our_own,
    limits_hold,
    failures_have_a_cause,
    it_recovers_from_each_fault,
    failovers_are_followed,
    no_slot_leaks,
    no_descriptor_leaks,
    no_memory_leaks,
    everything_was_tried,
)


def problems_in(evidence):
    """By the name of each check that fails."""
    return {check.__name__: found for check in CHECKS if (found := list(check(evidence)))}
