"""Access logs to order, and `dripgate simulate` to read them."""

import gc
import json
import subprocess
import sys
from datetime import UTC, datetime

from click.testing import CliRunner

from dripgate.cli import dripgate
from tests.support.proxies import complete

# 2026-03-02 09:00:00 UTC.
START_S = 1_772_442_000
STRICT = "zones: {z: {key: $remote_addr, rate: 1r/s}}\nlimits: z"


def combined(
    at_s=0, client="192.0.2.1", request="GET / HTTP/1.1", trailer=' "-" "curl/8"', status=200
):
    stamp = f"{datetime.fromtimestamp(START_S + at_s, UTC):%d/%b/%Y:%H:%M:%S %z}"
    return f'{client} - - [{stamp}] "{request}" {status} 5{trailer}\n'


def json_line(at_ms=0, client="192.0.2.1", uri="/", **fields):
    time_s = (START_S * 1000 + at_ms) / 1000
    return json.dumps({"time": time_s, "remote_addr": client, "uri": uri, **fields}) + "\n"


class Simulator:
    """A log is its text, its bytes or a list of lines. A tuple holds several logs."""

    def __init__(self, folder):
        self.folder = folder

    def arguments(self, logs, *options, config=STRICT):
        path = self.folder / "dripgate.yaml"
        path.write_text(complete(config, "http://127.0.0.1:9"))
        paths = []
        for number, log in enumerate(logs if isinstance(logs, tuple) else (logs,), start=1):
            paths.append(self.folder / f"{number}.log")
            paths[-1].write_bytes(log if isinstance(log, bytes) else "".join(log).encode())
        return list(map(str, ["simulate", "-c", path, *paths, *options]))

    def run(self, *arguments, **config):
        """In this process, where an error for the operator is raised."""
        thresholds = gc.get_threshold()
        try:
            arguments = self.arguments(*arguments, **config)
            return CliRunner().invoke(dripgate, arguments, catch_exceptions=False)
        finally:
            gc.set_threshold(*thresholds)
            gc.unfreeze()

    def command(self, *arguments, **config):
        """For a process of its own."""
        return [sys.executable, "-m", "dripgate", *self.arguments(*arguments, **config)]

    def spawn(self, *arguments, stdin=b"", **config):
        command = self.command(*arguments, **config)
        return subprocess.run(command, input=stdin, capture_output=True, timeout=60, check=False)

    def summary(self, *arguments, **config):
        return json.loads(self.run(*arguments, "--json", **config).stdout)

    def each(self, *arguments, **config):
        output = self.run(*arguments, "--each", **config).stdout
        return [json.loads(line) for line in output.splitlines()]

    def outcomes(self, *arguments, **config):
        return [line["limit_status"] for line in self.each(*arguments, **config)]
