"""The status page, in Chromium, against the real command."""

import asyncio

import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By

from tests.support.browser import PATIENCE_S, chromium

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


class Page:
    """Selenium blocks, and this loop serves the backend, so each call goes to a thread."""

    def __init__(self, browser):
        self.browser = browser
        self.url = None
        # Parts of the console messages that this test causes on purpose.
        self.expected_errors = []

    async def open(self, proxy):
        self.url = (await proxy.logs(r"the admin port is (\S+)"))[1] + "/"
        await asyncio.to_thread(self.browser.get, self.url)

    async def evaluate(self, expression, *arguments):
        script = f"return {expression}"
        return await asyncio.to_thread(self.browser.execute_script, script, *arguments)

    async def texts(self, selector):
        """Of the elements that match and can be seen."""
        return await self.evaluate(
            "[...document.querySelectorAll(arguments[0])]"
            ".filter(each => each.checkVisibility()).map(each => each.textContent)",
            selector,
        )

    async def shows(self, selector, text=""):
        found = None
        try:
            async with asyncio.timeout(PATIENCE_S):
                while not (found := await self.texts(selector)) or text not in "|".join(found):
                    await asyncio.sleep(0.05)
        except TimeoutError:
            raise AssertionError(f"{selector} shows {found}, not {text!r}") from None

    async def _with(self, selector, action):
        await self.shows(selector)
        await asyncio.to_thread(
            lambda: action(self.browser.find_element(By.CSS_SELECTOR, selector))
        )

    async def click(self, selector):
        await self._with(selector, lambda element: element.click())

    async def type(self, selector, text):
        await self._with(selector, lambda element: element.send_keys(text))

    async def point_at(self, selector):
        pointer = ActionChains(self.browser, duration=0)
        await self._with(selector, lambda element: pointer.move_to_element(element).perform())

    def unexpected_errors(self):
        """Whatever the page's policy blocks is logged here too."""
        messages = (entry["message"] for entry in self.browser.get_log("browser"))
        return [each for each in messages if not any(map(each.__contains__, self.expected_errors))]


@pytest.fixture(scope="module")
def browser():
    with chromium("--window-size=1280,1000") as browser:
        yield browser


@pytest.fixture
async def page(browser, launch):
    """Ends before the proxy does. No test may log an error or ask anything but the admin port."""
    page = Page(browser)
    yield page
    await page.point_at("h1")
    urls = await page.evaluate(
        "[location.href, ...performance.getEntriesByType('resource').map(each => each.name)]"
    )
    await asyncio.to_thread(browser.get, "about:blank")
    assert page.unexpected_errors() == []
    assert page.url + "zones" in urls
    assert [url for url in urls if not url.startswith(page.url)] == []
    assert [url for url in urls if "sesame" in url] == []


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
    await page.shows("#toast", f"{ALICE} was reset in visits")
    # The row stays under the pointer, so a second click does not reset the next key.
    await page.shows(f"{VISITS} .gone .label", ALICE)
    await page.click(f"{VISITS} .action")
    assert await proxy.statuses(2, client=ALICE) == [200, 429]
    assert await proxy.statuses(1, client=BOB) == [429]


async def test_a_key_is_looked_up_and_reset_with_the_keyboard(proxy, page):
    await proxy.get(client=ALICE)
    await page.open(proxy)
    await page.type("#key", f" {ALICE} {Keys.ENTER}")
    await page.shows("#allowances .verdict", "✕ Refused for 60 min|✓ Not limited")
    await page.type("#allowances .action", Keys.ENTER)
    await page.shows("#allowances li:first-child .verdict", "Not limited")
    assert await proxy.statuses(1, client=ALICE) == [200]


