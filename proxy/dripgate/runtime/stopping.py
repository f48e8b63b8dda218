"""The signal to stop, which ends whatever the supervisor is waiting for."""

import asyncio
from collections.abc import Awaitable

from dripgate.errors import OperatorError


class StoppingError(OperatorError):
    pass


class Stopping(asyncio.Event):
    async def interrupts(self, work: Awaitable[None]) -> None:
        """Awaits the work. A stop cancels it, and raises StoppingError."""
        task, stopping = asyncio.ensure_future(work), asyncio.ensure_future(self.wait())
        try:
            if not self.is_set():
                await asyncio.wait([task, stopping], return_when=asyncio.FIRST_COMPLETED)
            if not task.done():
                raise StoppingError("dripgate is stopping")
            task.result()
        finally:
            task.cancel()
            stopping.cancel()
