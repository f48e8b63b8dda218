"""Uses the status page from an address that is not loopback. Run it in a new network namespace."""

import asyncio
import socket
import subprocess
import sys
from pathlib import Path

from selenium.webdriver import Keys

from tests.admin.page import Page
from tests.support.browser import chromium
from tests.support.proxies import proxy_command

ADDRESS = "192.0.2.10"
YAML = """
listen: 127.0.0.1:0
workers: 1
admin: {{listen: "{address}:9090", {tokens}}}
zones: {{z: {{key: $remote_addr, rate: 1r/h}}}}
routes: [{{limits: z, respond: {{status: 200}}}}]
"""


async def use_page(page, path):
    path.write_text(YAML.format(address=ADDRESS, tokens=""))
    async with proxy_command("run", "-c", path) as proxy:
        assert await proxy.statuses(2) == [200, 429]
        await page.open(proxy)
        await page.shows("body", "answers only on localhost")

        path.write_text(YAML.format(address=ADDRESS, tokens="token: sesame"))
        assert await proxy.reloaded()
        await page.open(proxy)
        await page.type("#token", "sesame" + Keys.ENTER)
        await page.look_up("127.0.0.1", "Refused for 1 h")
        await page.click("#keys .reset")
        await page.shows("#toast", "Cleared the count")
        await proxy.logs(f"was reset, by {ADDRESS}")
        assert await proxy.statuses(1) == [200]


if __name__ == "__main__":
    ip, folder = sys.argv[1:]
    # In a new namespace the only address is the one added below.
    assert not subprocess.check_output([ip, "-oneline", "address"]), socket.if_nameindex()
    subprocess.run([ip, "link", "set", "lo", "up"], check=True)
    subprocess.run([ip, "address", "add", f"{ADDRESS}/32", "dev", "lo"], check=True)
    with chromium(f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {ADDRESS}") as browser:
        asyncio.run(use_page(Page(browser), Path(folder, "dripgate.yaml")))
