"""Reads from a body the variables that a route uses, so that the rest need not be kept."""

from collections.abc import Iterable, Mapping, Sequence, Set
from typing import NoReturn

from dripgate.engine.key_shape import shortened
from dripgate.engine.request import BadRequestError, Request
from dripgate.engine.selectors import ActiveDenyRule, ActiveUse
from dripgate.engine.variables import BODY_FIELDS, LLM_ESTIMATE
from dripgate.payloads.body import Body, UnreadableBodyError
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
        try:
            values[variable] = _values_of(variable, body, request)
        except UnreadableBodyError as error:
            values[variable] = _Unreadable(str(error))
    request.body = values


def kept_of(
    body: Mapping[str, Sequence[str]], for_costs: Set[str], for_log: Iterable[str]
) -> dict[str, Sequence[str]]:
    """What a request holds of its body's variables once it has been decided."""
    kept = {name: _for_log(body[name]) for name in for_log if name in body}
    return kept | {name: body[name] for name in body.keys() & for_costs}


def _for_log(values: Sequence[str]) -> Sequence[str]:
    """Two different values are enough to show that it is ambiguous."""
    if isinstance(values, _Unreadable):
        return values
    return [shortened(each) for each in list(dict.fromkeys(values))[:2]]


def _values_of(variable: str, body: Body, request: Request) -> Sequence[str]:
    if variable != LLM_ESTIMATE.name:
        return body.values(BODY_FIELDS.member(variable))
    request.prompt_tokens, output_tokens = estimate(body)
    return (str(request.prompt_tokens + output_tokens),)


class _Unreadable(Sequence[str]):
    """Raises when it is read. So a field refuses a request only for a limit that enforces it."""

    def __init__(self, reason: str) -> None:
        self._reason = reason

    def __len__(self) -> NoReturn:
        raise BadRequestError(self._reason)

    def __getitem__(self, index: object) -> NoReturn:
        raise BadRequestError(self._reason)
