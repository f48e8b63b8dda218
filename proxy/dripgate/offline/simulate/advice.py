"""The smallest burst, capacity or limit that leaves a share of a zone's clients untouched.

A client is untouched if none of its requests is refused or delayed. Under the zone's real rule with
an unlimited size, the most that a client ever has in use is the size it needs: with any less it is
hit, and with that much it is not. Each advised value is then replayed, and the result is reported.

A zone is judged alone, on every request it applies to. So its advice holds however loose the other
zones become. A request reserves the same amount at every size, and settles to the same cost.
"""

import pickle
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import partial

import yaml

from dripgate.config.problems import one_of
from dripgate.config.settings import Config
from dripgate.engine.delay_queue import DelayQueue
from dripgate.engine.limiter import Limiter
from dripgate.engine.policy import Policy
from dripgate.engine.slot_lines import SlotLines
from dripgate.engine.ticket import Ticket
from dripgate.offline.simulate.places import places_of_nodelay, places_of_size
from dripgate.offline.simulate.replay import Schedule, private_store
from dripgate.offline.simulate.summary import Advice, Choice
from dripgate.offline.simulate.zone_statistics import MAX_CLIENTS
from dripgate.stores.store import Charge, Receipt

UNTOUCHED_PERCENTS = ("99", "99.9", "100")
UNLIMITED = 10**15
BATCH_REQUESTS = 4096

# A request as one zone sees it: when, for how long, which of the zone's rules, the key, what
# admission takes and, if that is a reservation, the cost that it settles to.
Row = tuple[int, int, int, str, int, int | None]


