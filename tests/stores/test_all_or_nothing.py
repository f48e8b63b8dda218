"""A refused request leaves the tables as they were."""

from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory

from hypothesis import given
from hypothesis import strategies as st

from dripgate.stores.local.table_reader import TableReader
from tests.support.limiter import LocalLimiter

ZONES = {
    "leaky": "rate: 2r/s, burst: 2",
    "tokens": "algorithm: token_bucket, rate: 3r/s, capacity: 3, max_wait: 200ms",
    "sliding": "algorithm: sliding_window, limit: 4, window: 1s",
    "fixed": "algorithm: fixed_window, limit: 3, window: 700ms",
    "slots": "algorithm: concurrency, limit: 9",
}
BAN = "ban: {after: 3, within: 1s, for: 2s}"

uses = st.tuples(st.sampled_from(list(ZONES)), st.integers(1, 3), st.sampled_from([0, 0, 0, 1]))
routes = st.lists(uses, min_size=1, unique_by=lambda use: use[0])
requests = st.tuples(
    st.sampled_from([0, 0, 1, 90, 400, 1500]), st.integers(0, 1), st.integers(1, 2)
)


def configuration(two_routes):
    lines = ["zones:"]
    for name, settings in ZONES.items():
        lines.append(f"  {name}: {{key: $remote_addr, size: 32k, {settings}, {BAN}}}")
    lines.append("routes:")
    for number, route in enumerate(two_routes):
        limits = ", ".join(
            f"{{zone: {zone}, cost: {cost}, dry_run: {bool(dry)}}}" for zone, cost, dry in route
        )
        lines.append(f"  - {{path: /{number}, respond: {{}}, limits: [{limits}]}}")
    return "\n".join(lines)


@given(st.tuples(routes, routes), st.lists(requests, min_size=15, max_size=30))
def test_a_refusal_changes_no_state_but_a_bans_count(two_routes, timeline):
    with TemporaryDirectory() as folder, ExitStack() as stack:
        limiter = stack.enter_context(
            closing(LocalLimiter(configuration(two_routes), Path(folder)))
        )
        tables = {
            path.name: stack.enter_context(closing(TableReader(path)))
            for path in Path(folder).glob("*.table")
        }
        now_ms, before = 0, {name: [] for name in tables}
        for gap_ms, route, client in timeline:
            now_ms += gap_ms
            decision = limiter.decide(now_ms, f"/{route}", client=f"192.0.2.{client}")
            after = {name: list(table.entries()) for name, table in tables.items()}
            changed = {
                (name.split(".")[0], name.endswith(".bans.table"))
                for name in tables
                if after[name] != before[name]
            }
            enforced = {zone for zone, _, dry in two_routes[route] if not dry}
            if decision.outcome == "REJECTED":
                assert changed <= {(zone, True) for zone in enforced}
            else:
                assert changed >= {(zone, False) for zone in enforced}
                assert not any(is_ban for _, is_ban in changed)
            before = after
