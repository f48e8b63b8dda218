"""Imports of nginx's configurations, and the real nginx beside their results."""

import asyncio
import re
from contextlib import suppress
from pathlib import Path

import yaml

from dripgate.config import parse_config
from dripgate.offline.explain import explain
from tests.support.wire import request

GUIDE = Path(__file__).parents[2] / "docs" / "from-nginx.md"
BACKEND = "http://127.0.0.1:9000"
PASS = f"proxy_pass {BACKEND};"
ZONE = "limit_req_zone $binary_remote_addr zone=z:1m rate=1r/s;"
CLOSED = 444
IN_FRONT = {"limits_only": True, "upstream": "http://127.0.0.1:8081"}
DECIDING = {"limits_only": True, "decide": True}


class Result:
    def __init__(self, imported):
        self.yaml, self.notes = imported.yaml, "\n".join(imported.notes)
        self.advice, self.summary = imported.advice, imported.summary
        self.config = parse_config(imported.yaml)
        self.settings = yaml.safe_load(imported.yaml)

    def fate_of(self, url, method="GET", address="192.0.2.1"):
        """The backend, or the status that dripgate answers with."""
        said = explain(self.config, url, method, [], address)
        if denied := re.search(r"It gets (\d+) from rule", said):
            return f"denied with {denied[1]}"
        return re.search(r"-> (.*)", said)[1]

    def route(self, path):
        return next(each for each in self.settings["routes"] if each["path"] == path)

    def limits_by_path(self):
        return {each["path"]: each.get("limits", []) for each in self.settings["routes"]}


async def status_of(proxy, data, source=None):
    wire = await proxy.connect(data, source)
    try:
        with suppress(asyncio.IncompleteReadError, ConnectionResetError):
            is_head = data.startswith(b"HEAD ")
            return (await (wire.read_head() if is_head else wire.read_message())).status
        return CLOSED
    finally:
        wire.close()


async def agree(proxies, *steps, source=None):
    """Each step is a request, then the status of each time that it is sent."""
    for data, *expected in steps:
        for name, proxy in zip(("nginx", "dripgate"), proxies, strict=True):
            statuses = [await status_of(proxy, data, source) for _ in expected]
            assert statuses == expected, (name, data)


def to(host, target="/"):
    return request(target, {"Host": host})


def changed_as_advised(text, advice):
    """Follows the printed steps, in a file that has one directive on each line."""
    original = text.splitlines()
    kept, added, in_http = list(original), [[] for _ in original], []
    for title, body in re.findall(r"^\d+\. (.*?):\n\n(.*?)\n(?=^\d|\Z)", advice, re.M | re.S):
        title = " ".join(title.split())
        place = re.compile(r"^ +\S+:(\d+): (\w+)\n", re.M)
        places = [(int(line) - 1, name) for line, name in place.findall(body)]
        assert all(original[at].split()[0] == name for at, name in places)
        lines = place.sub("", body)
        if title.startswith("Delete"):
            for at, _ in places:
                kept[at] = ""
        elif title.startswith("Copy"):
            last = start = int(re.search(r"end of the \w+ at \S+:(\d+)", title)[1]) - 1
            while (so_far := "".join(original[start : last + 2])).count("{") > so_far.count("}"):
                last += 1
            added[last] += [original[at] for at, _ in places]
        elif title.endswith("the end of the http block"):
            in_http.append(lines)
        else:
            assert title.startswith("Add the lines below at the start")
            for at, _ in places:
                added[at].append(lines)
    changed = (line for own, more in zip(kept, added, strict=True) for line in (own, *more))
    return "\n".join([*changed, *in_http])
