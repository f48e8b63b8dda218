"""The command line. Each command imports what it needs, so that all of them start quickly."""

import asyncio
import json
import os
import signal
import sys
from pathlib import Path
from typing import Any

import click

from dripgate.build import describe_build
from dripgate.errors import OperatorError

config_option = click.option(
    "-c",
    "--config",
    "config_path",
    type=click.Path(path_type=Path),
    required=True,
    metavar="FILE",
    help="The YAML configuration.",
)


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="dripgate", message=f"dripgate %(version)s ({describe_build()})")
def dripgate() -> None:
    """A rate-limiting reverse proxy."""


@dripgate.command()
@config_option
@click.option("--watch", is_flag=True, help="Reload when the file changes.")
def run(config_path: Path, watch: bool) -> None:
    """Serve. SIGHUP reloads; SIGTERM lets requests finish, then stops."""
    # Until the supervisor installs its handlers. By default SIGHUP would end the process, and
    # a container's first process would ignore SIGTERM.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))

    from dripgate.runtime.startup import serve_file
    from dripgate.telemetry.error_log import ErrorLog

    ErrorLog.install()
    asyncio.run(serve_file(config_path, watch))


@dripgate.command()
@config_option
def reload(config_path: Path) -> None:
    """Have the running proxy read its file again, and wait until it has."""
    from dripgate.admin.client import request_reload

    request_reload(config_path)
    click.echo(f"Reloaded {config_path}.")


@dripgate.command()
@config_option
@click.argument("address")
@click.option("--for", "length", required=True, metavar="DURATION", help="Such as 30m, 1h or 7d.")
@click.option("--note", default="", metavar="TEXT", help="Why, for whoever lists the bans.")
def ban(config_path: Path, address: str, length: str, note: str) -> None:
    """Have the running proxy refuse an address or a range, on every route."""
    from dripgate.admin.ban_commands import request_ban

    _print_with_warnings(*request_ban(config_path, address, length, note))


@dripgate.command()
@config_option
@click.argument("address")
def unban(config_path: Path, address: str) -> None:
    """Lift the ban of an address or a range."""
    from dripgate.admin.ban_commands import request_unban

    _print_with_warnings(*request_unban(config_path, address))


def _print_with_warnings(text: str, warnings: list[str]) -> None:
    click.echo(text)
    for warning in warnings:
        click.echo(f"warning: {warning}", err=True)


@dripgate.command()
@click.option("--listen", default="127.0.0.1:8080", show_default=True, metavar="ADDRESS")
def demo(listen: str) -> None:
    """Run in front of a small built-in backend."""
    from dripgate.runtime.demo import run_demo
    from dripgate.telemetry.error_log import ErrorLog

    ErrorLog.install()
    asyncio.run(run_demo(listen))


@dripgate.command()
@config_option
def check(config_path: Path) -> None:
    """Validate a configuration and say what its limits admit."""
    from dripgate.config import load_config
    from dripgate.config.extras import require_extras
    from dripgate.config.warnings import warnings_for
    from dripgate.offline.check import describe

    config = load_config(config_path)
    require_extras(config)
    click.echo(describe(config))
    for warning in warnings_for(config):
        click.echo(f"warning: {warning}", err=True)


@dripgate.command()
@config_option
@click.argument("logs", metavar="LOG...", nargs=-1, required=True)
@click.option("--each", is_flag=True, help="Print a JSON line for each request, not a summary.")
@click.option("--json", "as_json", is_flag=True, help="Print the summary as JSON.")
@click.option(
    "--report", type=click.Path(dir_okay=False, path_type=Path), help="Also write an HTML report."
)
@click.option("--no-advice", is_flag=True, help="Skip the advice, which takes further replays.")
@click.option("--spread", is_flag=True, help="Space requests evenly within a one-second timestamp.")
@click.option(
    "--window",
    type=click.IntRange(1, 10**8),
    metavar="LINES",
    help="How far out of order a line may be.  [default: 50000]",
)
@click.option("--host", metavar="NAME", help="The host of lines that name none.")
@click.option("--scheme", type=click.Choice(["http", "https"]), help="What $scheme was.")
@click.option("--log-format", metavar="TEXT", help="nginx's log_format, for a format of your own.")
def simulate(**arguments: Any) -> None:
    """Replay access logs through the limits, and advise on them. - is standard input."""
    from dripgate.offline.simulate.command import Arguments, run_simulation

    run_simulation(Arguments(**arguments))


@dripgate.command()
@config_option
@click.argument("url")
@click.option("-X", "--method", metavar="METHOD", help="[default: GET; POST with a body]")
@click.option("-H", "--header", "headers", multiple=True, metavar="'NAME: VALUE'")
@click.option(
    "--ip", default="203.0.113.1", show_default=True, metavar="ADDRESS", help="The peer's address."
)
@click.option("-d", "--data", metavar="TEXT|@FILE", help="The request's body.")
def explain(
    config_path: Path,
    url: str,
    method: str | None,
    headers: tuple[str, ...],
    ip: str,
    data: str | None,
) -> None:
    """Show the route, zones and keys that a request gets, and why."""
    from dripgate.config import load_config
    from dripgate.offline import explain

    if method is None:
        method = "GET" if data is None else "POST"
    click.echo(explain.explain(load_config(config_path), url, method, headers, ip, data))


@dripgate.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--limits-only", is_flag=True, help="Take the limits, and keep nginx for the rest.")
@click.option(
    "--upstream",
    metavar="URL",
    help="The backend for what nginx serves itself. With --limits-only, the nginx that stays.",
)
@click.option("--decide", is_flag=True, help="With --limits-only, answer nginx's auth_request.")
@click.option("--listen", metavar="ADDRESS", help="Import the servers at this address.")
def import_nginx(
    file: Path, limits_only: bool, upstream: str | None, decide: bool, listen: str | None
) -> None:
    """Print an nginx configuration as dripgate's YAML."""
    from dripgate.offline import nginx

    imported = nginx.import_nginx(file, upstream, listen, limits_only=limits_only, decide=decide)
    click.echo(imported.yaml, nl=False)
    for note in imported.notes:
        click.echo(f"warning: {note}", err=True)
    click.echo(imported.advice + imported.summary, err=True)


@dripgate.command()
def schema() -> None:
    """Print the configuration's JSON Schema, for editors."""
    from dripgate.config import json_schema

    click.echo(json.dumps(json_schema(), indent=2))


def main() -> None:
    try:
        dripgate(prog_name="dripgate")
    except OperatorError as error:
        click.echo(error, err=True)
        sys.exit(error.exit_status)
    except OSError as error:
        click.echo(f"dripgate: {error}", err=True)
        sys.exit(1)
