"""A replay decides as nginx did, and as the running proxy does."""

import asyncio
import json
from random import Random

import pytest

from tests.support.simulating import combined, json_line
from tests.support.vectors import NGINX_CASES, config_of
from tests.support.wire import request, until


def verdicts(lines, *more):
    return [[line[name] for name in ("limit_status", "delay_ms", "zone", *more)] for line in lines]


async def logged(path, count):
    await until(lambda: path.read_text().count("\n") == count)
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.mark.parametrize("number", range(len(NGINX_CASES)))
def test_nginxs_recorded_decisions_come_out_unchanged(simulator, number):
    case = NGINX_CASES[number]
    log = [json_line(at_ms, uri=target) for at_ms, target, *_ in case["requests"]]
    lines = simulator.each(log, config=config_of(case))
    assert verdicts(lines, "excess") == [recorded[2:] for recorded in case["requests"]]


EVERY_KIND = """
trusted_proxies: 127.0.0.1
zones:
  leaky: {key: $remote_addr, rate: 5r/s, burst: 4, delay: 1}
  trial: {key: $remote_addr, rate: 2r/s, burst: 2, dry_run: true}
  tokens: {algorithm: token_bucket, key: $remote_addr, rate: 1r/s, capacity: 3, max_wait: 400ms}
  sliding: {algorithm: sliding_window, key: $remote_addr, limit: 2, window: 2s}
  fixed: {algorithm: fixed_window, key: $arg_token, limit: 2, window: 1s}
routes:
  - {path: /leaky, respond: {status: 200}, limits: [leaky]}
  - {path: /trial, respond: {status: 200}, limits: [trial]}
  - {path: /tokens, respond: {status: 200}, limits: [leaky, {zone: tokens, cost: 2}]}
  - {path: /windows, respond: {status: 200}, limits: [sliding, fixed]}
"""


async def test_a_live_runs_log_replays_to_the_same_outcomes(
    serve, clock, simulator, tmp_path, monkeypatch
):
    monkeypatch.setattr("dripgate.telemetry.line_writer.FLUSH_EVERY_S", 0.001)
    path, random, count = tmp_path / "live.log", Random(1), 300
    proxy = await serve(f"access_log: {path}{EVERY_KIND}")
    targets = ["/leaky", "//leaky", "/trial", "/tokens", "/windows?token=a", "/none", "/%zz"]
    for sent in range(1, count + 1):
        client = random.choice(["192.0.2.1", "2001:db8::1", "2001:db8::2"])
        await proxy.connect(request(random.choice(targets), client=client))
        # It has arrived once it is either logged or asleep.
        await until(lambda n=sent: path.read_text().count("\n") + len(clock.sleepers) == n)
        clock.advance(random.randint(1, 60))
        await until(lambda: all(due_ms > clock.elapsed_ms for due_ms in clock.sleepers.values()))
    clock.advance(10_000)

    written = await logged(path, count)
    live = sorted(written, key=lambda line: line["time"])
    assert written != live
    assert len({line["limit_status"] for line in live}) == 6
    assert len({line["zone"] for line in live}) == 6
    assert verdicts(simulator.each(path.read_bytes(), config=EVERY_KIND)) == verdicts(live)


SETTLING = """
trusted_proxies: 127.0.0.1
zones:
  failures: {key: $remote_addr, rate: 2r/s, burst: 2, nodelay: true, count_when: {$status: 401}}
  points:
    {algorithm: token_bucket, key: $remote_addr, rate: 9r/s, capacity: 9, reserve: 2,
     cost: $upstream_http_x_cost, count_unless: {$status: 5xx}}
  scanners:
    {algorithm: fixed_window, key: $remote_addr, limit: 1, window: 2s, reserve: 0,
     count_when: {$status: 404}, ban: {after: 1, for: 300ms, everywhere: true}}
deny:
  - {when: {$remote_addr: 198.51.100.0/24}, status: 400}
  - {when: {$http_user_agent: bad}}
routes:
  - {path: /login, upstream: BACKEND, limits: failures}
  - {path: /api, upstream: BACKEND, limits: points}
  - {path: /page, upstream: BACKEND, limits: scanners,
     deny: [{when: {$uri: /page/x}, dry_run: true}]}
"""


