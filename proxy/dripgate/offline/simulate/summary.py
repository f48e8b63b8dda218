"""The results of a simulation. These names are those of `--json`, and so are public.

Whatever came from a log is already masked and printable here.
"""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class BadLine:
    file: str
    line: int
    reason: str
    excerpt: str


@dataclass(frozen=True)
class Lines:
    readable: int
    unreadable: int
    first_unreadable: list[BadLine]
    # Too far out of order to be replayed.
    late: int


@dataclass(frozen=True)
class Requests:
    total: int
    passed: int
    delayed: int
    refused: int
    delayed_dry_run: int
    refused_dry_run: int
    # The rest got no outcome.
    malformed: int
    unrouted: int
    over_max_delayed: int
    denied: int
    # Refused for costing more than a zone's whole limit.
    cost_too_high: int


@dataclass(frozen=True)
class PeakRate:
    """Requests that reach a backend in its busiest second, without limits and with them all."""

    before: int
    after: int


@dataclass(frozen=True)
class Timeline:
    """Requests in each step. A dry run's outcomes count as what they would have been."""

    start: int
    step_s: int
    passed: list[int]
    delayed: list[int]
    refused: list[int]
    # By deny rules that are enforced.
    denied: list[int]


@dataclass(frozen=True)
class Delays:
    p50: int
    p90: int
    p99: int
    max: int


@dataclass(frozen=True)
class Client:
    key: str
    requests: int
    delayed: int
    refused: int


@dataclass(frozen=True)
class Choice:
    untouched_percent: float
    value: int
    yaml: str
    # What a replay with this value gave.
    clients_hit: int
    requests_hit: int


@dataclass(frozen=True)
class Advice:
    # `burst`, `capacity` or `limit`, and what the zone has now.
    setting: str
    current: int
    choices: list[Choice]
    # From each value on, so many clients are hit.
    curve: list[tuple[int, int]]
    notes: list[str]


@dataclass
class ZoneSummary:
    algorithm: str
    key: str
    # Whether any use of the zone is a dry run. Its figures then say what it would have done.
    dry_run: bool
    requests: int
    passed: int
    delayed: int
    refused: int
    # It would have admitted these, but another zone or `max_delayed` did not.
    refused_elsewhere: int
    bans: int
    # Of `refused`, the requests that it does not apply to, which a ban with `everywhere` reached.
    refused_outside: int
    delay_ms: Delays | None
    clients: int
    clients_hit: int
    most_hit: list[Client]
    peak_rate: PeakRate
    advice: Advice | None = None
    # Why there is no advice, where it could not be made true.
    advice_withheld: str | None = None
    # What the requests that it admitted came to. None if its cost is a constant.
    total_cost: int | None = None


@dataclass(frozen=True)
class DenySummary:
    status: int
    dry_run: bool
    # Those that it denied or, in a dry run, would have, and how many addresses they came from.
    requests: int
    clients: int


@dataclass
class Summary:
    files: list[str]
    # In Unix seconds.
    first_time: float
    last_time: float
    lines: Lines
    requests: Requests
    peak_rate: PeakRate
    zones: dict[str, ZoneSummary]
    # Each zone that was left out, and why.
    unjudged: dict[str, str]
    # Likewise for the deny rules, by the names that the access log gives them.
    deny: dict[str, DenySummary]
    unjudged_deny: dict[str, str]
    timeline: Timeline
    notes: list[str] = field(default_factory=list)
