"""What the deny rules and the zones make of a request, and why."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from dripgate.config.settings import Config
from dripgate.config.warnings.gateways import left_out_by_gateways
from dripgate.engine.body_variables import read_body_variables
from dripgate.engine.conditions import Condition
from dripgate.engine.costs import CostTooHighError
from dripgate.engine.limiter import Limiter
from dripgate.engine.policy import DenyRule, ZonePolicy, variables_behind
from dripgate.engine.request import BadRequestError, NotYetKnownError, Request
from dripgate.engine.route import ActiveRoute
from dripgate.engine.selectors import ActiveDenyRule, ActiveUse
from dripgate.engine.templates import Variable
from dripgate.engine.variables import Phase, built_in
from dripgate.limits.units import format_size
from dripgate.limits.unlimited import Unlimited
from dripgate.offline.check import describe_use
from dripgate.offline.condition_wording import describe_conditions, describe_deny_rule
from dripgate.offline.explain.values import Values, quoted
from dripgate.payloads.body import UnreadableBodyError, too_large_to_read
from dripgate.stores.store import Charge, split_key


class Limiting:
    def __init__(
        self, config: Config, limiter: Limiter, request: Request, body: bytes | None
    ) -> None:
        """Has the limiter decide the request. `body` is None if the command was given none."""
        self._config, self._limiter, self._request, self._body = config, limiter, request, body
        self._values = Values(config, limiter.readers, request)
        self.ticket = ticket = limiter.check(request, now_ms=0)
        self._needs_body = ticket.needs_body()
        self._body_error: UnreadableBodyError | None = None
        if self._needs_body and body is not None:
            limiter.check_body(request, ticket, body, now_ms=0)
            self._read_again(body)
        ticket.settle(now_ms=0)

    def _read_again(self, body: bytes) -> None:
        """The limiter keeps neither a body's variables nor, for a dry run, why it is unreadable."""
        route = self.ticket.route
        assert route is not None
        try:
            if len(body) > route.max_inspected_bytes:
                raise too_large_to_read(route.max_inspected_bytes)
            read_body_variables(self._request, route.body_variables, body)
        except UnreadableBodyError as error:
            self._body_error = error

    def lines(self) -> Iterator[str]:
        route = self.ticket.route
        yield from self._about_body(route)
        for each in route.deny if route else self._limiter.deny:
            yield from _paragraph(self._deny_rule(each))
            if self.ticket.refusal == "denied" and each.rule is self.ticket.denials[-1]:
                break
        if route and not self.ticket.refusal:
            yield from self._zones(route)
        elif self.ticket.refusal:
            yield from self._refusal(route)
        else:
            yield "The gateway is told to admit it, and no limit applies."

    def _about_body(self, route: ActiveRoute | None) -> Iterator[str]:
        if self._body is None or route is None:
            return
        if not self._needs_body:
            if not self.ticket.refusal:
                yield from _paragraph(["Its body is not read, as no rule or zone needs it."])
        elif self._body_error is None:
            values = map(self._body_value, sorted(route.body_variables))
            yield from _paragraph(["Its body is read.", *values])
        elif not self.ticket.refusal:
            cause = f"Its body cannot be read: {self._body_error}."
            yield from _paragraph([cause, "Only dry runs need it, so the request goes on."])

    def _body_value(self, name: str) -> str:
        try:
            return f"${name} is {self._values.listed(name)}."
        except BadRequestError as error:
            return f"${name} cannot be read: {error}."

    def _refusal(self, route: ActiveRoute | None) -> Iterator[str]:
        ticket = self.ticket
        fate = (
            "has its connection closed (444)" if ticket.status == 444 else f"gets {ticket.status}"
        )
        if ticket.refusal == "denied":
            yield f'It {fate} from rule "{ticket.denials[-1].name}", and is not counted.'
        elif route is None and ticket.refusal == "no_route":
            yield "It gets 404, and no limit applies."
        elif route and ticket.refusal == "too_large":
            most = format_size(route.max_body_bytes)
            yield f"It gets 413 and is not counted: the body may have {most}."
        elif route and ticket.refusal == "split_segment":
            yield (
                "It gets 404 and is not counted: "
                f"stripping {route.stripped_prefix} would cut a segment of its path in two."
            )
        else:
            yield f"It {fate} and is not counted: {ticket.detail}."
        if route and ticket.refusal == "cost_too_high":
            for name in dict.fromkeys(_cost_names(route.uses)):
                # The cost of another zone may be unknown or ambiguous.
                with suppress(BadRequestError, NotYetKnownError):
                    yield from _indented(self._values.of(name))

    def _deny_rule(self, each: ActiveDenyRule) -> Iterator[str]:
        rule, title = each.rule, f'Rule "{each.rule.name}"'
        try:
            failed = self._first_failing(each.conditions)
        except NotYetKnownError:
            yield f"{title} {self._needs(rule.variables)}"
            yield from describe_deny_rule(self._config, rule)
        except BadRequestError as error:
            yield f"{title} cannot be judged: {error}."
        else:
            if failed:
                yield f"{title} does not match."
                yield from self._why_it_fails(failed, rule)
                return
            yield f"{title} matches{', as a dry run' if rule.dry_run else ''}."
            for condition in each.conditions:
                yield from self._values.of(condition.name)
            yield from describe_deny_rule(self._config, rule)

    def _zones(self, route: ActiveRoute) -> Iterator[str]:
        charges = {charge.zone.name: charge for charge in self.ticket.charges}
        for each in route.uses:
            charge = charges.get(each.use.name)
            yield from _paragraph(self._applied(each, charge) if charge else self._skipped(each))
        policy = self._limiter.policy
        whole = policy.routes[route.index]
        if self._request.is_check and (names := left_out_by_gateways(whole, policy, self._config)):
            yield f"A gateway's check cannot report what these need: {', '.join(names)}."
        used = {use.name for use in whole.uses}
        if dropped := [limit.zone for limit in self._config.limits if limit.zone not in used]:
            yield f"The route has inherit: false, which drops {', '.join(dropped)}."
        yield self._summary()

    def _applied(self, each: ActiveUse, charge: Charge) -> Iterator[str]:
        use, (entry, key) = each.use, split_key(charge.key)
        template = use.zone.key[entry]
        yield f"Zone {use.name} applies{', as a dry run' if use.dry_run else ''}."
        if template.variables:
            shown = charge.label if self._values.is_credential(template.variables) else key
            yield f"Its key is {quoted(shown)}, from {template.text}."
        else:
            yield f"Its key is {quoted(key)}, which all requests share."
        yield from self._values.of_maps(template.variables)
        for condition in each.selector.conditions:
            yield from self._values.of(condition.name)
        yield from self._about_plan(use.zone, charge)
        if isinstance(charge.rule, Unlimited):
            return
        if isinstance(taken := use.cost if use.reserve is None else use.reserve, Variable):
            yield from self._values.of_maps({taken.name})
            yield f"This request {'reserves' if charge.is_reservation else 'costs'} {charge.cost}."
        described = describe_use(self._config, replace(use, rule=charge.rule), lists_plans=False)
        yield from (line.strip() for line in described[1:])

    def _about_plan(self, zone: ZonePolicy, charge: Charge) -> Iterator[str]:
        if not (source := zone.plans.source):
            return
        if plan := zone.plans.name_of(charge.plan_mark):
            unlimited = ", which is unlimited" * (zone.plans.amounts[plan] is None)
            yield f"Its plan is {quoted(plan)}{unlimited}, from {source.text}."
            return
        yield f"It gets the zone's own amounts, as {source.text} names none of the plans."
        for name in sorted(source.variables):
            yield from self._values.of(name)

    def _skipped(self, each: ActiveUse) -> Iterator[str]:
        use, zone = each.use, each.use.zone
        try:
            if key := each.selector.key(self._request):
                each.charge(key, self._request, self.ticket.now_ms)
        except NotYetKnownError:
            names = zone.key_variables | zone.condition_variables | use.cost_variables
            yield f"Zone {use.name} {self._needs(names | zone.plans.variables)}"
            return
        except (BadRequestError, CostTooHighError) as error:
            yield from (f"Zone {use.name} is skipped.", f"It is a dry run, and {error}.")
            return
        yield f"Zone {use.name} is skipped."
        if failed := self._first_failing(each.selector.conditions):
            yield from self._why_it_fails(failed, zone)
        else:
            yield f"Its key, {' or else '.join(key.text for key in zone.key)}, is empty."
            yield from self._values.of_maps(zone.key_variables)

    def _first_failing(self, conditions: list[Condition]) -> Condition | None:
        return next((each for each in conditions if not each.holds(self._request)), None)

    def _why_it_fails(self, failed: Condition, owner: DenyRule | ZonePolicy) -> Iterator[str]:
        patterns = (owner.unless if failed.exempts else owner.when)[failed.name]
        words = describe_conditions(self._config, {failed.name: patterns}, "")
        yield f"It {'does not apply' if failed.exempts else 'applies only'} when {words}."
        yield from self._values.of(failed.name)

    def _needs(self, names: Iterable[str]) -> str:
        behind = sorted(variables_behind(names, self._limiter.policy.maps))
        in_body = [f"${name}" for name in behind if built_in(name).phase == Phase.BODY]
        return f"needs the body, for {' and '.join(in_body)}."

    def _summary(self) -> str:
        charges = [each for each in self.ticket.charges if not isinstance(each.rule, Unlimited)]
        enforced = ", ".join(charge.zone.name for charge in charges if not charge.dry_run)
        if self.ticket.needs_body():
            so_far = f"It is limited by {enforced}. The rest" if enforced else "What applies"
            return f"{so_far} depends on the body: give one with -d, or -d '' for an empty one."
        if enforced:
            return f"It is limited by {enforced}."
        return "No limit is enforced: only dry runs apply." if charges else "No limit applies."


def _cost_names(uses: Iterable[ActiveUse]) -> Iterator[str]:
    return (each.use.cost.name for each in uses if isinstance(each.use.cost, Variable))


def _indented(lines: Iterable[str]) -> Iterator[str]:
    return (f"  {line}" for line in lines)


def _paragraph(lines: Iterable[str]) -> list[str]:
    """The first line is its heading."""
    heading, *rest = lines
    return [heading, *_indented(rest), ""]
