"""The last pass, which reports each directive that is not carried over, reported or harmless."""

import re
from collections.abc import Iterable

from crossplane.analyzer import DIRECTIVES  # type: ignore[import-untyped]

from dripgate.offline.nginx.report import ImportReport
from dripgate.offline.nginx.tree import BLOCKS, LIMITS, Directive

# These tune nginx itself, and have no bearing on who is answered, by whom or when.
HARMLESS = re.compile(
    r"""user | pid | daemon | master_process | env | load_module | pcre_jit | events | worker_\w+
    | error_log | log_format | log_not_found | limit_(req|conn)_log_level
    | sendfile | tcp_nodelay | tcp_nopush | open_file_cache\w* | \w+_hash_(bucket|max)_size
    | \w+_temp_path | (proxy|client_body|client_header)_(\w+_)?(buffers?_size|buffers)
    | types | default_type | server_tokens | proxy_http_version | ssl_session_\w+ | zone""",
    re.VERBOSE,
)
# With these values, a directive asks for what dripgate does anyway.
HARMLESS_VALUES = {
    "off": re.compile(
        r"access_log|gzip|mirror|proxy_(buffering|cache|redirect|request_buffering)|autoindex"
    ),
    "on": re.compile(r"merge_slashes|ignore_invalid_headers|proxy_pass_request_(body|headers)"),
}

_NO_EFFECT = "it has no effect on the imported routes, so it is left out."
# By the directive's name. The first match holds.
_REASONS = {
    "stream|mail|rtmp": "dripgate speaks only HTTP, so this block is left out.",
    "server": "it is left out, with all that it holds.",
    "location": "no request that dripgate takes leads here, so it is left out.",
    "upstream": "no imported proxy_pass uses it, so it is left out.",
    "map|geo": "no imported limit, rule or header reads it, so it is left out.",
    "if": "no imported route is refused by it, so it is left out, with all that it holds.",
    "set": "dripgate sets no variables, so it is left out.",
    "error_page": "it is not followed. refusal sets the body of refusals.",
    "index": "it is not followed, so a folder lacks the limits and checks of its index file.",
    "root|alias|try_files|autoindex.*|charset|etag": "dripgate serves no files.",
    "grpc_.*": "dripgate speaks HTTP/1.1, so it cannot carry gRPC.",
    "(fastcgi|uwsgi|scgi|memcached)_.*": "dripgate speaks only HTTP to backends.",
    "add_header|add_trailer|expires": "dripgate has no setting that adds a response header.",
    "proxy_hide_header": "the client now gets this header.",
    "proxy_redirect|proxy_cookie_.*|sub_filter.*": "dripgate does not rewrite responses.",
    "(gzip|gunzip|brotli).*": "dripgate does not compress responses.",
    "access_log": "dripgate keeps no access log until you set access_log.",
    "proxy_(cache.*|no_cache)": "dripgate has no cache, so the backend gets every request.",
    "proxy_(request_)?buffering": "bodies stream unless you set the upstream's buffer.",
    "proxy_next_upstream.*": "dripgate has its own rule for trying another server.",
    "proxy_limit_rate": "it is left out. A bandwidth zone paces responses.",
    "proxy_(method|set_body|pass_request_.*)": "the backend now gets what the client sent.",
    "proxy_ssl_certificate.*": "dripgate shows backends no certificate.",
    "ip_hash|hash|random|sticky|least_time": "servers now take turns, and no client sticks to one.",
    "queue": "it is left out; see the upstream's max_in_flight and queue.",
    "merge_slashes": "dripgate always merges slashes before it matches a path.",
    "mirror": "dripgate sends no copies of requests.",
    "http2.*|http3.*": "dripgate speaks only HTTP/1.",
    "ssl_certificate(_key)?": "no imported listener uses it, so it is left out.",
    "ssl_.*": "a listener has TLS 1.2 and 1.3, with no other settings than its certificate.",
    "set_real_ip_from|real_ip_.*": (
        "dripgate finds the client's address in one way for all routes, so this is left out."
    ),
    "large_client_header_buffers|underscores_in_headers|keepalive_timeout|client_header_timeout": (
        "dripgate has one such setting for clients on all routes, so this is left out."
    ),
    "limit_req|limit_conn": "no imported route has this limit, so it is NOT carried over.",
    "limit_(req_.*|conn_.*|rate.*|except)|allow|deny|satisfy|auth_.*|return|rewrite|break|listen"
    "|client_max_body_size|proxy_(pass|set_header|(connect|read|send)_timeout|ignore_client_abort)"
    "|send_timeout|client_body_timeout": _NO_EFFECT,
}


def report_leftovers(directives: Iterable[Directive], report: ImportReport) -> None:
    for directive in directives:
        is_known = directive in report.carried or directive in report.noted
        if not is_known and not is_harmless(directive):
            report.note_whole(directive, _reason(directive))
        if directive.name not in BLOCKS:
            continue
        if directive in report.noted_whole and directive not in report.carried:
            report_lost_limits(directive, report)
        else:
            report_leftovers(directive.children, report)


def report_lost_limits(block: Directive, report: ImportReport) -> None:
    """Names each limit in a block that is not carried over, even if the block is reported."""
    for each in block.walk():
        if each.name in LIMITS and each not in report.carried and each not in report.noted:
            report.note(each, _reason(each))


def is_harmless(directive: Directive) -> bool:
    with_this_value = HARMLESS_VALUES.get(" ".join(directive.args).lower())
    return any(names.fullmatch(directive.name) for names in (HARMLESS, with_this_value) if names)


def _reason(directive: Directive) -> str:
    if directive.name == "set" and directive.args[0] in ("$args", "$query_string"):
        return "the backend now gets the client's query."
    if directive.name == "server" and directive.parent and directive.parent.name == "upstream":
        return _NO_EFFECT
    for names, reason in _REASONS.items():
        if re.fullmatch(names, directive.name):
            return reason
    if directive.name in DIRECTIVES:
        return "dripgate has nothing like it, so it is left out."
    return "this directive is unknown, so it is left out."
