"""The backend: an nginx with a small answer and a large one, which counts its work."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks import api
from benchmarks.load import get
from benchmarks.peers import nginx
from benchmarks.processes import HOST, Server, free_ports, serving

SMALL_BODY = "Hello, world!"
LARGE_PATH = "/large"
LARGE_BYTES = 1024 * 1024


@dataclass(frozen=True)
class Traffic:
    connections: int
    requests: int

    def since(self, earlier: "Traffic") -> "Traffic":
        # Reading the counters is itself one connection and one request.
        return Traffic(
            self.connections - earlier.connections - 1, self.requests - earlier.requests - 1
        )


def running(core: int) -> AbstractContextManager[Server]:
    [port] = free_ports(1)
    return serving(partial(_launch, port), port, core)


def traffic(backend: Server) -> Traffic:
    _, page = get(backend.port, "/traffic")
    accepted, _handled, requests = page.splitlines()[2].split()
    return Traffic(int(accepted), int(requests))


def _launch(port: int, directory: Path) -> list[str]:
    large = directory / "large"
    large.write_bytes(bytes(LARGE_BYTES))
    # Started by root, nginx serves as another user.
    large.chmod(0o644)
    directory.chmod(0o711)
    http = f"""
        server {{
            listen {HOST}:{port};
            location / {{ return 200 "{SMALL_BODY}"; }}
            location = {LARGE_PATH} {{ alias {large}; sendfile on; }}
            location = {api.PATH} {{
                if ($content_length != {api.BODY_BYTES}) {{ return 400; }}
                return 200 "{SMALL_BODY}";
            }}
            location = /traffic {{ stub_status; }}
        }}
    """
    return nginx.launch_with(http, directory)
