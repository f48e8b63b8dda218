"""The settings of each algorithm. To add one, subclass `Zone` and enter it in `ALGORITHMS`."""

from functools import reduce
from operator import or_
from typing import Annotated, Any

from pydantic import Field, PlainValidator, ValidationInfo

from dripgate.config.amounts import CostAtAdmission
from dripgate.config.calendar import (
    BillingDay,
    SlidingWindowMs,
    TimeZone,
    Window,
    check_calendar_settings,
)
from dripgate.config.crosschecks import check_delay_or_nodelay
from dripgate.config.nodes import Node, Table
from dripgate.config.plans import (
    PLANS_FIELD,
    BandwidthPlan,
    ByteRate,
    ConcurrencyPlan,
    LeakyBucketPlan,
    Plans,
    TokenBucketPlan,
    plans_of,
)
from dripgate.config.problems import Problems
from dripgate.config.section import ReportedError, Scope, scope_of
from dripgate.config.values import (
    Count,
    Positive,
    RequestRate,
    SizeBytes,
    Switch,
    WaitMs,
    parse_choice,
)
from dripgate.config.zones import (
    DEFAULT_ALGORITHM,
    ConcurrencyLimit,
    Counting,
    Limit,
    SettlingLimit,
    SettlingZone,
    Zone,
)
from dripgate.engine.templates import Variable
from dripgate.limits.bandwidth import Bandwidth
from dripgate.limits.calendar_window import UNKNOWN_DAY, CalendarWindow
from dripgate.limits.concurrency import Concurrency
from dripgate.limits.fixed_window import FixedWindow
from dripgate.limits.leaky_bucket import LeakyBucket
from dripgate.limits.rule import MAX_RULE_NUMBER
from dripgate.limits.sliding_window import SlidingWindow
from dripgate.limits.token_bucket import TokenBucket


class LeakyBucketLimit(SettlingLimit):
    """A use of a leaky bucket."""

    burst: Count | None = Field(None, description="Replaces the zone's burst.")
    nodelay: Switch | None = Field(None, description="Replaces the zone's nodelay or delay.")
    delay: Count | None = Field(None, description="Replaces the zone's delay or nodelay.")

    @classmethod
    def crosscheck(cls, table: Table, problems: Problems) -> None:
        check_delay_or_nodelay(table, problems)


class LeakyBucketZone(SettlingZone):
    """nginx's limit_req."""

    use_settings = LeakyBucketLimit
    plan_settings = LeakyBucketPlan
    size_setting = "burst"
    size_offset = 1

    rate: RequestRate = Field(description="The steady rate, such as 10r/s or 30r/m.")
    burst: Count = Field(0, description="How many requests may run ahead of the rate.")
    nodelay: Switch = Field(False, description="Forward the whole burst without waiting.")
    delay: Count = Field(0, description="How much of the burst is forwarded without waiting.")
    plans: Annotated[Plans, plans_of(LeakyBucketPlan)] = PLANS_FIELD

    @classmethod
    def crosscheck(cls, table: Table, problems: Problems) -> None:
        check_delay_or_nodelay(table, problems)

    def rule(self) -> LeakyBucket:
        return LeakyBucket(self.rate).with_amounts(self.amounts())

    def with_implied(self, settings: dict[str, Any]) -> dict[str, Any]:
        if settings.get("nodelay"):
            return {**settings, "delay": 0}
        return {**settings, "nodelay": False} if "delay" in settings else settings

    def advised_settings(self, value: int) -> dict[str, Any]:
        # Without nodelay, requests are delayed however large the burst is.
        return {"burst": value, "nodelay": True}


class TokenBucketLimit(SettlingLimit):
    """A use of a token bucket."""

    max_wait_ms: WaitMs | None = Field(None, alias="max_wait", description="Replaces the zone's.")


class TokenBucketZone(SettlingZone):
    """Bursts pass at once, and tokens refill at a steady rate."""

    use_settings = TokenBucketLimit
    plan_settings = TokenBucketPlan
    size_setting = "capacity"

    rate: RequestRate = Field(description="How fast tokens refill, such as 10r/s or 30r/m.")
    capacity: Positive = Field(description="How many tokens the bucket holds, such as 50.")
    max_wait_ms: WaitMs = Field(0, alias="max_wait", description="How long a request may wait.")
    plans: Annotated[Plans, plans_of(TokenBucketPlan)] = PLANS_FIELD

    def rule(self) -> TokenBucket:
        return TokenBucket(self.rate, self.capacity, self.max_wait_ms)


class WindowZone(SettlingZone):
    limit: Positive = Field(description="How many requests a window admits, such as 100.")


class SlidingWindowZone(WindowZone):
    """So many requests in any window."""

    window_ms: SlidingWindowMs = Field(alias="window", description="Its length, such as 1m or 1d.")

    def rule(self) -> SlidingWindow:
        return SlidingWindow(self.limit, self.window_ms)


