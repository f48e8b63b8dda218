"""The command behind `make bench`: progress on standard error, Markdown on standard output."""

import os
import shutil
import signal
import sys
import time
from collections.abc import Collection

import click

from benchmarks import (
    block_list,
    bystander,
    comparison,
    llm,
    replay,
    rls,
    stalls,
    store,
    streaming,
    throughput,
    tokens,
    uploads,
    waiting,
)
from benchmarks.overload import adapting, goodput, slow_clients
from benchmarks.peers import PEERS, Peer, dripgate
from benchmarks.peers.past import PastDripgate, against_option
from benchmarks.plan import Plan
from benchmarks.processes import Cores
from benchmarks.report import Report
from benchmarks.scenarios import LONGEST_ROUND_S, SCENARIOS

BY_CPU_TIME = {scenario.name: scenario for scenario in SCENARIOS}
OTHERS = {
    "waiting": waiting.measure,
    "flood": bystander.measure,
    "stalls": stalls.measure,
    "stream": streaming.measure,
    "block-list": block_list.measure,
    "llm": llm.measure,
    "jwt": tokens.measure,
    "uploads": uploads.measure,
    "grpc": rls.measure,
}
OVERLOADS = {
    "overload-goodput": goodput.measure,
    "overload-adaptive": adapting.measure,
    "overload-gunicorn": slow_clients.measure,
}
NAMES = [*BY_CPU_TIME, *OTHERS, *OVERLOADS, "replay"]
# Each stands for the names that begin with it.
GROUPS = ["check", "overload", "overload-cost"]
PEER_NAMES = [peer.NAME.lower() for peer in PEERS]


def _named_peers(context: click.Context, option: click.Parameter, text: str) -> list[Peer]:
    choice = click.Choice(PEER_NAMES, case_sensitive=False)
    names = {choice.convert(name.strip(), option, context) for name in text.split(",")}
    return [peer for peer in PEERS if peer is dripgate or peer.NAME.lower() in names]


@click.command(context_settings={"show_default": True})
@click.argument("names", nargs=-1, type=click.Choice([*NAMES, *GROUPS]))
@click.option(
    "--peers", default=",".join(PEER_NAMES), callback=_named_peers, help="dripgate always runs."
)
@click.option("--rounds", default=5, type=click.IntRange(1, 100), help="Turns for each proxy.")
@click.option("--seconds", default=2, type=click.IntRange(1, LONGEST_ROUND_S), help="Of a round.")
@click.option("--body-mib", default=1024, type=click.IntRange(1, 65536), help="For `stream`.")
@click.option("--settle", "settle_s", default=15, type=click.IntRange(5, 60), help="Of `overload`.")
@against_option
def main(
    names: Collection[str],
    peers: list[Peer],
    rounds: int,
    seconds: int,
    body_mib: int,
    settle_s: int,
    against: PastDripgate | None,
) -> None:
    """Measure dripgate beside its peers, in the named scenarios or in all.

    Exits 1 if a scenario fails or a target is missed.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # leave no server behind
    present = [peer for peer in peers if shutil.which(peer.PROGRAM)]
    if dripgate not in present:
        raise click.ClickException(f"{dripgate.PROGRAM} is missing; `make bench` installs it")
    if against:
        present.append(against)
    plan = Plan(present, Cores.choose(), rounds, seconds, body_mib, settle_s, against)
    os.sched_setaffinity(0, {plan.cores.load})  # in some scenarios, this process makes the load

    versions = [f"{peer.NAME} {peer.version()}" for peer in present]
    report = Report(versions + [f"Redis {store.version()}"] * bool(shutil.which(store.PROGRAM)))
    for peer in peers:
        if peer not in present:
            note = f"{peer.NAME} is skipped, with its targets: `{peer.PROGRAM}` is not on the PATH."
            click.echo(note, err=True)
            report.add_text(note)
    prefixes = tuple(f"{group}-" for group in GROUPS if group in names)
    try:
        for name in NAMES:
            if name in names or name.startswith(prefixes) or not names:
                _attempt(name, plan, report)
    finally:
        click.echo(report)
    sys.exit(0 if report.is_good else 1)


def _attempt(name: str, plan: Plan, report: Report) -> None:
    click.echo(f"{name}: ", err=True, nl=False)
    start_s = time.monotonic()
    try:
        _run(name, plan, report)
    except Exception as error:  # whatever it is, the other scenarios keep their results
        reason = str(error) or type(error).__name__
        click.echo(f"failed: {reason}", err=True)
        report.add_text(f"`{name}` **failed**: {reason.splitlines()[0]}", is_good=False)
    else:
        click.echo(f"{time.monotonic() - start_s:.0f} s", err=True)


def _run(name: str, plan: Plan, report: Report) -> None:
    if scenario := BY_CPU_TIME.get(name):
        if plan.against:
            scenario = scenario.beside(plan.against)
        for table in comparison.tables(scenario, throughput.measure(scenario, plan), plan):
            report.add_table(table)
    elif name in OTHERS:
        report.add_table(OTHERS[name](plan))
    elif name in OVERLOADS:
        for table in OVERLOADS[name](plan):
            report.add_table(table)
    else:
        result = replay.run(rounds=plan.rounds if plan.against else 1, against=plan.against)
        report.add_text(str(result), is_good=not result.missed_a_target)


if __name__ == "__main__":
    main()
