"""Drives the status page in a browser."""

import asyncio
from contextlib import contextmanager

from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By

from tests.support.browser import PATIENCE_S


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

    async def look_up(self, text, summary):
        """Types the text, and waits for an answer whose first line has `summary`."""
        await self._with("#key", lambda element: element.clear())
        await self.type("#key", text + Keys.ENTER)
        name = f"{text[:8]}…{text[-4:]}" if len(text) > 49 else text.strip()
        await self.shows("#asked", f"{name} · updated")
        await self.shows("#summary", summary)
        assert "✓" not in (await self.texts("#answer"))[0]

    async def lacks(self, selector):
        async with asyncio.timeout(PATIENCE_S):
            while await self.texts(selector):
                await asyncio.sleep(0.05)

    @contextmanager
    def on_a_phone(self):
        phone = {"width": 360, "height": 700, "deviceScaleFactor": 1, "mobile": False}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
        try:
            yield phone["width"]
        finally:
            self.browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})

    def unexpected_errors(self):
        """Whatever the page's policy blocks is logged here too."""
        messages = (entry["message"] for entry in self.browser.get_log("browser"))
        return [each for each in messages if not any(map(each.__contains__, self.expected_errors))]
