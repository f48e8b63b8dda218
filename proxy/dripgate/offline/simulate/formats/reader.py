"""From a line's record to its entry."""

import re
from collections.abc import Mapping, Set
from urllib.parse import quote

from dripgate.engine.address import Address, TrustedProxies
from dripgate.engine.ticket import DELAYED, REJECTED, REJECTED_DRY_RUN
from dripgate.offline.simulate.answers import AnswerReader, whole_number
from dripgate.offline.simulate.claims import logged_claims
from dripgate.offline.simulate.entry import (
    BANNED_BY_HAND,
    DENIED_BY,
    DURATION,
    EVERY_HEADER,
    HOST_NAMES,
    NO_PEER,
    NO_QUERY,
    NO_TIME_ZONE,
    OWN_FORMAT,
    Entry,
    UnreadableLineError,
    header_variable,
)
from dripgate.offline.simulate.formats.headers import as_list, headers_of
from dripgate.offline.simulate.formats.records import EMPTY, LogRecord
from dripgate.offline.simulate.formats.values import (
    DATE_AND_TIME,
    LATEST_S,
    address_or_none,
    host_name_or_none,
    parse_number,
    parse_time,
)

DURATIONS = ("duration_ms", "request_time", "duration_ns")
REQUEST_LINE = re.compile(r"(?:([A-Z_-]++) |(?=/))([^ ]++)(?: HTTP/\d(?:\.\d)?)?")
# What dripgate answers before it asks any limit, for reasons that its log does not keep.
EARLY_ERROR_STATUSES = (400, 413, 415, 501, 505)
# The outcomes whose `delay_ms` was real. A zone may delay a request that a dry run would refuse.
DELAYING_OUTCOMES = (DELAYED, REJECTED_DRY_RUN)


class RecordReader:
    def __init__(
        self,
        logged_fields: set[str],
        proxies: TrustedProxies | None,
        wanted_headers: Set[str],
        answers: AnswerReader | None,
        keeps_denials: bool,
        claim_fields: Mapping[str, str] | None,
    ) -> None:
        self._logged_fields = logged_fields
        self._proxies = proxies
        self._answers = answers
        self._claim_fields = claim_fields
        self._keeps_denials = keeps_denials
        self._wanted_headers = {header_variable(name): name for name in wanted_headers}
        # The wanted headers, in lower case, that no record has had a value for.
        self.unseen_headers = set(wanted_headers)
        self._has_fractions = False

    def entry_of(self, record: LogRecord) -> Entry:
        # Kept apart until the line has turned out to be readable.
        facts: set[str] = set()
        time_ms, is_whole_second, duration_ms = self._times(record, facts)
        address = self._client(record, facts)
        method, target = _request(record, facts)
        entry = Entry(time_ms, is_whole_second, address, method, record.text("host"), target)
        entry.service_ms = _service_ms(record, duration_ms)
        entry.scheme = _scheme(record, target)
        if entry.scheme:
            facts.add("scheme")
        if record.values.get("host") is not None or record.traits.has_whole_urls:
            facts.add("host")
        if record.values.get("headers") is not None:
            facts.add(EVERY_HEADER)
        if self._wanted_headers:
            entry.headers = headers_of(record, self._wanted_headers, facts)
            self.unseen_headers -= {name.lower() for name, value in entry.headers if value}
        self._add_outcome(entry, record, facts)
        self._logged_fields |= facts
        return entry

    def _times(self, record: LogRecord, facts: set[str]) -> tuple[int, bool, float]:
        """Returns the arrival, whether that is only known to a second, and the duration."""
        duration_ms = _duration_ms(record)
        has_end = record.values.get("end_time") not in EMPTY
        if record.values.get("start_time") not in EMPTY:
            time_ms, is_whole_second = self._time(record, "start_time", facts)
            if has_end:
                duration_ms = max(0, self._time(record, "end_time", facts)[0] - time_ms)
        elif has_end:
            end_ms, is_whole_second = self._time(record, "end_time", facts)
            # If it ended anywhere in that second, this is its likeliest second of arrival.
            time_ms = max(0, end_ms - int(round(duration_ms or 0, -3 if is_whole_second else 0)))
        else:
            raise UnreadableLineError("it has no time")
        if duration_ms is not None:
            facts.add(DURATION)
        return time_ms, is_whole_second, duration_ms or 0

    def _time(self, record: LogRecord, variable: str, facts: set[str]) -> tuple[int, bool]:
        value = record.values[variable]
        if isinstance(value, str) and DATE_AND_TIME.fullmatch(value):
            time = parse_time(value)
            if not time.has_zone:
                facts.add(NO_TIME_ZONE)
            return time.unix_ms, not time.has_fraction
        if (time_s := parse_number(value)) is None or time_s >= LATEST_S:
            raise record.unreadable(variable, "not a number of Unix seconds, nor a date and time")
        # Some writers drop a fraction of zero, so one line with a fraction decides for the rest.
        self._has_fractions = self._has_fractions or not str(value).isdigit()
        return round(time_s * 1000), not self._has_fractions

    def _client(self, record: LogRecord, facts: set[str]) -> Address:
        forwarded = record.values.get("http_x_forwarded_for")
        hops = [] if forwarded in EMPTY else list(map(str, as_list(forwarded)))
        peer, variable = record.text("remote_addr"), "remote_addr"
        if not peer and hops:
            peer, variable = ",".join(hops), "http_x_forwarded_for"
            facts.add(NO_PEER)
        if "," in peer:
            hops, peer = [peer], peer.rpartition(",")[2]
        if address := address_or_none(peer):
            if self._proxies and hops and self._proxies.has(address):
                return self._proxies.client_behind(address, hops)
            return address
        if variable == "remote_addr" and (address := host_name_or_none(peer)):
            facts.add(HOST_NAMES)
            return address
        if record.values.get(variable) is not None:
            raise record.unreadable(variable, "not an IP address")
        if "http_x_forwarded_for" in record.names:
            raise UnreadableLineError("it has no peer's address, and X-Forwarded-For is empty")
        raise UnreadableLineError("it has no remote_addr")

    def _add_outcome(self, entry: Entry, record: LogRecord, facts: set[str]) -> None:
        """Adds what the backend answered, and what dripgate decided if the log is its own."""
        fields, status = record.fields, record.values.get("status")
        if fields.get("limit_status") is not None:
            facts.add(OWN_FORMAT)
        elif "limit_status" in fields:
            if whole_number(status) in EARLY_ERROR_STATUSES and "deny" not in fields:
                entry.target = ""
            if "ban" in fields:
                facts.add(BANNED_BY_HAND)
        if self._answers is not None:
            has_status = "status" in record.values
            entry.answer = self._answers.of_fields(
                {**fields, "status": status} if has_status else fields
            )
        if self._claim_fields:
            entry.claims = logged_claims(fields, self._claim_fields, facts)
        if self._keeps_denials and isinstance(rule := fields.get("deny"), str):
            entry.headers = [*entry.headers, (DENIED_BY, rule)]


