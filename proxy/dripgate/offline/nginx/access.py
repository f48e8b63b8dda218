"""Who gets in: nginx's checks as deny rules.

A check that no rule can say, such as a password, becomes a rule that refuses everybody. Each such
check has a rule of its own, so deleting one leaves the route closed by the others.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cache

from dripgate.offline.nginx.address_lists import AddressLists
from dripgate.offline.nginx.conditions import EVERYBODY, RequestFilter, condition_of
from dripgate.offline.nginx.report import ImportReport
from dripgate.offline.nginx.tree import (
    PASSES,
    CommentedEntry,
    Directive,
    UntranslatableError,
    status_and_text,
)
from dripgate.offline.nginx.variables import VariableTranslator

FORBIDDEN = 403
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
NO_REWRITES = "dripgate rewrites no paths"


@dataclass(frozen=True)
class AccessRule:
    source: Directive
    condition: RequestFilter = EVERYBODY
    status: int = FORBIDDEN
    # Why the route is closed, if this stands in for a check that dripgate cannot make.
    why_closed: str = ""

    @property
    def entry(self) -> CommentedEntry:
        settings, comment = self.condition.settings, self.source.place
        if self.status != FORBIDDEN or not settings:
            settings["status"] = self.status
        if self.why_closed:
            comment = f"CLOSED by {self.source.name} at {comment}: {self.why_closed}."
        return CommentedEntry(settings, [comment])


class AccessTranslator:
    def __init__(
        self, variables: VariableTranslator, report: ImportReport, named: Collection[Directive]
    ) -> None:
        """`named` has the servers in which `$server_name` keeps its value."""
        self._named = named
        self._variables = variables
        self._report = report
        self._lists = AddressLists(variables, report)
        self._branch_rule = cache(self._translate_branch)

    def closing_rule(
        self, check: Directive, why: str, condition: RequestFilter = EVERYBODY
    ) -> AccessRule:
        self._report.note_whole(check, f"{why}, so the routes that it governs are CLOSED with 403.")
        return AccessRule(check, condition, why_closed=why)

    def rules_before_limits(self, block: Directive) -> list[AccessRule]:
        """Returns the rules for a block's `if`, `rewrite` and `break`, up to its `return`."""
        rules: list[AccessRule] = []
        for step in block.own("return", "rewrite", "if", "break"):
            if step.name == "return":
                break
            if step.name == "if":
                rules += filter(None, [self._branch_rule(step)])
            # A server's `rewrite` closes only the paths that it matches, by a route of their own.
            elif step.name == "break" or block.name != "server" or block.own("return"):
                rules.append(self.closing_rule(step, NO_REWRITES))
        # For the other methods, nginx runs none of these.
        for limit in block.own("limit_except")[:1]:
            return list(_for_methods(rules, _methods_of(limit)))
        return rules

    def rules_after_limits(self, block: Directive) -> list[AccessRule]:
        """Returns the rules for a block's lists of addresses and its other checks."""
        rules = self._checks(block)
        for limit in block.own("limit_except")[:1]:
            if (others := self._checks(limit)) != rules:
                return [*_for_methods(rules, _methods_of(limit)), *self._except(limit, others)]
        return rules

    def rules_beside_return(self, block: Directive) -> list[AccessRule]:
        """Returns the rules for the methods that `limit_except` keeps from a block's `return`."""
        for limit in block.own("limit_except")[:1]:
            rules = self._checks(limit)
            if all(rule.condition != EVERYBODY for rule in rules):
                self._report.note(limit, "the other methods now get the location's return too.")
            return self._except(limit, rules)
        return []

    def _except(self, limit: Directive, rules: list[AccessRule]) -> list[AccessRule]:
        self._report.carry(limit)
        methods = _methods_of(limit)
        return [replace(each, condition=each.condition.except_methods(methods)) for each in rules]

    def _checks(self, block: Directive) -> list[AccessRule]:
        addresses = self._lists.in_force(block)
        rules = (
            [AccessRule(addresses.first, addresses.denied)]
            if addresses and addresses.denied
            else []
        )
        is_any_enough = block.value("satisfy", "all") == "any"
        for check in checks_in_force(block):
            if is_off(check):
                self._report.carry(check)
                continue
            checked: RequestFilter | None = EVERYBODY
            if addresses and is_any_enough and check.name.startswith("auth_"):
                checked = addresses.not_allowed
            if checked != EVERYBODY:
                self._report.carry(block.setting("satisfy"))
            if checked:
                rules.append(self.closing_rule(check, "dripgate does not make this check", checked))
        for proxy_pass in block.own("proxy_pass") if block.name == "limit_except" else ():
            rules.append(self.closing_rule(proxy_pass, "a route has one backend for all methods"))
        return rules

    def _translate_branch(self, branch: Directive) -> AccessRule | None:
        steps = branch.own("return", "rewrite", "break")
        if not steps or steps[0].name != "return":
            if steps or branch.own(*PASSES, *_ACCESS_CHECKS):
                return self.closing_rule(branch, "a rule can refuse a request, but not divert it")
            return None
        status, text = status_and_text(steps[0])
        if status == 204:
            forwarded = "the requests that it answers with 204 are now limited and forwarded."
            self._report.note_whole(branch, forwarded)
            return None
        if not 400 <= status <= 599:
            return self.closing_rule(branch, "a rule answers only with an error status")
        try:
            condition = condition_of(branch, self._variables)
        except UntranslatableError as error:
            return self.closing_rule(branch, str(error))
        if condition.reads("server_name", self._variables) and branch.server not in self._named:
            return self.closing_rule(branch, "$server_name has another value here in dripgate")
        self._report.carry(branch, steps[0])
        if text:
            self._report.note(steps[0], "a rule has no text of its own; refusal sets the body.")
        if "$arg_" in branch.args[0].lower() + "".join(branch.args[1:2]) and _has_escapes(branch):
            self._report.note(branch, "dripgate decodes an argument first, so check the pattern.")
        return AccessRule(branch, condition, status)


def _has_escapes(branch: Directive) -> bool:
    return any(sign in word for word in branch.args for sign in "%+")


def _methods_of(limit: Directive) -> list[str]:
    methods = [method.upper() for method in limit.args]
    if not all(method.isascii() and method.isalpha() for method in methods):
        raise limit.error("it takes methods, such as GET")
    return list(dict.fromkeys(methods + ["HEAD"] * ("GET" in methods)))


def _for_methods(rules: list[AccessRule], methods: list[str]) -> Iterator[AccessRule]:
    for rule in rules:
        if condition := rule.condition.only_methods(methods):
            yield replace(rule, condition=condition)


def checks_in_force(block: Directive) -> list[Directive]:
    """Returns the checks that dripgate cannot make, also those that are off.

    An unknown `auth_` directive counts as one, unless it configures a known one.
    """
    names = sorted(name for name in block.names_in_force if name.startswith("auth_"))
    unknown = (name for name in names if not name.startswith((*_ACCESS_CHECKS, "auth_delay")))
    return list(filter(None, map(block.setting, (*_ACCESS_CHECKS, *unknown))))


def is_off(check: Directive) -> bool:
    return check.args[:1] == ["off"]


def denies_some_requests(block: Directive) -> bool:
    return any(
        each.name in (*_ACCESS_CHECKS, "deny", "internal")
        or each.name.startswith("auth_")
        or (each.name == "return" and each.args[0].startswith(("4", "5")))
        for each in block.walk()
    )
