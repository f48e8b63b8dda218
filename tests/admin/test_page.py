"""The status page, in Chromium, against the real command."""

import asyncio

import pytest
from selenium.webdriver import Keys

from tests.admin.conftest import on_each_worker
from tests.support.wire import PATIENCE_S, status_on

ZONES = """
trusted_proxies: [127.0.0.1]
zones:
  visits: {key: $remote_addr, rate: 1r/h}
  queue: {key: $remote_addr, rate: 2r/s, burst: 100}
  trial: {key: $remote_addr, rate: 1r/h, dry_run: true}
  login: {key: $remote_addr, rate: 1r/h, ban: {after: 2, within: 1h, for: 1h}}
  trap: {key: $remote_addr, rate: 1r/h, ban: {after: 1, for: 1h, everywhere: true}}
  paths: {key: $uri, rate: 1r/h, ban: {after: 1, within: 1h, for: 1h}}
routes:
  - {path: /queue, limits: [queue], upstream: BACKEND}
  - {path: /trial, limits: [trial], upstream: BACKEND}
  - {path: /login, limits: [login], upstream: BACKEND}
  - {path: /trap, limits: [trap], upstream: BACKEND}
  - {path: /x/, limits: [paths], upstream: BACKEND}
  - {limits: [visits], upstream: BACKEND}
"""
ALICE, BOB = "192.0.2.1", "192.0.2.2"
VISITS = "[data-id=visits]"


@pytest.fixture
async def proxy(launch):
    return await launch("admin: 127.0.0.1:0" + ZONES)


async def test_charts_follow_the_traffic_and_tell_dry_runs_apart(proxy, page):
    await proxy.statuses(3, client=BOB)
    await page.open(proxy)
    # What came before the page was opened is no rate.
    await page.shows(f"{VISITS} .legend b", "0/s|0/s|0/s")
    assert await page.texts(".chart rect") == []

    await proxy.statuses(3, client=ALICE)
    await proxy.statuses(3, "/trial")
    await asyncio.gather(*(proxy.get("/queue") for _ in range(3)))
    await page.shows(f"{VISITS} .chart .PASSED")
    await page.shows(f"{VISITS} .chart .REJECTED")
    await page.shows("[data-id=queue] .chart .DELAYED")
    await page.shows("[data-id=trial] .chart .REJECTED_DRY_RUN")
    assert await page.texts("[data-id=trial] .chart .REJECTED") == []
    await page.shows("[data-id=trial] .legend span", "Passed|Would delay|Would refuse")

    await page.shows(f"{VISITS} .totals", "4 refused in all")
    area = await page.evaluate(
        "histories.get('visits').spans.reduce("
        "(sum, span) => sum + span.rates.REJECTED * (span.toMs - span.fromMs) / 1000, 0)"
    )
    assert area == pytest.approx(2)
    an_hour_on = "record(zones, performance.now() + 3600e3), histories.get('visits').spans.length"
    assert await page.evaluate(an_hour_on) == 1


async def test_reset_frees_that_key_and_no_other(proxy, page):
    await proxy.statuses(3, client=ALICE)
    await proxy.statuses(2, client=BOB)
    await page.open(proxy)
    await page.shows(f"{VISITS} .label", f"{ALICE}|{BOB}")
    await page.click(f"{VISITS} .action")
    await page.shows("#toast", f"✓ Cleared the count of {ALICE} in visits")
    # The row stays under the pointer, so a second click does not reset the next key.
    await page.shows(f"{VISITS} .gone .label", ALICE)
    await page.click(f"{VISITS} .action")
    assert await proxy.statuses(2, client=ALICE) == [200, 429]
    assert await proxy.statuses(1, client=BOB) == [429]


async def test_a_key_is_looked_up_and_reset_with_the_keyboard(proxy, page):
    await proxy.get(client=ALICE)
    await page.open(proxy)
    await page.type("#key", f" {ALICE} {Keys.ENTER}")
    await page.shows("#keys .verdict", "✕ Refused for 1 h")
    await page.type("#keys .reset", Keys.ENTER)
    await page.shows("#summary", "No record of this")
    assert await proxy.statuses(1, client=ALICE) == [200]


