"""A concurrency zone that has no room for another key."""

import asyncio
import json

from tests.support.wire import until

# More than a table of the smallest size can hold.
MOST_KEYS = 500


async def test_a_full_concurrency_table_answers_503_and_evicts_nobody(serve, clock):
    proxy = await serve("""
        zones:
          slots: {algorithm: concurrency, key: $arg_key, limit: 1, size: 32k}
          queue: {key: all, rate: 1r/s, burst: 9999}
        limits: slots
        routes:
          - {path: /held, respond: {status: 204}, limits: queue}
          - {respond: {status: 204}}
    """)
    await proxy.get("/held")
    holders = []
    for key in range(MOST_KEYS):
        answer = asyncio.create_task(proxy.get(f"/held?key={key}"))
        await until(lambda: answer.done() or len(clock.sleepers) > len(holders))  # noqa: B023
        if answer.done():
            break
        holders.append(answer)
    assert 200 < len(holders) < MOST_KEYS

    refusal = answer.result()
    assert (refusal.status, refusal.header("retry-after")) == (503, "1")
    assert json.loads(refusal.body)["type"].endswith("#temporary-reduced-capacity")
    assert {(await proxy.get(f"/?key={held}")).status for held in range(key)} == {429}

    clock.advance(MOST_KEYS * 1000)
    assert {holder.status for holder in await asyncio.gather(*holders)} == {204}
    assert (await proxy.get(f"/?key={key}")).status == 204
