"""How fast `dripgate simulate` replays a combined log, and how that scales with its length.

`python -m benchmarks.replay` prints Markdown, and exits 1 if a target is missed.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from ipaddress import IPv4Address
from itertools import accumulate, islice
from pathlib import Path
from random import Random
from statistics import median

import click

from benchmarks.peers.past import PastDripgate, against_option
from benchmarks.report import spread

TODAY = [sys.executable, "-m", "dripgate"]
MEASURED = [sys.executable, "-I", str(Path(__file__).with_name("measure_command.py"))]

SHORT_LINES = 200_000
GROWTH = 10
CLIENTS = 20_000
LINES_PER_S = 300

TARGET_RATE_AGAINST = 2  # times that of another commit
TARGET_TIME_RATIO = 12
TARGET_MEMORY_RATIO = 1.5

CONFIG = """
zones:
  per_ip: {key: $remote_addr, rate: 10r/s, burst: 20, nodelay: true}
  login: {key: $remote_addr, rate: 5r/m, burst: 3, when: {$request_method: POST}}
limits: [per_ip]
routes:
  - {path: /, upstream: "http://127.0.0.1:9"}
  - {path: = /login, upstream: "http://127.0.0.1:9", limits: [login]}
"""
REQUESTS = {
    "GET /item/{n}": 30,
    "GET /static/img/{n}.webp": 40,
    "GET /api/v1/orders?page={n}&sort=date": 22,
    "GET /search?q=red%20shoes+{n}": 5,
    "GET /wiki/caf%C3%A9-{n}": 2,
    "POST /login": 1,
}
AGENT = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Generated/{}.0"


class ReplayError(click.ClickException):
    """A run did not replay its whole log, so it yields no figure."""


@dataclass(frozen=True)
class Run:
    """The whole command, start-up included."""

    lines: int
    cpu_s: float
    peak_mib: float

    @property
    def lines_per_s(self) -> float:
        return self.lines / self.cpu_s


@dataclass(frozen=True)
class Comparison:
    """With another commit, on the longer log."""

    name: str
    lines_per_s: float
    ratios: list[float]  # today's rate over that commit's, in each round


@dataclass(frozen=True)
class Result:
    short: Run
    long: Run
    rounds: int
    comparison: Comparison | None

    @property
    def missed_a_target(self) -> bool:
        return not all(met for *_, met in self._targets())

    def __str__(self) -> str:
        return "\n".join(
            [
                f"Replay of a generated combined log with `--no-advice`; medians of {self.rounds}.",
                "",
                "| lines | CPU time | lines/s | peak memory |",
                "| --- | --- | --- | --- |",
                *(
                    f"| {each.lines:,} | {each.cpu_s:.1f} s | {each.lines_per_s:,.0f} "
                    f"| {each.peak_mib:.0f} MiB |"
                    for each in (self.short, self.long)
                ),
                "",
                "| the longer log | measured | target |",
                "| --- | --- | --- |",
                *(
                    f"| {name} | {figure} | {target}: {'met' if met else '**missed**'} |"
                    for name, figure, target, met in self._targets()
                ),
            ]
        )

    def _targets(self) -> Iterator[tuple[str, str, str, bool]]:
        if past := self.comparison:
            yield (
                f"lines/s, over the {past.lines_per_s:,.0f} of {past.name}",
                spread(past.ratios, "#.3g"),
                f"at least {TARGET_RATE_AGAINST}",
                median(past.ratios) >= TARGET_RATE_AGAINST,
            )
        for name, ratio, most in [
            ("time", self.long.cpu_s / self.short.cpu_s, TARGET_TIME_RATIO),
            ("memory", self.long.peak_mib / self.short.peak_mib, TARGET_MEMORY_RATIO),
        ]:
            yield f"{name}, over the shorter's", f"{ratio:.2f}", f"at most {most}", ratio <= most


def run(lines: int = SHORT_LINES, rounds: int = 3, against: PastDripgate | None = None) -> Result:
    """Replays `lines` lines, and ten times as many from the same clients, in turns."""
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "dripgate.yaml")
        config.write_text(CONFIG)
        logs = {size: Path(folder, f"{size}.log") for size in (lines, GROWTH * lines)}
        for size, path in logs.items():
            with path.open("w") as file:
                file.writelines(islice(generated_lines(), size))
        turns = [(TODAY, lines), (TODAY, GROWTH * lines)]
        if against:
            turns.append((against.command, GROWTH * lines))
        results: list[list[Run]] = [[] for _ in turns]
        for number in range(rounds):
            order = list(zip(turns, results, strict=True))
            # The order turns round, so that a drift in the machine's speed favours nobody.
            for (command, size), runs in reversed(order) if number % 2 else order:
                runs.append(_replay(command, config, logs[size], size))
    short, long = (
        Run(runs[0].lines, median(r.cpu_s for r in runs), median(r.peak_mib for r in runs))
        for runs in results[:2]
    )
    return Result(short, long, rounds, _comparison(against.NAME, *results[1:]) if against else None)


def _comparison(name: str, ours: list[Run], theirs: list[Run]) -> Comparison:
    rates = [a.lines_per_s / b.lines_per_s for a, b in zip(ours, theirs, strict=True)]
    return Comparison(name, median(r.lines_per_s for r in theirs), rates)


def generated_lines() -> Iterator[str]:
    """Clients follow Zipf's law, and a tenth are IPv6. One line in twenty is a few seconds late."""
    random = Random(1)
    clients = [
        (
            f"{IPv4Address('198.18.0.1') + n}" if n % 10 else f"2001:db8:{n + 1:x}::{n % 999 + 1}",
            AGENT.format(random.randrange(300)),
        )
        for n in range(CLIENTS)
    ]
    weights = list(accumulate(1 / rank for rank in range(1, CLIENTS + 1)))
    for second in range(1_772_442_000, 1 << 32):
        stamps = [
            f"{datetime.fromtimestamp(second - late_s, UTC):%d/%b/%Y:%H:%M:%S %z}"
            for late_s in range(5)
        ]
        for (address, agent), request, stamp in zip(
            random.choices(clients, cum_weights=weights, k=LINES_PER_S),
            random.choices(list(REQUESTS), list(REQUESTS.values()), k=LINES_PER_S),
            random.choices(stamps, [76, 1, 1, 1, 1], k=LINES_PER_S),
            strict=True,
        ):
            n = random.randrange(1_000_000)
            yield (
                f'{address} - - [{stamp}] "{request.format(n=n)} HTTP/1.1" 200 {n % 90_000} '
                f'"https://shop.example/item/{n // 7}" "{agent}"\n'
            )


