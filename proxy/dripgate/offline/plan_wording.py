"""A zone's plans, in plain words."""

from collections.abc import Iterator
from dataclasses import replace

from dripgate.config.settings import Config
from dripgate.engine.plans import terms_of
from dripgate.engine.policy import ZoneUse
from dripgate.offline.cost_wording import describe_limit


def describe_plans(config: Config, use: ZoneUse) -> Iterator[str]:
    """Says of each plan only what differs from the zone's own amounts."""
    plans = use.zone.plans
    if not plans.amounts:
        return
    if plans.source:
        yield f"That holds unless {plans.source.text} names one of these plans:"
    else:
        yield "An override can put a key on one of these plans:"
    own = describe_limit(config, use)
    for name in plans.amounts:
        terms = terms_of(use, name)
        if plans.amounts[name] is None:
            sentences = ["Unlimited, and counted." if terms.is_counted else "Unlimited."]
        elif use.has_fixed_cost and use.least_needed > terms.most_cost:
            sentences = [f"Always refused here, as its whole limit is {terms.most_cost}."]
        else:
            described = describe_limit(config, replace(use, rule=terms.rule))
            sentences = [each for each in described if each not in own] or ["The same."]
        yield f"  {name}: {' '.join(sentences)}"
