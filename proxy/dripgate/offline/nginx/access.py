"""Access control. dripgate checks no password, and the import writes no deny rules.

So wherever nginx denies or redirects some requests, the route is closed to all.
"""

from dripgate.offline.nginx.tree import PASSES, Directive, ImportReport

# Each is in force unless its value is `off`.
_ACCESS_CHECKS = (
    "auth_basic",
    "auth_request",
    "auth_jwt",
    "auth_pam",
    "auth_ldap",
    "auth_digest",
    "auth_gss",
    "auth_oidc",
    "secure_link_secret",
    "ssl_verify_client",
    "modsecurity",
    "js_access",
    "internal_redirect",
    *(
        f"{phase}_by_lua{form}"
        for phase in ("access", "rewrite", "server_rewrite")
        for form in ("", "_block", "_file")
    ),
)
_WHY = {
    "if": "its condition is not translated",
    "rewrite": "dripgate rewrites no paths",
    "break": "dripgate rewrites no paths",
    "deny": "lists of addresses are not translated",
    "limit_except": "lists of methods are not translated",
    "server_name": "dripgate cannot tell which hosts are its own",
    "location": "dripgate cannot tell which paths are its own",
}


def why_closed(unsupported: Directive) -> str:
    return _WHY.get(unsupported.name, "dripgate does not make this check")


def first_rewrite_step(block: Directive, report: ImportReport) -> Directive | None:
    """Returns the first `return`, or whatever may divert a request before it.

    nginx runs these before all limits.
    """
    for step in block.own("return", "rewrite", "if", "break"):
        if step.name == "rewrite" and block.name == "server" and not block.own("return"):
            # Only the paths that it matches are closed, by a route of their own.
            continue
        if step.name != "if":
            return step
        if any(each.args[0] != "204" for each in step.own("return")):
            return step
        if step.own("rewrite", "break", *PASSES, *_ACCESS_CHECKS):
            return step
        if step.own("return"):
            report.note(
                step, "the requests that it answers with 204 are now limited and forwarded."
            )
    return None


def is_denied_to_all(block: Directive) -> bool:
    for rule in block.inherited("allow", "deny"):
        if rule.name == "allow" or rule.args[0] == "all":
            return rule.name == "deny"
    return False


def first_access_check(block: Directive) -> Directive | None:
    """Returns the first directive that allows some requests and denies others."""
    for name in (*_ACCESS_CHECKS, *_unknown_access_checks(block)):
        if (check := block.setting(name)) and check.args[:1] != ["off"]:
            return check
    if limited := block.own("limit_except"):
        return limited[0]
    if is_denied_to_all(block):
        return None
    for rule in block.inherited("allow", "deny"):
        if rule.name == "deny":
            return rule
        if rule.args[0] == "all":
            break
    return None


def _unknown_access_checks(block: Directive) -> list[str]:
    """Returns the unknown `auth_` directives, except those that configure a known one."""
    names = sorted(name for name in block.names_in_force if name.startswith("auth_"))
    return [name for name in names if not name.startswith((*_ACCESS_CHECKS, "auth_delay"))]


def is_access_check(name: str) -> bool:
    return name in _ACCESS_CHECKS or name.startswith("auth_")


def denies_some_requests(block: Directive) -> bool:
    return any(
        is_access_check(each.name)
        or each.name in ("deny", "internal")
        or (each.name == "return" and each.args[0].startswith(("4", "5")))
        for each in block.walk()
    )
