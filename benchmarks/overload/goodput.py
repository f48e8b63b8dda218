"""Answers delivered in time against offered load, behind each kind of limit."""

import json
from collections.abc import Iterator, Sequence
from http import HTTPStatus
from statistics import median

from benchmarks.overload import trials
from benchmarks.overload.arrivals import PACE_HEADING, served
from benchmarks.overload.gates import DripgateGate, Gate, HaproxyGate, NoGate
from benchmarks.overload.slots import Size
from benchmarks.overload.trials import PATIENCE_S, Result, Trial
from benchmarks.peers import haproxy
from benchmarks.plan import Plan
from benchmarks.report import Row, Table, Verdict
from scripts.draw_overload import RESULTS_PATH

SIZE = Size(slots=8, service_ms=50)
# The loads in one group run side by side.
LOADS = [(0.5, 0.8, 1), (1.5,), (2,), (3,)]
MOST_SPARE_LOAD, LEAST_OVERLOAD = 0.8, 1.5

TARGET_GOODPUT = 0.90
TARGET_POLITE = 0.99

NO_LIMIT, FIXED, ADAPTIVE = NoGate(), DripgateGate(SIZE.slots), DripgateGate("adaptive")
# A few more than the slots keep the backend busy while an answer and the next request travel.
MAXCONNS = [HaproxyGate(SIZE.slots), HaproxyGate(SIZE.slots + 4)]
BY_PRIORITY = HaproxyGate(SIZE.slots + 4, by_rate=True)

Curves = dict[Gate, list[Result]]


def measure(plan: Plan) -> Iterator[Table]:
    peers = [*MAXCONNS, BY_PRIORITY] if haproxy in plan.peers else []
    curves: Curves = {gate: [] for gate in (NO_LIMIT, *peers, FIXED, ADAPTIVE)}
    span_s = plan.settle_s
    for loads in LOADS:
        group = [Trial(gate, SIZE, load) for load in loads for gate in curves]
        for result in trials.run(group, 2 * span_s, plan):
            curves[result.trial.gate].append(result)
    _save(curves, span_s)
    yield Table(
        f"`overload-goodput`: {SIZE.slots} slots of {SIZE.service_ms} ms, and clients that give up"
        f" after {PATIENCE_S} s. Shares and latency are of {span_s} s, after {span_s} s to settle."
        " Counts and the peak are of the whole run.",
        [
            *("limit", "load", "in time, of capacity", "median", "polite client served"),
            *("503", "gave up", "peak at the backend", PACE_HEADING),
        ],
        [_row(result, span_s) for results in curves.values() for result in results],
    )
    yield Table(
        "`overload-goodput`: the targets.",
        ["limit", "figure", "measured", "target"],
        [row for gate in (FIXED, ADAPTIVE) for row in _targets(gate, curves[gate], span_s)],
    )


def _row(result: Result, span_s: int) -> Row:
    latencies_s = [each.latency_s for each in served(result.outcomes) if each.due_s >= span_s]
    refused = sum(each.status == HTTPStatus.SERVICE_UNAVAILABLE for each in result.outcomes)
    return [
        result.trial.gate.name,
        f"{result.trial.load:g}",
        f"{_goodput(result, span_s):.2f}",
        f"{median(latencies_s) * 1000:.0f} ms" if latencies_s else "",
        f"{result.polite.share_served(span_s):.1%} of {len(result.polite.since(span_s))}",
        f"{refused:,}",
        f"{_unserved(result) - refused:,}",
        f"{result.most_held:,}",
        result.pace.cell,
    ]


def _targets(gate: Gate, results: Sequence[Result], span_s: int) -> Iterator[Row]:
    overloaded = [each for each in results if each.trial.load >= LEAST_OVERLOAD]
    least = min(_goodput(each, span_s) for each in overloaded)
    verdict = Verdict(f"at least {TARGET_GOODPUT:.2f}", least >= TARGET_GOODPUT)
    yield [gate.name, f"in time, at the worst load from {LEAST_OVERLOAD}", f"{least:.3f}", verdict]

    least = min(each.polite.share_served(span_s) for each in results)
    verdict = Verdict(f"at least {TARGET_POLITE:.0%}", least >= TARGET_POLITE)
    yield ["", "polite client served, at the worst load", f"{least:.1%}", verdict]

    spare = [each for each in results if each.trial.load <= MOST_SPARE_LOAD]
    shed, sent = sum(map(_unserved, spare)), sum(len(each.outcomes) for each in spare)
    verdict = Verdict("none", not shed)
    yield ["", f"shed or late, at loads to {MOST_SPARE_LOAD}", f"{shed:,} of {sent:,}", verdict]

    if gate is FIXED:
        peak = max(each.most_held for each in results)
        verdict = Verdict(f"at most {SIZE.slots}", peak <= SIZE.slots)
        yield ["", "peak at the backend", str(peak), verdict]


def _goodput(result: Result, span_s: int) -> float:
    return result.goodput(span_s, 2 * span_s)


def _unserved(result: Result) -> int:
    return len(result.outcomes) - len(served(result.outcomes))


def _save(curves: Curves, span_s: int) -> None:
    """For the picture, which has only the `maxconn` that delivered the most."""
    drawn = {"none": NO_LIMIT, "fixed": FIXED, "adaptive": ADAPTIVE}
    if BY_PRIORITY in curves:
        best = max(MAXCONNS, key=lambda gate: sum(_goodput(r, span_s) for r in curves[gate]))
        drawn |= {"haproxy": best, "priority": BY_PRIORITY}
    saved = {
        "slots": SIZE.slots,
        "service_ms": SIZE.service_ms,
        "patience_s": PATIENCE_S,
        "loads": [each.trial.load for each in curves[FIXED]],
        "curves": {
            kind: {
                "name": gate.name,
                "goodput": [_goodput(each, span_s) for each in curves[gate]],
                "polite": [each.polite.share_served(span_s) for each in curves[gate]],
            }
            for kind, gate in drawn.items()
        },
    }
    RESULTS_PATH.parent.mkdir(exist_ok=True)
    RESULTS_PATH.write_text(json.dumps(saved, indent=1))
