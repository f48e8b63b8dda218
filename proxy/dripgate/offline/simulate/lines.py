"""One line of an access log to an entry. The format is detected for each line.

The common and combined formats are read here, and all others through `formats`. A line whose
request is malformed is still a readable line: it records a client that would have got 400.
"""

import re
from collections.abc import Mapping, Sequence, Set
from functools import lru_cache

from dripgate.engine.address import Address, TrustedProxies, parse_address
from dripgate.offline.simulate.answers import AnswerReader
from dripgate.offline.simulate.entry import HOST_NAMES, Entry, UnreadableLineError, header_variable
from dripgate.offline.simulate.formats.detection import (
    json_record,
    may_extend_combined,
    text_record,
)
from dripgate.offline.simulate.formats.messages import is_message
from dripgate.offline.simulate.formats.reader import RecordReader
from dripgate.offline.simulate.formats.templates import QUOTED, TextFormat
from dripgate.offline.simulate.formats.values import (
    address_or_none,
    host_name_or_none,
    parse_time,
    without_backslashes,
)
from dripgate.offline.simulate.formats.wrappers import with_each_prefix, without_prefixes

_TARGET = r'[^ "\\]++(?:\\.[^ "\\]*+)*+'
STAMP = re.compile(r"\d\d/\w{3}/\d{4}:\d\d:\d\d:\d\d [+-]\d{4}", re.ASCII)
COMMON = re.compile(
    rf"\s*+(\S++) (\S++) .*?\[({STAMP.pattern})\] "
    rf'"(?:([A-Z_-]++) ({_TARGET})(?: HTTP/\d(?:\.\d)?)?|{QUOTED})" \d{{3}} [\d-]',
    re.ASCII,
)
# nginx's packages add the third in their `main` format.
TRAILING_HEADERS = ("Referer", "User-Agent", "X-Forwarded-For")
TRAILING_VARIABLES = tuple(map(header_variable, TRAILING_HEADERS))
TRAILER = re.compile(rf'\d* "({QUOTED})" "({QUOTED})"(?: "({QUOTED})")?')
# Most lines of `COMMON`. It is faster, since `re` is quickest at "all but a space".
_match_usual = re.compile(
    r'([^ ]++) - [^ ]++ \[(.{26})\] "([A-Z]++) ([^ ]++) HTTP/[0-9]\.[0-9]" [0-9]{3} [0-9-]'
).match


class LineParser:
    def __init__(
        self,
        proxies: TrustedProxies | None,
        wanted_headers: Set[str],
        answers: AnswerReader | None = None,
        keeps_denials: bool = False,
        claim_fields: Mapping[str, str] | None = None,
        log_format: TextFormat | None = None,
    ) -> None:
        """`proxies` finds the client in X-Forwarded-For. A `log_format` replaces all others."""
        self._proxies = proxies
        self._answers = answers
        self.log_format = log_format
        self._keeps_headers = bool(wanted_headers)
        self._reads_trailer = self._keeps_headers or proxies is not None
        # What any line so far has had, besides a time, an address and a target.
        self.logged_fields: set[str] = answers.logged_fields if answers else set()
        self._records = RecordReader(
            self.logged_fields, proxies, wanted_headers, answers, keeps_denials, claim_fields
        )
        self.unseen_headers = self._records.unseen_headers
        # The latest time of a common line, which the next one mostly has too.
        self._stamp, self._time_ms = "", 0

    def parse_usual(self, line: str) -> Entry | None:
        """Reads a plain common or combined line, as `parse` would, and declines any other.

        Such a line has no wrapper, no escape in its target and no other format.
        """
        if self.log_format is not None or not (found := _match_usual(line)):
            return None
        client, stamp, method, target = found.groups()
        if '"' in target or "\\" in target or (address := address_or_none(client)) is None:
            return None
        if line[-1] != '"' and may_extend_combined(line):
            return None
        if stamp != self._stamp and not STAMP.fullmatch(stamp):
            return None
        return self._common_entry(found, address, stamp, method, target)

    def parse(self, line: str) -> Entry | None:
        """Returns None for a program's own message."""
        if self.log_format is not None:
            return self._parse_given_format(line, self.log_format)
        line = without_prefixes(line)
        if line.lstrip().startswith("{"):
            record = json_record(line)
            return self._records.entry_of(record) if record else None
        if record := text_record(line):
            return self._records.entry_of(record)
        if is_message(line) or not line.strip():
            return None
        if found := COMMON.match(line):
            return self._parse_common(found)
        raise UnreadableLineError("it is not in a known format")

    def _parse_given_format(self, line: str, log_format: TextFormat) -> Entry | None:
        # The format itself may start like a prefix, as with a time.
        texts = with_each_prefix(line)
        for text in texts:
            if record := log_format.record_of(text):
                return self._records.entry_of(record)
        if is_message(texts[0]) or not texts[0].strip():
            return None
        raise UnreadableLineError("it does not match --log-format")

    def _parse_common(self, found: re.Match[str]) -> Entry:
        client, second_word, stamp, method, target = found.groups("")
        authority = ""
        if second_word != "-" and address_or_none(second_word):
            # Apache's `vhost_combined`, unless X-Forwarded-For stands beside the peer.
            if _is_address_without_port(client):
                raise UnreadableLineError("it starts with two addresses; keep only the client's")
            authority, client = client, second_word
        if not (address := address_or_none(client)):
            authority, address = _named_client(found.string[: found.start(3) - 1].split())
            self.logged_fields.add(HOST_NAMES)
        entry = self._common_entry(found, address, stamp, method, without_backslashes(target))
        if authority:
            entry.authority = authority
            self.logged_fields.add("host")
        return entry

    def _common_entry(
        self, found: re.Match[str], address: Address, stamp: str, method: str, target: str
    ) -> Entry:
        if stamp != self._stamp:
            self._time_ms, self._stamp = parse_time(stamp).unix_ms, stamp
        entry = Entry(self._time_ms, True, address, method, "", target)
        self.logged_fields.add("request_method")
        if self._reads_trailer and (trailer := TRAILER.match(found.string, found.end())):
            self._add_headers(entry, trailer.groups())
        if self._answers is not None:
            # The match ends with the status, a space and one character of the size.
            entry.answer = self._answers.of_status(int(found[0][-5:-2]))
        return entry

    def _add_headers(self, entry: Entry, values: Sequence[str | None]) -> None:
        if self._proxies and values[2] and self._proxies.has(entry.address):
            entry.address = self._proxies.client_behind(entry.address, [values[2]])
        if self._keeps_headers:
            entry.headers = headers = []
            for place, value in enumerate(values):
                if value is not None:
                    self.logged_fields.add(TRAILING_VARIABLES[place])
                    if value != "-":
                        headers.append((TRAILING_HEADERS[place], without_backslashes(value)))


def _named_client(words: list[str]) -> tuple[str, Address]:
    """Returns the virtual host, if any, and the client, from the words before a line's time.

    Any word could be a name. So the words must be just those of the format: a client, its
    identity and its user, none of them an address.
    """
    authority = words.pop(0) if len(words) == 4 and ":" in words[0] else ""
    is_usual = len(words) == 3 and not any(map(address_or_none, words))
    if is_usual and (client := host_name_or_none(words[0])):
        return authority, client
    raise UnreadableLineError("it does not start with its client's IP address or host name")


@lru_cache(maxsize=1024)
def _is_address_without_port(word: str) -> bool:
    """Returns whether this is a bare address. A virtual host's address comes with a port."""
    has_port = word.count(":") == 1 or "]:" in word
    return not has_port and parse_address(word.removesuffix(",")) is not None
