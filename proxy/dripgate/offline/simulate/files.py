"""Logs as streams of entries. Lines that cannot be read are counted, and the first few kept."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

from dripgate.errors import OperatorError
from dripgate.offline.simulate.lines import Entry, LineParser, UnreadableLineError
from dripgate.offline.simulate.summary import BadLine
from dripgate.offline.simulate.wording import describe_bad_line
from dripgate.printing import printable

# A request line and two headers of nginx's 8k, with every byte escaped, still fit.
MAX_LINE_LENGTH = 128 * 1024
BAD_LINES_SHOWN = 5
EXCERPT_LENGTH = 80
# No text starts with this, and one byte is all that a pipe is sure to have ready.
GZIP_START = b"\x1f"
MAY_BE_SECRET = re.compile(r'(\?)[^\s"]+|("headers").*')


@dataclass
class Log:
    name: str
    stream: io.BufferedReader
    readable: int = 0
    unreadable: int = 0
    bad_lines: list[BadLine] = field(default_factory=list)

    def entries(self, parser: LineParser) -> Iterator[Entry]:
        number = 0
        try:
            read_line = partial(self._text().readline, MAX_LINE_LENGTH)
            for number, line in enumerate(iter(read_line, ""), start=1):
                try:
                    if len(line) == MAX_LINE_LENGTH and line[-1] != "\n":
                        while read_line()[-1:] not in ("\n", ""):
                            pass
                        raise UnreadableLineError(f"it is over {MAX_LINE_LENGTH:,} characters long")
                    entry = parser.parse(line)
                except UnreadableLineError as error:
                    self._note_unreadable(number, line, str(error))
                else:
                    self.readable += 1
                    yield entry
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            fault = "is cut short" if isinstance(error, EOFError) else "is damaged"
            raise OperatorError(
                f"{printable(self.name)}: the gzip data {fault} after line {number:,}. "
                "To replay what is there, pipe it through zcat and name - as the log."
            ) from None
        if not self.readable:
            raise OperatorError(self._why_nothing_was_read())

    def _text(self) -> io.TextIOWrapper:
        is_gzip = self.stream.peek(1).startswith(GZIP_START)
        data = gzip.GzipFile(fileobj=self.stream) if is_gzip else self.stream
        # Keep a reference: once collected, the wrapper would close the caller's stream.
        self._wrapper = io.TextIOWrapper(data, "utf-8-sig", "surrogateescape")
        return self._wrapper

    def _note_unreadable(self, number: int, line: str, reason: str) -> None:
        if line.isspace():
            return
        self.unreadable += 1
        if len(self.bad_lines) < BAD_LINES_SHOWN:
            text = MAY_BE_SECRET.sub(r"\1\2...", line.strip())
            excerpt = text if len(text) <= EXCERPT_LENGTH else text[:EXCERPT_LENGTH] + "..."
            self.bad_lines.append(BadLine(printable(self.name), number, reason, printable(excerpt)))

    def _why_nothing_was_read(self) -> str:
        if not self.unreadable:
            return f"{printable(self.name)}: the log is empty."
        return "\n".join(
            [
                f"{printable(self.name)}: no line is readable. A log must be UTF-8 text, plain or "
                "gzip, in the common, combined or JSON Lines format.",
                *(f"  {describe_bad_line(line)}" for line in self.bad_lines),
            ]
        )
