"""Reads the entries of `limits`. The settings that one may have depend on its zone."""

from contextlib import suppress
from dataclasses import replace
from functools import reduce
from operator import or_
from typing import Annotated

from pydantic import PlainValidator, ValidationInfo

from dripgate.config.algorithms import ALGORITHMS, algorithm_of, check_numbers_are_exact, read_zone
from dripgate.config.nodes import Node, Table, Text
from dripgate.config.problems import Problems
from dripgate.config.section import Listed, Scope, scope_of
from dripgate.config.zones import DEFAULT_ALGORITHM, Limit


def _read_limit(node: Node, info: ValidationInfo) -> Limit:
    scope = scope_of(info)
    name = node.given("zone") if isinstance(node, Table) else node
    written = scope.zones.get(name) if isinstance(name, Text) else None
    algorithm = algorithm_of(written, scope) if isinstance(written, Table) else DEFAULT_ALGORITHM
    limit = ALGORITHMS[algorithm].use_settings.model_validate(node, context=scope)
    if isinstance(node, Table) or (isinstance(written, Table) and written.given("cost")):
        _check_fits_its_zone(limit, node, scope)
    return limit


def _check_fits_its_zone(limit: Limit, node: Node, scope: Scope) -> None:
    # The zone's own faults are reported where it is written.
    with suppress(ValueError):
        zone = read_zone(scope.zones[limit.zone], replace(scope, problems=Problems()))
        uses = [each.overridden(limit.overrides()) for each in zone.on_each_plan()]
        for use in uses:
            check_numbers_are_exact(use, node, scope)
        # A cost that fits only some plans keeps a route for those.
        size = max((quota.size for use in uses if (quota := use.rule().quota)), default=None)
        cost, reserve, _, _ = uses[0].counting()
        if None in zone.plans.values():
            return
        if size and isinstance(cost, int) and cost > size and reserve in (None, cost):
            tables = [each for each in (node, scope.zones[limit.zone]) if isinstance(each, Table)]
            written = next(filter(None, (each.given("cost") for each in tables)))
            most = f"zone {limit.zone} admits at most {size} at once"
            scope.refuse(written, f"can never fit, as {most}; lower the cost or enlarge the zone")


_EVERY_KIND = reduce(or_, (zone.use_settings for zone in ALGORITHMS.values()))
_AnyLimit = Annotated[Limit, PlainValidator(_read_limit, json_schema_input_type=_EVERY_KIND)]
Limits = Annotated[tuple[_AnyLimit, ...], Listed(commas=True)]
