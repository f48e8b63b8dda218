"""What a line of a log says of the backend's answer, for the zones whose cost depends on it."""

from collections.abc import Mapping, Set
from typing import Any, NamedTuple

from multidict import CIMultiDict

from dripgate.engine.policy import Policy, variables_behind
from dripgate.engine.request import Response
from dripgate.engine.ticket import REJECTED
from dripgate.engine.variables import LLM_ESTIMATE, LLM_USAGE, Phase, built_in
from dripgate.limits.rule import MAX_COST
from dripgate.payloads.llm_usage import Usage

RESPONSE_HEADER = "upstream_http_"
# nginx's status for a client that left before any response.
CLIENT_LEFT = 499
# In a log that does not name a limiter's refusals, these statuses are taken for them.
REFUSAL_STATUSES = frozenset([429, 444])
# So is nginx's default, but only if the configuration refuses with it too: backends also send it.
NGINX_REFUSAL_STATUS = 503
NO_USAGE = Usage(0, 0, 0)


class Answer(NamedTuple):
    # None if the backend did not answer, or the line does not say how.
    response: Response | None
    # By zone, as in dripgate's own log.
    costs: Mapping[str, int]
    llm_estimate: int | None = None
    # The zone that refused the request when the log was written.
    refused_by: str | None = None


def costs_field(zone: str) -> str:
    """What `logged_fields` holds once a line has had this zone's cost."""
    return f"costs.{zone}"


class AnswerReader:
    """A variable that is not in a request's head is read from the JSON field of its name."""

    def __init__(self, policy: Policy) -> None:
        uses = [use for route in policy.routes for use in route.uses if not use.has_fixed_cost]
        names = variables_behind({name for use in uses for name in use.cost_variables}, policy.maps)
        self._variables = {name for name in names if built_in(name).phase != Phase.HEAD}
        self._headers = [name for name in self._variables if name.startswith(RESPONSE_HEADER)]
        self._zones = {use.name for use in uses}
        # What any line so far has had. The parser of lines adds to it too.
        self.logged_fields: set[str] = set()
        statuses = {use.status for route in policy.routes for use in route.uses}
        self._refusal_statuses = REFUSAL_STATUSES | (statuses & {NGINX_REFUSAL_STATUS})

    @property
    def is_needed(self) -> bool:
        return bool(self._zones)

    def of_status(self, status: int) -> Answer:
        self.logged_fields.add("status")
        is_answered = status != CLIENT_LEFT and status not in self._refusal_statuses
        return Answer(Response(status, CIMultiDict()) if is_answered else None, {})

    def of_fields(self, fields: dict[str, Any]) -> Answer:
        self.logged_fields.update(name for name in self._variables if name in fields)
        costs = _costs(fields.get("costs"), self._zones)
        self.logged_fields.update(map(costs_field, costs))
        estimate = whole_number(fields.get(LLM_ESTIMATE.name))
        refused_by = str(fields.get("zone")) if fields.get("limit_status") == REJECTED else None
        return Answer(self._response(fields), costs, estimate, refused_by)

    def _response(self, fields: dict[str, Any]) -> Response | None:
        status = whole_number(fields.get("status")) or 0
        if "limit_status" in fields:
            was_refused = fields["limit_status"] in (None, REJECTED)
        else:
            was_refused = status in self._refusal_statuses
        if was_refused or status == CLIENT_LEFT or ("status" in self._variables and not status):
            return None
        headers = CIMultiDict(
            (name.removeprefix(RESPONSE_HEADER).replace("_", "-"), str(value))
            for name in self._headers
            if (value := fields.get(name)) not in (None, "", "-")
        )
        return Response(status, headers, _usage(fields, status))


def _usage(fields: dict[str, Any], status: int) -> Usage | None:
    total, inputs, outputs = (whole_number(fields.get(each.name)) for each in LLM_USAGE)
    if total is None and inputs is None and outputs is None:
        # As in the proxy, an error costs nothing. A success would be estimated from its text.
        return NO_USAGE if status >= 400 else None
    inputs, outputs = inputs or 0, outputs or 0
    return Usage(inputs, outputs, inputs + outputs if total is None else total)


def _costs(logged: object, zones: Set[str]) -> dict[str, int]:
    if not isinstance(logged, dict):
        return {}
    return {zone: cost for zone in zones if (cost := whole_number(logged.get(zone))) is not None}


def whole_number(value: object) -> int | None:
    """Reads a whole number, also from text. Anything else, such as nginx's `-`, is None."""
    text = str(value).removesuffix(".0")
    is_count = text.isascii() and text.isdigit() and len(text) < len(str(MAX_COST))
    return int(text) if is_count else None
