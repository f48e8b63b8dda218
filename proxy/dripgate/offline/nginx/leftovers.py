"""Directives that affect limits or routes, and that no other module translates."""

from crossplane.analyzer import DIRECTIVES  # type: ignore[import-untyped]

from dripgate.offline.nginx import access
from dripgate.offline.nginx.tree import Directive, ImportReport

# With each, the value that makes it do nothing.
_LEFT_OUT = {
    "error_page": ("", "it is not followed. refusal sets the body of refusals."),
    "grpc_pass": ("", "dripgate speaks HTTP/1.1, so it cannot carry gRPC."),
    "merge_slashes": ("on", "dripgate always merges slashes before it matches a path."),
    "mirror": ("off", "dripgate sends no copies of requests."),
    "proxy_cache": ("off", "dripgate has no cache, so the backend gets every request."),
    "proxy_hide_header": ("", "the client now gets this header."),
    "proxy_limit_rate": ("0", "it is left out. A bandwidth zone paces responses."),
    "proxy_method": ("", "the backend now gets the client's method."),
    "proxy_next_upstream": ("", "dripgate has its own rule for trying another server."),
    "proxy_pass_request_body": ("on", "the backend now gets the body."),
    "proxy_pass_request_headers": ("on", "the backend now gets the client's headers."),
    "proxy_set_body": ("", "the backend now gets the client's body."),
    "proxy_ssl_certificate": ("", "dripgate shows backends no certificate."),
    "queue": ("", "dripgate keeps no queue for an upstream."),
    "underscores_in_headers": ("off", "dripgate drops headers with _ in their names."),
}
# Newer than crossplane's table.
_ALSO_KNOWN = ("http2", "http3", "keepalive_time")


def report_leftovers(
    http: Directive, servers: list[Directive], limits_in_use: set[Directive], report: ImportReport
) -> None:
    shared = [each for each in http.children if each.name != "server"]
    nested = [each for block in (*http.own("upstream"), *servers) for each in block.walk()]
    protected = " ".join(each.args[-1] for each in nested if _is_protected_location(each))
    for directive in (*shared, *nested):
        name, parent = directive.name, directive.parent or http
        if name in _LEFT_OUT:
            harmless, text = _LEFT_OUT[name]
            if directive.args[:1] != [harmless]:
                report.note(directive, text)
        elif _sets_a_conditional_rate(directive, parent):
            report.note(directive, "a rate that is set on the way is left out, and paces nothing.")
        elif name == "set" and directive.args[0] in ("$args", "$query_string"):
            report.note(directive, "the backend now gets the client's query.")
        elif name == "index" and any(
            each.rpartition(".")[2] in protected for each in directive.args
        ):
            lost = "the limits and checks of its index file's location"
            report.note(directive, f"it is not followed, so a request for a folder lacks {lost}.")
        elif name in ("limit_req", "limit_conn") and _is_internal_location(parent):
            if directive not in limits_in_use:
                report.note(directive, "it is left out, as only internal redirects lead here.")
        elif (
            name not in DIRECTIVES and name not in _ALSO_KNOWN and not access.is_access_check(name)
        ):
            report.note(directive, "this directive is unknown, so it is left out.")


def _is_protected_location(block: Directive) -> bool:
    if block.name != "location":
        return False
    return bool(block.own("limit_req", "limit_conn")) or access.denies_some_requests(block)


def _sets_a_conditional_rate(directive: Directive, parent: Directive) -> bool:
    if directive.name == "set":
        return directive.args[0] == "$limit_rate"
    return directive.name == "limit_rate" and parent.name == "if"


def _is_internal_location(block: Directive) -> bool:
    return block.name == "location" and bool(block.own("internal") or block.args[0][:1] == "@")
