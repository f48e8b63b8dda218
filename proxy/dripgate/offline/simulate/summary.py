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
    # How far that is, in lines.
    window: int
    # Not of requests: what a program wrote about itself, as in a container's log.
    messages: int = 0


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
class Sender:
    key: str
    requests: int


@dataclass(frozen=True)
class Moment:
    """One second or one minute of the clock."""

    start: int
    length_s: int
    requests: int
    # Those of them that were delayed, refused or denied.
    hit: int
    # The clients that sent the most: a zone's keys or, for the whole log, addresses.
    senders: list[Sender]


@dataclass(frozen=True)
class Busiest:
    """Highest first. Adjacent moments that one client leads are listed once."""

    minutes: list[Moment]
    seconds: list[Moment]


@dataclass(frozen=True)
class Timeline:
    """Requests in each step, with dry-run zones as if enforced."""

    start: int
    step_s: int
    passed: list[int]
    delayed: list[int]
    refused: list[int]
    # By deny rules that are enforced.
    denied: list[int]
    # Malformed or without a route. In a zone's timeline, refused elsewhere.
    other: list[int]
    # The busiest minute of each step that has requests. If steps are seconds, each such second.
    moments: list[Moment]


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
    # In whole Unix seconds: its first and last request, and the first and last that were hit.
    first_time: int
    last_time: int
    first_hit_time: int
    last_hit_time: int
    # Its busiest second, and its requests in that.
    peak_time: int
    peak_rate: int


@dataclass(frozen=True)
class PastePlace:
    """Where in the configuration an advised setting goes."""

    # `the zone`, or an entry of `limits` that overrides the zone.
    where: str
    # The settings there that it replaces. With none, it is added.
    replaces: list[str]


@dataclass(frozen=True)
class Choice:
    untouched_percent: float
    value: int
    # All the settings that it was replayed with, whether or not the zone has them already.
    yaml: str
    # What a replay of this zone alone gave with this value.
    clients_hit: int
    requests_hit: int


@dataclass
class Advice:
    # `burst`, `capacity` or `limit`, and what the zone has now.
    setting: str
    current: int
    choices: list[Choice]
    # From each value on, so many clients are hit.
    curve: list[tuple[int, int]]
    notes: list[str]
    # Where the value goes, and where `nodelay: true` must go with it.
    places: list[PastePlace]
    nodelay_places: list[PastePlace]
    # The curve at `current`. If that is not the zone's `clients_hit`, the reasons why.
    clients_hit_now: int
    differs_because: list[str] = field(default_factory=list)
    # Set if much of the log was not replayed.
    warning: str | None = None


@dataclass
class ZoneSummary:
    algorithm: str
    key: str
    requests: int
    passed: int
    delayed: int
    refused: int
    # It did not refuse these, but another zone, that zone's ban or `max_delayed` did.
    refused_elsewhere: int
    bans: int
    # Of `refused`, the requests that it does not apply to, which a ban with `everywhere` reached.
    refused_outside: int
    delay_ms: Delays | None
    clients: int
    clients_hit: int
    most_hit: list[Client]
    peak_rate: PeakRate
    timeline: Timeline
    busiest: Busiest
    # Whether any use of the zone is a dry run. Its figures then are those of `if_enforced`.
    dry_run: bool = False
    # Whether other uses of it are enforced.
    partly_enforced: bool = False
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


@dataclass(frozen=True)
class IfEnforced:
    requests: Requests
    peak_rate: PeakRate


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
    busiest: Busiest
    # From a second replay, with every dry-run zone enforced. None if there is no such zone.
    if_enforced: IfEnforced | None
    notes: list[str] = field(default_factory=list)
