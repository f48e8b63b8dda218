"""A system clock that a test can step, for the programs that it starts with `environment`."""

import os
import struct
import subprocess
from pathlib import Path

from tests.support.programs import need

SOURCE = Path(__file__).with_suffix(".c")


class WallClock:
    def __init__(self, folder):
        library, self._offset = folder / "wall_clock.so", folder / "wall_clock.offset"
        subprocess.run([need("cc"), "-shared", "-fPIC", "-o", library, SOURCE], check=True)
        self._offset.write_bytes(bytes(8))
        self.environment = {
            **os.environ,
            "LD_PRELOAD": str(library),
            "WALL_CLOCK_OFFSET": str(self._offset),
        }

    def set_ahead(self, offset_s):
        """From now on it is this far ahead of the real time."""
        # In place, since programs have the file mapped.
        with self._offset.open("r+b") as file:
            file.write(struct.pack("q", offset_s))
