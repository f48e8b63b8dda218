"""Advice is pasted as it is printed, and where it says. The file then does what was claimed."""

import html
import re

import pytest
import yaml

from tests.support.simulating import json_line

LEAKY = {"rate": "3r/s", "burst": 2}
BUCKET = {"algorithm": "token_bucket", "rate": "3r/s", "capacity": 3}
# The zone's settings, those of its entry in the top-level limits, and those on one route.
CASES = {
    "nodelay": (LEAKY | {"nodelay": True}, {}, {}),
    "no burst": ({"rate": "3r/s"}, {}, {}),
    "delays": (LEAKY, {}, {}),
    "delay": (LEAKY | {"delay": 1}, {}, {}),
    "nodelay off": (LEAKY | {"nodelay": False}, {}, {}),
    "delay, and nodelay off": (LEAKY | {"nodelay": False, "delay": 1}, {}, {}),
    "a route's burst": (LEAKY | {"nodelay": True}, {}, {"burst": 1}),
    "a route's delay": (LEAKY | {"nodelay": True}, {}, {"delay": 2}),
    "all in entries": ({"rate": "3r/s"}, {"burst": 3, "nodelay": True}, {"burst": 4, "delay": 1}),
    "dry run with a ban": (LEAKY | {"dry_run": True, "ban": {"after": 1, "for": "1h"}}, {}, {}),
    "token bucket": (BUCKET, {}, {"cost": 2}),
    "waits for tokens": (BUCKET | {"max_wait": "1s"}, {}, {"max_wait": "2s"}),
    "sliding": ({"algorithm": "sliding_window", "limit": 3, "window": "1s"}, {}, {}),
    "fixed": ({"algorithm": "fixed_window", "limit": 3, "window": "1s"}, {}, {}),
    "calendar": ({"algorithm": "fixed_window", "limit": 3, "window": "month"}, {}, {}),
    "in flight": ({"algorithm": "concurrency", "limit": 3}, {}, {}),
    "waits for slots": ({"algorithm": "concurrency", "limit": 3, "max_wait": "1s"}, {}, {}),
}
PLACES = ("the zone", "the top-level limits", "the limits of route /b")
ACTION = r"in place of (\w+(?: and \w+)?) in|as a new setting of"
# Of a hundred clients, one stands out.
LOG = [
    json_line(40 * n, f"192.0.2.{client}", "/b" if n % 2 else "/", duration_ms=300)
    for client, requests in enumerate([30, 7, *[1] * 98])
    for n in range(requests)
]


class File:
    """A configuration's text, in block style or in flow style."""

    def __init__(self, case, is_flow):
        zone, top_level, route = CASES[case]
        tables = (
            {"key": "$remote_addr", "size": "32k", **zone},
            *({"zone": "z", **entry} for entry in (top_level, route)),
        )
        self.is_flow = is_flow
        self.parts = {
            place: yaml.safe_dump(table, default_flow_style=is_flow, sort_keys=False, width=999)
            for place, table in zip(PLACES, tables, strict=True)
        }

    def paste(self, setting, instruction):
        for found in re.finditer(rf"({ACTION}) (.*?)(?=, and |$)", instruction):
            replaced = found[2].split(" and ") if found[2] else []
            for place in found[3].split(" and in "):
                self.parts[place] = self._pasted(self.parts[place], setting, replaced)

    def _pasted(self, text, setting, replaced):
        if not replaced:
            return f"{text[:-2]}, {setting}}}\n" if self.is_flow else f"{text}{setting}\n"
        for name in replaced[1:]:
            text = re.sub(rf"(, |\n){name}: \w+", "", text)
        text, count = re.subn(rf"\b{replaced[0]}: \w+", setting, text)
        assert count == 1
        return text

    def __str__(self):
        zone, top_level, route = (
            self.parts[place].strip().replace("\n", "\n" + " " * indent)
            for place, indent in zip(PLACES, (8, 4, 8), strict=True)
        )
        return (
            f"zones:\n    z:\n        {zone}\nlimits:\n  - {top_level}\nroutes:\n"
            "  - {path: /, upstream: BACKEND}\n"
            f"  - path: /b\n    upstream: BACKEND\n    limits:\n      - {route}\n"
        )


def read_advice(text, setting_pattern, claim_pattern):
    """Returns, for each choice, what to paste with the instruction for it, and what is claimed."""
    size, *rest = re.findall(r"Paste (?:one|it) ([^:]*):", " ".join(text.split()))
    settings = list(map(html.unescape, re.findall(setting_pattern, text, re.MULTILINE)))
    claims = re.findall(claim_pattern, text)
    also = list(zip(settings[len(claims) :], rest, strict=True))
    return [
        ([(setting, size), *also], [int(number) for number in re.findall(r"\d+", claim)] or [0, 0])
        for setting, claim in zip(settings, claims, strict=False)
    ]


@pytest.mark.parametrize("is_flow", [False, True], ids=["block", "flow"])
@pytest.mark.parametrize("case", CASES)
def test_pasted_advice_loads_and_does_what_it_claims(simulator, tmp_path, case, is_flow):
    report = tmp_path / "report.html"
    text = simulator.run(LOG, "--report", report, config=str(File(case, is_flow))).stdout
    choices = read_advice(text, r"^    (\w+: \w+)$", r"Replayed alone: (.*)\.")
    page = report.read_text()
    assert choices == read_advice(page, r"(?s)<pre>(.*?)</pre>", r"Replayed alone: ([^<]*)\.")
    assert [clients for _, (clients, _) in choices] == [1, 0]

    for pastes, claimed in choices:
        file = File(case, is_flow)
        for setting, instruction in pastes:
            file.paste(setting, instruction)
        zone = simulator.summary(LOG, "--no-advice", config=str(file))["zones"]["z"]
        assert [zone["clients_hit"], zone["delayed"] + zone["refused"]] == claimed


def test_the_comment_pastes_too_from_a_narrow_terminal(simulator, monkeypatch):
    monkeypatch.setattr("dripgate.offline.simulate.text.PIPE_WIDTH", 40)
    config = "limits: z\nzones:\n  z:\n    key: $remote_addr\n    rate: 1r/s\n    nodelay: true\n"
    log = json_line() * 8
    text = simulator.run(log, config=config).stdout
    pasted = re.search(r"^    #.*\n.*\n", text, re.MULTILINE)[0]
    assert pasted == "    # all untouched. Replayed alone: nobody is hit.\n    burst: 7\n"
    assert simulator.outcomes(log, config=config + pasted) == ["PASSED"] * 8


def test_a_long_list_of_places_is_cut_short_but_whole_in_json(simulator):
    route = "  - {path: /%d, upstream: BACKEND, limits: [{zone: z, burst: 1}]}\n"
    zone = "zones: {z: {key: all, rate: 1r/s, burst: 2, nodelay: true}}\n"
    config = zone + "routes:\n" + "".join(route % number for number in range(30))
    text = " ".join(simulator.run(json_line(uri="/0"), config=config).stdout.split())
    assert "route /3 and in 26 more:" in text
    advice = simulator.summary(json_line(uri="/0"), config=config)["zones"]["z"]["advice"]
    assert len(advice["places"]) == 31
