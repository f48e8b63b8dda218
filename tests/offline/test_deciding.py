"""Where no listener proxies, `explain` and `simulate` judge a request as a gateway's check."""

from tests.offline.test_explain import ask
from tests.support.simulating import combined

CONFIG = """
listen: [{address: 127.0.0.1:8081, decide_for: nginx}]
zones:
  failures: {key: $remote_addr, rate: 1r/m, count_when: {$status: "401"}}
  twice: {key: $remote_addr, rate: 1r/m, burst: 1, nodelay: true}
routes: [{path: /a, limits: [failures, twice]}]
"""


def test_explain_names_what_is_left_out_and_admits_without_a_route():
    assert "cannot report what these need: zone failures." in ask(CONFIG, "/a")
    assert ask(CONFIG, "/b").endswith("The gateway is told to admit it, and no limit applies.")


def test_simulate_decides_as_the_listener_would(simulator):
    log = [combined(request=f"GET /{path} HTTP/1.1", status=401) for path in "aaab"]
    assert simulator.outcomes(log, config=CONFIG) == ["PASSED", "PASSED", "REJECTED", "PASSED"]
    assert "failures is not judged: a gateway's check" in simulator.run(log, config=CONFIG).stdout
