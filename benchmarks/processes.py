"""Start a server pinned to one core, and read what it costs.

A server leads a process group of its own, and every figure covers the whole group, so a master
and its workers count together.
"""

import os
import resource
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from benchmarks import BenchmarkError, require

HOST = "127.0.0.1"
START_TIMEOUT_S = 30
STOP_TIMEOUT_S = 2

# Positions in /proc/PID/stat, counted from the field after the program's name.
_GROUP = 2
_CPU_TICKS = slice(11, 15)  # user and system time: its own, then that of children that ended

Launcher = Callable[[Path], list[str]]
"""Given a scratch directory, writes a configuration and returns the command."""


@dataclass(frozen=True)
class Cores:
    proxy: int
    load: int  # wrk, the backend and Redis

    @classmethod
    def choose(cls) -> "Cores":
        available = sorted(os.sched_getaffinity(0))
        if len(available) < 2:
            raise BenchmarkError("two cores are needed: one for the proxy, one for the load")
        return cls(proxy=available[0], load=available[1])


@dataclass(frozen=True)
class Server:
    port: int
    group: int
    directory: Path

    def cpu_s(self) -> float:
        ticks = sum(int(field) for _, stat in self._members() for field in stat[_CPU_TICKS])
        return ticks / os.sysconf("SC_CLK_TCK")

    def resident_kib(self) -> int:
        return self._memory_kib("VmRSS:")

    def peak_resident_kib(self) -> int:
        """The kernel's high-water mark, which misses no spike as sampling would."""
        return self._memory_kib("VmHWM:")

    def _memory_kib(self, label: str) -> int:
        return sum(
            int(line.split()[1])
            for process, _ in self._members()
            for line in (process / "status").read_text().splitlines()
            if line.startswith(label)
        )

    def _members(self) -> Iterator[tuple[Path, list[bytes]]]:
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(FileNotFoundError, ProcessLookupError):  # it ended meanwhile
                stat = (process / "stat").read_bytes().rpartition(b")")[2].split()
                if int(stat[_GROUP]) == self.group:
                    yield process, stat


def pinned(core: int, command: list[str]) -> list[str]:
    return ["taskset", "--cpu-list", str(core), *command]


def output_of(command: list[str], timeout_s: float = START_TIMEOUT_S) -> str:
    """Run a command to its end, and return all that it printed."""
    result = subprocess.run(command, capture_output=True, text=True, timeout=timeout_s)
    output = result.stdout + result.stderr
    if result.returncode:
        raise BenchmarkError(f"`{' '.join(command)}` failed:\n{output}")
    return output


@contextmanager
def serving(launch: Launcher, port: int, core: int) -> Iterator[Server]:
    """Run a server, which listens on the port, for the length of the block."""
    with (
        tempfile.TemporaryDirectory(prefix="dripgate-bench-") as directory,
        (log_path := Path(directory, "output.log")).open("wb") as log,
    ):
        command = launch(Path(directory))
        process = subprocess.Popen(pinned(core, command), stdout=log, stderr=log, process_group=0)
        try:
            if not _starts_listening(process, port):
                raise BenchmarkError(f"{command[0]} did not start:\n{log_path.read_text()}")
            yield Server(port, group=process.pid, directory=Path(directory))
        finally:
            # Asked first, so that dripgate deletes its tables from shared memory.
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(STOP_TIMEOUT_S)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def allow_open_files(count: int) -> None:
    """For this process, and the servers that it starts from now on."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    require(most > count, f"`ulimit -Hn` allows only {most} open files")
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in listeners]


def _starts_listening(process: subprocess.Popen[bytes], port: int) -> bool:
    deadline_s = time.monotonic() + START_TIMEOUT_S
    while process.poll() is None and time.monotonic() < deadline_s:
        with suppress(ConnectionRefusedError), socket.create_connection((HOST, port)):
            return True
        time.sleep(0.05)
    return False
