"""The `dripgate simulate` command: opens the logs, and prints or writes the results."""

import gc
import io
import json
import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import BinaryIO, cast

import click
from rich.progress import Progress

from dripgate.config import load_config
from dripgate.engine.request import BadRequestError, host_of
from dripgate.errors import OperatorError
from dripgate.offline.simulate.files import Log
from dripgate.offline.simulate.formats.log_format import LogFormatError, compile_log_format
from dripgate.offline.simulate.ordering import WINDOW_LINES
from dripgate.offline.simulate.replay import Result
from dripgate.offline.simulate.report import render_report
from dripgate.offline.simulate.simulation import Options, simulate
from dripgate.offline.simulate.text import make_console, render_caveats, render_summary
from dripgate.printing import printable

STANDARD_INPUT = "-"
BUFFER_BYTES = 1 << 16
COLLECT_EVERY = 200_000

_to_json = json.JSONEncoder(separators=(",", ":")).encode


@dataclass(frozen=True)
class Arguments:
    config_path: Path
    logs: Sequence[str]
    each: bool
    as_json: bool
    report: Path | None
    no_advice: bool
    spread: bool
    window: int | None
    host: str | None
    scheme: str | None
    log_format: str | None


def run_simulation(arguments: Arguments) -> None:
    config = load_config(arguments.config_path)
    options = _options_of(arguments)
    _check_files(arguments)
    # Entries are created and freed in large numbers, and none is part of a reference cycle.
    gc.set_threshold(COLLECT_EVERY)
    # What is loaded stays to the end, so no collection need visit it.
    gc.freeze()
    with ExitStack() as stack:
        progress = Progress(
            console=make_console(stderr=True), transient=True, redirect_stdout=False
        )
        if sys.stderr.isatty() and not (arguments.each and sys.stdout.isatty()):
            stack.enter_context(progress)
        logs = _open_logs(arguments.logs, progress, stack)
        advising = progress.add_task("Advising", total=1, visible=False)
        summary = simulate(
            config,
            logs,
            options,
            on_result=_print_result if arguments.each else None,
            on_advice=lambda share: progress.update(advising, advance=share, visible=True),
        )

    if arguments.report:
        report = render_report(summary, arguments.config_path.name)
        arguments.report.write_text(report, encoding="utf-8")
    if arguments.each:
        sys.stdout.flush()
        if caveats := render_caveats(summary):
            click.echo(caveats, err=True)
    elif arguments.as_json:
        click.echo(json.dumps(asdict(summary)))
    else:
        click.echo(render_summary(summary, make_console()))


def _options_of(arguments: Arguments) -> Options:
    try:
        host = arguments.host and host_of(arguments.host)
    except BadRequestError:
        raise click.UsageError("--host takes a name, such as example.com.") from None
    try:
        text = arguments.log_format
        log_format = None if text is None else compile_log_format(text)
    except LogFormatError as error:
        raise click.UsageError(f"--log-format: {error}.") from None
    shows_advice = arguments.report is not None or not arguments.each
    return Options(
        advises=shows_advice and not arguments.no_advice,
        spreads=arguments.spread,
        window_lines=arguments.window or WINDOW_LINES,
        host=host,
        scheme=arguments.scheme,
        log_format=log_format,
    )


def _check_files(arguments: Arguments) -> None:
    """Checks the paths of the logs and the report before the replay, which may be long."""
    logs = [os.path.realpath(name) for name in arguments.logs]
    if len(set(logs)) < len(logs):
        raise click.UsageError("A log is named twice, so its requests would count twice.")
    if not (report := arguments.report):
        return
    # As in `--report access.log.*`, where the report's own name was forgotten.
    is_other_file = report.is_file() and report.suffix.lower() not in (".html", ".htm")
    if is_other_file or os.path.realpath(report) in logs:
        raise click.UsageError(f"--report would overwrite {report}. Name an .html file.")
    if not os.access(report.parent, os.W_OK):
        raise OperatorError(f"{report}: cannot be written: its folder is absent or read-only.")


def _open_logs(names: Sequence[str], progress: Progress, stack: ExitStack) -> list[Log]:
    files = {name: stack.enter_context(_open(name)) for name in names}
    sizes = [os.fstat(file.fileno()).st_size if file.seekable() else 0 for file in files.values()]
    # A pipe has no size, and then the bar only shows that work goes on.
    task = progress.add_task("Replaying", total=sum(sizes) if all(sizes) else None)
    logs = []
    for name, file in files.items():
        watched = progress.wrap_file(file, task_id=task) if all(sizes) else file
        label = "standard input" if name == STANDARD_INPUT else name
        logs.append(Log(label, io.BufferedReader(cast(io.RawIOBase, watched), BUFFER_BYTES)))
    return logs


def _open(name: str) -> BinaryIO:
    is_input = name == STANDARD_INPUT
    try:
        return open(0 if is_input else name, "rb", buffering=0, closefd=not is_input)
    except OSError as error:
        raise OperatorError(f"{printable(name)}: cannot be read: {error.strerror}.") from None


def _print_result(result: Result) -> None:
    ticket = result.ticket
    cause = ticket.cause if ticket else None
    line: dict[str, object] = {
        "time": result.entry.time_ms / 1000,
        "remote_addr": result.entry.address.text,
        "limit_status": ticket.outcome if ticket else None,
        "delay_ms": ticket.delay_ms if ticket else 0,
        "zone": cause.charge.zone.name if cause else None,
        "excess": cause.charge.rule.excess_milli(cause.verdict) if cause else None,
    }
    for rule in ticket.denials if ticket else ():
        line["deny_dry_run" if rule.dry_run else "deny"] = rule.name
    if ticket and result.costs and not ticket.refusal:
        line["costs"] = result.costs
    sys.stdout.write(_to_json(line) + "\n")
