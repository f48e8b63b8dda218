"""Bans by hand and `everywhere` on one node: the real command, two workers and real sockets."""

import asyncio
import json
import os
import shlex
import signal
from pathlib import Path

import pytest

from tests.admin.conftest import COMMON, on_each_worker
from tests.support.ports import free_port
from tests.support.proxies import finished_command, frozen
from tests.support.wire import request, until
from tests.test_docs import blocks

MANUAL = Path(__file__).parents[2] / "docs/bans.md"
ALICE, BOB, SCANNER = "192.0.2.1", "192.0.2.2", "198.51.100.7"
HOUR_MS = 3_600_000

ROUTES = """
routes:
  - {path: /open, inherit: false, upstream: BACKEND}
  - {path: /trap, limits: scanners, upstream: BACKEND}
"""


def scanners(ban="for: 1h, everywhere: true", more=""):
    zone = f"key: $remote_addr, rate: 1r/h, ipv4_prefix: 24, ban: {{after: 1, {ban}}}"
    return f"zones: {{scanners: {{{zone}}}}}\n{more}\n{ROUTES}"


async def trip(proxy, client=SCANNER):
    assert await proxy.statuses(2, "/trap", client=client) == [200, 429]


async def test_a_ban_holds_on_every_worker_at_once_and_is_counted_and_logged(node, backend):
    proxy = await node(scanners(more="access_log: stdout"))
    admin, statuses = proxy.admin, await on_each_worker(proxy)
    for _ in range(10):
        await admin.ban("192.0.2.0/24")
        assert await statuses("/open", ALICE) == [403, 403]
        await admin.unban("192.0.2.0%2F24")
        assert await statuses("/open", ALICE) == [200, 200]

    answer = await admin.ban(ALICE, note="<b>\u202e\n")
    shown = {"address": ALICE, "zone": None, "note": "<b>\u202e\n", "left_ms": HOUR_MS}
    warning = "Without state_dir or redis, a restart ends this ban."
    assert answer == shown | {"fleet": None, "warnings": [warning]}
    [listed] = (await admin.json("/bans"))["addresses"]
    assert listed | {"left_ms": HOUR_MS} == shown

    forwarded = len(backend.requests)
    for target in ("/open", "/trap", "/nowhere"):
        refusal = await proxy.get(target, client=ALICE)
        assert refusal.status == 403
        assert 3500 < int(refusal.header("Retry-After")) <= 3600
    assert len(backend.requests) == forwarded
    assert (await admin.look("scanners", ALICE))["remaining"] == 1
    assert await statuses("/open", BOB) == [200, 200]

    scrape = await admin.scrape()
    assert scrape.series("address_bans") == {("",): 1, ("scanners",): 0}
    assert scrape.series("address_ban_refusals_total") == {("",): 23, ("scanners",): 0}
    assert scrape.value("requests_total", "403", "none") == 1
    await proxy.logs(rf"{ALICE} was banned for 1h, by 127.0.0.1")
    await proxy.logs(r"the ban of 192.0.2.0/24 was lifted, by 127.0.0.1")
    await proxy.logs(rf"bans by hand refused \d+ requests? \(latest: {ALICE}\)")
    await until(lambda: b"/nowhere" in proxy.stdout)
    lines = [json.loads(line) for line in proxy.stdout.split(b"\n")[:-1]]
    assert {(each["status"], each.get("ban")) for each in lines} == {
        (200, None),
        (403, "192.0.2.0/24"),
        (403, ALICE),
    }

    # A shorter ban replaces it, and ends by itself.
    await admin.ban(ALICE, "50ms")
    await asyncio.sleep(0.06)
    assert await statuses("/open", ALICE) == [200, 200]
    assert (await admin.json("/bans"))["total_addresses"] == 0


