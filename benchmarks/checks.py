"""Whether a proxy did its scenario's work. A round that fails one of these yields no figure."""

from http import HTTPStatus

from prometheus_client.parser import text_string_to_metric_families

from benchmarks import backend, require, store
from benchmarks.load import Load, get
from benchmarks.peers import dripgate
from benchmarks.scenarios import LINGERING, Contender
from benchmarks.setups import CONNECTIONS, Ports

# dripgate estimates its live keys from a sample, which at this fill strays by about 2%.
LEAST_LIVE_SHARE = 0.93


def warm_up(contender: Contender, load: Load) -> None:
    """It reads every response's head, which would slow wrk in a timed run."""
    is_for_nginx = contender.setup.decide_for == "nginx"
    refusal = HTTPStatus.FORBIDDEN if is_for_nginx else HTTPStatus.TOO_MANY_REQUESTS
    status = refusal if contender.refuses else HTTPStatus.OK
    require(set(load.statuses) == {status}, f"expected only {status:d}, got {dict(load.statuses)}")
    if contender.requests.close:
        require(load.closes == load.responses, "it kept connections open")
    elif contender.setup.tls:
        require(not load.closes, f"it closed {load.closes} connections")


def forwarding(contender: Contender, load: Load, forwarded: backend.Traffic) -> None:
    require(not load.error_responses, f"{load.error_responses} responses were errors")
    require(
        forwarded.requests >= load.responses,
        f"{load.responses} responses, but only {forwarded.requests} requests reached the backend",
    )
    require(
        forwarded.connections <= CONNECTIONS + forwarded.requests // 100,
        f"no keep-alive: {forwarded.requests} requests took {forwarded.connections} connections",
    )
    if contender.setup.large_bodies:
        require(load.received_bytes > load.responses * backend.LARGE_BYTES, "bodies were short")


def admitting(load: Load, forwarded: backend.Traffic) -> None:
    require(not load.error_responses, f"{load.error_responses} checks were refused")
    require(not forwarded.requests, f"{forwarded.requests} checks reached the backend")


def refusing(load: Load, forwarded: backend.Traffic, due: int) -> None:
    """`due` is how many requests the zone's rate may admit in this round."""
    passed = max(load.responses - load.error_responses, forwarded.requests)
    require(passed <= due, f"{passed} requests got through, and {due} were due")


def use_of_redis(contender: Contender, load: Load, work: store.Work) -> None:
    # A call can carry at most one request of each connection.
    least = 1 if contender.refuses else load.responses // CONNECTIONS
    require(work.calls >= least, f"{load.responses} responses took {work.calls} calls to Redis")


def own_account(contender: Contender, ports: Ports, responses: int) -> None:
    """What dripgate's admin port says after the last round."""
    setup = contender.setup
    zones = dripgate.ask(ports, "/zones")["zones"]
    require(len(zones) == (3 if setup.api else 1), f"it has {len(zones)} zones")
    for zone in zones:
        decided = sum(zone["decisions"].values())
        require(decided >= responses, f"a zone decided only {decided} of {responses} requests")
    if setup.in_redis:
        fallbacks = dripgate.ask(ports, "/status")["redis"]["fallbacks"]
        require(not fallbacks, f"{fallbacks} decisions were made without Redis")
    if setup.zone == LINGERING and contender.keys > 1:
        live = zones[0]["fill"] * zones[0]["slots"]
        require(live >= LEAST_LIVE_SHARE * contender.keys, f"only {live:,.0f} keys are live")
    if setup.routes > 1:
        used = {
            sample.labels["route"]
            for family in text_string_to_metric_families(get(ports.admin, "/metrics")[1].decode())
            for sample in family.samples
            if sample.name == "dripgate_requests_total" and sample.value
        }
        require(len(used) == setup.routes, f"only {len(used)} routes had requests")