async def test_a_ban_is_listed_and_lifted(proxy, page):
    await proxy.statuses(3, "/login", client=ALICE)
    await page.open(proxy)
    await page.shows("[data-id=login] .refused .tag", "banned")
    await page.click("#bans .label")
    await page.shows("#allowances .verdict", "Banned for")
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
    await page.shows("#ban-result", "✓ 192.0.2.0/24 is banned for 60 min.\nWithout state_dir")
    await page.shows("#bans .reason", note)
    await page.shows("#bans .note", "by hand · 60 min left")
    assert await proxy.statuses(1, client=ALICE) == [403]

    await page.type("#key", ALICE + Keys.ENTER)
    await page.shows("#allowances li:first-child", f"192.0.2.0/24 · by hand · {note}")
    assert await page.evaluate("document.images.length") == 0
    await page.click("#bans .action")
    await page.shows("#toast", "The ban of 192.0.2.0/24 was lifted.")
    assert await proxy.statuses(1, client=ALICE) == [200]

    await proxy.statuses(2, "/trap", client=BOB)
    await page.open(proxy)
    await page.shows("#bans p", "trap · 60 min left|On every route")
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
    await page.shows("#allowances li:last-child .verdict", "Banned")
    await page.click("#allowances li:last-child .action")
    await page.shows("#toast", key)
    assert await page.evaluate("document.images.length") == 0
    assert await proxy.statuses(1, target) == [200]


async def test_polling_moves_no_button_under_the_pointer_and_keeps_the_focus(proxy, page):
    await proxy.statuses(3, client=ALICE)
    await proxy.statuses(2, client=BOB)
    await page.open(proxy)
    button = f"{VISITS} [aria-label='Reset {BOB} in visits']"
    await page.type(button, Keys.SHIFT)
    await page.point_at(button)
    await proxy.statuses(4, client=BOB)
    await page.shows(f"{VISITS} .count", "2|5")
    await page.shows("#held")
    assert await page.evaluate("document.querySelector(arguments[0]).matches(':hover')", button)

    await page.point_at("h1")
    await page.shows(f"{VISITS} .label", f"{BOB}|{ALICE}")
    await proxy.statuses(9, client=ALICE)
    await page.shows(f"{VISITS} .label", f"{ALICE}|{BOB}")
    assert await page.evaluate("document.activeElement.matches(arguments[0])", button)


async def test_the_page_asks_for_the_token_and_keeps_it_for_the_tab(launch, page):
    proxy = await launch("admin: {listen: '127.0.0.1:0', token: sesame-ü}" + ZONES)
    page.expected_errors = ["status of 401"]
    await page.open(proxy)
    await page.type("#token", "wrong" + Keys.ENTER)
    await page.shows("#token-error", "not accepted")
    assert await page.texts("#dashboard") == []

    await page.type("#token", "sesame-ü" + Keys.ENTER)
    await page.shows(VISITS)
    await page.open(proxy)
    await page.shows(VISITS)
    assert await page.evaluate("[localStorage.length, document.cookie]") == [0, ""]


async def test_a_dead_server_a_dead_redis_and_a_dead_proxy_are_named(
    launch, backend, page, tmp_path
):
    proxy = await launch(f"admin: 127.0.0.1:0\nredis: unix://{tmp_path}/none" + ZONES)
    page.expected_errors = ["net::ERR_", "status of 503"]
    await page.open(proxy)
    await page.shows("#services .verdict", "✓ Up")
    await backend.stop()
    for host in range(10):
        await proxy.get(client=f"198.51.100.{host}")
    await page.shows("#services .verdict", "✕ Down|✕ Down")
    await page.shows("#condition", "1 server down · Redis down")
    await page.shows("#bans-error", "out of date")
    await page.type("#ban-address", ALICE + Keys.ENTER)
    await page.shows("#ban-result", "holds on this node alone")
    await page.shows("#bans .label", ALICE)

    proxy.process.terminate()
    await page.shows(".unreachable #condition", "Cannot reach the proxy. Last seen")


async def test_the_page_fits_a_phone(proxy, page):
    await proxy.statuses(2, "/x/" + "long" * 30)
    await page.open(proxy)
    phone = {"width": 360, "height": 700, "deviceScaleFactor": 1, "mobile": False}
    page.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    try:
        await page.type("#key", "long" * 30 + Keys.ENTER)
        await page.shows("#allowances li")
        await page.shows("#bans li")
        assert await page.evaluate("document.documentElement.scrollWidth") <= phone["width"]
    finally:
        page.browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
