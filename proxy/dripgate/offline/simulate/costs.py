"""What each request of a log costs the zones whose cost is not a constant."""

from collections import Counter
from collections.abc import Set
from contextlib import suppress

from dripgate.engine.costs import CostTooHighError
from dripgate.engine.policy import Policy
from dripgate.engine.request import BadRequestError, NotYetKnownError, Request
from dripgate.engine.selectors import ActiveUse
from dripgate.engine.ticket import Ticket
from dripgate.engine.variables import LLM_ESTIMATE
from dripgate.offline.simulate import gaps
from dripgate.offline.simulate.answers import Answer
from dripgate.payloads.llm_estimate import DEFAULT_OUTPUT_TOKENS
from dripgate.stores.store import Charge

NO_ANSWER = Answer(None, {})


class Costs:
    def __init__(self, policy: Policy, logged_fields: Set[str], left_out: Set[str]) -> None:
        """`policy` has only the zones that the log can inform. `left_out` names the others."""
        self._left_out = left_out
        # Zones that settle to the log's `costs`, as it lacks what they would work a cost out from.
        self.as_logged = {
            name for name in policy.zones if gaps.settles_as_logged(policy, name, logged_fields)
        }
        self.reading_estimates = {
            name for name in policy.zones if LLM_ESTIMATE.name in gaps.variables_of(policy, name)
        }
        # Each of these counts by zone. What the admitted requests cost:
        self.totals: Counter[str] = Counter()
        # Requests with no answer in the log, and those of them that the replay admitted:
        self.unanswered: Counter[str] = Counter()
        self.admitted_unanswered: Counter[str] = Counter()
        # Requests that cost more than the whole limit, and those whose reservation it may have cut:
        self.too_high: Counter[str] = Counter()
        self.capped: Counter[str] = Counter()

    def add_estimate(self, request: Request, answer: Answer | None) -> None:
        """Sets `$llm_estimate`. Where the line has none, the real usage stands in for it."""
        response, costs, estimate, _ = answer or NO_ANSWER
        if not estimate:
            used = [costs[name] for name in self.reading_estimates & costs.keys()]
            if response and response.usage:
                used += response.usage
            estimate = max(used, default=DEFAULT_OUTPUT_TOKENS)
        request.body = {LLM_ESTIMATE.name: (str(max(1, estimate)),)}

    def of(self, ticket: Ticket, request: Request, answer: Answer | None) -> dict[str, int]:
        """Returns, by zone, what the request costs if it is admitted."""
        assert ticket.route is not None
        answer = answer or NO_ANSWER
        request.response = answer.response
        receipts = {receipt.charge.zone.name: receipt for receipt in ticket.receipts}
        costs = {}
        for each in ticket.route.uses:
            name = each.use.name
            if each.pricing is None:
                continue
            if not (receipt := receipts.get(name)):
                if ticket.refusal != "denied":
                    self.too_high[name] += _is_too_high(each, request, ticket.now_ms)
                continue
            charge, is_admitted = receipt.charge, receipt.charged_in is not None
            cost = self._settled(each, charge, request, answer)
            if cost is None:
                cost = charge.cost
                self.unanswered[name] += 1
                self.admitted_unanswered[name] += is_admitted
            if charge.is_reservation and charge.cost != each.use.reserve and charge.rule.quota:
                self.capped[name] += charge.cost == charge.rule.quota.size
            self.totals[name] += cost * is_admitted
            costs[name] = cost
        return costs

    def _settled(
        self, use: ActiveUse, charge: Charge, request: Request, answer: Answer
    ) -> int | None:
        """Returns None if the line does not say."""
        assert use.pricing is not None
        if not charge.is_reservation:
            return charge.cost
        if answer.refused_by in self._left_out:
            # That zone would refuse it again, and a refused request costs nothing.
            return 0
        if charge.zone.name in self.as_logged:
            return answer.costs.get(charge.zone.name)
        if answer.response is not None:
            with suppress(NotYetKnownError):
                return use.pricing.after_response(request, charge.cost)
        return None


def _is_too_high(use: ActiveUse, request: Request, now_ms: int) -> bool:
    """A ticket does not name the zone that found a cost too high, and a dry run leaves no trace."""
    try:
        if key := use.selector.key(request):
            use.charge(key, request, now_ms)
    except CostTooHighError:
        return True
    except BadRequestError:
        pass
    return False