def _duration_ms(record: LogRecord) -> float | None:
    for variable in DURATIONS:
        if variable in record.values:
            return record.duration_ms(variable)
    return None


def _request(record: LogRecord, facts: set[str]) -> tuple[str, str]:
    """Returns the method and the target, which is empty if the request was malformed."""
    values, method = record.values, record.text("request_method")
    request = values.get("request")
    line = REQUEST_LINE.fullmatch(request) if isinstance(request, str) else None
    if line and not method:
        method = line[1]
    if values.get("request_uri") is not None:
        target = record.text("request_uri")
    elif line:
        target = line[2]
    elif values.get("target") is not None:
        target = record.text("target")
    elif "decoded_path" in values:
        target = quote(record.text("decoded_path"), errors="replace")
        if "args" not in values:
            facts.add(NO_QUERY)
    elif isinstance(request, str):
        target = ""
    else:
        raise UnreadableLineError("it has no uri")
    if target and "?" not in target and (args := record.text("args")):
        target += "?" + args
    if method:
        facts.add("request_method")
    return method or "GET", target


def _scheme(record: LogRecord, target: str) -> str:
    if record.traits.has_whole_urls:
        return "https" if target.startswith(("https:", "wss:")) else "http"
    if "https" in record.values and "scheme" not in record.values:
        return "http" if record.values["https"] in EMPTY else "https"
    return record.text("scheme").lower()


def _service_ms(record: LogRecord, duration_ms: float) -> int:
    """A request's duration without its waits. A refused one may have waited for a slot."""
    outcome = record.fields.get("limit_status")
    if outcome in DELAYING_OUTCOMES:
        duration_ms -= record.duration_ms("delay_ms") or 0
    return 0 if outcome == REJECTED else max(0, round(duration_ms))
