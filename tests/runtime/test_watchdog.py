"""When a silent worker counts as stalled, and when as stuck."""

import pytest

from dripgate.runtime.watchdog import CHECK_EVERY_MS, Ticker, Watchdog


class Watched:
    def __init__(self, clock):
        self.clock, self.ticker, self.watchdog = clock, Ticker(clock.now_ms()), Watchdog()

    def after(self, duration_ms, step_ms=CHECK_EVERY_MS, at_each_check=lambda: None):
        for _ in range(duration_ms // step_ms):
            self.clock.advance(step_ms)
            self.watchdog.age(self.ticker.tick(self.clock.now_ms()))
            at_each_check()
        if self.watchdog.is_stuck:
            return "stuck"
        return "stalled" if self.watchdog.is_stalled else "well"


@pytest.fixture
def worker(clock):
    watched = Watched(clock)
    watched.watchdog.note_message()
    return watched


def test_silence_stalls_a_worker_at_three_seconds_and_ends_it_at_ten(worker):
    timeline = [(2500, "well"), (500, "stalled"), (6500, "stalled"), (500, "stuck")]
    assert [(step_ms, worker.after(step_ms)) for step_ms, _ in timeline] == timeline


def test_any_message_starts_the_count_again(worker):
    for _ in range(3):
        assert worker.after(9500) == "stalled"
        worker.watchdog.note_message()
        assert worker.after(0) == "well"


def test_a_worker_that_waits_for_a_lock_is_stalled_and_never_stuck(worker):
    assert worker.after(3_600_000, at_each_check=worker.watchdog.note_lock_wait) == "stalled"
    assert worker.watchdog.waits_for_lock
    worker.watchdog.note_message()
    assert not worker.watchdog.waits_for_lock


def test_a_waiter_that_freezes_in_its_turn_is_stuck_ten_seconds_later(worker):
    worker.after(5000, at_each_check=worker.watchdog.note_lock_wait)
    assert [worker.after(9500), worker.after(500)] == ["stalled", "stuck"]


def test_a_pause_of_the_supervisor_is_not_the_workers_silence(worker):
    assert worker.after(3_600_000, step_ms=3_600_000) == "well"


def test_a_starved_supervisor_still_finds_a_stuck_worker_in_the_end(worker):
    assert [worker.after(ms, step_ms=5000) for ms in (45_000, 5000)] == ["stalled", "stuck"]


def test_a_worker_has_a_minute_to_start(clock):
    worker = Watched(clock)
    assert [worker.after(59_500), worker.after(500)] == ["well", "stuck"]
