"""What a full table forgets, and how that shows."""

from dripgate.stores.local.usage import LOG_EVERY_MS, Losses, LossLog
from tests.support.clock import START_MS


def banning(after):
    ban = f"{{after: {after}, within: 1h, for: 1d}}"
    return f"limits: z\nzones: {{z: {{key: $uri, rate: 1r/h, size: 32k, ban: {ban}}}}}"


def banned(zones):
    return {each.label for each in zones.store.zones["z"].list_bans("z", START_MS)}


def test_no_new_ban_evicts_an_old_one_and_each_that_finds_no_room_is_counted(limiter):
    zones = limiter(banning(after=1))
    zones.outcomes(2, 0, "/first")
    for number in range(500):
        assert zones.outcomes(2, 1000, f"/{number}") == ["PASSED", "REJECTED"]
    local = zones.store.zones["z"]
    assert "/first" in banned(zones)
    assert len(banned(zones)) == local.bans.slots
    assert local.losses() == Losses(bans=501 - local.bans.slots)


def test_a_count_that_finds_only_bans_is_counted_as_lost_until_one_ends(limiter):
    zones = limiter(banning(after=2))
    for number in range(500):
        zones.outcomes(3, 0, f"/{number}")
    local, before = zones.store.zones["z"], banned(zones)
    lost = local.losses().ban_counts
    assert zones.outcomes(3, 0, "/late") == ["PASSED", "REJECTED", "REJECTED"]
    assert banned(zones) == before
    assert local.losses().ban_counts == lost + 2
    zones.outcomes(3, 86_400_000, "/late")
    assert "/late" in banned(zones)


def test_a_limit_by_address_keeps_one_address_from_flushing_other_keys(limiter):
    zones = limiter("""
        zones:
          keys: {key: $uri, rate: 1r/h, size: 32k}
          addresses: {key: $remote_addr, rate: 1r/s, burst: 99, nodelay: true}
        limits: [keys, addresses]
    """)
    assert zones.outcomes(1, 0, "/idle", client="192.0.2.2") == ["PASSED"]
    for number in range(5000):
        zones.decide(1000, f"/{number}")
    assert zones.store.zones["keys"].losses() == Losses()
    assert zones.outcomes(1, 1000, "/idle", client="192.0.2.2") == ["REJECTED"]


def test_each_kind_of_loss_is_logged_at_once_and_then_once_a_minute(caplog):
    log = LossLog()

    def lines(at_ms, **totals):
        caplog.clear()
        log.update({"z": Losses(**totals)}, at_ms)
        start, end = "zone z has no room for all its ", ". Raise its size"
        return [line.removeprefix(start).removesuffix(end) for line in caplog.messages]

    assert lines(0, keys=7) == []
    assert lines(1, keys=9) == ["keys, and lost 2"]
    assert lines(2, keys=50, bans=1) == ["bans, and lost 1"]
    assert lines(LOG_EVERY_MS + 1, keys=50, bans=2) == ["keys, and lost 41"]
    # The zone has started afresh.
    assert lines(3 * LOG_EVERY_MS, keys=3) == ["keys, and lost 3"]
