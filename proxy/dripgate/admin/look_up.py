"""The JSON response about one client: its refusals, its bans, and how it stands in every zone.

It shows only keys of which there is a record: a refusal, a count, a ban or an override.
"""

import asyncio
import re
from ipaddress import ip_network
from typing import Any

from dripgate.admin import bans
from dripgate.admin.found_keys import FoundKey, KeyFinder, merged
from dripgate.admin.readings import Reading, id_of
from dripgate.admin.runtime import Runtime
from dripgate.admin.standings import Standings
from dripgate.engine.policy import ZonePolicy
from dripgate.errors import OperatorError
from dripgate.stores.store import split_key
from dripgate.telemetry.refusal_log import (
    MAX_FOLLOWED_ADDRESSES,
    MAX_FOUND,
    RecordedRefusal,
    RefusalQuery,
    is_of_a_key,
)

MAX_KEYS_PER_ZONE = 10
# The ids that dripgate, nginx and Envoy make.
MADE_ID = re.compile(r"[0-9a-f]{32}|[0-9a-f-]{36}")

DURING_AN_OUTAGE = {
    "local": "Its zones show only what this node has counted since, against its share.",
    "open": "Meanwhile its zones admit every request (on_failure: open).",
    "closed": "Meanwhile its zones refuse every request with 503 (on_failure: closed).",
}


async def look_up(runtime: Runtime, text: str) -> dict[str, Any]:
    await runtime.workers.refresh_reports()
    await runtime.records.refresh()
    async with runtime.open_limiter() as limiter:
        return await LookUp(runtime, KeyFinder(runtime, limiter.store), text).answer(
            Standings(runtime, limiter.store)
        )


