"""How much of a backend's capacity an adaptive limit delivers, when it starts overloaded."""

from collections.abc import Iterator

from benchmarks.overload import trials
from benchmarks.overload.arrivals import PACE_HEADING
from benchmarks.overload.goodput import ADAPTIVE, TARGET_GOODPUT, TARGET_POLITE
from benchmarks.overload.slots import Size
from benchmarks.overload.trials import PATIENCE_S, Result, Trial
from benchmarks.plan import Plan
from benchmarks.report import Row, Table, Verdict

LOAD = 2
# The backends in one group run side by side. A group is about as much as one core can offer, which
# leaves out 32 and 200 slots of 5 ms.
SIZES = [
    (Size(4, 5), Size(4, 50), Size(4, 200), Size(32, 200)),
    (Size(32, 20),),
    (Size(32, 50), Size(200, 200)),
    (Size(200, 100),),
]
EARLY_SPAN_S = 3  # the last seconds of the time to settle
TARGET_EARLY_GOODPUT = 0.85


def measure(plan: Plan) -> Iterator[Table]:
    span_s, results = plan.settle_s, []
    for sizes in SIZES:
        results += trials.run([Trial(ADAPTIVE, size, LOAD) for size in sizes], 2 * span_s, plan)
    results.sort(key=lambda result: result.trial.size)
    yield Table(
        f"`overload-adaptive`: {LOAD} times the capacity from the first moment, and clients that"
        f" give up after {PATIENCE_S} s. Answers in time are a share of the capacity.",
        [
            *("slots", "service", "offered/s"),
            f"in time, {span_s - EARLY_SPAN_S} to {span_s} s",
            f"in time, {span_s} to {2 * span_s} s",
            f"polite client served, from {span_s} s",
            *("peak at the backend", PACE_HEADING),
        ],
        [_row(result, span_s) for result in results],
    )


def _row(result: Result, span_s: int) -> Row:
    size = result.trial.size
    early, later = result.goodput(span_s - EARLY_SPAN_S, span_s), result.goodput(span_s, 2 * span_s)
    polite, count = result.polite.share_served(span_s), len(result.polite.since(span_s))
    return [
        str(size.slots),
        f"{size.service_ms} ms",
        f"{LOAD * size.capacity_per_s:,.0f}",
        Verdict(f"{early:.3f}, for {TARGET_EARLY_GOODPUT:.2f}", early >= TARGET_EARLY_GOODPUT),
        Verdict(f"{later:.3f}, for {TARGET_GOODPUT:.2f}", later >= TARGET_GOODPUT),
        Verdict(f"{polite:.1%} of {count:,}, for {TARGET_POLITE:.0%}", polite >= TARGET_POLITE),
        f"{result.most_held:,}",
        result.pace.cell,
    ]
