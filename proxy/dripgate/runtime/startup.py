"""What `dripgate run` does before there is a supervisor."""

import asyncio
import logging
import os
import signal
from pathlib import Path

from dripgate.runtime.loading import load
from dripgate.runtime.local_zones import LocalZones
from dripgate.runtime.supervisor import Supervisor
from dripgate.runtime.threads import use_daemon_threads
from dripgate.runtime.watch import Watch

log = logging.getLogger(__name__)


async def serve_file(path: Path, watches: bool) -> None:
    # There is nothing to drain yet. The file is read in a thread because Python would not run
    # the handler of a signal that came just before a read that blocks.
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, os._exit, 0)
    use_daemon_threads()
    supervisor = await _supervisor_for(path)
    await supervisor.run(watches, on_ready=lambda _: None)
    log.info("stopped")


async def _supervisor_for(path: Path) -> Supervisor:
    watch = Watch()
    loaded = await asyncio.to_thread(load, path, watch)
    zones = await asyncio.to_thread(LocalZones, loaded.config.state_dir, loaded.policy.zone_specs)
    return Supervisor(loaded, path, watch, zones)
