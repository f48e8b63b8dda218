"""What the metrics and the access log say of deny rules and of costs that vary."""

import json

from tests.support.wire import until

YAML = """
access_log: stdout
deny:
  - {when: {$http_user_agent: trial}, dry_run: true}
  - {when: {$http_user_agent: bot}, status: 410}
zones:
  units: {key: all, algorithm: token_bucket, rate: 1r/d, capacity: 20, cost: $http_x_units}
  failures: {key: all, rate: 1r/h, burst: 9, nodelay: true, count_when: {$status: 401}}
  reported: {key: all, rate: 1r/h, burst: 99, nodelay: true, cost: $upstream_http_x_cost}
  plain: {key: all, rate: 1r/h, burst: 99, nodelay: true}
routes:
  - {path: /admin, deny: [{unless: {$remote_addr: 10.0.0.0/8}}], respond: {}}
  - {path: /units, limits: [units, plain], respond: {}}
  - {path: /right, limits: failures, respond: {}}
  - {path: /wrong, limits: failures, respond: {status: 401}}
  - {path: /report, limits: reported, respond: {headers: {X-Cost: 7}}}
"""

# The target, the headers, the status, and the fields that the log adds.
REQUESTS = [
    ("/nowhere", {"User-Agent": "bot"}, 410, {"deny": "deny 2"}),
    ("/admin", {}, 403, {"deny": "/admin deny 1"}),
    ("/nowhere?trial", {"User-Agent": "trial"}, 404, {"deny_dry_run": "deny 1"}),
    (
        "/admin?trial",
        {"User-Agent": "trial"},
        403,
        {"deny_dry_run": "deny 1", "deny": "/admin deny 1"},
    ),
    ("/units", {"X-Units": 15}, 200, {"costs": {"units": 15}}),
    ("/units?more", {"X-Units": 15}, 429, {}),
    ("/right", {}, 200, {"costs": {"failures": 0}}),
    ("/wrong", {}, 401, {"costs": {"failures": 1}}),
    ("/report", {}, 200, {"costs": {"reported": 7}}),
]


async def test_denials_and_settled_costs_are_counted_and_logged(node):
    proxy = await node(YAML)
    before = await proxy.admin.scrape()
    for target, headers, status, _ in REQUESTS:
        assert (await proxy.get(target, headers=headers)).status == status

    denials = {
        ("deny 1", "DENIED_DRY_RUN"): 2,
        ("deny 2", "DENIED"): 1,
        ("/admin deny 1", "DENIED"): 2,
    }
    costs = {("units",): 15, ("failures",): 1, ("reported",): 7}
    assert await proxy.reloaded()
    after = await proxy.admin.scrape()
    for name, series in ("denials_total", denials), ("settled_cost_total", costs):
        assert before.series(name) == dict.fromkeys(series, 0)
        assert after.series(name) == series

    await until(lambda: proxy.stdout.count(b"\n") == len(REQUESTS))
    logged = {
        line["uri"]: {name: line[name] for name in line.keys() & {"deny", "deny_dry_run", "costs"}}
        for line in map(json.loads, proxy.stdout.splitlines())
    }
    assert logged == {target: fields for target, _, _, fields in REQUESTS}