async def test_a_ban_is_listed_and_lifted(proxy, page):
    await proxy.statuses(3, "/login", client=ALICE)
    await page.open(proxy)
    await page.shows("[data-id=login] .refused .tag", "banned")
    await page.click("#bans .label")
    await page.shows("#keys .detail", "banned for 1 h")
    await page.click("#bans .action")
    await page.shows("#bans .gone .label", ALICE)
    assert await proxy.statuses(1, "/login", client=ALICE) == [200]


async def test_an_address_is_banned_found_and_lifted_and_its_note_stays_text(proxy, page):
    note, page.expected_errors = "<img src=y> & co", ["status of 400"]
    await page.open(proxy)
    await page.type("#ban-address", "192.0.2.0/" + Keys.ENTER)
    await page.shows("#ban-result", "is not an IP address or a range")
    await page.type("#ban-address", "24")
    await page.type("#ban-note", note + Keys.ENTER)
    await page.shows("#ban-result", "✓ 192.0.2.0/24 is banned for 1 h.\nWithout state_dir")
    await page.shows("#bans .reason", note)
    await page.shows("#bans .note", "by hand · 1 h left")
    assert await proxy.statuses(1, client=ALICE) == [403]

    await page.type("#key", ALICE + Keys.ENTER)
    await page.shows("#address-bans li", f"192.0.2.0/24 · by hand · {note}")
    assert await page.evaluate("document.images.length") == 0
    await page.click("#bans .action")
    await page.shows("#toast", "The ban of 192.0.2.0/24 was lifted.")
    assert await proxy.statuses(1, client=ALICE) == [200]

    await proxy.statuses(2, "/trap", client=BOB)
    await page.open(proxy)
    await page.shows("#bans p", "trap · 1 h left|On every route")
    assert await page.texts("#bans .label, #ban-count") == ["1", BOB]
    await page.click("#bans .action")
    await page.shows("#toast", f"The ban of {BOB} was lifted.")
    assert await proxy.statuses(1, "/trap", client=BOB) == [200]


async def test_markup_in_a_key_or_an_error_stays_text(proxy, page, tmp_path):
    key, target = "/x/<img src=y>?#%", "/x/%3Cimg%20src=y%3E%3F%23%25"
    assert await proxy.statuses(2, target) == [200, 429]
    (tmp_path / "dripgate.yaml").write_text("<img src=y>: 1")
    assert not await proxy.reloaded()
    await page.open(proxy)
    await page.shows("#condition", "Reload failed")
    await page.shows("#reload-error", "<img src=y>")
    await page.shows("[data-id=paths] .label", key)
    await page.shows("#bans .label", key)
    await page.type("#key", key + Keys.ENTER)
    await page.shows("#asked", key)
    await page.shows("#keys .detail", "banned")
    await page.shows("#refusals", key)
    await page.click("#keys .reset")
    await page.shows("#toast", key)
    assert await page.evaluate("document.images.length") == 0
    assert await proxy.statuses(1, target) == [200]


async def test_only_the_list_under_a_moving_pointer_holds_still(proxy, page, tmp_path):
    await proxy.statuses(3, client=ALICE)
    await proxy.statuses(2, client=BOB)
    await page.open(proxy)
    button = f"{VISITS} [aria-label='Reset {BOB} in visits']"
    await page.type(button, Keys.SHIFT)
    await page.point_at(button)
    keep_moving = (
        "window.moving = setInterval(element => element.dispatchEvent("
        "new PointerEvent('pointermove', {bubbles: true})), 50, $(arguments[0]))"
    )
    await page.evaluate(keep_moving, button)
    await proxy.statuses(4, client=BOB)
    await proxy.statuses(2, "/trial", client=BOB)
    (tmp_path / "dripgate.yaml").write_text("nonsense: 1")
    assert not await proxy.reloaded()
    await page.shows("#reload-error", "nonsense")
    await page.shows("[data-id=trial] .label", BOB)
    await page.shows(f"{VISITS} .count", "2|5")

    # The pointer rests where it is.
    await page.evaluate("clearInterval(moving)")
    await page.shows(f"{VISITS} .label", f"{BOB}|{ALICE}")
    await page.point_at("#look-up button")
    await proxy.statuses(9, client=ALICE)
    await page.shows(f"{VISITS} .label", f"{ALICE}|{BOB}")
    assert await page.evaluate("document.activeElement.matches(arguments[0])", button)


