"""The record of refusals: what enters it, who gives way, and how it is searched."""

import json
import pickle
from ipaddress import ip_network
from itertools import pairwise

import pytest

from dripgate.telemetry import refusal_batch, refusal_log, refusal_messages
from dripgate.telemetry.refusal_batch import RefusalBatch
from dripgate.telemetry.refusal_log import KEPT_FOR_MS, RefusalLog, RefusalQuery
from dripgate.telemetry.refused_ids import RefusedIds, hash_of_id
from dripgate.telemetry.server_states import FRESH_FOR_MS, ServerView, state_of
from tests.support.limiter import make_request

QUIET, NOW_MS = "198.51.100.7", 1_800_000_000_000
ZONES = """
deny: [{when: {$uri: /denied}}]
zones: {z: {key: $arg_key, rate: 1r/h}, y: {key: $arg_key, rate: 1r/h}}
routes:
  - {path: /y, limits: y, respond: {status: 200}}
  - {path: /, limits: z, respond: {status: 200}}
"""


def refuse(limits, batch, client, target, now_ms=NOW_MS):
    for _ in range(2):
        batch.note(limits.check(make_request(target, client), now_ms), client)


def by_address(log, text, now_ms=NOW_MS):
    return log.search(RefusalQuery(ip_network(text), ()), now_ms)


FLOODS = {
    "keys from one address": lambda n: ("198.51.100.8", f"/?key={n}"),
    "one key from everywhere": lambda n: (f"{n % 200}.{n // 200}.0.1", "/?key=one"),
    "keys and addresses of a /64": lambda n: (f"2001:db8::{n:x}", f"/?key={n}"),
    "keys and addresses of a /32": lambda n: (f"2001:db8:{n:x}::1", f"/?key={n}"),
    "keys and addresses of a /16": lambda n: (f"10.0.{n % 250}.{n // 250}", f"/?key={n}"),
    "all invented, in another zone": lambda n: (f"{n % 200}.{n // 200}.0.1", f"/y?key={n}"),
    "addresses under a deny rule": lambda n: (f"{n % 200}.{n // 200}.0.1", "/denied"),
}


@pytest.mark.parametrize("reports_every", [50, 10_000], ids=["in the log", "in a worker"])
@pytest.mark.parametrize("flood", FLOODS)
def test_a_flood_gives_way_to_a_quiet_client(limiter, monkeypatch, flood, reports_every):
    monkeypatch.setattr(refusal_log, "MAX_REFUSALS", 200)
    monkeypatch.setattr(refusal_log, "KEPT_PER_SHARD", 13)
    limits, batch, log = limiter(ZONES), RefusalBatch(), RefusalLog()
    for key in "first", "second":
        refuse(limits, batch, QUIET, f"/?key={key}")
    for n in range(1, refusal_batch.MAX_ENTRIES + 100):
        refuse(limits, batch, *FLOODS[flood](n), NOW_MS + n)
        if n % reports_every == 0:
            log.add(batch.take())
    last = batch.take()
    log.add(last)
    assert len(last.entries) <= refusal_batch.MAX_ENTRIES
    assert 100 <= len(log) <= 200
    assert len(by_address(log, QUIET)) == 2


def test_a_full_log_is_cut_back_a_part_at_a_time(limiter):
    limits, batch, log, sizes = limiter(ZONES), RefusalBatch(), RefusalLog(), []
    for n in range(refusal_log.MAX_REFUSALS + 4000):
        client = f"10.{n // 250}.{n % 250}.1"
        batch.note(limits.check(make_request("/denied", client), NOW_MS), client)
        if n % 500 == 0:
            log.add(batch.take())
            sizes.append(len(log))
    assert max(sizes) <= refusal_log.MAX_REFUSALS
    assert 0 < max(before - after for before, after in pairwise(sizes)) < 2000


def test_repeats_add_up_over_reports_hold_no_secret_and_expire(limiter):
    limits, batch, log = limiter(ZONES), RefusalBatch(), RefusalLog()
    for later_ms in 0, 1000:
        refuse(limits, batch, QUIET, "/?key=sesame-0123456789", NOW_MS + later_ms)
        taken = batch.take()
        assert b"sesame" not in pickle.dumps(taken)
        log.add(taken)
    (found,) = by_address(log, "198.51.100.0/24")
    assert (found.count, found.label, found.status) == (3, "***6789", 429)
    assert (found.first_ms, found.last_ms) == (NOW_MS, NOW_MS + 1000)
    assert found.until_ms == NOW_MS + 3_600_000
    assert by_address(log, "198.51.101.0/24") == by_address(log, "::/0") == []
    assert by_address(log, QUIET, NOW_MS + 1000 + KEPT_FOR_MS) == []


