"""Costs and reservations that a client can dodge, or that hit honest clients."""

from collections.abc import Iterator

from dripgate.engine.policy import Policy, RoutePolicy, ZonePolicy, ZoneUse, phase_of
from dripgate.engine.templates import Variable
from dripgate.engine.variables import LLM_ESTIMATE, Phase, header_behind
from dripgate.payloads.llm_estimate import DEFAULT_OUTPUT_TOKENS

# Through a CDN or a balancer that speaks HTTP/2, a browser asks for this many at once.
PAGE_REQUESTS = 100


def about_costs(policy: Policy) -> Iterator[str]:
    for route in policy.routes:
        for use in route.uses:
            found = [
                *_about_client_costs(use, policy),
                *_about_counting(use.zone, policy),
                *_about_estimates(use, policy),
                *_about_bans(use, route),
            ]
            yield from (f"zone {use.name}: {warning}" for warning in found)


def _about_client_costs(use: ZoneUse, policy: Policy) -> Iterator[str]:
    """An argument or a field may well be what the backend acts on, such as a page's size."""
    if isinstance(use.cost, int) or (name := use.cost.name) in policy.maps:
        return
    if (header := header_behind(name)) == "content-length":
        yield f"its cost is ${name}, but a chunked body of any size has none, and costs 1."
    elif header:
        yield f"its cost is ${name}, so each client chooses what it pays.{_advice_on(name, policy)}"


def _about_counting(zone: ZonePolicy, policy: Policy) -> Iterator[str]:
    for setting, conditions in (("when", zone.count_when), ("unless", zone.count_unless)):
        if conditions and phase_of(conditions, policy.maps) < Phase.RESPONSE:
            advice = "".join(_advice_on(name, policy) for name in conditions)
            yield (
                f"its count_{setting} reads only the request, so the answer changes nothing."
                f"{advice or f' To choose the requests that it limits, use {setting}.'}"
            )


def _advice_on(name: str, policy: Policy) -> str:
    """Returns how to write the response's variable that this one may be mistaken for."""
    if name in policy.maps:
        is_hiding = name == "status"
        return " Here $status is the map of that name; rename the map." if is_hiding else ""
    if name == "http_status":
        return " For the answer's status, write $status."
    return f" For the backend's header, write $upstream_{name}." if name.startswith("http_") else ""


def _about_estimates(use: ZoneUse, policy: Policy) -> Iterator[str]:
    taken = use.cost if use.reserve is None else use.reserve
    if taken != Variable(LLM_ESTIMATE.name) or LLM_ESTIMATE.name in policy.maps:
        return
    if use.rule.quota and use.rule.quota.size <= DEFAULT_OUTPUT_TOKENS:
        fate = "is always refused" if taken == use.cost else "needs the whole limit to be unused"
        yield (
            f"its whole limit is {use.rule.quota.size:,}, but a request that does not cap its "
            f"answer is estimated at over {DEFAULT_OUTPUT_TOKENS:,} tokens, so it {fate}. "
            "Give the burst, capacity or limit in tokens."
        )


def _about_bans(use: ZoneUse, route: RoutePolicy) -> Iterator[str]:
    """Only a zone that sees whole pages load is at risk: nobody logs in many times at once."""
    zone, quota = use.zone, use.rule.quota
    sees_pages = route.path.text == "/" and not zone.when and "request_method" not in zone.unless
    is_small = quota is not None and quota.size < PAGE_REQUESTS * use.least_needed
    if zone.spec.ban and zone.count_when and use.reserve != 0 and sees_pages and is_small:
        yield (
            "every request holds a reservation until it is answered, whether or not it then "
            "counts. So a page's parallel requests can be refused, and their client banned. "
            "Set reserve: 0."
        )
