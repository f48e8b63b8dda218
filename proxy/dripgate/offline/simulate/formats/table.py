"""The formats that need no option. `records` lists the variables that they are read into.

The common and combined formats are in `lines`, which reads them without a record, for speed.
"""

import json
import re
from typing import Any

from dripgate.offline.simulate.entry import UnreadableLineError
from dripgate.offline.simulate.formats.records import Record, Traits
from dripgate.offline.simulate.formats.spellings import JsonFormat, record_in, with_members_of
from dripgate.offline.simulate.formats.templates import TextFormat
from dripgate.offline.simulate.formats.values import ISO_TIME, LOCAL_TIME, without_hashes

_COMBINED_END = '"$request" $status $_ "$http_referer" "$http_user_agent"'
# Envoy escapes no quote, so a header with `" "` moves the later fields. The last one rejects that.
_ENVOY_END = (
    '$_ $_ $duration_ms $_ "$http_x_forwarded_for" "$http_user_agent" "$http_x_request_id" '
    '"$host" "$no_quotes"'
)
_HAPROXY_START = (
    "$remote_addr:$remote_port [$start_time] $_ $_ $_/$_/$_/$_/$duration_ms $status "
    "$_ $_ $_ $_ $_ $_ $captured_headers"
)
TEXT_FORMATS = {
    "ingress-nginx": TextFormat(
        f"$remote_addr - $remote_user [$time_local] {_COMBINED_END} $_ $request_time [$_] [",
        may_go_on=True,
    ),
    "Traefik": TextFormat(
        f'$client_list - $_ [$start_time] {_COMBINED_END} $_ "$no_quotes" "$no_quotes" '
        "${duration_ms}ms",
        Traits(drops_headers=True),
        unescape=None,
    ),
    "Envoy": TextFormat(f'[$start_time] "$request" $status $_ {_ENVOY_END}', unescape=None),
    "Istio": TextFormat(
        f'[$start_time] "$request" $status $_ $_ $_ "$_" {_ENVOY_END} $_ $_ $_ $remote_addr $_ $_',
        unescape=None,
    ),
    "HAProxy": TextFormat(f'{_HAPROXY_START}"$request"', unescape=without_hashes, may_go_on=True),
    "HAProxy, cut at its 1,024 bytes": TextFormat(
        f'{_HAPROXY_START}"$request_method $request_uri', unescape=without_hashes, may_go_on=True
    ),
    "ALB": TextFormat(
        '$_ $end_time $_ $remote_addr:$remote_port $_ $_ $_ $_ $status $_ $_ $_ "$request" '
        '"$http_user_agent" $_ $_ $_ "$_" "$_" "$_" $_ $start_time ',
        Traits(has_whole_urls=True),
        may_go_on=True,
    ),
}

_DRIPGATE = {
    "start_time": "time",
    "remote_addr": "remote_addr",
    "request_method": "method",
    "host": "host",
    "target": "uri",
    "headers": "headers",
    "status": "status",
    "duration_ms": "duration_ms",
    "delay_ms": "delay_ms",
}
# A line has the first format whose marks it has.
JSON_FORMATS = {
    "dripgate": JsonFormat("time remote_addr uri limit_status", _DRIPGATE),
    "like dripgate": JsonFormat("time remote_addr uri duration_ms", _DRIPGATE),
    "Caddy": JsonFormat(
        "ts request.uri",
        {
            "end_time": "ts",
            "remote_addr": "request.client_ip request.remote_ip request.remote_addr",
            "http_x_forwarded_for": "request.headers.X-Forwarded-For",
            "request_method": "request.method",
            "host": "request.host",
            "http_host": "request.host",
            "https": "request.tls",
            "target": "request.uri",
            "headers": "request.headers",
            "status": "status",
            "request_time": "duration",
        },
        Traits(redacts=True),
        defaults={"https": ""},
    ),
    "Traefik": JsonFormat(
        "RequestPath",
        {
            "start_time": "StartUTC StartLocal",
            "remote_addr": "ClientHost ClientAddr",
            "request_method": "RequestMethod",
            "host": "RequestHost RequestAddr",
            "scheme": "RequestScheme",
            "target": "RequestPath",
            "status": "DownstreamStatus",
            "duration_ns": "Duration",
        },
        Traits(redacts=True),
        header_fields=r"request_([\w-]+)",
    ),
    "Envoy": JsonFormat(
        "start_time response_code",
        {
            "start_time": "start_time",
            "remote_addr": "downstream_remote_address",
            "http_x_forwarded_for": "x_forwarded_for x-forwarded-for",
            "http_user_agent": "user_agent user-agent",
            "request_method": "method",
            "host": "authority :authority",
            "target": "path x-envoy-origin-path",
            "status": "response_code",
            "duration_ms": "duration",
        },
        defaults={"target": ""},
    ),
    "nginx": JsonFormat(
        "",
        {
            "end_time": "msec time @timestamp timestamp time_iso8601 time_local ts",
            "remote_addr": "remote_addr remote_ip client_ip clientip client",
            "http_x_forwarded_for": "http_x_forwarded_for x_forwarded_for xff",
            "http_user_agent": "http_user_agent user_agent agent",
            "http_referer": "http_referer http_referrer referer referrer",
            "request_method": "request_method method",
            "host": "http_host host vhost",
            "scheme": "scheme",
            "request_uri": "request_uri",
            "request": "request",
            "target": "uri url path",
            "args": "args query_string request_query",
            "headers": "headers",
            "status": "status",
            "request_time": "request_time",
        },
        header_fields=r"http_(\w+)|cookie_\w+",
    ),
}
_JSON_FORMATS = tuple(JSON_FORMATS.values())
# Caddy's console encoding has the time, in UTC, and the logger before the other fields.
CADDY_CONSOLE = re.compile(r"([^\t]++)\t[^\t]++\thttp\.log\.access[^\t]*+\t[^\t]++\t(?=\{)")
CADDY_OTHER_LOGGERS = ("http.log.error", "http.handlers", "http.matchers", "admin")