async def test_the_api_names_what_is_wrong_and_what_may_surprise(node):
    proxy = await node(scanners())
    admin, hour = proxy.admin, b'{"for": "1h"}'
    for address, body, error in [
        ("example.com", hour, "is not an IP address or a range"),
        ("10.0.0.0/33", hour, "is not an IP address or a range"),
        ("%ff%0a", hour, "is not an IP address or a range"),
        ("10.1.2.3/0", hour, "0.0.0.0/0 is every IPv4 address"),
        ("::/0", hour, "::/0 is every IPv6 address"),
        (ALICE, b"", "must be a JSON object"),
        (ALICE, b"for=1h", "must be a JSON object"),
        (ALICE, b"\xff", "must be a JSON object"),
        (ALICE, b"[" * 10_000, "must be a JSON object"),
        (ALICE, b" " * 20_000, "is over 16,384 bytes"),
        (ALICE, b"{}", "needs a length"),
        (ALICE, b'{"for": "soon"}', '"soon" is not a duration'),
        (ALICE, b'{"for": 0}', "from 1ms to 3650d"),
        (ALICE, b'{"for": "1h", "reason": "x"}', '"reason" is not a field'),
        (ALICE, b'{"for": "1h", "note": 5}', "must be text"),
        (ALICE, b'{"for": "1h", "note": "%b"}' % (b"x" * 201), "at most 200 characters"),
    ]:
        answer = await admin.get(f"/bans/{address}", method="PUT", body=body)
        assert answer.status == 400
        assert error in json.loads(answer.body)["error"]
    foreign = {"Origin": "http://example.com"}
    assert (await admin.get(f"/bans/{ALICE}", foreign, method="PUT", body=hour)).status == 403
    assert (await admin.json("/bans"))["addresses"] == []

    for written, address, client, warning in [
        ("10.1.2.3/8", "10.0.0.0/8", "10.255.0.1", "Without state_dir"),
        ("::ffff:192.0.2.1", ALICE, "::ffff:c000:201", "Without state_dir"),
        ("2001:DB8:0::/32", "2001:db8::/32", "2001:db8:ffff::1", "Without state_dir"),
        ("fe80::1%25eth0", "fe80::1", "fe80::1", "To stop that too, ban fe80::/64."),
        ("127.0.0.0/8", "127.0.0.0/8", None, "covers a trusted proxy, in 127.0.0.1"),
    ]:
        assert (await proxy.get("/open", client=client)).status == 200
        answer = await admin.ban(written, 60)
        assert (answer["address"], answer["left_ms"]) == (address, 60_000)
        assert warning in answer["warnings"][0]
        assert (await proxy.get("/open", client=client)).status == 403
    assert (await proxy.get("/open", client=BOB)).status == 200

    await admin.ban("10.0.0.1", "2h")
    covering = (await admin.json("/bans/10.0.0.1"))["bans"]
    assert [each["address"] for each in covering] == ["10.0.0.1", "10.0.0.0/8"]
    assert int((await proxy.get(client="10.0.0.1")).header("Retry-After")) > 7000
    answer = await admin.unban("10.0.0.1")
    assert [each["address"] for each in answer["lifted"] + answer["bans"]] == [
        "10.0.0.1",
        "10.0.0.0/8",
    ]
    assert "10.0.0.1 is still banned, as part of 10.0.0.0/8" in answer["warnings"][0]


async def test_a_frozen_worker_holds_up_no_ban_and_a_new_one_has_them_all(node):
    proxy = await node(scanners())
    first, second = proxy.workers
    wire = await proxy.connect_to(first)
    await trip(proxy)
    with frozen([first]):
        await proxy.admin.ban(ALICE)
        wire.send(request("/open", client=ALICE))
        assert (await proxy.get("/open", client=ALICE)).status == 403
    assert (await wire.read_message()).status == 403

    for pid in first, second:
        os.kill(pid, signal.SIGKILL)
    await until(lambda: not {first, second} & {*proxy.workers})
    assert (await proxy.get("/open", client=ALICE)).status == 403
    assert (await proxy.get("/open", client=SCANNER)).status == 429


async def test_bans_outlast_reloads_damage_to_their_file_and_a_kill(node, tmp_path):
    yaml = scanners(more=f"state_dir: {tmp_path}")
    proxy = await node(yaml)
    assert (await proxy.admin.ban(ALICE, note="why"))["warnings"] == []
    await proxy.admin.ban(BOB)
    await trip(proxy)
    assert await proxy.reloaded()

    statuses, journal = await on_each_worker(proxy), tmp_path / "records.journal"
    for number, damage in enumerate([journal.unlink, lambda: journal.write_bytes(b"")]):
        damage()
        await proxy.admin.ban(f"10.0.0.{number}")
        assert await statuses("/open", f"10.0.0.{number}") == [403, 403]
    await proxy.logs("records.journal was deleted or damaged, and is written again")
    await proxy.admin.unban(BOB)

    proxy.process.kill()
    await proxy.exit_status()
    proxy = await node(yaml)
    statuses = await on_each_worker(proxy)
    for client, status in (ALICE, 403), (BOB, 200), (SCANNER, 429), ("10.0.0.0", 403):
        assert await statuses("/open", client) == [status] * 2
    assert (await proxy.admin.json(f"/bans/{ALICE}"))["bans"][0]["note"] == "why"


