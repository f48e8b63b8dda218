"""The formats that need no option. `records` lists the variables that they are read into.

The common and combined formats are in `lines`, which reads them without a record, for speed.
"""

from dripgate.offline.simulate.formats.records import Traits
from dripgate.offline.simulate.formats.spellings import JsonFormat
from dripgate.offline.simulate.formats.templates import TextFormat
from dripgate.offline.simulate.formats.values import without_hashes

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