async def test_so_does_one_with_deny_rules_and_costs_that_settle(
    serve, backend, clock, simulator, tmp_path, monkeypatch
):
    monkeypatch.setattr("dripgate.telemetry.line_writer.FLUSH_EVERY_S", 0.001)
    path, random, count = tmp_path / "live.log", Random(1), 250
    # Requests that the backend has, and has yet to answer.
    held = []

    async def answer_when_told(wire):
        while await wire.read_message():
            held.append(answer := asyncio.get_running_loop().create_future())
            wire.send(await answer)

    async def until_all_are_logged_or_held(sent):
        await until(lambda: path.read_text().count("\n") + len(held) == sent)

    backend.script = answer_when_told
    proxy = await serve(f"access_log: {path}{SETTLING}")
    for sent in range(1, count + 1):
        client = random.choice(["192.0.2.1", "2001:db8::1"] * 5 + ["198.51.100.1"])
        target = random.choice(["/login", "/login", "/api", "/api", "/page", "/page/x", "/none"])
        headers = {"User-Agent": random.choice(["good"] * 9 + ["bad"])}
        await proxy.connect(request(target, headers, client=client))
        await until_all_are_logged_or_held(sent)
        clock.advance(random.randint(1, 60))
        while held and (sent == count or random.random() < 0.4):
            status, cost = random.choice([200, 401, 401, 404, 500]), random.randrange(9)
            head = f"HTTP/1.1 {status} X\r\nX-Cost: {cost}\r\nContent-Length: 0\r\n\r\n"
            held.pop(random.randrange(len(held))).set_result(head.encode())
            await until_all_are_logged_or_held(sent)
            clock.advance(1)

    def decisions(lines):
        names = ("limit_status", "zone", "deny", "deny_dry_run", "costs")
        return [[line.get(name) for name in names] for line in lines]

    live = sorted(await logged(path, count), key=lambda line: line["time"])
    assert {line["zone"] for line in live} == {None, "failures", "points", "scanners"}
    assert any(line["zone"] == "scanners" for line in live if line["uri"] == "/api")
    assert {line.get("deny") for line in live} >= {"deny 1", "deny 2"}
    assert decisions(simulator.each(path.read_bytes(), config=SETTLING)) == decisions(live)
    summary = simulator.summary(path.read_bytes(), "--no-advice", config=SETTLING)
    assert summary["unjudged_deny"] == {"deny 2": "the log lacks $http_user_agent"}
    assert 'Rule "deny 2" was taken to match' in summary["notes"][0]
    assert "Zone points is settled from the log's costs" in summary["notes"][1]


async def test_so_does_that_of_the_real_command_on_the_real_clock(launch, simulator, tmp_path):
    path = tmp_path / "live.log"
    config = "zones: {z: {key: $remote_addr, rate: 20r/s, burst: 3, nodelay: true}}\nlimits: z"
    proxy = await launch(f"access_log: {path}\n{config}")
    statuses = await proxy.statuses(100)
    live = await logged(path, 100)
    replayed = simulator.each(path.read_bytes(), config=config)
    assert verdicts(replayed) == verdicts(live)
    assert [429 if line["limit_status"] == "REJECTED" else 200 for line in replayed] == statuses


async def test_a_dry_run_and_its_replay_agree_on_154_at_once(serve, simulator, tmp_path):
    path = tmp_path / "live.log"
    config = """
zones: {z: {key: $remote_addr, rate: 6000r/m, burst: 100, nodelay: true, dry_run: true}}
limits: z
"""
    expected = ["PASSED"] * 101 + ["REJECTED_DRY_RUN"] * 53
    proxy = await serve(f"access_log: {path}{config}")
    assert await proxy.statuses(154) == [200] * 154
    assert [line["limit_status"] for line in await logged(path, 154)] == expected

    for log in (path.read_bytes(), combined() * 154):
        assert simulator.outcomes(log, config=config) == expected
        summary = simulator.summary(log, config=config)
        assert summary["requests"]["refused_dry_run"] == 53
        assert summary["peak_rate"] == {"before": 154, "after": 154}
        assert summary["zones"]["z"]["advice"]["choices"][-1]["value"] == 153
        for burst, refused in ((153, 0), (152, 1)):
            tried = simulator.summary(log, config=config.replace("100", str(burst)))
            assert tried["zones"]["z"]["refused"] == refused
