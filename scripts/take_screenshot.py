"""Takes docs/status-page.png, from a proxy with generated traffic.

python -m scripts.take_screenshot [FILE] [--width 360] [--dark]
"""

import argparse
import asyncio
import random
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.admin.page import Page
from tests.support.browser import chromium
from tests.support.proxies import complete, proxy_command
from tests.support.wire import OK, Backend

CONFIG = """
admin: 127.0.0.1:0
workers: 2
trusted_proxies: [127.0.0.1]
upstreams:
  app: {servers: [BACKEND], max_in_flight: 4, queue: {max_wait: 2s}}
maps:
  customer: {from: $http_x_api_key, values: {key-1: acme, key-2: globex}}
  tier: {from: $customer, values: {acme: pro, globex: pro}}
zones:
  per_ip:
    key: $remote_addr
    rate: 5r/s
    burst: 10
    delay: 5
    ban: {after: 150, for: 1h, everywhere: true}
  monthly:
    algorithm: fixed_window
    key: $customer
    window: month
    limit: 1000
    plan: $tier
    plans: {pro: {limit: 10000}}
limits: [per_ip, monthly]
routes:
  - {path: /, upstream: app}
  - {path: /export, limits: [{zone: monthly, cost: 500}], upstream: app}
"""
ACME = {"headers": {"X-Api-Key": "key-1"}, "client": "198.51.100.24"}
GLOBEX = {"X-Api-Key": "key-2"}
WORK_S = 0.07


async def answer_after_work(wire):
    while await wire.read_message():
        await asyncio.sleep(WORK_S)
        wire.send(OK)


async def send_traffic(proxy):
    """Until cancelled: visitors, a customer that uses up its quota, a scraper and a flood."""
    choose = random.Random(1)
    async with asyncio.TaskGroup() as group:
        for step in count():
            for _ in range(choose.randrange(2, 6)):
                headers = GLOBEX if choose.random() < 0.2 else {}
                group.create_task(
                    proxy.get(client=f"192.0.2.{choose.randrange(40)}", headers=headers)
                )
            clients = ["203.0.113.9"] * choose.randrange(3) * (step // 80 % 3 > 0)
            clients += ["2001:db8:85a3:8d3::7348"] * 3 * (150 <= step < 230)
            for client in clients:
                group.create_task(proxy.get(client=client))
            if step % 5 == 0:
                group.create_task(proxy.get("/export" if step % 20 == 0 else "/", **ACME))
            await asyncio.sleep(0.1)


async def take(browser, folder, options):
    screen = {"width": options.width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
    scheme = {"name": "prefers-color-scheme", "value": "dark" if options.dark else "light"}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": [scheme]})
    backend, page, path = await Backend().start(), Page(browser), folder / "dripgate.yaml"
    backend.script = answer_after_work
    path.write_text(complete(CONFIG, backend.url))
    async with proxy_command("run", "-c", path) as proxy:
        await page.open(proxy)
        traffic = asyncio.create_task(send_traffic(proxy))
        await asyncio.sleep(options.seconds)
        await page.look_up("acme", "Refused")
        await page.evaluate("document.activeElement.blur()")
        height = await page.evaluate("document.documentElement.scrollHeight")
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen | {"height": height})
        options.file.write_bytes(await asyncio.to_thread(browser.get_screenshot_as_png))
        traffic.cancel()
        await asyncio.wait([traffic])
    await backend.stop()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, default=Path("docs/status-page.png"))
    parser.add_argument("--width", type=int, default=1280)
    parser.add_argument("--dark", action="store_true")
    parser.add_argument("--seconds", type=int, default=60)
    with chromium("--hide-scrollbars") as browser, TemporaryDirectory() as folder:
        asyncio.run(take(browser, Path(folder), parser.parse_args()))
