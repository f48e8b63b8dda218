"""dripgate as it is deployed: a supervisor and a worker, with metrics and the default headers."""

import json
import sys
from pathlib import Path
from typing import Any

from benchmarks import access_log, api, tls
from benchmarks.load import get
from benchmarks.processes import HOST, output_of
from benchmarks.setups import CONNECTIONS, KEY_HEADER, Ports, Setup

NAME = "dripgate"
PROGRAM = str(Path(sys.executable).with_name("dripgate"))

# Charges the zone and forwards nothing, which is the quick way to fill it.
FILL_PATH = "/fill"
_WITH_ROOM = {
    "fixed": {"max_in_flight": 2 * CONNECTIONS},
    "adaptive": {"max_in_flight": "adaptive", "adaptive": {"min": 2 * CONNECTIONS}},
}


def version() -> str:
    """With the build, as in `1.0.0 (compiled)`."""
    return output_of([PROGRAM, "--version"]).strip().removeprefix(f"{NAME} ")


def launch(setup: Setup, ports: Ports, directory: Path) -> list[str]:
    header = f"$http_{KEY_HEADER.replace('-', '_')}"
    keys = {"per_client": header if setup.keyed_by_header else "$remote_addr"}
    if setup.api:
        keys = {"per_address": "$remote_addr", "per_client": header, "per_tenant": "$tenant"}
    zone = {"rate": setup.zone.rate, "size": f"{setup.zone_mib}m"}
    burst = {"burst": setup.zone.burst, "nodelay": True} if setup.zone.burst else {}
    paths = ["/", *(f"/app{number}/" for number in range(1, setup.routes))]
    settings: dict[str, Any] = {
        "redis": f"redis://{HOST}:{ports.redis}" if setup.in_redis else None,
        "zones": {name: {"key": key} | zone | burst for name, key in keys.items()},
        "limits": list(keys),
        "routes": [
            *({"path": path, "upstream": "backend"} for path in paths),
            {"path": f"= {FILL_PATH}", "respond": {"status": 200}},
        ],
    }
    if setup.api:
        settings["maps"] = {"tenant": {"from": header, "values": api.TENANTS}}
    if setup.tls:
        pem = str(tls.write_certificate(directory))
        settings["listen"] = [
            {"address": f"{HOST}:{ports.listen}", "tls": {"cert": pem, "key": pem}}
        ]
    if setup.decide_for:
        settings["listen"] = [{"address": f"{HOST}:{ports.listen}", "decide_for": setup.decide_for}]
    if setup.logged:
        settings["access_log"] = str(directory / access_log.FILE_NAME)
    if setup.max_in_flight:
        settings["upstreams"] = upstream(ports, **_WITH_ROOM[setup.max_in_flight])
    return launch_with(settings, ports, directory)


def launch_with(settings: dict[str, Any], ports: Ports, directory: Path) -> list[str]:
    common = {
        "listen": f"{HOST}:{ports.listen}",
        "admin": f"{HOST}:{ports.admin}",
        "workers": 1,
        "upstreams": upstream(ports),
    }
    path = directory / "dripgate.yaml"
    path.write_text(json.dumps(common | settings, indent=1))
    return [PROGRAM, "run", "-c", str(path)]


def upstream(ports: Ports, **settings: object) -> dict[str, Any]:
    """The value of `upstreams`."""
    return {"backend": {"servers": [f"http://{HOST}:{ports.backend}"], **settings}}


def ask(ports: Ports, path: str) -> Any:
    """One of the admin port's JSON pages."""
    return json.loads(get(ports.admin, path)[1])
