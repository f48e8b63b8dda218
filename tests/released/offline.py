"""Observes the command line and the output of `dripgate simulate`."""

import json
import re
from datetime import UTC, datetime

from tests.released.batch import run_all
from tests.released.facts import json_facts

FILES = {
    "good.yaml": """
zones:
  queue: {key: $remote_addr, rate: 1r/s, burst: 2}
  window: {key: $remote_addr, algorithm: fixed_window, limit: 1, window: 1m}
  unused: {key: $remote_addr, rate: 1r/s}
  unjudged: {key: $http_x_api_key, rate: 1r/s}
routes:
  - {path: /queue, upstream: "http://127.0.0.1:9", limits: [queue, unjudged]}
  - {path: /window, upstream: "http://127.0.0.1:9", limits: [window]}
""",
    "bad.yaml": "no_such_setting: 1",
    "nginx.conf": """
events {}
http { server { listen 127.0.0.1:8080; location / { proxy_pass http://127.0.0.1:9; } } }
""",
}
COMMAND_LINES = [
    "--version",
    "schema",
    "check -c good.yaml",
    "check -c bad.yaml",
    "reload -c good.yaml",
    "explain -c good.yaml http://example.com/queue",
    "explain -c good.yaml -X POST -H X-Api-Key:a -H Accept:b --ip 192.0.2.1 http://example.com/",
    "import-nginx nginx.conf",
    "import-nginx --upstream http://127.0.0.1:9 --listen 127.0.0.1:8080 nginx.conf",
    "simulate -c good.yaml a.log",
    "simulate -c good.yaml --no-advice --spread --window 9 --host a --scheme https a.log b.log",
    "simulate -c good.yaml --report report.html a.log",
    "simulate -c good.yaml missing.log",
]
# In --help: the names of one option, and what follows them if it takes a value.
OPTION = re.compile(r"^  (-[\w-]+(?:, -[\w-]+)*)(?: (\S+))?", re.MULTILINE)


async def observe_commands(env, folder):
    _write_files(folder)
    lines = ["--help", *COMMAND_LINES]
    overview, *results = run_all([line.split() for line in lines], env, folder)
    facts = {
        f"dripgate {line}: exits {result.status}"
        for line, result in zip(COMMAND_LINES, results, strict=True)
    }
    facts.update(_option_facts("dripgate", overview.stdout))
    commands = re.findall(r"^  ([a-z][\w-]*)", overview.stdout.partition("Commands:")[2], re.M)
    pages = run_all([[command, "--help"] for command in commands], env, folder)
    for command, page in zip(commands, pages, strict=True):
        facts.update(_option_facts(f"dripgate {command}", page.stdout))
    return facts


def _option_facts(command, help_text):
    for names, value in OPTION.findall(help_text):
        for name in names.split(", "):
            yield f"{command} {name}: takes {'a' if value else 'no'} value"
            if value.startswith("["):
                for choice in value.strip("[]").split("|"):
                    yield f"{command} {name}: accepts {choice}"


async def observe_simulate(env, folder):
    _write_files(folder)
    lines = [["simulate", "-c", "good.yaml", flag, "a.log"] for flag in ("--json", "--each")]
    summary, each = run_all(lines, env, folder)
    assert (summary.status, each.status) == (0, 0), summary.stderr + each.stderr
    return {
        *json_facts("--json", [json.loads(summary.stdout)]),
        *json_facts("--each", map(json.loads, each.stdout.splitlines())),
    }


def _write_files(folder):
    log = "".join(_log_lines())
    for name, text in {**FILES, "a.log": log, "b.log": log}.items():
        (folder / name).write_text(text)


def _log_lines():
    """Requests that pass, wait, are refused and match no route, and a line that is no request."""
    for client in range(1, 9):
        time = datetime(2026, 1, 1, 12, client, tzinfo=UTC)
        for path in ["/queue", "/window", "/unrouted"] * client:
            yield (
                f'192.0.2.{client} - - [{time:%d/%b/%Y:%H:%M:%S %z}] "GET {path} HTTP/1.1" '
                '200 2 "-" "-"\n'
            )
    yield "not a log line\n"
