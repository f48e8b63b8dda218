"""One replay of the logs under one policy, and its totals."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from dripgate.engine.policy import Policy
from dripgate.offline.simulate.replay import Replay
from dripgate.offline.simulate.statistics import Statistics


@dataclass(frozen=True)
class Run:
    policy: Policy
    replay: Replay
    statistics: Statistics

    def evictions(self, zone: str) -> int:
        return self.replay.store.zones[zone].keys.evictions

    def notes_on_waits(self) -> Iterator[str]:
        if displaced := self.replay.schedule.displaced:
            yield (
                f"Of the requests that are counted as delayed, {displaced:,} would get 503 while "
                "they wait, to make room for another key's. Raise max_delayed."
            )
        if cut_short := self.replay.waits_cut_short:
            yield (
                f"Of the waits for a concurrency slot, {cut_short:,} outlasted too many later "
                "lines to be followed. Each is counted as delayed, and took no slot."
            )


def with_zones_enforced(policy: Policy) -> Policy:
    """Returns the policy with no zone as a dry run. Deny rules stay as they are."""
    routes = tuple(
        replace(route, uses=tuple(replace(use, dry_run=False) for use in route.uses))
        for route in policy.routes
    )
    return replace(policy, routes=routes)
