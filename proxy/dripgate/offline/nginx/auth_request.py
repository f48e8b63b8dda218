"""The lines that make nginx ask dripgate.

config/gateways/nginx.conf has them with comments, and a test keeps the two the same.
"""

from dripgate.offline.nginx.tree import Directive

ERROR_PAGE = "error_page 403 = @dripgate_refused;\n"

# Each header of an answer, by the name of its variable.
_OF_A_REFUSAL = {
    "retry_after": "Retry-After",
    "cache_control": "Cache-Control",
    "origin": "Access-Control-Allow-Origin",
    "credentials": "Access-Control-Allow-Credentials",
    "exposed": "Access-Control-Expose-Headers",
}
_OF_THE_FIRST_CHECK = {
    "ratelimit": "RateLimit",
    "policy": "RateLimit-Policy",
    "limit": "X-RateLimit-Limit",
    "remaining": "X-RateLimit-Remaining",
    "reset": "X-RateLimit-Reset",
}
# The check has values of its own in these headers.
REPLACED_VARIABLES = {
    f"http_{name}" for name in ("connection", "content_length", "host", "x_real_ip", "x_request_id")
}
_USUAL_STATUSES = {400, 401, 402, 403, 404, 444, 503}
# The check would inherit these from the site.
_DEFAULTS = {
    "proxy_cache": "off",
    "proxy_intercept_errors": "off",
    "proxy_pass_request_headers": "on",
}
_SKIP_REWRITES = """\
# The server's own if, rewrite, return and set must not run again for the check.
if ($uri = /.dripgate) { break; }
"""
_CHECK = """\
location = /.dripgate {
    internal;
    proxy_pass http://dripgate/;
    proxy_http_version 1.1;
    proxy_set_header Connection "";
    proxy_set_header Host $host;
    proxy_set_header X-Original-Method $request_method;
    proxy_set_header X-Original-URL $scheme://$host$request_uri;
    proxy_set_header X-Real-IP $remote_addr;
    proxy_set_header X-Request-Id $request_id;
    proxy_pass_request_body off;
    proxy_set_header Content-Length "";
    client_max_body_size 0;
    proxy_connect_timeout 1s;
    proxy_read_timeout 30s;
"""


def http_lines(address: str) -> str:
    maps = (
        f"map {_upstream_variable(header)} $dripgate_last_{name} {{\n"
        f'    volatile; "" $dripgate_{name}; default {_upstream_variable(header)};\n'
        "}\n"
        for name, header in _OF_THE_FIRST_CHECK.items()
    )
    return f"upstream dripgate {{\n    server {address};\n    keepalive 64;\n}}\n{''.join(maps)}"


def server_lines(server: Directive, statuses: set[int]) -> str:
    """`statuses` are those that the limits refuse with."""
    variables = {
        "status": _upstream_variable("X-Dripgate-Status"),
        **{name: _upstream_variable(header) for name, header in _OF_A_REFUSAL.items()},
        **{name: f"$dripgate_last_{name}" for name in _OF_THE_FIRST_CHECK},
    }
    headers = _OF_A_REFUSAL | _OF_THE_FIRST_CHECK
    parts = [
        _SKIP_REWRITES if server.own("if", "rewrite", "return", "set") else "",
        "auth_request /.dripgate;\n",
        ERROR_PAGE,
        *(f"auth_request_set $dripgate_{name} {value};\n" for name, value in variables.items()),
        *(f"add_header {header} $dripgate_{name} always;\n" for name, header in headers.items()),
        _CHECK,
        *(f"    {name} {value};\n" for name, value in _DEFAULTS.items() if server.setting(name)),
        "}\n",
        "location @dripgate_refused {\n",
        '    if ($dripgate_status = "") { return 403; }\n',
        *(
            f"    if ($dripgate_status = {status}) {{ return {status}; }}\n"
            for status in sorted((_USUAL_STATUSES | statuses) - {429})
        ),
        "    return 429;\n",
        "}\n",
    ]
    return "".join(parts)


def _upstream_variable(header: str) -> str:
    return "$upstream_http_" + header.lower().replace("-", "_")