class FixedWindowZone(WindowZone):
    """So many requests in each window: the calendar's, or one counted from the Unix epoch."""

    window: Window = Field(description="Its length, such as 1m or 1d; or day, week or month.")
    time_zone: TimeZone = Field("UTC", description="Whose day, week or month, such as Asia/Tokyo.")
    month_starts_on: BillingDay = Field(1, description="A day from 1 to 31, or a variable.")
    report_usage: Switch = Field(False, description="Keep what each key has used, for export.")

    @classmethod
    def crosscheck(cls, table: Table, problems: Problems) -> None:
        check_calendar_settings(table, problems)

    def rule(self) -> FixedWindow | CalendarWindow:
        if isinstance(self.window, int):
            return FixedWindow(self.limit, self.window)
        if isinstance(self.month_starts_on, int):
            return CalendarWindow(self.limit, self.window, self.time_zone, self.month_starts_on)
        return CalendarWindow(self.limit, self.window, self.time_zone, UNKNOWN_DAY, True)

    @property
    def stored_as(self) -> str:
        return self.algorithm if isinstance(self.window, int) else f"calendar {self.window}"

    @property
    def reports_usage(self) -> bool:
        return self.report_usage

    @property
    def billing_day(self) -> Variable | None:
        return None if isinstance(self.month_starts_on, int) else self.month_starts_on


class ConcurrencyZone(Zone):
    """nginx's limit_conn."""

    use_settings = ConcurrencyLimit
    plan_settings = ConcurrencyPlan

    limit: Positive = Field(description="How many requests may be in flight, such as 10.")
    cost: CostAtAdmission = Field(1, description="How many each counts as: a number or a variable.")
    max_wait_ms: WaitMs = Field(0, alias="max_wait", description="How long to wait for a slot.")
    plans: Annotated[Plans, plans_of(ConcurrencyPlan)] = PLANS_FIELD

    def counting(self) -> Counting:
        return Counting(self.cost)

    def rule(self) -> Concurrency:
        return Concurrency(self.limit, self.max_wait_ms)


class BandwidthLimit(Limit):
    """A use of bandwidth, which charges for bytes and not for requests."""

    burst_bytes: SizeBytes | None = Field(None, alias="burst", description="Replaces the zone's.")


class BandwidthZone(Zone):
    """Paces response bodies."""

    use_settings = BandwidthLimit
    plan_settings = BandwidthPlan

    bytes_per_s: ByteRate = Field(alias="rate", description="Bytes a second, such as 512k/s.")
    burst_bytes: SizeBytes = Field(0, alias="burst", description="How much goes at full speed.")
    plans: Annotated[Plans, plans_of(BandwidthPlan)] = PLANS_FIELD

    @classmethod
    def crosscheck(cls, table: Table, problems: Problems) -> None:
        for name in ("ban", "status"):
            if (node := table.given(name)) is not None:
                problems.add_at(node.place, f"bandwidth refuses nothing, so it has no {name}.")
        if (store := table.given("store")) == "redis":
            problems.add(store, "is not for bandwidth, which each node paces alone; remove it")

    def rule(self) -> Bandwidth:
        return Bandwidth(self.bytes_per_s, self.burst_bytes)


ALGORITHMS: dict[str, type[Zone]] = {
    DEFAULT_ALGORITHM: LeakyBucketZone,
    "token_bucket": TokenBucketZone,
    "sliding_window": SlidingWindowZone,
    "fixed_window": FixedWindowZone,
    "concurrency": ConcurrencyZone,
    "bandwidth": BandwidthZone,
}


def algorithm_of(table: Table, scope: Scope) -> str:
    written = table.given("algorithm")
    if written is not None:
        return scope.parse(written, parse_choice, "an algorithm", list(ALGORITHMS))
    return DEFAULT_ALGORITHM


def read_zone(node: Node, scope: Scope) -> Zone:
    table = scope.table(node, "{key: $remote_addr, rate: 10r/s}")
    if table.given("algorithm") is None:
        _refuse_missing_algorithm(table, scope)
    zone = ALGORITHMS[algorithm_of(table, scope)].model_validate(table, context=scope)
    for each in zone.on_each_plan():
        check_numbers_are_exact(each, table, scope)
    return zone


def _refuse_missing_algorithm(table: Table, scope: Scope) -> None:
    """Reports a setting of another algorithm, which usually means that `algorithm` was left out."""
    for setting, meant in [
        ("capacity", "token_bucket"),
        ("window", "sliding_window or fixed_window"),
        ("limit", "concurrency, or a window"),
    ]:
        if (node := table.given(setting)) is not None:
            message = f"a leaky bucket, the default, has no {setting}. Add algorithm: {meant}."
            scope.problems.add_at(node.place, message)
            raise ReportedError


def check_numbers_are_exact(zone: Zone, node: Node, scope: Scope) -> None:
    if zone.rule().largest_number > MAX_RULE_NUMBER:
        message = "the limit is too large to count exactly. Use a smaller one over a shorter time."
        scope.problems.add_at(node.place, message)
        raise ReportedError


def _validate_zone(node: Node, info: ValidationInfo) -> Zone:
    return read_zone(node, scope_of(info))


AnyZone = Annotated[
    Zone, PlainValidator(_validate_zone, json_schema_input_type=reduce(or_, ALGORITHMS.values()))
]
