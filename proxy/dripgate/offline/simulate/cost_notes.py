"""What a reader must know to trust the figures and the advice of a zone whose cost varies."""

from collections.abc import Iterator, Set

from dripgate.engine.policy import Policy
from dripgate.engine.variables import LLM_ESTIMATE
from dripgate.offline.simulate.costs import Costs
from dripgate.offline.simulate.entry import DURATION
from dripgate.offline.simulate.wording import counted


def on_figures(policy: Policy, name: str, costs: Costs, logged_fields: Set[str]) -> Iterator[str]:
    if name in costs.as_logged:
        yield (
            f"Zone {name} is settled from the log's costs, so a change to its cost, count_when or "
            "count_unless since the log was written does not show."
        )
    if _guesses_estimates(name, costs, logged_fields):
        yield (
            f"Zone {name} reserves $llm_estimate, which the log lacks, so its figures are rough. "
            "Each request reserved what it went on to use. The proxy reserves its estimate, "
            "so it may refuse more requests or fewer."
        )
    if count := costs.admitted_unanswered[name]:
        yield (
            f"Zone {name}: the log does not show the backend's answer to "
            f"{counted(count, 'admitted request')}, as when a limiter refused it then or its "
            "client left. Each counted as what it reserved."
        )
    if count := costs.too_high[name]:
        yield (
            f"Zone {name}: {counted(count, 'request')} cost more than its whole limit, and could "
            "never pass. Its figures leave those out."
        )
    settles = any(use.reserve is not None for use in policy.uses_of(name))
    if settles and DURATION not in logged_fields:
        yield (
            f"Zone {name}: the log does not say how long requests took, so each was settled at "
            "once. In the proxy, parallel requests hold their reservations together."
        )


def why_no_advice(name: str, costs: Costs, logged_fields: Set[str]) -> str | None:
    """The advice tries other sizes with the same amounts, so it must know them all."""
    if _guesses_estimates(name, costs, logged_fields):
        return "the size that it needs depends on $llm_estimate; add llm_estimate to a JSON log"
    if count := costs.too_high[name] + costs.capped[name]:
        return (
            f"its whole limit is too small to show the needs of {counted(count, 'request')}; "
            "raise it and run again"
        )
    return None


def on_advice(name: str, costs: Costs) -> Iterator[str]:
    if count := costs.unanswered[name]:
        yield (
            f"The log has no answer to {counted(count, 'request')}. "
            "The advice counts each as what it reserves."
        )


def _guesses_estimates(name: str, costs: Costs, logged_fields: Set[str]) -> bool:
    return name in costs.reading_estimates and LLM_ESTIMATE.name not in logged_fields
