"""The error log, on standard error."""

import logging
import os
import sys
import time
import traceback

from dripgate.telemetry.line_writer import LineWriter

log = logging.getLogger("dripgate")

INTERNAL_ERROR = "internal error"


class ErrorLog(logging.Handler):
    """Sends `logging` to standard error, through a `LineWriter`."""

    def __init__(self) -> None:
        super().__init__()
        self._writer = LineWriter(os.dup(sys.stderr.fileno()))
        formatter = logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%SZ")
        formatter.converter = time.gmtime
        self.setFormatter(formatter)

    @classmethod
    def install(cls) -> None:
        logging.basicConfig(handlers=[cls()], force=True)
        log.setLevel(logging.INFO)

    def emit(self, record: logging.LogRecord) -> None:
        self._writer.write(f"{self.format(record)}\n".encode("utf-8", "backslashreplace"))

    def close(self) -> None:
        self._writer.close()
        super().close()


class ErrorSummary:
    """Counts events that any request can cause, to be logged as one line a topic a second."""

    def __init__(self) -> None:
        self._topics: dict[str, tuple[int, str]] = {}

    def note(self, topic: str, latest: str, count: int = 1) -> None:
        """`topic` must not depend on the request, or the summary would have no bound."""
        known = self._topics.get(topic)
        self._topics[topic] = (known[0] + count if known else count), latest

    def note_exception(self, error: BaseException) -> None:
        # Where, and of what type, but not the message, which may quote the request.
        frames = "".join(traceback.format_tb(error.__traceback__)).rstrip()
        self.note(INTERNAL_ERROR, f"{type(error).__name__}\n{frames}")

    def take(self) -> "ErrorSummary":
        taken = ErrorSummary()
        taken._topics, self._topics = self._topics, {}
        return taken

    def add(self, other: "ErrorSummary") -> None:
        for topic, (count, latest) in other._topics.items():
            self.note(topic, latest, count)

    def flush(self) -> None:
        for topic, (count, latest) in self.take()._topics.items():
            requests = f"{count} request{'' if count == 1 else 's'}"
            if topic == INTERNAL_ERROR:
                log.warning("%s (%s): %s", topic, requests, latest)
            else:
                log.warning("%s %s (latest: %s)", topic, requests, latest)
