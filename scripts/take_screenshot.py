"""Takes docs/status-page.png, from a proxy with generated traffic.

python -m scripts.take_screenshot [FILE] [--width 360] [--dark]
"""

import argparse
import asyncio
import base64
import random
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.admin.page import Page
from tests.support.browser import chromium
from tests.support.proxies import complete, proxy_command
from tests.support.wire import Backend

CONFIG = """
admin: 127.0.0.1:0
workers: 2
trusted_proxies: [127.0.0.1]
maps:
  customer: {from: $http_x_api_key, values: {key-1: acme, key-2: globex}}
  tier: {from: $customer, values: {acme: pro}}
zones:
  per_ip: {key: $remote_addr, rate: 5r/s, burst: 10, delay: 5}
  daily:
    algorithm: fixed_window
    key: $customer
    window: 1d
    limit: 1000
    plan: $tier
    plans: {pro: {limit: 10000}}
  login: {key: $remote_addr, rate: 5r/m, ban: {after: 5, for: 1h}}
routes:
  - {path: /, limits: [per_ip, daily], upstream: BACKEND}
  - {path: /export, limits: [{zone: daily, cost: 500}], upstream: BACKEND}
  - {path: /login, limits: [login], upstream: BACKEND}
"""
CUSTOMER = {"headers": {"X-Api-Key": "key-1"}, "client": "198.51.100.24"}


async def send_traffic(proxy, seconds):
    choose = random.Random(1)
    await proxy.statuses(8, "/login", client="2001:db8:85a3:8d3::7348")
    await proxy.statuses(12, **CUSTOMER)
    await proxy.statuses(22, "/export", **CUSTOMER)
    async with asyncio.TaskGroup() as group:
        for step in range(10 * seconds):
            clients = [f"192.0.2.{choose.randrange(40)}" for _ in range(choose.randrange(2, 6))]
            clients += ["203.0.113.9"] * choose.randrange(4) * (step // 80 % 3 > 0)
            for client in clients:
                group.create_task(proxy.get(client=client))
            await asyncio.sleep(0.1)


async def take(browser, folder, options):
    screen = {"width": options.width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
    scheme = {"name": "prefers-color-scheme", "value": "dark" if options.dark else "light"}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": [scheme]})
    backend, page, path = await Backend().start(), Page(browser), folder / "dripgate.yaml"
    path.write_text(complete(CONFIG, backend.url))
    async with proxy_command("run", "-c", path) as proxy:
        await page.open(proxy)
        await send_traffic(proxy, options.seconds)
        await page.look_up("acme", "Refused")
        await page.evaluate("document.activeElement.blur()")
        height = await page.evaluate("document.documentElement.scrollHeight")
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen | {"height": height})
        options.file.write_bytes(base64.b64decode(browser.get_screenshot_as_base64()))
    await backend.stop()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, default=Path("docs/status-page.png"))
    parser.add_argument("--width", type=int, default=1280)
    parser.add_argument("--dark", action="store_true")
    parser.add_argument("--seconds", type=int, default=60)
    with chromium("--hide-scrollbars") as browser, TemporaryDirectory() as folder:
        asyncio.run(take(browser, Path(folder), parser.parse_args()))
