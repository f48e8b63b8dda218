"""The soak's checks fail on evidence of what they look for."""

import pytest

from tests.soak import checks, faults
from tests.soak.checks import Evidence
from tests.soak.clients import HUNG, SERVED, Record
from tests.soak.faults import Fault
from tests.soak.setting import AT_ONCE


def evidence_of(fault, *records):
    return Evidence(list(records), [fault], [], "", "", {}, {}, {}, {})


def request(outcome, port=1, route="both"):
    return Record("brisk", route, port, 5, 5, 5, outcome, (5, 5) if outcome == SERVED else None)


@pytest.mark.parametrize(
    ("kind", "allowed"),
    [
        (faults.HOG, AT_ONCE),
        (faults.CLOCK_STEPPED, 2 * AT_ONCE + 1),
        (faults.FAILOVER, 2 * AT_ONCE),
    ],
)
def test_one_request_more_than_a_fault_allows_is_found(kind, allowed):
    def problems(count):
        records = [request(SERVED, route="rate_redis")] * count
        return list(checks.limits_hold(evidence_of(Fault(kind, 0, 10), *records)))

    assert not problems(allowed)
    assert problems(allowed + 1)


def test_a_hog_excuses_no_refusal():
    evidence = evidence_of(Fault(faults.HOG, 0, 10), request("503"))
    assert list(checks.failures_have_a_cause(evidence))


def test_a_frozen_worker_excuses_only_its_own_clients():
    own, other = request(HUNG, port=1), request(HUNG, port=2)
    evidence = evidence_of(Fault(faults.WORKER_FROZEN, 0, 10, ports={1}), own, other)
    assert list(checks.failures_have_a_cause(evidence)) == [str(other)]


def test_a_late_call_to_the_old_master_is_found():
    evidence = evidence_of(Fault(faults.FAILOVER, 0, 10, late_calls=1))
    assert list(checks.failovers_are_followed(evidence))
