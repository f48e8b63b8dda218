"""The usage export through the real command."""

import csv
import io
import json

import pytest

from dripgate.admin.usage_csv import COLUMNS, lines_of
from dripgate.config import parse_config
from dripgate.config.warnings import warnings_for
from tests.admin.test_overrides import grant, in_redis, store  # noqa: F401
from tests.support.usage import used_in
from tests.support.wire import request

ZONES = """
zones:
  z:
    algorithm: fixed_window
    key: $uri
    window: 3650d
    limit: 2
    plans: {pro: {limit: 6}}
    report_usage: true
  other: {key: $remote_addr, rate: 1r/s}
limits: z
routes: [{respond: {}}]
"""


async def test_pages_and_the_csv_have_every_key_after_a_restart(node, store, tmp_path):  # noqa: F811
    yaml = store.replace("state_dir: state", f"state_dir: {tmp_path}") + ZONES
    proxy = await node(yaml)
    targets = [f"/{number}" for number in range(1200)]
    wire = await proxy.connect(b"".join(map(request, targets + ["/0"] * 3)))
    statuses = [(await wire.read_message()).status for _ in range(1203)]
    assert statuses == [200] * 1201 + [429] * 2
    await grant(proxy, "/0", plan="pro")
    proxy.hang_up()
    proxy.process.terminate()
    await proxy.exit_status()

    admin = (await node(yaml)).admin
    first = await admin.json("/zones/z/usage")
    second = await admin.json(f"/zones/z/usage?cursor={first['next']}")
    rows = first["keys"] + second["keys"]
    assert (used_in(rows), second["next"]) == (dict.fromkeys(targets, 1) | {"/0": 2}, None)
    (special,) = [row for row in rows if row["limit"] != 2]
    assert [special[each] for each in COLUMNS[:5]] == ["/0", 2, 6, "pro", True]
    assert first["period"] == {"start": special["start"], "end": special["end"]}
    assert (await admin.look("z", special["id"]))["remaining"] == 4
    assert (await admin.json("/zones/z/usage?period=previous"))["keys"] == []

    answer = await admin.get("/zones/z/usage?format=csv")
    assert answer.header("content-type") == "text/csv; charset=utf-8"
    lines = list(csv.DictReader(io.StringIO(answer.body.decode())))
    assert [(each["key"], int(each["used"])) for each in lines] == list(used_in(rows).items())

    origin = first["next"][-8:]
    for target, status, words in [
        ("z/usage?period=last", 400, "use current or previous"),
        ("z/usage?peroid=previous", 400, "is not one of"),
        ("z/usage?cursor=7", 400, "the cursor is not"),
        (f"z/usage?period=previous&cursor={first['next']}", 400, "of the current period"),
        (f"z/usage?cursor=current.99999999999999.{'0' * 24}.{origin}", 400, "the cursor is not"),
        (f"z/usage?cursor=current.9999999999999.{'f' * 24}.{origin}", 409, "Start again"),
        (f"z/usage?cursor={first['next'][:-8]}{'0' * 8}", 409, "the source has changed"),
        ("other/usage", 404, "report_usage: true"),
        ("none/usage", 404, "no such zone"),
    ]:
        answer = await admin.get(f"/zones/{target}")
        assert (answer.status, words in json.loads(answer.body)["error"]) == (status, True), target


async def test_a_csv_that_fails_halfway_does_not_look_whole(node, redis, prefix):
    proxy = await node(in_redis(redis, prefix) + ZONES)
    wire = await proxy.connect(b"".join(request(f"/{number}") for number in range(1200)))
    assert {(await wire.read_message()).status for _ in range(1200)} == {200}
    redis.client.hset(max(redis.client.keys(f"{prefix}:*:usage")), b"\xff" * 12, b"\2newer")
    with pytest.raises((EOFError, ConnectionError)):
        await proxy.admin.get("/zones/z/usage?format=csv")
    await proxy.logs("the usage of zone z was cut short: .* a newer dripgate")


@pytest.mark.parametrize(
    ("key", "cell"),
    [
        ("alice@example.com", "alice@example.com"),
        ("a-b, c", "a-b, c"),
        *((f"{start}1+1", f"'{start}1+1") for start in ("=", "+", "-", "@", " =", '"=', "\uff1d")),
        ("'=1", "''=1"),
        ("a;=1,@b", "a;'=1,'@b"),
        ("\t=1\r\n=2\x00\u2028", r"\t=1\r\n=2\x00\u2028"),
    ],
)
def test_no_cell_is_a_formula_or_breaks_its_line(key, cell):
    text = lines_of([dict.fromkeys(COLUMNS) | {"key": key}]).decode()
    assert [row[0] for row in csv.reader(io.StringIO(text))] == [cell]


@pytest.mark.parametrize(
    ("top", "zone", "words"),
    [
        ("state_dir: s", "key: $remote_addr", None),
        ("", "key: $remote_addr", "a restart would lose it"),
        ("state_dir: s", "key: $http_x_key", "Its size of 10m holds 20,480"),
        ("state_dir: s", "key: $remote_addr, dry_run: true", "a dry run counts only"),
        ("redis: {url: 'redis://127.0.0.1', on_failure: open}", "key: a", "nothing is counted"),
    ],
)
def test_check_warns_of_usage_that_may_be_short(top, zone, words):
    zone += ", algorithm: fixed_window, limit: 1, window: day, report_usage: true"
    config = parse_config(
        f"{top}\nzones: {{z: {{{zone}}}}}\nlimits: z\nroutes: [{{respond: {{}}}}]"
    )
    found = [each for each in warnings_for(config) if "reports usage" in each]
    assert [words in each for each in found] == ([True] if words else [])