async def test_a_reload_that_shortens_or_removes_a_zones_ban_does_so_everywhere(node):
    proxy = await node(scanners())
    await trip(proxy)
    await proxy.admin.ban(ALICE)

    async def reload(yaml):
        proxy.write(yaml)
        assert await proxy.reloaded()
        return await proxy.get("/open", client=SCANNER)

    refusal = await reload(scanners("for: 5m, everywhere: true"))
    assert 200 < int(refusal.header("Retry-After")) <= 300
    assert (await reload(scanners("for: 1h"))).status == 200
    assert (await reload(scanners())).status == 200

    await trip(proxy, "203.0.113.1")
    await reload("routes: [{upstream: BACKEND}]")
    await reload(scanners())
    assert (await proxy.get("/open", client="203.0.113.1")).status == 200
    assert (await proxy.get("/open", client=ALICE)).status == 403


@pytest.fixture
def port():
    with free_port() as number:
        yield number


async def test_the_manuals_example_bans_and_frees_a_range(node, port):
    config, script, shown = (blocks(MANUAL, kind)[0] for kind in ("yaml", "sh", "json"))
    config = config.replace("http://127.0.0.1:9000", "BACKEND").replace(":9090", f":{port}")
    proxy = await node(config, "trusted_proxies: [127.0.0.1]")
    assert await proxy.admin.ban("203.0.113.0/24", note="card testing") == json.loads(shown)
    await proxy.admin.unban("203.0.113.0/24")
    for line, status in zip(script.splitlines(), (403, 200), strict=True):
        assert (await finished_command(*shlex.split(line)[1:], cwd=proxy.folder))[0] == 0
        assert (await proxy.get("/api/", client="203.0.113.9")).status == status


async def test_the_commands_say_what_they_did_or_why_not(node, tmp_path, port):
    path = tmp_path / "dripgate.yaml"
    admin = f"admin: {{listen: '127.0.0.1:{port}', token: sesame}}"

    async def run(*words, yaml=admin):
        path.write_text(f"{yaml}\nroutes: [{{respond: {{}}}}]")
        return await finished_command(words[0], "-c", path, *words[1:])

    status, said = await run("unban", ALICE, yaml="")
    assert (status, "has no admin, which bans go through" in said) == (2, True)
    assert await run("unban", ALICE) == (
        1,
        f"cannot use the admin port 127.0.0.1:{port}: Connection refused. Is the proxy running?\n",
    )

    common = COMMON.replace("admin: 127.0.0.1:0", admin)
    proxy = await node(scanners(more=f"state_dir: {tmp_path / 'state'}"), common)
    await trip(proxy)
    assert await run("ban", "198.51.0.0/16", "--for", "2d", "--note", "née") == (
        0,
        "Banned 198.51.0.0/16 for 2 d.\n",
    )
    status, said = await run("unban", SCANNER)
    assert status == 0
    assert said.startswith("Lifted the ban of 198.51.100.0/24 by zone scanners.\nwarning: ")
    status, said = await run("unban", SCANNER)
    assert status == 1
    assert said.startswith(f"{SCANNER} is still banned, as part of 198.51.0.0/16, for 2 d.\n")
    assert await run("unban", "198.51.0.0/16") == (0, "Lifted the ban of 198.51.0.0/16.\n")
    assert (await proxy.get("/trap", client=SCANNER)).status == 200

    status, said = await run("ban", ALICE, "--for", "1month")
    assert (status, said.startswith('"1month" is not a duration'), "30d" in said) == (1, True, True)
    status, said = await run("unban", ALICE, yaml=admin.replace("sesame", "other"))
    assert (status, "another admin token" in said) == (1, True)
