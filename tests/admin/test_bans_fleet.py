"""Address bans over two nodes, each the real command, and a Redis that fails."""

import asyncio
import json

from tests.admin.test_bans import ALICE, BOB, SCANNER, scanners, trip
from tests.support.fleet import eventually

CAROL = "192.0.2.3"
ONE_WORKER = "\nadmin: 127.0.0.1:0\ntrusted_proxies: [127.0.0.1]\n"


def fleet_yaml(redis, prefix="dripgate"):
    return scanners(more=f"redis: {{url: '{redis.url}', prefix: {prefix}}}")


async def test_bans_and_lifts_reach_the_other_node_and_one_that_starts_later(
    node, redis, prefix, tmp_path
):
    yaml = fleet_yaml(redis, prefix).replace("prefix: 24", "prefix: 24, store: local")
    durable = f"{yaml}\nstate_dir: {tmp_path}"
    first, second = await asyncio.gather(node(yaml), node(durable))
    answer = await first.admin.ban(ALICE, note="why")
    assert (answer["fleet"], answer["warnings"]) == ("shared", [])
    await eventually(second, 403, "/open", client=ALICE)
    assert (await second.admin.json("/bans"))["addresses"][0]["note"] == "why"

    # The zone is local, so only the first node's own table has its ban.
    await trip(first)
    await eventually(second, 429, "/open", client=SCANNER)
    await second.admin.unban(SCANNER)
    await eventually(first, 200, "/open", client=SCANNER)
    await eventually(first, 200, "/trap", client=SCANNER)

    # The second node misses a lift and a ban, and still has the lifted one in its state_dir.
    second.process.terminate()
    await second.exit_status()
    await first.admin.unban(ALICE)
    await first.admin.ban(BOB)
    second = await node(durable)
    await eventually(second, 403, "/open", client=BOB)
    await second.admin.ban(CAROL)
    await eventually(first, 403, "/open", client=CAROL)
    for proxy in first, second:
        assert (await proxy.get("/open", client=ALICE)).status == 200


async def test_what_is_done_while_redis_is_down_holds_here_and_spreads_later(node, own_redis):
    redis = own_redis()
    yaml = fleet_yaml(redis)
    first, second = await asyncio.gather(node(yaml, ONE_WORKER), node(yaml, ONE_WORKER))
    await first.admin.ban(ALICE)
    await first.admin.ban(CAROL)
    await eventually(second, 403, "/open", client=CAROL)

    with redis.stopped():
        for answer in await first.admin.ban(BOB), await first.admin.unban(ALICE):
            assert answer["fleet"] == "pending"
            assert "for now this holds on this node alone" in answer["warnings"][-1]
        for proxy, statuses in (first, [200, 403]), (second, [403, 200]):
            answers = [await proxy.get("/open", client=client) for client in (ALICE, BOB)]
            assert [each.status for each in answers] == statuses
        assert (
            "another node may have a newer ban" in (await second.admin.unban(BOB))["warnings"][-1]
        )
        listing = await first.admin.get("/bans")
        assert listing.status == 503
        assert [each["address"] for each in json.loads(listing.body)["addresses"]] == [BOB, CAROL]
        await first.logs("address bans cannot be shared with the fleet")

    # It is back, and empty.
    await eventually(second, 403, "/open", client=BOB)
    await eventually(second, 200, "/open", client=ALICE)
    assert (await first.get("/open", client=ALICE)).status == 200
    await first.logs("address bans are shared with the fleet again")

    with redis.frozen():
        assert (await first.admin.ban("10.0.0.1"))["fleet"] == "pending"
        assert (await first.get("/open", client="10.0.0.1")).status == 403
    await eventually(second, 403, "/open", client="10.0.0.1")
