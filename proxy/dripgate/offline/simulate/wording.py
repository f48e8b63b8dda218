"""The sentences and figures that the terminal and the report share."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime

from dripgate.offline.simulate.summary import (
    Advice,
    BadLine,
    Choice,
    Client,
    DenySummary,
    Lines,
    Moment,
    PastePlace,
    PeakRate,
    Requests,
    Summary,
    ZoneSummary,
)

# With at least this share of the lines left out, the advice says so.
MANY_LEFT_OUT_PERCENT = 1
PLACES_NAMED = 5
NODELAY = "nodelay: true"

Caveat = tuple[str, list[str]]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def share(part: int, whole: int) -> str:
    """Formats a percentage, which is never rounded to 0% or 100%."""
    if part in (0, whole):
        return "100%" if part else "0%"
    percent = 100 * part / whole
    return "<0.1%" if percent < 0.1 else ">99.9%" if percent > 99.9 else f"{percent:.1f}%"


def duration(duration_ms: int) -> str:
    return f"{duration_ms} ms" if duration_ms < 1000 else f"{duration_ms / 1000:,.1f} s"


def format_time(time_s: float, form: str = "%Y-%m-%d %H:%M:%S") -> str:
    return datetime.fromtimestamp(time_s, UTC).strftime(form)


@dataclass(frozen=True)
class Times:
    """Writes the times within one log. They have a date only if it spans several."""

    date_form: str

    @classmethod
    def of(cls, summary: Summary) -> "Times":
        days = {format_time(each, "%F") for each in (summary.first_time, summary.last_time)}
        return cls("%Y-%m-%d " if len(days) > 1 else "")

    def second(self, time_s: int) -> str:
        return format_time(time_s, f"{self.date_form}%H:%M:%S")

    def moment(self, moment: Moment) -> str:
        start = self.second(moment.start)
        return start if moment.length_s == 1 else start.removesuffix(":00")

    def span(self, first_s: int, last_s: int) -> str:
        if first_s == last_s:
            return self.second(first_s)
        day = format_time(first_s, self.date_form)
        return f"{self.second(first_s)} to {self.second(last_s).removeprefix(day)}"

    def peak(self, client: Client) -> str:
        return f"{client.peak_rate:,} r/s at {self.second(client.peak_time)}"


def describe_span(summary: Summary) -> str:
    first, last = format_time(summary.first_time), format_time(summary.last_time)
    last = last.removeprefix(first[: len("2026-01-01 ")])
    return f"{counted(summary.requests.total, 'request')} from {first} to {last} UTC"


def outcome_counts(requests: Requests) -> list[tuple[str, int]]:
    """Returns the count of each outcome. The three main ones are listed even at zero."""
    others = [
        ("denied by a rule", requests.denied),
        ("over a whole limit", requests.cost_too_high),
        ("delayed in a dry run", requests.delayed_dry_run),
        ("refused in a dry run", requests.refused_dry_run),
        ("over max_delayed (503)", requests.over_max_delayed),
        ("without a route (404)", requests.unrouted),
        ("junk or malformed", requests.malformed),
    ]
    return [
        ("passed", requests.passed),
        ("delayed", requests.delayed),
        ("refused", requests.refused),
        *(each for each in others if each[1]),
    ]


def describe_enforcing(summary: Summary) -> str:
    names = [name for name, zone in summary.zones.items() if zone.dry_run]
    return f"If {' and '.join(names)} {'is' if len(names) == 1 else 'are'} enforced"


def describe_peak(peak: PeakRate) -> str:
    return f"{peak.before:,} r/s without limits, {peak.after:,} r/s with them"


def describe_moment(moment: Moment) -> str:
    return f"{counted(moment.requests, 'request')}, {moment.hit:,} hit"


def rule_title(name: str) -> str:
    return f'Rule "{name}"'


def describe_denials(rule: DenySummary) -> str:
    if not rule.requests:
        return "matches no request"
    addresses = f"{rule.clients:,} address{'' if rule.clients == 1 else 'es'}"
    denials = f"{counted(rule.requests, 'request')} from {addresses}, with {rule.status}"
    if rule.dry_run:
        return f"a dry run; it would deny {denials}. The other figures are without this rule."
    return f"denies {denials}"


def describe_zone(zone: ZoneSummary) -> str:
    where = " on some routes" if zone.partly_enforced else ""
    dry_run = f"; a dry run{where}, shown as if enforced" if zone.dry_run else ""
    return f"{zone.algorithm.replace('_', ' ')} on {zone.key}{dry_run}"


def zone_facts(zone: ZoneSummary) -> list[tuple[str, str]]:
    if not zone.requests:
        reason = "no request met its routes and conditions with a key, unless it was refused first"
        return [("Requests", f"none: {reason}")]
    outcomes = f"{zone.passed:,} passed, {zone.delayed:,} delayed, {zone.refused:,} refused"
    if zone.refused_elsewhere:
        outcomes += f", {zone.refused_elsewhere:,} refused elsewhere"
    hit = f"{zone.clients_hit:,} of {zone.clients:,} ({share(zone.clients_hit, zone.clients)})"
    facts = [("Requests", outcomes), ("Clients hit", hit)]
    if delays := zone.delay_ms:
        figures = (f"{name} {duration(delay_ms)}" for name, delay_ms in vars(delays).items())
        facts.append(("Delays", ", ".join(figures)))
    if zone.total_cost is not None:
        facts.append(("Cost", f"{zone.total_cost:,} in all, for the requests that it admitted"))
    if zone.bans:
        outside = f", which refused {counted(zone.refused_outside, 'request')} outside the zone"
        bans = f"{zone.bans:,}{outside if zone.refused_outside else ''}"
        facts.append(("Bans", f"{bans}. A dry run itself bans nobody." if zone.dry_run else bans))
    facts.append(("Backend peak", describe_peak(zone.peak_rate)))
    if zone.advice_withheld:
        facts.append(("No advice", zone.advice_withheld))
    return facts


def describe_advice(advice: Advice) -> str:
    return f"The smallest {advice.setting} (now {advice.current:,}) that leaves clients untouched"


def describe_difference(zone: ZoneSummary, advice: Advice, subject: str) -> str | None:
    """Says why `subject`, which is the advice or its curve, has another count than the zone."""
    if advice.clients_hit_now == zone.clients_hit:
        return None
    counts = f"{counted(advice.clients_hit_now, 'client')} hit, not {zone.clients_hit:,}"
    reasons = f": {'; '.join(advice.differs_because)}" if advice.differs_because else ""
    return f"At {advice.setting} {advice.current:,} {subject} has {counts}{reasons}."


def size_line(advice: Advice, choice: Choice) -> str:
    return f"{advice.setting}: {choice.value}"


def describe_size_places(advice: Advice) -> str:
    return f"Paste one {_describe_places(advice.places)}"


def describe_nodelay_places(advice: Advice) -> str:
    return f"Each needs this too. Paste it {_describe_places(advice.nodelay_places)}"


def _describe_places(places: list[PastePlace]) -> str:
    by_action = defaultdict(list)
    for place in places:
        replaced = " and ".join(place.replaces)
        action = f"in place of {replaced} in" if replaced else "as a new setting of"
        by_action[action].append(place.where)
    parts = []
    for action, named in by_action.items():
        rest = [f"{len(named) - PLACES_NAMED:,} more"] if len(named) > PLACES_NAMED else []
        parts.append(f"{action} {' and in '.join(named[:PLACES_NAMED] + rest)}")
    return ", and ".join(parts)


def distinct_choices(advice: Advice) -> list[Choice]:
    """Of the targets that share a value, the highest stands for them all."""
    return list({choice.value: choice for choice in advice.choices}.values())


def describe_target(choice: Choice) -> str:
    return "all" if choice.untouched_percent == 100 else f"{choice.untouched_percent:g}%"


def describe_replay(choice: Choice) -> str:
    if not choice.clients_hit:
        return "nobody is hit"
    return (
        f"hits {counted(choice.clients_hit, 'client')}, {counted(choice.requests_hit, 'request')}"
    )


def describe_bad_line(line: BadLine) -> str:
    return f"{line.file}:{line.line}: {line.reason}: {line.excerpt}"


def describe_late(late: int, window_lines: int) -> str:
    return (
        f"Left out: {counted(late, 'line')} more than {window_lines:,} lines "
        "out of order. Raise --window, or name logs one by one instead of joining them."
    )


def describe_remainder(lines: Lines) -> str | None:
    """Returns a warning for the advice, if many lines were left out."""
    total, replayed = lines.readable + lines.unreadable, lines.readable - lines.late
    if 100 * (total - replayed) < MANY_LEFT_OUT_PERCENT * total:
        return None
    return (
        f"This advice rests on the {share(replayed, total)} of the lines that were replayed. "
        "The whole log may need more."
    )


def left_out(lines: Lines) -> list[Caveat]:
    """Returns what was not replayed, which a reader must know before any figure."""
    found: list[Caveat] = []
    if unreadable := lines.unreadable:
        total = lines.readable + unreadable
        shown = [describe_bad_line(line) for line in lines.first_unreadable]
        ending = ":" if len(shown) == unreadable else f". The first {len(shown)}:"
        count = f"{counted(unreadable, 'line')} could not be read"
        found.append((f"Left out: {share(unreadable, total)} of the log. {count}{ending}", shown))
    if lines.late:
        found.append((describe_late(lines.late, lines.window), []))
    return found


def caveats(summary: Summary) -> list[Caveat]:
    """Returns what else a reader must know to trust the figures, each with any details."""
    found: list[Caveat] = [
        (f"Zone {name} is not judged: {reason}.", []) for name, reason in summary.unjudged.items()
    ]
    found += [
        (f"{rule_title(name)} is not judged: {reason}.", [])
        for name, reason in summary.unjudged_deny.items()
    ]
    said = {caveat for caveat, _ in left_out(summary.lines)}
    return found + [(note, []) for note in summary.notes if note not in said]
