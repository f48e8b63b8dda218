"""The decisions recorded from nginx and from Go's token bucket."""

import json
from pathlib import Path

import yaml


def _cases_in(name):
    path = Path(__file__).parents[1] / "vectors" / name
    return [json.loads(line) for line in path.read_text().splitlines()]


NGINX_CASES = _cases_in("nginx-limit-req.jsonl")
GO_CASES = _cases_in("go-token-bucket.jsonl")


def routes_of(nginx_case):
    return [
        {"path": path, "limits": limits, "respond": {"status": 200}}
        for path, limits in nginx_case["routes"].items()
    ]


def config_of(nginx_case):
    zones = {
        name: {"key": f"$arg_{name}", "rate": zone["rate"], "size": "32k"}
        for name, zone in nginx_case["zones"].items()
    }
    return yaml.safe_dump({"zones": zones, "routes": routes_of(nginx_case)})


def zone_and_excess(cause):
    """What nginx logs of the zone that refused or delayed a request."""
    if not cause:
        return None, None
    return cause.charge.zone.name, cause.charge.rule.excess_milli(cause.verdict)
