"""A backend that answers each request only when the test says so."""

import asyncio
from contextlib import suppress

from tests.support.wire import OK, Backend, request, until


class HoldingBackend(Backend):
    """Like most backends, it works on after its client has left."""

    def __init__(self):
        super().__init__()
        self.script = self._hold
        # The targets in the order of their arrival, and the connections of those not yet answered.
        self.seen = []
        self.held = {}
        self.most_held = 0

    async def _hold(self, wire):
        with suppress(TimeoutError):
            while True:
                await wire.reader.readuntil(b" ")
                message = await wire.read_message()
                target = message.first_line.split()[0].decode()
                self.requests.append(message)
                self.seen.append(target)
                self.held[target] = wire
                self.most_held = max(self.most_held, len(self.held))

    async def has(self, *targets):
        await until(lambda: set(self.held) == set(targets))

    def answer(self, target, response=OK):
        self.held.pop(target).send(response)

    async def answer_in_turn(self, count):
        """Answers one request at a time, and returns their targets."""
        answered = []
        for _ in range(count):
            answered.append(next(iter(await until(lambda: self.held))))
            self.answer(answered[-1])
        return answered


def queued(url, settings="", limit=1, more=""):
    """A configuration with one upstream, for clients that say who they are in X-Forwarded-For."""
    return (
        f"trusted_proxies: 127.0.0.1\n{more}\n"
        f"upstreams: {{app: {{servers: [{url}], max_in_flight: {limit}, {settings}}}}}\n"
        "routes: [{upstream: app}]\n"
    )


def queue_of(proxy):
    return proxy.queues.states()["app"]


def in_flight(proxy):
    return sum(load.in_flight for load in queue_of(proxy).servers.values())


async def wait_in_queue(proxy, target, **options):
    """Sends a request, and returns its connection once it waits. The clock then moves 1 ms."""
    length = queue_of(proxy).length
    wire = await proxy.connect(request(target, **options))
    await until(lambda: queue_of(proxy).length == length + 1)
    proxy.clock.advance(1)
    await asyncio.sleep(0)
    return wire