def test_a_key_leads_to_its_addresses_but_not_to_their_other_keys(limiter):
    limits, batch, log = limiter(ZONES), RefusalBatch(), RefusalLog()
    for target in "/?key=sesame-mine", "/?key=sesame-theirs", "/denied":
        refuse(limits, batch, QUIET, target)
    log.add(batch.take())
    (mine,) = [each for each in by_address(log, QUIET) if each.label == "***ne"]
    found = log.search(RefusalQuery(None, [mine.fingerprint]), NOW_MS)
    assert [each.refuser for each in found] == ["z", "deny 1"]

    # Another node's clock is a minute ahead.
    message = refusal_messages.encode_refusals([mine], "here", NOW_MS)
    (there,) = refusal_messages.decode_refusals(message, NOW_MS + 60_000)
    assert (there.node, there.fingerprint) == ("here", mine.fingerprint)
    assert there.until_ms == mine.until_ms + 60_000


def by_id(log, request_id, now_ms=NOW_MS):
    return log.search(RefusalQuery(None, (), hash_of_id(request_id, None)), now_ms)


@pytest.mark.parametrize("reports_every", [50, 10_000], ids=["in the log", "in a worker"])
@pytest.mark.parametrize("flood", [*FLOODS, "one client"])
def test_a_floods_ids_give_way_to_a_quiet_clients(limiter, monkeypatch, flood, reports_every):
    monkeypatch.setattr(refusal_log, "MAX_REFUSALS", 200)
    monkeypatch.setattr(refusal_log, "KEPT_PER_SHARD", 13)
    monkeypatch.setattr(refusal_log, "MAX_IDS", 20_000 if flood in FLOODS else 1000)
    monkeypatch.setattr(refusal_batch, "MAX_IDS", 20_000 if flood in FLOODS else 1000)
    limits, batch, log = limiter(ZONES), RefusalBatch(), RefusalLog()

    def send(client, target, request_id):
        batch.note(limits.check(make_request(target, client), NOW_MS), client, request_id)

    for n in range(4):
        send(QUIET, "/?key=quiet", f"quiet-{n}")
    for n in range(1, refusal_batch.MAX_ENTRIES + 100):
        for attempt in "ab":
            send(*FLOODS.get(flood, lambda _: ("192.0.2.1", "/denied"))(n), f"loud-{n}{attempt}")
        if n % reports_every == 0:
            log.add(batch.take())
    last = batch.take()
    log.add(last)
    assert last.id_hashes.keys() == last.entries.keys()
    assert [len(by_id(log, f"quiet-{n}")) for n in range(4)] == [0, 1, 1, 1]
    assert by_id(log, "quiet-1")[0].address == QUIET
    assert sum(len(by_id(log, f"loud-{n}b")) for n in range(1, 2100, 7)) < 150
    assert by_id(log, "quiet-1", NOW_MS + KEPT_FOR_MS) == []


def test_those_with_the_most_ids_lose_their_oldest():
    ids, hashes = RefusedIds(100), [hash_of_id(str(n), None) for n in range(101)]
    for n, each in enumerate(hashes):
        ids.add(("few" if n < 6 else "many" if n < 41 else "most",), each)
    assert len(ids) == 50
    kept = [n for n, each in enumerate(hashes) if ids.subjects_with(each)]
    assert kept == [*range(6), *range(19, 41), *range(79, 101)]


def test_an_older_nodes_messages_are_understood(limiter):
    assert refusal_messages.decode_query(b'{"range": null, "keys": []}') == (None, [], b"")
    limits, batch, log = limiter(ZONES), RefusalBatch(), RefusalLog()
    refuse(limits, batch, QUIET, "/denied")
    log.add(batch.take())
    message = json.loads(refusal_messages.encode_refusals(list(log), "", NOW_MS))
    del message["refusals"][0]["has_request"]
    assert refusal_messages.decode_refusals(json.dumps(message).encode(), NOW_MS) == list(log)


@pytest.mark.parametrize("message", [b"", b"[]", b"{}", b'{"refusals": [{}], "range": "x"}'])
def test_a_damaged_message_is_an_error_of_one_kind(message):
    with pytest.raises(ValueError, match=r"."):
        refusal_messages.decode_query(message)
    with pytest.raises(ValueError, match=r"."):
        refusal_messages.decode_refusals(message, 0)


@pytest.mark.parametrize(
    ("views", "state", "reason"),
    [
        ([], "not_checked", None),
        ([(True, -FRESH_FOR_MS, "", None)], "not_checked", None),
        ([(False, -FRESH_FOR_MS, "refused", None)], "not_checked", "refused"),
        ([(False, -2, "refused", None), (True, -1, "", None)], "up", None),
        ([(False, -1, "refused", None), (True, -2, "", None)], "down", "refused"),
        ([(True, -1, "timed out", "")], "failing", "timed out"),
        ([(True, -FRESH_FOR_MS, "", "")], "up", None),
        ([(False, -1, "", "it answers 500")], "down", "its health check fails: it answers 500"),
    ],
)
def test_a_server_is_judged_by_the_latest_that_any_worker_has_seen(views, state, reason):
    seen = [ServerView(is_in_use, NOW_MS + at_ms, *rest) for is_in_use, at_ms, *rest in views]
    assert state_of(seen, NOW_MS)[:2] == (state, reason)
