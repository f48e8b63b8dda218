from tests.support.calendars import at
from tests.support.simulating import START_S, Simulator, json_line

CONFIG = """
zones:
  z:
    algorithm: fixed_window
    key: $remote_addr
    limit: 1
    window: month
    time_zone: Asia/Tokyo
    month_starts_on: $arg_day
limits: z
"""


def test_a_month_turns_by_the_logs_own_times(tmp_path):
    times = ["2026-03-03T00:00", "2026-03-09T23:59:59", "2026-03-10T00:00", "2026-04-01T00:00"]
    log = [json_line(at(f"{time}+09:00") - START_S * 1000, uri="/?day=10") for time in times]
    simulator = Simulator(tmp_path)
    assert simulator.outcomes(log, config=CONFIG) == ["PASSED", "REJECTED"] * 2
    assert "limit: 2" in simulator.run(log, config=CONFIG).stdout
