"""What a request costs a zone, in plain words: what is reserved, and what that settles to."""

import re
from collections.abc import Iterator

from dripgate.config.settings import Config
from dripgate.engine.policy import Amount, MapPolicy, ZoneUse, phase_of_amount, reads_llm_usage
from dripgate.engine.variables import Phase
from dripgate.offline.condition_wording import describe_conditions

_MEANINGS = {
    "llm_estimate": "the prompt plus the longest answer that it allows",
    "llm_tokens": "the tokens of the prompt and the answer",
    "llm_input_tokens": "the tokens of the prompt",
    "llm_output_tokens": "the tokens of the answer",
}


def describe_limit(config: Config, use: ZoneUse) -> list[str]:
    """Returns the rule's own sentences, in the unit that this use counts."""
    first, *rest = use.rule.describe()
    if not isinstance(use.cost, int):
        unit = "token" if _meaning(config, use.cost) else "unit"
        first = re.sub(r"\brequest(?=s?\b)", unit, first, count=1)
    return [first, *rest]


def describe_cost(config: Config, use: ZoneUse) -> Iterator[str]:
    maps = {name: each.policy for name, each in config.maps.items()}
    is_known_before = phase_of_amount(use.cost, maps) < Phase.RESPONSE
    if is_known_before:
        yield from _cost_at_admission(config, use)
    if use.reserve is None:
        return
    yield _reservation(config, use, use.reserve)
    if not is_known_before:
        yield from _cost_from_response(config, use.cost, maps)
    elif use.reserve != use.cost:
        yield f"It settles to {_named(use.cost)} when the response starts."
    zone = use.zone
    if zone.count_when:
        conditions = describe_conditions(config, zone.count_when, " and ")
        yield f"It counts only when {conditions}, and otherwise settles to 0."
    if zone.count_unless:
        conditions = describe_conditions(config, zone.count_unless, ", or when ")
        yield f"It settles to 0 when {conditions}."
    if _may_exceed(use.cost, use.reserve):
        yield "Settling can put a key in debt, and it is refused until it has room again."


def _cost_at_admission(config: Config, use: ZoneUse) -> Iterator[str]:
    if isinstance(use.cost, int):
        if use.cost > 1:
            yield f"Each request here counts as {use.cost}."
        if use.reserve is None and use.rule.quota and use.cost > use.rule.quota.size:
            yield "That never fits the zone's own limit, so a key with no plan is always refused."
        return
    if _meaning(config, use.cost):
        yield f"Each request counts as {_explained(config, use.cost)}."
    else:
        yield f"Each request counts as {_named(use.cost)}, or as 1 if that is empty."
        if not use.dry_run:
            yield "A value that is not a positive whole number gets 400."
    if use.reserve in (None, use.cost) and use.rule.quota and not use.dry_run:
        yield f"A cost above {_whole_limit(use)} is refused outright, as it could never fit."


def _reservation(config: Config, use: ZoneUse, reserve: Amount) -> str:
    assert use.rule.quota is not None
    limit = _whole_limit(use)
    if reserve == 0:
        return "A request reserves nothing and needs only 1 to be left, so parallel ones all pass."
    if isinstance(reserve, int) and (reserve == 1 or not use.zone.plans.amounts):
        return f"A request reserves {min(reserve, use.rule.quota.size)} when it is admitted."
    if reserve == use.cost:
        return "A request reserves its cost when it is admitted."
    return f"A request reserves {_explained(config, reserve)}, up to {limit}, when it is admitted."


def _whole_limit(use: ZoneUse) -> str:
    assert use.rule.quota is not None
    return "its plan's whole limit" if use.zone.plans.amounts else str(use.rule.quota.size)


def _cost_from_response(config: Config, cost: Amount, maps: dict[str, MapPolicy]) -> Iterator[str]:
    assert not isinstance(cost, int)
    if reads_llm_usage([cost.name], maps):
        yield f"It settles to {_explained(config, cost)} when the answer ends."
        yield "With no usage reported, a success is estimated from its text, and an error is free."
    else:
        yield f"It settles to {_named(cost)} when the response starts."
        yield "If that is missing or not a number, the reservation stands."


def _may_exceed(cost: Amount, reserve: Amount) -> bool:
    if isinstance(cost, int) and isinstance(reserve, int):
        return cost > reserve
    return cost != reserve


def _named(amount: Amount) -> str:
    return str(amount) if isinstance(amount, int) else f"${amount.name}"


def _meaning(config: Config, amount: Amount) -> str | None:
    is_built_in = not isinstance(amount, int) and amount.name not in config.maps
    return _MEANINGS.get(_named(amount)[1:]) if is_built_in else None


def _explained(config: Config, amount: Amount) -> str:
    meaning = _meaning(config, amount)
    return f"{_named(amount)} ({meaning})" if meaning else _named(amount)
