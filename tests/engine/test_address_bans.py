"""Address bans in the limiter alone, as a replay has it."""

from ipaddress import IPv4Address

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dripgate.engine.address import Address
from dripgate.engine.address_bans import BY_HAND
from dripgate.engine.limiter import Limiter
from dripgate.engine.worker_records import WorkerRecords
from dripgate.stores.records import table
from tests.support.clock import START_MS
from tests.support.limiter import make_request

HOUR_MS = 3_600_000


def yaml_with(zone="", ban="everywhere: true"):
    return f"""
        maps: {{office: {{from: $remote_addr, values: {{192.0.2.9: yes}}, default: no}}}}
        zones:
          z: {{key: $remote_addr, rate: 1r/s, ban: {{after: 1, for: 1h, {ban}}}, {zone}}}
          other: {{key: $remote_addr, algorithm: concurrency, limit: 1}}
        routes:
          - {{path: /trap, limits: z, respond: {{}}}}
          - {{path: /trial, limits: {{zone: z, dry_run: true}}, respond: {{}}}}
          - {{path: /own, limits: z, status: 444, respond: {{}}}}
          - {{path: /other, limits: other, respond: {{}}}}
    """


def sharing(limiter, bans):
    return Limiter(limiter.policy, limiter.store, records=bans)


def refusals(limiter, count, target="/trap", **options):
    return [limiter.check(make_request(target, **options), START_MS).refusal for _ in range(count)]


def test_a_zones_ban_holds_on_every_route_to_the_millisecond_and_charges_nothing(limiter):
    zones = limiter(yaml_with("status: 503"))
    assert zones.outcomes(2, 0, "/trap") == ["PASSED", "REJECTED"]
    for target, status in ("/other", 503), ("/nowhere", 503), ("/trial", 503), ("/own", 444):
        ticket = zones.decide(HOUR_MS - 1, target)
        assert (ticket.refusal, ticket.status, ticket.wait_ms) == ("ban", status, 1)
        assert (ticket.outcome, ticket.cause.charge.zone.name) == ("REJECTED", "z")
    assert zones.outcomes(1, HOUR_MS, "/other") == zones.outcomes(1, HOUR_MS, "/trap") == ["PASSED"]


@pytest.mark.parametrize(
    ("yaml", "target"),
    [(yaml_with(ban=""), "/trap"), (yaml_with("dry_run: on"), "/trap"), (yaml_with(), "/trial")],
)
def test_neither_a_plain_ban_nor_a_dry_run_reaches_other_routes(limiter, yaml, target):
    zones = limiter(yaml)
    assert zones.outcomes(3, 0, target)[-1].startswith("REJECTED")
    assert zones.outcomes(1, 0, "/other") == ["PASSED"]


@pytest.mark.parametrize(
    ("conditions", "refusal"),
    [
        ("unless: {$remote_addr: 192.0.2.8/29}", None),
        ("unless: {$office: yes}", None),
        ("when: {$remote_addr: 192.0.2.0/29, $uri: /trap}", None),
        ("unless: {$uri: /other}", "ban"),
        ("when: {$uri: /trap}", "ban"),
    ],
)
def test_only_conditions_on_the_address_spare_a_neighbour(limiter, conditions, refusal):
    zones = limiter(yaml_with(f"ipv4_prefix: 24, {conditions}"))
    assert refusals(zones, 2) == [None, "ban"]
    assert refusals(zones, 1, "/other", client="192.0.2.2") == ["ban"]
    assert refusals(zones, 1, "/other", client="192.0.2.9") == [refusal]


def test_a_ban_whose_beginning_was_missed_spreads_unless_it_was_lifted(limiter):
    zones, bans = limiter(yaml_with()), WorkerRecords()
    assert refusals(zones, 2) == [None, "ban"]
    other = sharing(zones, bans)
    assert refusals(other, 1, "/nowhere") == ["no_route"]
    assert refusals(other, 1) == refusals(other, 1, "/nowhere") == ["ban"]

    [ban] = bans.replica.table.records()
    bans.replica.write(ban.group, ban.name, "", 0, START_MS)
    assert refusals(other, 1) == ["ban"]
    assert refusals(other, 1, "/nowhere") == ["no_route"]


def test_a_flood_fills_only_its_own_zones_room(limiter, monkeypatch):
    monkeypatch.setattr(table, "MAX_RECORDS", 5)
    bans = WorkerRecords()
    zones = sharing(limiter(yaml_with()), bans)
    for host in range(8):
        assert refusals(zones, 3, client=f"10.0.0.{host}") == [None, "ban", "ban"]
    elsewhere = [refusals(zones, 1, "/other", client=f"10.0.0.{host}")[0] for host in range(8)]
    assert elsewhere == ["ban"] * 5 + [None] * 3
    assert bans.lost_bans == {"z": 3}
    assert bans.replica.write(BY_HAND, "192.0.2.1", "", START_MS + 1, START_MS)
    assert refusals(zones, 1, "/other") == ["ban"]

    # Once those have ended there is room again, though nobody maintains the table.
    later = [("/trap", None), ("/trap", "ban"), ("/other", "ban")]
    for target, refusal in later:
        assert zones.check(make_request(target), START_MS + HOUR_MS).refusal == refusal


NUMBERS = st.integers(0, 15)


@given(st.lists(st.tuples(NUMBERS, st.integers(28, 32), st.integers(0, 5))), NUMBERS)
def test_the_index_finds_the_covering_ban_that_ends_last(changes, number):
    def address(number):
        return Address(str(IPv4Address(number)), number, 32)

    bans, ends_ms = WorkerRecords(), {}
    for first, prefix, until_ms in changes:
        name = address(first).grouped(128, prefix)
        bans.replica.write(BY_HAND, name, "", until_ms, 0)
        if name == address(number).grouped(128, prefix):
            ends_ms[name] = until_ms
    index = bans.bans.groups.get(BY_HAND)
    found = index and index.longest(address(number), 0)
    assert (found.until_ms if found else 0) == max(ends_ms.values(), default=0)
