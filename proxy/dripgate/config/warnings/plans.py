"""Plans that no request gets, or that any client can choose."""

from collections.abc import Iterator

from dripgate.config.problems import closest, did_you_mean, one_of
from dripgate.config.settings import Config
from dripgate.config.warnings.clients import chosen_by_client
from dripgate.config.warnings.zones import fixed_results
from dripgate.engine.plan_moves import warning_on_move
from dripgate.engine.plans import terms_of
from dripgate.engine.policy import PlanTable, Policy, ZoneUse
from dripgate.engine.templates import Variable


def about_plans(config: Config, policy: Policy) -> Iterator[str]:
    for name, zone in policy.zones.items():
        found = [*_about_source(config, policy, zone.plans), *_about_names(config, zone.plans)]
        for use in dict.fromkeys(policy.uses_of(name)):
            found += _about_amounts(use)
        yield from (f"zone {name}: {warning}" for warning in found)


def _about_source(config: Config, policy: Policy, plans: PlanTable) -> Iterator[str]:
    if not plans.source:
        if plans.amounts:
            yield "it has plans and no plan, so only an override gives a key one. Add plan: $NAME."
    elif not plans.amounts:
        yield "plan has no effect without plans."
    elif not plans.source.variables and plans.source.text not in plans.amounts:
        yield f"the text {plans.source.text} names none of its plans. A variable needs a $."
    else:
        for name in chosen_by_client(config, policy, plans.source):
            yield (
                f"its plan comes from ${name}, so each client chooses its own. "
                "Use a verified claim, or a map from the client's key."
            )


def _about_names(config: Config, plans: PlanTable) -> Iterator[str]:
    match plans.source and plans.source.parts:
        case (Variable(name),) if name in config.maps:
            results = fixed_results(config.maps[name])
            for result in sorted((results or set()) - plans.amounts.keys()):
                # A result such as `free` may well stand for the zone's own amounts.
                if (meant := closest(result, plans.amounts)) and meant not in (results or ()):
                    hint = did_you_mean(meant)
                    yield f'the map {name} yields "{result}", which is no plan. {hint}'


def _about_amounts(use: ZoneUse) -> Iterator[str]:
    plans, own_warnings = use.zone.plans.amounts, use.rule.warnings()
    if hidden := [name for name, each in plans.items() if dict(use.amounts).keys() & (each or ())]:
        yield (
            "an entry of limits sets an amount that a plan sets too, and wins over it. "
            f"So on that route a key on {one_of(hidden)} does not get the plan's."
        )
    for name in plans:
        rule = terms_of(use, name).rule
        if on_move := warning_on_move(rule, use.rule):
            yield f"after leaving plan {name}, {on_move}"
        for warning in rule.warnings():
            if warning not in own_warnings:
                yield f"plan {name}: {warning}"
