"""Reads from a body the variables that a route uses, so that the rest need not be kept."""

from collections.abc import Iterable, Sequence

from dripgate.engine.request import Request
from dripgate.engine.selectors import ActiveDenyRule, ActiveUse
from dripgate.engine.variables import BODY_FIELDS, LLM_ESTIMATE
from dripgate.payloads.body import Body
from dripgate.payloads.llm_estimate import estimate


def are_dry_runs(unjudged: Iterable[ActiveDenyRule | ActiveUse]) -> bool:
    """If so, the request goes on whatever its body is."""
    return all(
        each.use.dry_run if isinstance(each, ActiveUse) else each.rule.dry_run for each in unjudged
    )


def read_body_variables(request: Request, variables: Iterable[str], data: bytes) -> None:
    """Sets `request.body`. Raises UnreadableBodyError."""
    headers = request.headers
    body = Body(data, headers.getall("content-type", ()), headers.getall("content-encoding", ()))
    values: dict[str, Sequence[str]] = {}
    for variable in variables:
        if variable == LLM_ESTIMATE.name:
            request.prompt_tokens, output_tokens = estimate(body)
            values[variable] = (str(request.prompt_tokens + output_tokens),)
        else:
            values[variable] = body.values(BODY_FIELDS.member(variable))
    request.body = values
