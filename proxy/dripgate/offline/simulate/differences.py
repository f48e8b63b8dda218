"""Why a zone's count of clients hit can differ from the advice's count at the zone's own size.

The advice replays the zone alone, with one size on every route, without delays and without plans.
"""

from collections.abc import Iterator

from dripgate.limits.rule import Lifetime
from dripgate.offline.simulate.advice import Advisor
from dripgate.offline.simulate.run import Run
from dripgate.offline.simulate.summary import Advice, ZoneSummary


def reasons(
    name: str, zone: ZoneSummary, advice: Advice, advisor: Advisor, run: Run
) -> Iterator[str]:
    """Yields what happened in this log, and can move the count in the direction that it differs."""
    if zone.clients_hit == advice.clients_hit_now:
        return
    advice_is_lower = advice.clients_hit_now < zone.clients_hit
    spec = run.policy.zones[name].spec
    # What such a zone holds depends on when each request ends.
    is_timed = spec.reserves or spec.rule.lifetime is Lifetime.HELD
    others = [each for other, each in run.statistics.zones.items() if other != name]

    if advice_is_lower and zone.delayed and advice.nodelay_places:
        yield "it assumes nodelay, and the zone now delays requests"
    if any(use.rule.most_at_once != spec.rule.most_at_once for use in run.policy.uses_of(name)):
        yield f"it gives every route that {advice.setting}, and some now have their own"
    if advisor.requests_on_plans:
        yield "it leaves out the requests on plans"
    if _was_refused_elsewhere(zone, advisor) and (is_timed or not advice_is_lower):
        yield "it includes requests that another zone, its ban or max_delayed refused"
    if is_timed and any(other.delayed for other in others):
        yield "it leaves out other zones' delays, which make requests end later"
    if advisor.was_full or run.evictions(name):
        yield "the zone is too small to remember every client"
    if run.statistics.zones[name].has_too_many_clients or run.replay.waits_cut_short:
        yield "the log has more clients, or longer waits, than a replay follows"


def _was_refused_elsewhere(zone: ZoneSummary, advisor: Advisor) -> bool:
    """Whether the advice counts requests that the zone was never charged for."""
    return advisor.requests > zone.passed + zone.delayed + zone.refused - zone.refused_outside