async def test_signing_in_focuses_the_look_up_and_signing_out_forgets_the_token(launch, page):
    proxy = await launch("admin: {listen: '127.0.0.1:0', token: sesame-ü}" + ZONES)
    page.expected_errors = ["status of 401"]
    await page.open(proxy)
    await page.type("#token", "wrong" + Keys.ENTER)
    await page.shows("#token-error", "not accepted")
    assert await page.texts("#dashboard") == []

    await page.type("#token", "sesame-ü" + Keys.ENTER)
    await page.shows(VISITS)
    assert await page.evaluate("document.activeElement.id") == "key"
    await page.click("#sign-out")
    await page.shows("#sign-in")
    assert await page.evaluate("[sessionStorage.length, $('#token-error').textContent]") == [0, ""]

    await page.type("#token", "sesame-ü" + Keys.ENTER)
    await page.shows(VISITS)
    await page.open(proxy)
    await page.shows(VISITS)
    assert await page.evaluate("[localStorage.length, document.cookie]") == [0, ""]


async def test_the_read_token_sees_everything_and_no_action(launch, page):
    tokens = "token: sesame, read_token: sesame-reader"
    proxy = await launch(f"admin: {{listen: '127.0.0.1:0', {tokens}}}" + ZONES)
    page.expected_errors = ["status of 401"]
    await proxy.statuses(2, "/trap", client=ALICE)
    await page.open(proxy)
    await page.type("#token", "sesame-reader" + Keys.ENTER)
    await page.look_up(ALICE, "Banned on every route")
    await page.shows("#bans .label", ALICE)
    await page.shows("#read-only")
    assert await page.texts(".action, #ban") == []


async def test_a_server_is_as_the_last_request_found_it_on_any_worker(node, backend, page):
    port = backend.port
    proxy = await node("routes: [{upstream: BACKEND}]")
    statuses = await on_each_worker(proxy)
    await backend.stop()
    await page.open(proxy)
    await page.shows("#services li", "no request yet")
    assert await page.texts("#services .verdict") == ["Not checked"]

    for _ in range(10):
        assert set(await statuses("/", ALICE)) <= {502, 503}
    await page.shows("#services .verdict", "✕ Down")
    await page.shows("#services .reason", "cannot connect: Connection refused")
    await page.shows("#condition", "1 server down")

    await backend.start(port)
    wire = await proxy.connect_to(proxy.workers[0])
    async with asyncio.timeout(PATIENCE_S):
        while await status_on(wire) != 200:
            await asyncio.sleep(0.05)
    await page.shows("#services .verdict", "✓ Up")
    await page.shows("#condition", "✓ Taking requests")
    # The other worker has not tried it again.
    assert (await proxy.admin.json("/status"))["servers"][0]["up"] is False

    page.expected_errors = ["net::ERR_"]
    proxy.process.terminate()
    await page.shows(".unreachable #condition", "Cannot reach the proxy. Last seen")


async def test_a_phone_shows_at_the_top_who_refuses_and_cuts_nothing_off(proxy, page):
    client, prefix = "2001:db8:aaaa:bbbb:cccc:dddd:eeee:ffff", "2001:db8:aaaa:bbbb::/64"
    await proxy.statuses(2, "/x/" + "long" * 30, client=client)
    await proxy.statuses(3, "/login", client=client)
    await proxy.statuses(2, "/trial", client=client)
    with page.on_a_phone() as width:
        await page.open(proxy)
        await page.shows("#refusing b")
        assert await page.texts("#refusing b") == ["login", "paths"]
        assert await page.evaluate("$('#refusing').getBoundingClientRect().bottom") < 200
        await page.look_up(client, "Refused")
        await page.shows("#refusals", client)
        await page.shows("#bans .label", prefix)
        assert await page.evaluate("document.documentElement.scrollWidth") <= width
        cut_off = (
            "[...document.querySelectorAll('.rows, .rows *')]"
            ".filter(each => each.scrollWidth > each.clientWidth + 1).map(each => each.outerHTML)"
        )
        assert await page.evaluate(cut_off) == []
        await page.click("#refusing li:last-child button")
        assert await page.evaluate("document.activeElement.dataset.id") == "paths"
