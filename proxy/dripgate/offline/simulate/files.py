"""Logs as streams of entries. Lines that cannot be read are counted, and the first few kept."""

import gzip
import io
import zlib
from collections.abc import Iterator, Sequence

from dripgate.errors import OperatorError
from dripgate.offline.simulate.entry import Entry, UnreadableLineError
from dripgate.offline.simulate.formats.excerpts import excerpt_of
from dripgate.offline.simulate.formats.wrappers import MAX_LINE_LENGTH, TOO_LONG, Unwrapper
from dripgate.offline.simulate.lines import LineParser
from dripgate.offline.simulate.summary import BadLine
from dripgate.offline.simulate.wording import counted, describe_bad_line
from dripgate.printing import printable

BAD_LINES_SHOWN = 5
BLOCK_LENGTH = 32 * 1024
# No text starts with this, and one byte is all that a pipe is sure to have ready.
GZIP_START = b"\x1f"


class Log:
    def __init__(self, name: str, stream: io.BufferedReader) -> None:
        self.name = name
        self._stream = stream
        self._unwrapper = Unwrapper()
        # `messages` are the lines that a program wrote about itself.
        self.readable = self.unreadable = self.messages = 0
        self.bad_lines: list[BadLine] = []

    def entries(self, parser: LineParser) -> Iterator[Entry]:
        number = 0
        try:
            for lines in _blocks_of_lines(self._text()):
                for line in lines:
                    number += 1
                    if (entry := self._entry_of(parser, number, line)) is not None:
                        self.readable += 1
                        yield entry
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            fault = "is cut short" if isinstance(error, EOFError) else "is damaged"
            raise OperatorError(
                f"{printable(self.name)}: the gzip data {fault} after line {number:,}. "
                "To replay what is there, pipe it through zcat and name - as the log."
            ) from None
        for start in self._unwrapper.unfinished.values():
            self._note_unreadable(parser, number, start, "the log ends before its last part")
        if self.unreadable and not self.readable:
            raise OperatorError(self._why_nothing_was_read(parser))

    def _entry_of(self, parser: LineParser, number: int, line: str) -> Entry | None:
        try:
            if len(line) > MAX_LINE_LENGTH:
                raise UnreadableLineError(TOO_LONG)
            if (entry := parser.parse_usual(line)) is not None:
                return entry
            line = self._unwrapper.unwrap(line)
            if line.strip() and (entry := parser.parse(line)) is None:
                self.messages += 1
        except UnreadableLineError as error:
            self._note_unreadable(parser, number, line, str(error))
            return None
        return entry

    def _text(self) -> io.TextIOWrapper:
        is_gzip = self._stream.peek(1).startswith(GZIP_START)
        data = gzip.GzipFile(fileobj=self._stream) if is_gzip else self._stream
        # Keep a reference: once collected, the wrapper would close the caller's stream.
        self._wrapper = io.TextIOWrapper(data, "utf-8-sig", "surrogateescape")
        return self._wrapper

    def _note_unreadable(self, parser: LineParser, number: int, line: str, reason: str) -> None:
        self.unreadable += 1
        if len(self.bad_lines) < BAD_LINES_SHOWN:
            excerpt = excerpt_of(line, shape_only=parser.log_format is not None)
            self.bad_lines.append(BadLine(printable(self.name), number, reason, excerpt))

    def _why_nothing_was_read(self, parser: LineParser) -> str:
        formats = (
            "in the format of --log-format. Below, x stands for a letter and 0 for a digit."
            if parser.log_format
            else "in the common, combined or JSON Lines format, or the default one of Caddy, "
            "Traefik, Envoy, HAProxy or AWS's ALB. For any other, give --log-format."
        )
        return "\n".join(
            [
                f"{printable(self.name)}: no line is readable. A log must be UTF-8 text, plain or "
                f"gzip, {formats}",
                *(f"  {describe_bad_line(line)}" for line in self.bad_lines),
            ]
        )


def _blocks_of_lines(text: io.TextIOWrapper) -> Iterator[list[str]]:
    """Yields lines without their ends, which is faster than `readline`. A long one is cut."""
    start = ""
    while block := text.read(BLOCK_LENGTH):
        lines = _split_lines(block)
        lines[0] = (start + lines[0])[: MAX_LINE_LENGTH + 1]
        start = lines.pop()
        yield lines
    if start:
        yield [start]


def _split_lines(text: str) -> list[str]:
    """Like `text.split("\\n")`, which is slower, as it compares one character at a time."""
    lines, start = [], 0
    while (end := text.find("\n", start)) >= 0:
        lines.append(text[start:end])
        start = end + 1
    lines.append(text[start:])
    return lines


def why_no_requests(logs: Sequence[Log]) -> str:
    """For logs that were read to their ends, and had no request and no unreadable line."""
    return "\n".join(
        f"{printable(log.name)}: the log has no requests, only {counted(log.messages, 'message')} "
        "of the program itself. Is its access log turned on?"
        if log.messages
        else f"{printable(log.name)}: the log is empty."
        for log in logs
    )
