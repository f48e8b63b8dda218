"""What Docker, Kubernetes and syslog put around the lines that a program writes."""

import json
import re

from dripgate.offline.simulate.entry import UnreadableLineError

# A request line and two headers of nginx's 8k, with every byte escaped, still fit.
MAX_LINE_LENGTH = 128 * 1024
TOO_LONG = f"it is over {MAX_LINE_LENGTH:,} characters long"
# Docker splits a longer line into parts of this size.
DOCKER_PART_BYTES = 16 * 1024
STREAMS = ("stdout", "stderr")

_TIME = r"\d{4}-\d\d-\d\dT[\d:.]++(?:Z|[+-][\d:]++)"
_SYSLOG_TIME = r"\w{3} [ \d]\d [\d:]{8}(?:\.\d++)?"
_SYSLOG_TAG = r"(?:[\w-]++|[\w./-]++\[\d++\])"
_COLOUR = r"(?:\x1b\[[\d;]*+m)?"
# A container runtime's file. `P` marks a part, and `F` the end of a line.
CRI = re.compile(rf"{_TIME} (stdout|stderr) ([PF])\S*+ ?", re.ASCII)
PREFIXES = {
    "kubectl logs --prefix": r"\[pod/[^\s\]]++\] ",
    "docker compose logs": rf"{_COLOUR}[\w.-]++ ++\| ?{_COLOUR} ?",
    "syslog, RFC 5424": r"<\d++>1 (?:\S++ ){5}(?:-|\[[^\]]*+\]) ",
    # It is all of the header in HAProxy's `format short`.
    "syslog's priority": r"<\d++>",
    "syslog": rf"(?:{_SYSLOG_TIME}|{_TIME}) (?:\S++ )??{_SYSLOG_TAG}: ",
    "logs --timestamps": rf"{_TIME} ",
}
_PREFIX = re.compile("".join(f"({each})?+" for each in PREFIXES.values()), re.ASCII)


def without_prefixes(line: str) -> str:
    return line if line.startswith("{") else _PREFIX.sub("", line, count=1)


def with_each_prefix(line: str) -> list[str]:
    """Returns the line without prefixes, and then with each put back, from the innermost."""
    found = _PREFIX.match(line)
    assert found is not None
    starts = [found.start(group) for group in range(len(PREFIXES), 0, -1) if found[group]]
    return [line[start:] for start in (found.end(), *starts)]


class Unwrapper:
    """Takes the lines of one file out of Docker's and CRI's records, and joins their parts."""

    def __init__(self) -> None:
        # By stream, the start of a line. It stops growing once it is too long.
        self.unfinished: dict[str, str] = {}

    def unwrap(self, line: str) -> str:
        """Returns a line that is not wrapped as it is, and nothing for a part of one."""
        if found := CRI.match(line):
            return self._join(found[1], line[found.end() :], is_part=found[2] == "P")
        if '"log"' in line and '"stream"' in line and (record := _docker_record(line)):
            stream, text = record
            # Log shippers drop the newline of a whole line too.
            size_bytes = 0 if text.endswith("\n") else len(text.encode(errors="replace"))
            return self._join(stream, text, is_part=size_bytes >= DOCKER_PART_BYTES)
        return line

    def _join(self, stream: str, text: str, is_part: bool) -> str:
        start = self.unfinished.pop(stream, "")
        text = start if len(start) > MAX_LINE_LENGTH else start + text
        if is_part:
            self.unfinished[stream] = text
            return ""
        if len(text) > MAX_LINE_LENGTH:
            raise UnreadableLineError(TOO_LONG)
        return text


def _docker_record(line: str) -> tuple[str, str] | None:
    try:
        fields = json.loads(line)
    except (ValueError, RecursionError):
        return None
    match fields:
        case {"stream": stream, "log": str(text)} if stream in STREAMS:
            return stream, text
    return None
