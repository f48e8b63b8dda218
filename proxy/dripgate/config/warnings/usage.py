"""Zones whose report of usage may turn out short."""

from collections.abc import Iterator

from dripgate.config.settings import Config
from dripgate.config.warnings.clients import zones_with_invented_keys
from dripgate.engine.policy import Policy
from dripgate.limits.units import format_size
from dripgate.stores.usage import keys_held_by


def about_usage(config: Config, policy: Policy) -> Iterator[str]:
    if not (zones := [zone for zone in policy.zone_specs if zone.reports_usage]):
        return
    invented = zones_with_invented_keys(policy)
    for zone in zones:
        start = f"zone {zone.name}: it reports usage, but"
        if not (zone.is_fleet_wide or config.state_dir):
            yield f"{start} a restart would lose it. Set state_dir, or keep the zone in Redis."
        if zone.is_fleet_wide and config.fleet and config.fleet.on_failure == "open":
            yield f"{start} with on_failure: open, nothing is counted while Redis is down."
        if any(use.dry_run for use in policy.uses_of(zone.name)):
            yield f"{start} a dry run counts only what it would admit, and lets more pass."
        if zone.name in invented:
            yield (
                f"{start} a client can invent its keys. Its size of "
                f"{format_size(zone.size_bytes)} holds {keys_held_by(zone.size_bytes):,}, and once "
                "it is full, new keys get 503. Use a verified claim, or a map of the known keys."
            )
