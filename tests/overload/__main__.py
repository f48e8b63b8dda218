"""Prints the simulation's figures, as the tables of docs/adaptive-limit.md. It takes minutes."""

from statistics import median

from tests.overload import scenarios
from tests.overload.backends import Pool, Sharing, Thrashing

SPREADS = ("constant", "lognormal", "exponential")
# Slots, a request's work, and seeds. Small servers vary the most, and cost the least to simulate.
SIZES = [
    (4, 0.005, 3),
    (4, 0.05, 10),
    (4, 0.2, 10),
    (4, 2, 10),
    (32, 0.05, 3),
    (32, 2, 3),
    (200, 0.2, 3),
    (200, 2, 3),
]
SLOW_SMALL_SIZES = [(4, 0.2, 10), (4, 2, 10)]
# Up to 120,000 requests a second.
BUSIEST_SIZES = [(32, 0.005, 1), (200, 0.005, 1)]
HARD_SIZES = [(4, 0.05, 5), (4, 0.2, 5), (32, 0.2, 5), (200, 0.2, 3)]
SEEDS = 5


def print_starts(title, sizes, backends, distributions, first_seed=0):
    print(f"\n{title}\n| Slots | Work | Runs | 0.85 by | Afterwards | Runs below 0.90 |")
    for slots, work_s, seeds in sizes:
        runs = [
            scenarios.starts_overloaded(seed, slots, work_s, distribution, backend)
            for backend in backends
            for distribution in distributions
            for seed in range(first_seed, first_seed + seeds)
        ]
        reached, goodputs = ([run[name] for run in runs] for name in ("reached_s", "goodput"))
        print(
            f"| {slots} | {work_s * 1000:,.0f} ms | {len(runs)}"
            f" | {median(reached):.0f} s ({max(reached):.0f} s)"
            f" | {median(goodputs):.2f} ({min(goodputs):.2f})"
            f" | {sum(each < 0.9 for each in goodputs)} |",
            flush=True,
        )


def print_range(scenario, *arguments):
    runs = [scenario(seed, *arguments) for seed in range(SEEDS)]
    figures = {name: [run[name] for run in runs] for name in runs[0]}
    ranges = (f"{name} {min(each):.3f} to {max(each):.3f}" for name, each in figures.items())
    print(scenario.__name__, *arguments, "|", ", ".join(ranges), flush=True)


def print_scenarios():
    print_range(scenarios.bursty_hour)
    print_range(scenarios.long_overload)
    print_range(scenarios.capacity_halves)
    print_range(scenarios.shifting_mix)
    print_range(scenarios.instant_errors)
    print_range(scenarios.hung_backend)
    print_range(scenarios.streams_and_uploads)
    print_range(scenarios.streams_in_an_overload)
    print_range(scenarios.retry_storm)
    print_range(scenarios.trickle)
    for load in (0.6, 3):
        print_range(scenarios.latency_triples, load)
    for load in (0.9, 1.1):
        print_range(scenarios.near_capacity, load)
    for work_s in (0.1, 2):
        print_range(scenarios.spare_capacity, 200, work_s)
    for limit in (8, "adaptive"):
        print_range(scenarios.worker_killed, 8, limit)
        print_range(scenarios.fair_share, limit, 4, 0.8)
    print_range(scenarios.new_keys, 3)
    print_range(scenarios.dumped_backlog)
    for limit in (64, "adaptive"):
        print_range(scenarios.one_bad_key, limit, 0.1, True)
        print_range(scenarios.one_bad_key, limit, 10)
    for count in (2, 4):
        print_range(scenarios.proxies_sharing, count)


if __name__ == "__main__":
    print_scenarios()
    print_starts("Median (worst)", SIZES, (Pool, Sharing), SPREADS)
    print_starts("Other seeds", SLOW_SMALL_SIZES, (Pool, Sharing), SPREADS, first_seed=100)
    print_starts("The busiest", BUSIEST_SIZES, (Pool,), ("lognormal",))
    print_starts("Thrashing", HARD_SIZES, (Thrashing,), ("lognormal",))
    print_starts("Bimodal", HARD_SIZES, (Pool, Sharing), ("bimodal",))
