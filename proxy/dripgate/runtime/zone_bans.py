"""Keeps the bans that hold everywhere in step with the zones that began them."""

import logging

from dripgate.engine.address_bans import BY_ZONE
from dripgate.engine.everywhere import everywhere_uses
from dripgate.engine.policy import Policy
from dripgate.errors import OperatorError
from dripgate.runtime.records import RECORDS_PER_STEP, RecordKeeper
from dripgate.stores.records.record import Record
from dripgate.stores.store import Store, stored_key

log = logging.getLogger(__name__)


def groups_of(policy: Policy) -> dict[str, int]:
    """How long the bans of each group last."""
    bans = {group: use.zone.spec.ban for group, use in everywhere_uses(policy).items()}
    return {group: ban.for_ms for group, ban in bans.items() if ban}


async def follow_policy(
    records: RecordKeeper, before: Policy | None, policy: Policy, now_ms: int
) -> None:
    """Ends the bans that the policy no longer has, and cuts those that it has made shorter.

    Without `before`, it takes every zone's bans for this node's. A fleet's nodes may differ.
    """
    await records.refresh()
    table, lengths_ms = records.table, groups_of(policy)
    if before is None:
        changed = [group for group in table.groups() if group.startswith(BY_ZONE)]
    else:
        changed = [group for group, _ in groups_of(before).items() - lengths_ms.items()]
    try:
        for group in changed:
            until_ms = now_ms + lengths_ms[group] if group in lengths_ms else 0
            longer = [ban for ban in table.in_force(group).values() if ban.until_ms > until_ms]
            for start in range(0, len(longer), RECORDS_PER_STEP):
                step = longer[start : start + RECORDS_PER_STEP]
                await records.write(
                    [
                        table.next_version(group, ban.name, ban.value, until_ms, now_ms)
                        for ban in step
                    ]
                )
    except OperatorError as error:
        log.error("%s", error)


async def reset_lifted(lifted: list[Record], policy: Policy, local: Store) -> None:
    """Another node has lifted these bans, and could not reach this node's own tables."""
    for group, use in everywhere_uses(policy).items():
        if keys := [stored_key(0, ban.name) for ban in lifted if ban.group == group]:
            try:
                await local.reset(use.zone.spec, keys)
            except OperatorError as error:
                log.error("a ban that another node lifted stays on its zone's routes: %s", error)