def _replay(dripgate: list[str], config: Path, log: Path, lines: int) -> Run:
    command = [*dripgate, "simulate", "--no-advice", "--json"]
    process = subprocess.run(
        [*MEASURED, *command, "-c", config, log], stdout=subprocess.PIPE, check=False
    )
    if process.returncode:
        raise ReplayError("dripgate simulate failed")
    summary, usage = process.stdout.splitlines()
    requests = json.loads(summary)["requests"]
    decided = requests["passed"] + requests["delayed"] + requests["refused"]
    if decided != lines or not requests["refused"]:
        raise ReplayError(f"of {lines:,} lines, the replay made {requests}")
    cpu_s, peak_kib = map(float, usage.split())
    return Run(lines, cpu_s, peak_kib / 1024)


@click.command(context_settings={"show_default": True})
@click.option("--lines", default=SHORT_LINES, type=click.IntRange(1000), help="Of the shorter log.")
@click.option("--rounds", default=3, type=click.IntRange(1, 100), help="Turns for each log.")
@against_option
def main(lines: int, rounds: int, against: PastDripgate | None) -> None:
    """Measure the replay of a generated log, and of one ten times as long."""
    result = run(lines, rounds, against)
    click.echo(result)
    sys.exit(1 if result.missed_a_target else 0)


if __name__ == "__main__":
    main()
