"""HTTP as raw bytes, with no library between a test and the socket."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

# Only a broken test waits this long.
PATIENCE_S = 10
DATE = b"Date: Sun, 06 Nov 1994 08:49:37 GMT\r\n"
OK = b"HTTP/1.1 200 OK\r\n%bContent-Length: 2\r\n\r\nok" % DATE


async def until(condition, patience_s=PATIENCE_S):
    async with asyncio.timeout(patience_s):
        while not (result := condition()):
            await asyncio.sleep(0.002)
    return result


@dataclass
class Message:
    head: bytes
    body: bytes = b""

    @property
    def first_line(self):
        return self.head.partition(b"\r\n")[0]

    @property
    def status(self):
        return int(self.first_line.split()[1])

    def values(self, name):
        fields = (line.partition(b":") for line in self.head.split(b"\r\n")[1:])
        wanted = name.lower().encode()
        return [
            value.strip().decode("latin-1") for key, _, value in fields if key.lower() == wanted
        ]

    def header(self, name):
        """The one value of a header, or None."""
        (value,) = self.values(name) or [None]
        return value


class Wire:
    """Either end of a connection."""

    def __init__(self, reader, writer):
        self.reader, self.writer = reader, writer

    def send(self, data):
        self.writer.write(data)

    def close(self):
        self.writer.transport.abort()

    async def read_exactly(self, count):
        return await asyncio.wait_for(self.reader.readexactly(count), PATIENCE_S)

    async def read_until(self, end):
        return await asyncio.wait_for(self.reader.readuntil(end), PATIENCE_S)

    async def read_to_end(self):
        return await asyncio.wait_for(self.reader.read(), PATIENCE_S)

    async def read_head(self):
        return Message(await self.read_until(b"\r\n\r\n"))

    async def read_message(self):
        message = await self.read_head()
        if message.header("transfer-encoding") == "chunked":
            while size := int(await self.read_until(b"\r\n"), 16):
                message.body += (await self.read_exactly(size + 2))[:-2]
            assert await self.read_exactly(2) == b"\r\n"
        else:
            message.body = await self.read_exactly(int(message.header("content-length") or 0))
        return message


def request(target="/", headers=None, method="GET", body=b"", client=None):
    """`client` is an address to claim in X-Forwarded-For."""
    fields = {"Host": "example.com", **(headers or {})}
    if client:
        fields["X-Forwarded-For"] = client
    if body:
        fields["Content-Length"] = len(body)
    lines = [f"{method} {target} HTTP/1.1", *(f"{name}: {value}" for name, value in fields.items())]
    return "\r\n".join([*lines, "", ""]).encode() + body


async def status_on(wire, target="/"):
    wire.send(request(target))
    return (await wire.read_message()).status


class Backend:
    """Answers 200 to everything, until a test sets `script` to a coroutine function of a Wire."""

    def __init__(self):
        self.script = self.answer_ok
        self.requests = []
        self.wires = []
        self.tasks = []

    async def start(self, port=0):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", port, limit=1 << 20)
        self.port = self._server.sockets[0].getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        return self

    async def stop(self):
        """Raises whatever a script raised, so that its assertions count."""
        self._server.close()
        for task in self.tasks:
            task.cancel()
        for wire in self.wires:
            wire.close()
        for result in await asyncio.gather(*self.tasks, return_exceptions=True):
            if isinstance(result, Exception):
                raise result

    async def answer_ok(self, wire):
        while True:
            self.requests.append(await wire.read_message())
            wire.send(OK)

    def _serve(self, reader, writer):
        self.wires.append(Wire(reader, writer))
        self.tasks.append(asyncio.create_task(self._run(self.wires[-1])))

    async def _run(self, wire):
        with suppress(ConnectionError, asyncio.IncompleteReadError, TimeoutError):
            await self.script(wire)
        wire.writer.close()


class Caller:
    """Makes requests to one port."""

    def __init__(self, port):
        self.port = port
        self._wires = []

    async def connect(self, data=b"", source=None):
        """`source` is the loopback address to connect from."""
        streams = await asyncio.open_connection(
            "127.0.0.1", self.port, limit=1 << 20, local_addr=source and (source, 0)
        )
        wire = Wire(*streams)
        self._wires.append(wire)
        wire.send(data)
        return wire

    async def ask(self, data, source=None):
        """The response to these bytes, on a connection of their own."""
        wire = await self.connect(data, source)
        try:
            return await wire.read_message()
        finally:
            wire.close()

    async def get(self, target="/", source=None, **options):
        return await self.ask(request(target, **options), source)

    async def statuses(self, count, target="/", **options):
        return [(await self.get(target, **options)).status for _ in range(count)]

    def hang_up(self):
        for wire in self._wires:
            wire.close()


def chunked(*pieces, trailers=b""):
    chunks = b"".join(b"%x\r\n%b\r\n" % (len(piece), piece) for piece in pieces)
    return b"%b0\r\n%b\r\n" % (chunks, trailers)


def answering(*responses, close=False):
    """A backend script: on each connection, these bytes in turn, one for each request's head."""

    async def script(wire):
        for response in responses:
            await wire.read_head()
            wire.send(response)
        if not close:
            await wire.reader.read()

    return script


async def dribble(wire, pieces):
    """Send each piece in a packet of its own. Bytes go one at a time."""
    for piece in pieces:
        if wire.writer.is_closing():
            return
        wire.send(bytes([piece]) if isinstance(piece, int) else piece)
        for _ in range(3):
            await asyncio.sleep(0)


async def flood(wire, is_held_back, most_bytes=64 << 20):
    """Send zeros until the condition holds, and tell how many."""
    sent_bytes = 0
    async with asyncio.timeout(PATIENCE_S):
        while not is_held_back():
            assert sent_bytes < most_bytes, "nothing held the sender back"
            if not wire.writer.transport.get_write_buffer_size():
                wire.send(bytes(1 << 17))
                sent_bytes += 1 << 17
            await asyncio.sleep(0)
    return sent_bytes