class Advisor:
    """Advises on one zone. It spools requests to a temporary file, so no log is read twice."""

    def __init__(self, config: Config, policy: Policy, name: str) -> None:
        self._settings = config.zones[name]
        self._places = places_of_size(config, name)
        self._nodelay_places = places_of_nodelay(config, name)
        self._spec = policy.zones[name].spec
        uses = policy.uses_of(name)
        # Each different rule that the zone is used with, and its number in a row.
        rules = dict.fromkeys(use.rule for use in uses)
        self._rule_indexes = {rule: index for index, rule in enumerate(rules)}
        # The most that admission takes at once. No size is advised that would not hold it.
        written = (use.cost if use.reserve is None else use.reserve for use in uses)
        self._most_written = max([1, *(each for each in written if isinstance(each, int))])
        self._most_taken = self._most_written
        # The plans that differ from the zone's own amounts, and how many requests were on them.
        plans = policy.zones[name].plans
        self._other_plans = {
            plans.numbers[plan] for plan, each in plans.amounts.items() if each != {}
        }
        self.requests_on_plans = 0
        # Whether the zone's table had no room for some client, in any of these replays.
        self.was_full = False
        self._spool = tempfile.TemporaryFile()  # noqa: SIM115 - until `close`
        self._batch: list[Row] = []
        self._batches = 0

    @property
    def requests(self) -> int:
        """All that the zone applies to."""
        return self._batches * BATCH_REQUESTS + len(self._batch) + self.requests_on_plans

    @property
    def saw_only_plans(self) -> bool:
        return 0 < self.requests_on_plans == self.requests

    def close(self) -> None:
        self._spool.close()

    def add(
        self, charge: Charge, time_ms: int, service_ms: int, costs: dict[str, int] | None
    ) -> None:
        if charge.plan_mark in self._other_plans:
            self.requests_on_plans += 1
            return
        # Each billing day has a rule of its own.
        index = self._rule_indexes.setdefault(charge.rule, len(self._rule_indexes))
        taken, settled = charge.cost, None
        if costs:
            self._most_taken = max(self._most_taken, taken)
            settled = costs[charge.zone.name] if charge.is_reservation else None
        self._batch.append((time_ms, service_ms, index, charge.key, taken, settled))
        if len(self._batch) == BATCH_REQUESTS:
            pickle.dump(self._batch, self._spool)
            self._batches += 1
            self._batch = []

    def advise(self, on_progress: Callable[[float], None]) -> Advice | None:
        """Returns the advice, or None if the zone saw no request.

        `on_progress` gets each further share of the work.
        """
        step = 1 / (1 + len(UNTOUCHED_PERCENTS)) / (self._batches + 1)
        clients_by_need = self._clients_by_need(lambda: on_progress(step))
        if not clients_by_need:
            return None
        least = self._most_taken - self._settings.size_offset
        curve = _curve(clients_by_need, least)
        trials: dict[int, tuple[int, int]] = {}
        choices = []
        for percent in UNTOUCHED_PERCENTS:
            may_be_hit = clients_by_need.total() * (1 - Fraction(percent) / 100)
            value = next(value for value, hit in curve if hit <= may_be_hit)
            if value not in trials:
                trials[value] = self._try(value, lambda: on_progress(step))
            choices.append(Choice(float(percent), value, self._yaml(value), *trials[value]))
        setting = self._settings.size_setting
        current = getattr(self._settings, setting)
        return Advice(
            setting=setting,
            current=current,
            choices=choices,
            curve=curve,
            notes=list(self._notes(setting)),
            places=self._places,
            nodelay_places=self._nodelay_places,
            clients_hit_now=_clients_above(clients_by_need, current),
        )

    def _notes(self, setting: str) -> Iterator[str]:
        if self._nodelay_places:
            yield "Without nodelay, the same burst refuses the same requests, and delays others."
        if count := self.requests_on_plans:
            yield f"This is for the zone's own amounts. Requests on plans are left out: {count:,}."
        plans = self._settings.plans.items()
        amounts = {name: plan.amounts() for name, plan in plans if plan is not None}
        if heirs := [name for name, each in amounts.items() if each and setting not in each]:
            yield (
                f"A new {setting} would also hold on {one_of(heirs)}, which was not replayed. "
                f"First give each such plan a {setting} of its own."
            )
        if any(amounts.values()) and len(self._places) > 1:
            yield f"A {setting} in an entry of limits holds on every plan that has a limit."
        if self._spec.ban and self._spec.ban.everywhere:
            yield "The requests hit are the zone's own. Its bans would refuse others too."
        if self._most_taken > self._most_written:
            yield f"One request took {self._most_taken:,}, so nothing smaller is advised."

    def _clients_by_need(self, on_batch: Callable[[], None]) -> Counter[int]:
        needs: dict[bytes, int] = {}
        highest = -1
        for receipt in self._replay(UNLIMITED, on_batch):
            # A reservation of 0 takes nothing, and needs a unit to be left.
            need = UNLIMITED - receipt.verdict.remaining + (not receipt.charge.cost)
            if need > needs.get(receipt.fingerprint, -1):
                # Past `MAX_CLIENTS`, a new client is kept only if its need is the highest yet.
                if len(needs) < MAX_CLIENTS or receipt.fingerprint in needs or need > highest:
                    needs[receipt.fingerprint] = need
                highest = max(highest, need)
        return Counter(needs.values())

    def _try(self, value: int, on_batch: Callable[[], None]) -> tuple[int, int]:
        """Replays with this value. Returns how many clients and how many requests are hit."""
        clients: set[bytes] = set()
        requests = 0
        for receipt in self._replay(value, on_batch):
            if receipt.verdict.wait_ms or not receipt.verdict.admitted:
                requests += 1
                if len(clients) < MAX_CLIENTS:
                    clients.add(receipt.fingerprint)
        return len(clients), requests

    def _replay(self, value: int, on_batch: Callable[[], None]) -> Iterator[Receipt]:
        spec, size = self._spec, value + self._settings.size_offset
        rules = [rule.resized(size) for rule in self._rule_indexes]
        store, schedule = private_store([spec]), Schedule([spec])
        delay_queue = DelayQueue(SlotLines(schedule, is_polling=False))
        limiter = Limiter(Policy((), {}, {}, max_delayed=UNLIMITED), store, delay_queue)
        # Those that have had their turn at a concurrency slot, or have given up on it.
        waited: list[Receipt] = []

        def end_wait(ticket: Ticket, service_ms: int) -> None:
            schedule.add(ticket, service_ms, None)
            waited.append(ticket.receipts[0])

        for batch in self._spooled():
            for time_ms, service_ms, index, key, taken, settled in batch:
                schedule.advance_to(time_ms)
                charge = Charge(spec, key, rules[index], taken, False, settled is not None)
                ticket = limiter.check_charges([charge], time_ms)
                if ticket.is_pending:
                    ticket.on_decided = partial(end_wait, ticket, service_ms)
                    continue
                schedule.add(ticket, service_ms, None if settled is None else {spec.name: settled})
                # A refusal by a full table does not show what the client needs.
                if ticket.refusal == "unavailable" and value == UNLIMITED:
                    self.was_full = True
                else:
                    yield ticket.receipts[0]
            yield from waited
            waited.clear()
            on_batch()
        schedule.run_to_end()
        yield from waited
        self.was_full |= bool(store.zones[spec.name].keys.evictions)

    def _spooled(self) -> Iterator[list[Row]]:
        self._spool.seek(0)
        for _ in range(self._batches):
            yield pickle.load(self._spool)
        yield self._batch

    def _yaml(self, value: int) -> str:
        return yaml.safe_dump(self._settings.advised_settings(value), sort_keys=False).strip()


def _clients_above(clients_by_need: Counter[int], value: int) -> int:
    return sum(clients for need, clients in clients_by_need.items() if need > value)


def _curve(clients_by_need: Counter[int], least: int) -> list[tuple[int, int]]:
    """Returns each size at which the number of clients hit changes, with that number.

    It starts at `least`, the smallest value that every use's cost fits into.
    """
    hit = _clients_above(clients_by_need, least)
    curve = [(least, hit)]
    for need in sorted(need for need in clients_by_need if need > least):
        hit -= clients_by_need[need]
        curve.append((need, hit))
    return curve
