import pytest

from tests.support.proxies import complete
from tests.support.wire import OK, until


@pytest.fixture
def write(backend, tmp_path):
    """Writes the file that `launch` runs."""

    def write(yaml=""):
        path = tmp_path / "dripgate.yaml"
        path.write_text(complete(yaml, backend.url))
        return path

    return write


@pytest.fixture
def slow(backend):
    """Makes the backend hold each request for /slow until `slow.finish()`."""

    class Slow:
        def __init__(self):
            self.held = []

        async def script(self, wire):
            while True:
                if b"/slow" in (await wire.read_message()).first_line:
                    self.held.append(wire)
                    await wire.reader.read()
                    return
                wire.send(OK)

        async def holds(self, count):
            await until(lambda: len(self.held) == count)

        def finish(self):
            for wire in self.held:
                wire.send(OK.replace(b"\r\n", b"\r\nConnection: close\r\n", 1))
            self.held.clear()

    slow = Slow()
    backend.script = slow.script
    return slow
