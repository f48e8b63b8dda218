"""Deny rules and their files, on real sockets."""

import json
from pathlib import Path

from tests.support.wire import request, until

BLOCKED, OTHER = "192.0.2.1", "198.51.100.1"


async def test_a_denied_client_is_not_told_to_retry_and_costs_nothing(serve, backend):
    proxy = await serve("""
        zones: {z: {key: all, rate: 1r/h}}
        limits: z
        deny: [{when: {$http_user_agent: ~*badbot}}]
    """)
    for status in (200, 429):
        denial = await proxy.get(headers={"User-Agent": "BadBot/2"})
        assert denial.status == 403
        assert b"retry" not in (denial.head + denial.body).lower()
        assert b"ratelimit" not in denial.head.lower()
        assert (await proxy.get()).status == status
    assert len(backend.requests) == 1


async def test_status_444_closes_the_connection_without_a_reply(serve, backend):
    proxy = await serve("deny: [{when: {$uri: /.env}, status: 444}]")
    wire = await proxy.connect(request("/.env") + request("/next"))
    assert await wire.read_to_end() == b""
    assert backend.requests == []


async def test_the_body_of_a_denied_request_is_not_taken_for_a_request(serve, backend):
    proxy = await serve("deny: [{when: {$request_method: POST}}]")
    wire = await proxy.connect(request(method="POST", body=request("/inner")))
    assert (await wire.read_message()).status == 403
    assert (await proxy.get("/outer")).status == 200
    assert [each.first_line for each in backend.requests] == [b"GET /outer HTTP/1.1"]


async def test_a_repeated_header_neither_dodges_nor_exempts(serve):
    proxy = await serve("deny: [{when: {$http_a: bad}}, {unless: {$http_b: good}}]")

    async def status(lines):
        return (await proxy.ask(b"GET / HTTP/1.1\r\nHost: x\r\n%b\r\n" % lines)).status

    assert await status(b"A: fine\r\nB: good\r\n") == 200
    assert await status(b"A: fine\r\na: bad\r\nA: fine\r\nB: good\r\n") == 403
    assert await status(b"B: good\r\nb: other\r\nB: good\r\n") == 403


async def test_the_address_is_the_clients_only_behind_a_trusted_proxy(serve, tmp_path):
    (tmp_path / "proxies.txt").write_text("127.0.0.1")
    proxy = await serve(f"""
        trusted_proxies: {{file: {tmp_path}/proxies.txt}}
        deny: [{{when: {{$remote_addr: [{BLOCKED}, 127.0.0.2]}}}}]
    """)
    for source, claimed, status in [
        ("127.0.0.1", BLOCKED, 403),
        ("127.0.0.1", f"{OTHER}, [::ffff:{BLOCKED}]:443", 403),
        ("127.0.0.1", f"{BLOCKED}, {OTHER}", 200),
        ("127.0.0.2", OTHER, 403),
        ("127.0.0.3", BLOCKED, 200),
    ]:
        assert (await proxy.get(source=source, client=claimed)).status == status, (source, claimed)


async def test_the_access_log_names_the_rule(serve, tmp_path):
    path = tmp_path / "access.log"
    proxy = await serve(f"""
        access_log: {path}
        deny: [{{when: {{$arg_a: new}}, dry_run: true}}, {{when: {{$arg_a: bad}}}}]
        routes:
          - {{path: /app, upstream: BACKEND, inherit: false, deny: [{{when: {{$arg_a: own}}}}]}}
    """)
    for target in ("/app", "/app?a=new", "/app?a=bad", "/nowhere?a=bad", "/app?a=own"):
        await proxy.get(target)
    await until(lambda: path.read_text().count("\n") == 5)
    lines = map(json.loads, path.read_text().splitlines())
    assert [(each["status"], each.get("deny"), each.get("deny_dry_run")) for each in lines] == [
        (200, None, None),
        (200, None, "deny 1"),
        (403, "deny 2", None),
        (403, "deny 2", None),
        (403, "/app deny 1", None),
    ]


async def test_a_changed_list_reaches_every_worker_and_a_bad_one_none(launch, tmp_path):
    listed = tmp_path / "blocked.txt"
    listed.write_text(f"{BLOCKED} ; SBL1\n")
    text = "workers: 2\ntrusted_proxies: 127.0.0.1\n"
    proxy = await launch(text + "deny: [{when: {$remote_addr: {file: blocked.txt}}}]", "--watch")
    await until(lambda: len(proxy.workers) == 2)
    wires = [await proxy.connect_to(worker) for worker in proxy.workers]

    async def statuses():
        found = []
        for wire in wires:
            for client in (BLOCKED, OTHER):
                wire.send(request(client=client))
                found.append((await wire.read_message()).status)
        return found

    assert await statuses() == [403, 200] * 2
    assert await proxy.reloaded(lambda: listed.write_text(OTHER))
    assert await statuses() == [200, 403] * 2
    assert not await proxy.reloaded(lambda: listed.write_text(f"{BLOCKED}\n<html>\n"))
    await proxy.logs('blocked.txt:2: "<html>" is not an IP address')
    assert not await proxy.reloaded(listed.unlink)
    assert await statuses() == [200, 403] * 2


async def test_the_manuals_rules_do_what_they_seem_to(serve):
    page = Path(__file__).parents[2] / "docs/matching.md"
    example = page.read_text().partition("## Deny rules")[2].split("```")[1].removeprefix("yaml")
    proxy = await serve(
        example.replace("http://127.0.0.1:9000", "BACKEND") + "trusted_proxies: 127.0.0.1"
    )
    for client, statuses in [(BLOCKED, [403, 403]), (OTHER, [200, 403]), ("10.0.0.1", [200, 200])]:
        assert [(await proxy.get(at, client=client)).status for at in ("/", "/ADMIN")] == statuses


async def test_a_rule_on_the_body_refunds_the_zones_that_came_first(serve, backend):
    proxy = await serve("""
        zones: {z: {key: all, rate: 1r/h}}
        deny: [{when: {$body_role: admin}}]
        routes: [{path: /app, upstream: BACKEND, limits: z}]
    """)

    async def status(target, role):
        return (await proxy.get(target, method="POST", body=b'{"role": "%b"}' % role)).status

    assert await status("/nowhere", b"admin") == 404
    assert [await status("/app", role) for role in (b"admin", b"user", b"user")] == [403, 200, 429]
    assert len(backend.requests) == 1
