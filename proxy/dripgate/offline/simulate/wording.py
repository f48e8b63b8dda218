"""The sentences and figures that the terminal and the report share."""

from datetime import UTC, datetime

from dripgate.offline.simulate.summary import (
    Advice,
    BadLine,
    Choice,
    DenySummary,
    PeakRate,
    Summary,
    ZoneSummary,
)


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


def describe_span(summary: Summary) -> str:
    first, last = format_time(summary.first_time), format_time(summary.last_time)
    last = last.removeprefix(first[: len("2026-01-01 ")])
    return f"{counted(summary.requests.total, 'request')} from {first} to {last} UTC"


def outcome_counts(summary: Summary) -> list[tuple[str, int]]:
    """Returns the count of each outcome. The three main ones are listed even at zero."""
    requests = summary.requests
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


def describe_peak(peak: PeakRate) -> str:
    return f"{peak.before:,} r/s before, {peak.after:,} r/s after"


def rule_title(name: str) -> str:
    return f'Rule "{name}"'


def describe_denials(rule: DenySummary) -> str:
    if not rule.requests:
        return "matches no request"
    addresses = f"{rule.clients:,} address{'' if rule.clients == 1 else 'es'}"
    denials = f"{counted(rule.requests, 'request')} from {addresses}, with {rule.status}"
    return f"a dry run; it would deny {denials}" if rule.dry_run else f"denies {denials}"


def describe_zone(zone: ZoneSummary) -> str:
    dry_run = "; a dry run, so this is what it would do" if zone.dry_run else ""
    return f"{zone.algorithm.replace('_', ' ')} on {zone.key}{dry_run}"


def zone_facts(zone: ZoneSummary) -> list[tuple[str, str]]:
    if not zone.requests:
        return [("Requests", "none: no request met its routes and conditions with a key")]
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
        facts.append(("Bans", f"{zone.bans:,}{outside if zone.refused_outside else ''}"))
    facts.append(("Backend peak", describe_peak(zone.peak_rate)))
    if zone.advice_withheld:
        facts.append(("No advice", zone.advice_withheld))
    return facts


def describe_advice(advice: Advice) -> str:
    return f"The smallest {advice.setting} (now {advice.current:,}) that leaves clients untouched"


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


def caveats(summary: Summary) -> list[tuple[str, list[str]]]:
    """Returns what a reader must know to trust the figures, each with any details."""
    found: list[tuple[str, list[str]]] = [
        (f"Zone {name} is not judged: {reason}.", []) for name, reason in summary.unjudged.items()
    ]
    found += [
        (f"{rule_title(name)} is not judged: {reason}.", [])
        for name, reason in summary.unjudged_deny.items()
    ]
    if unreadable := summary.lines.unreadable:
        shown = [describe_bad_line(line) for line in summary.lines.first_unreadable]
        ending = ":" if len(shown) == unreadable else f". The first {len(shown)}:"
        found.append((f"{counted(unreadable, 'line')} could not be read{ending}", shown))
    return found + [(note, []) for note in summary.notes]
