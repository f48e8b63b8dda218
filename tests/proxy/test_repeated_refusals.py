"""Refusals that follow one another within a millisecond."""

ROUTES = """
zones: {z: {key: $arg_k, rate: 1r/m}}
routes:
  - {path: /strict, respond: {status: 200}, limits: z}
  - {path: /lenient, respond: {status: 200}, limits: [{zone: z, burst: 1, nodelay: true}]}
"""


async def test_each_refusal_of_a_flood_is_counted(serve, clock):
    proxy = await serve(ROUTES)
    for key in "ab":
        assert await proxy.statuses(1, f"/strict?k={key}") == [200]
    for key in "abab":
        assert await proxy.statuses(3, f"/strict?k={key}") == [429] * 3
    clock.advance(1)
    assert await proxy.statuses(3, "/strict?k=a") == [429] * 3
    assert proxy.worker.report().counters.decisions["z", "REJECTED"] == 15


async def test_a_charge_in_the_same_millisecond_shows_in_the_next_refusal(serve):
    proxy = await serve(ROUTES)
    await proxy.get("/strict?k=a")
    assert (await proxy.get("/strict?k=a")).header("retry-after") == "60"
    assert (await proxy.get("/lenient?k=a")).status == 200
    assert (await proxy.get("/strict?k=a")).header("retry-after") == "120"