class LookUp:
    def __init__(self, runtime: Runtime, finder: KeyFinder, text: str) -> None:
        self._runtime = runtime
        # A reload may come while Redis is being asked.
        self._config, self._zones = runtime.config, runtime.policy.zones
        self._finder = finder
        self._typed = Reading(text, runtime.policy)
        texts = self._texts_behind(self._typed.fingerprint)
        self._readings = [self._typed, *(Reading(each, runtime.policy) for each in texts)]
        self._silent_nodes = 0
        self._redis_failure: str | None = None

    async def answer(self, standings: Standings) -> dict[str, Any]:
        keys = {
            name: self._finder.of_readings(zone, self._readings)
            for name, zone in self._zones.items()
        }
        refusals = await self._search([key for each in keys.values() for key in each])
        zones = await asyncio.gather(
            *(
                self._shown_zone(zone, keys[name], refusals, standings)
                for name, zone in self._zones.items()
            )
        )
        now_ms = self._runtime.clock.now_ms()
        return {
            "bans": await self._address_bans(refusals),
            "zones": zones,
            "refusals": [_shown_refusal(each, now_ms) for each in refusals[:MAX_FOUND]],
            "warnings": self._warnings(refusals, standings)
            + self._warnings_on_text(refusals, zones),
        }

    def _texts_behind(self, fingerprint: bytes | None) -> set[str]:
        """An id is of one zone. Its key, if that is no secret, may be one in the others too."""
        if not fingerprint:
            return set()
        keys = [self._finder.of_id(zone, fingerprint).key for zone in self._zones.values()]
        return {split_key(key)[1] for key in keys if isinstance(key, str)}

    async def _search(self, keys: list[FoundKey]) -> list[RecordedRefusal]:
        """This node's refusals and the others', newest first."""
        network = next(filter(None, (each.client_network for each in self._readings)), None)
        wanted = {each for key in keys for each in key.fingerprints}
        query = RefusalQuery(network, wanted, self._finder.hash_of_request_id(self._typed.text))
        found = self._runtime.totals.refusals.search(query, self._runtime.clock.now_ms())
        try:
            elsewhere, self._silent_nodes = await self._runtime.peers.search(query)
        except OperatorError as error:
            elsewhere, self._redis_failure = [], str(error)
        found += elsewhere
        if not (network or self._typed.fingerprint):
            # The text gives its keys in every zone, so one that only has their label is another's.
            found = [
                each
                for each in found
                if each.has_request
                or not is_of_a_key(each)
                or {each.fingerprint, each.alias} & wanted
            ]
        return sorted(found, key=lambda each: -each.last_ms)

    async def _shown_zone(
        self,
        zone: ZonePolicy,
        keys: list[FoundKey],
        refusals: list[RecordedRefusal],
        standings: Standings,
    ) -> dict[str, Any]:
        name, refused = zone.spec.name, []
        for refusal in refusals:
            if refusal.fingerprint and refusal.refuser == name:
                refused.append(key := self._finder.of_refusal(zone, refusal))
                key.refusals.append(refusal)
        typed = {each for key in keys for each in key.fingerprints}
        distinct = merged(keys + refused)
        others = [key for key in distinct if typed.isdisjoint(key.fingerprints)]
        shown = [key for key in distinct if not typed.isdisjoint(key.fingerprints)]
        shown += others[:MAX_KEYS_PER_ZONE]
        found = await asyncio.gather(*(standings.of(zone, key) for key in shown))
        derived = [self._finder.of_text(zone, key) for key in self._typed.derived_keys_in(zone)]
        settings = self._config.zones[name]
        return {
            "name": name,
            "algorithm": settings.algorithm,
            "key": [template.text for template in zone.key],
            "plans": list(zone.plans.amounts),
            "amounts": [
                each.alias or field for field, each in settings.plan_settings.model_fields.items()
            ],
            "keys": list(filter(None, found)),
            "more_keys": len(distinct) - len(shown),
            "expected_id": id_of(derived[0].fingerprints[0]) if derived else None,
        }

    async def _address_bans(self, refusals: list[RecordedRefusal]) -> list[dict[str, Any]]:
        """Those that hold the typed address, or one that was refused."""
        addresses = [*dict.fromkeys(each.address for each in refusals)][:MAX_FOLLOWED_ADDRESSES]
        networks = [each.network for each in self._readings if each.network]
        found = {}
        for network in dict.fromkeys([*networks, *map(ip_network, addresses)]):
            for ban in (await bans.look_up(self._runtime, network))["bans"]:
                found[ban["address"], ban["zone"]] = ban
        return list(found.values())

    def _warnings(self, refusals: list[RecordedRefusal], standings: Standings) -> list[str]:
        warnings = sorted(standings.local_failures)
        if self._redis_failure:
            warnings.append(
                "Redis is down, so this node cannot know what the others have refused or banned. "
                f"The cause: {self._redis_failure}"
            )
        if standings.redis_failure and self._config.fleet:
            cause = "" if self._redis_failure else f" The cause: {standings.redis_failure}"
            meanwhile = DURING_AN_OUTAGE[self._config.fleet.on_failure]
            warnings.append(f"The counts in Redis cannot be read. {meanwhile}{cause}")
        if count := self._silent_nodes:
            nodes = "1 other node" if count == 1 else f"{count} other nodes"
            warnings.append(f"{nodes} did not answer, so refusals there are missing.")
        if len(refusals) >= MAX_FOUND:
            warnings.append(f"Only the latest {MAX_FOUND} refusals are shown.")
        return warnings

    def _warnings_on_text(
        self, refusals: list[RecordedRefusal], zones: list[dict[str, Any]]
    ) -> list[str]:
        warnings, typed = [], self._typed
        if typed.is_mistyped_address and not refusals:
            warnings.append("This looks like an address, but is not a valid one.")
        elif not (refusals or any(each.network for each in self._readings)):
            warnings.append(
                "Look up their address too: refusals by address or by a rule are found only by it."
            )
        if self._config.request_id and not refusals and MADE_ID.fullmatch(typed.text):
            warnings.append(
                "If this is a request's id, it was not refused, or is no longer on record."
            )
        if typed.has_expired(self._runtime.clock.now_ms()):
            warnings.append("This token has expired.")
        for zone in zones:
            plan = typed.plan_in(self._zones[zone["name"]])
            if plan is not None and any(_has_other_plan(key, plan) for key in zone["keys"]):
                warnings.append(
                    f"Zone {zone['name']} is shown by the plan of their last request. "
                    f"This token has {f'plan {plan}' if plan else 'none of its plans'}."
                )
        return warnings


def _has_other_plan(key: dict[str, Any], plan: str) -> bool:
    """An override's plan holds whatever the token says."""
    return (key["plan"] or "") != plan and "plan" not in (key["override"] or {})


def _shown_refusal(refusal: RecordedRefusal, now_ms: int) -> dict[str, Any]:
    is_denial = refusal.reason == "denied"
    return {
        "ago_ms": max(0, now_ms - refusal.last_ms),
        "first_ago_ms": max(0, now_ms - refusal.first_ms),
        "count": refusal.count,
        "address": refusal.address,
        "route": refusal.route or None,
        "zone": None if is_denial else refusal.refuser or None,
        "rule": refusal.refuser if is_denial else None,
        "id": id_of(refusal.fingerprint) if refusal.fingerprint else None,
        "label": refusal.label or None,
        "reason": refusal.reason,
        "dry_run": refusal.dry_run,
        "status": None if refusal.dry_run else refusal.status,
        "left_ms": max(0, refusal.until_ms - now_ms),
        "node": refusal.node or None,
        "has_request": refusal.has_request,
    }