COLOUR = re.compile(r"\x1b\[[\d;]{0,12}m")
# How the lines start that these programs write about themselves, often into the same stream.
MESSAGES = {
    "dripgate": rf"(?:{ISO_TIME} )?(?:INFO|WARNING|ERROR|CRITICAL) ",
    "nginx": r"[\d/]{10} [\d:]{8} \[[a-z]+\] |nginx: |\S+\.sh: ",
    "ingress-nginx": r"[IWEF]\d{4} [\d:.]{15} |-{20}|NGINX Ingress |  [A-Za-z ]{5,14}: ",
    "Apache": r"\[\w{3} \w{3} [^]]+\] \[|AH\d{5}: ",
    "Caddy and Istio": rf"{ISO_TIME}\t[A-Za-z]+\t(?!http\.log\.access)",
    "Traefik": rf'(?:{ISO_TIME} )?(?:TRC|DBG|INF|WRN|ERR|FTL) |time="[^"]+" level=',
    "Traefik, the later lines of a message": (
        r"Version check is |You will not be notified |Stats collection is |Help us improve Traefik "
        r"|More details(?: on)?: https://doc\.traefik\.io/|\s*\Z"
    ),
    "Envoy": r"\[[\d-]{10} [\d:.]+\]\[\d+\]\[",
    "HAProxy": rf"\[[A-Z]+\] |(?:Proxy|Server|backend) \S+ |\S+ \[{LOCAL_TIME}\] \S+/\S+: ",
}
_MESSAGE = re.compile("|".join(MESSAGES.values()), re.ASCII)
MESSAGE_START_LENGTH = 200


def is_message(line: str) -> bool:
    return _MESSAGE.match(COLOUR.sub("", line[:MESSAGE_START_LENGTH])) is not None


def may_extend_combined(line: str) -> bool:
    """Whether a line that starts as a combined one may be ingress-nginx's or Traefik's."""
    return "] [" in line or line.rstrip().endswith("ms")


def text_record(line: str) -> Record | None:
    """Returns None if the line has none of the text formats."""
    for form in TEXT_FORMATS.values():
        if record := form.record_of(line):
            return record
    if found := CADDY_CONSOLE.match(line):
        time = found[1] + "Z" if "/" in found[1][:5] else found[1]
        return _record_of({"ts": time, **_fields_of(line[found.end() :])})
    return None


def json_record(line: str) -> Record | None:
    """Returns None if the line is a program's own message."""
    fields = _fields_of(line)
    if "level" not in fields or not ("msg" in fields or "message" in fields):
        return _record_of(fields)
    record = _record_of(fields)
    # Caddy logs a failed request twice: as an error, and then in its access log.
    is_other_logger = str(fields.get("logger")).startswith(CADDY_OTHER_LOGGERS)
    return record if record.has_request and not is_other_logger else None


def _fields_of(text: str) -> dict[str, Any]:
    """`text` starts with a brace."""
    try:
        fields: dict[str, Any] = json.loads(text)
    except (ValueError, RecursionError):
        raise UnreadableLineError("it is not valid JSON") from None
    return fields


def _record_of(fields: dict[str, Any]) -> Record:
    fields = with_members_of("request.headers", with_members_of("request", fields))
    return record_in(_JSON_FORMATS, fields)
