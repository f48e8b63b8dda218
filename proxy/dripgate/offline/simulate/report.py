"""The results as one HTML file, which loads nothing and runs nothing."""

import re
from collections.abc import Iterator
from importlib.resources import files

from dripgate.offline.simulate import report_traffic, wording
from dripgate.offline.simulate.charts import curve_chart
from dripgate.offline.simulate.markup import Html, tag
from dripgate.offline.simulate.report_traffic import with_colour_key
from dripgate.offline.simulate.summary import Advice, PeakRate, Requests, Summary, ZoneSummary
from dripgate.offline.simulate.wording import Caveat, Times
from dripgate.printing import printable

POLICY = "default-src 'none'; style-src 'unsafe-inline'"
FILES_NAMED = 3
OPTION = re.compile(r"(?<!\S)(--[a-z-]+)")


def render_report(summary: Summary, config_name: str) -> str:
    logs = ", ".join(summary.files[:FILES_NAMED])
    if len(summary.files) > FILES_NAMED:
        logs += f" and {len(summary.files) - FILES_NAMED} more"
    title = f"What {printable(config_name)} would do to {logs}"
    style = files(__package__).joinpath("report.css").read_text(encoding="utf-8")
    head = tag(
        "head",
        Html('<meta charset="utf-8">'),
        Html('<meta name="viewport" content="width=device-width, initial-scale=1">'),
        Html(f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">'),
        tag("title", title),
        tag("style", Html(style)),
    )
    times = Times.of(summary)
    body = tag(
        "body",
        tag("header", tag("h1", title), *_overview(summary)),
        *_caveats("Lines that were not replayed", wording.left_out(summary.lines), css="left-out"),
        tag("section", *_traffic(summary, times)),
        *_caveats("About this log", wording.caveats(summary)),
        *_deny_rules(summary),
        *(tag("section", *_zone(name, zone, times)) for name, zone in summary.zones.items()),
    )
    return f'<!doctype html>\n<html lang="en">{head}{body}</html>\n'


def _overview(summary: Summary) -> Iterator[Html]:
    yield tag("p", f"{wording.describe_span(summary)}, replayed by dripgate simulate.")
    yield _totals(summary.requests, summary.peak_rate)
    if enforced := summary.if_enforced:
        yield tag("h3", wording.describe_enforcing(summary))
        yield _totals(enforced.requests, enforced.peak_rate)


def _totals(requests: Requests, peak: PeakRate) -> Html:
    tiles = [
        _tile(label, f"{count:,}", f"{wording.share(count, requests.total)} of requests")
        for label, count in wording.outcome_counts(requests)
    ]
    before = f"{peak.before:,} r/s without limits"
    return tag("div", *tiles, _tile("backend peak", f"{peak.after:,} r/s", before), css="tiles")


def _tile(label: str, figure: str, detail: str) -> Html:
    # The charts draw the requests that are over a limit, or over max_delayed, as refused.
    column = "refused" if label.startswith("over ") else label.partition(" ")[0]
    heading = tag("small", with_colour_key(column, label))
    return tag("div", heading, tag("b", figure), tag("small", detail), css="tile")


def _traffic(summary: Summary, times: Times) -> Iterator[Html]:
    yield tag("h2", "Traffic over time")
    enforced = f"{wording.describe_enforcing(summary)}. " if summary.if_enforced else ""
    yield tag("p", f"{enforced}A request is hit if it is delayed, refused or denied.")
    yield from report_traffic.charts(summary.timeline, other="junk or without a route")
    yield from report_traffic.moments(summary.timeline, summary.busiest, times)


def _caveats(heading: str, caveats: list[Caveat], css: str = "") -> Iterator[Html]:
    items = [
        tag("li", *_with_options(caveat), *(tag("div", tag("code", detail)) for detail in details))
        for caveat, details in caveats
    ]
    if items:
        yield tag("section", tag("h2", heading), tag("ul", *items), css=css)


def _with_options(sentence: str) -> Iterator[str]:
    """Marks up command-line options as code, so that no line breaks after their dashes."""
    for place, part in enumerate(OPTION.split(sentence)):
        yield tag("code", part, css="option") if place % 2 else part


def _deny_rules(summary: Summary) -> Iterator[Html]:
    facts = [(name, wording.describe_denials(rule)) for name, rule in summary.deny.items()]
    if facts:
        yield tag("section", tag("h2", "Deny rules"), _facts(facts))


def _facts(facts: list[tuple[str, str]]) -> Html:
    return tag("dl", *(cell for term, fact in facts for cell in (tag("dt", term), tag("dd", fact))))


def _zone(name: str, zone: ZoneSummary, times: Times) -> Iterator[Html]:
    yield tag("h2", f"Zone {name}")
    yield tag("p", wording.describe_zone(zone))
    yield _facts(wording.zone_facts(zone))
    if zone.requests:
        yield tag("h3", "Its traffic over time")
        yield from report_traffic.charts(zone.timeline, other="refused elsewhere")
        yield from report_traffic.moments(zone.timeline, zone.busiest, times)
    if zone.most_hit:
        yield from report_traffic.clients(zone, times)
    if zone.advice:
        yield from _advice(zone, zone.advice)


def _advice(zone: ZoneSummary, advice: Advice) -> Iterator[Html]:
    yield tag("h3", f"Clients hit at each {advice.setting}")
    if advice.warning:
        yield tag("p", advice.warning, css="warning")
    difference = wording.describe_difference(zone, advice, "the curve") or ""
    yield tag("p", f"With this zone alone, on logarithmic axes. {difference}".strip())
    yield Html(curve_chart(advice))
    yield tag("h3", wording.describe_advice(advice))
    yield tag("p", f"{wording.describe_size_places(advice)}:")
    tiles = (
        tag(
            "div",
            tag("strong", f"{wording.describe_target(choice)} untouched", css="advised"),
            tag("pre", wording.size_line(advice, choice)),
            tag("small", f"Replayed alone: {wording.describe_replay(choice)}."),
            css="tile",
        )
        for choice in wording.distinct_choices(advice)
    )
    yield tag("div", *tiles, css="tiles")
    if advice.nodelay_places:
        yield tag("p", f"{wording.describe_nodelay_places(advice)}:")
        yield tag("pre", wording.NODELAY)
    if advice.notes:
        yield tag("ul", *(tag("li", note) for note in advice.notes))
