"""The results as one HTML file, which loads nothing and runs nothing.

`tag` escapes every child that is not `Html`, so text cannot become markup by an oversight.
"""

import re
from collections.abc import Iterator
from html import escape
from importlib.resources import files

from dripgate.limits.units import format_duration
from dripgate.offline.simulate import wording
from dripgate.offline.simulate.charts import curve_chart, traffic_chart
from dripgate.offline.simulate.summary import Advice, Client, Summary, ZoneSummary
from dripgate.printing import printable

OUTCOMES = ("passed", "delayed", "refused")
DENIED = "denied"
POLICY = "default-src 'none'; style-src 'unsafe-inline'"
FILES_NAMED = 3
OPTION = re.compile(r"(?<!\S)(--[a-z]+)")


class Html(str):
    """Trusted markup, which `tag` does not escape."""


def tag(name: str, *children: str, css: str = "", style: str = "") -> Html:
    attributes = (css and f' class="{escape(css)}"') + (style and f' style="{escape(style)}"')
    inside = "".join(child if isinstance(child, Html) else escape(child) for child in children)
    return Html(f"<{name}{attributes}>{inside}</{name}>")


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
    body = tag(
        "body",
        tag("header", tag("h1", title), *_overview(summary)),
        tag("section", *_traffic(summary)),
        *_caveats(summary),
        *_deny_rules(summary),
        *(tag("section", *_zone(name, zone)) for name, zone in summary.zones.items()),
    )
    return f'<!doctype html>\n<html lang="en">{head}{body}</html>\n'


def _overview(summary: Summary) -> Iterator[Html]:
    yield tag("p", f"{wording.describe_span(summary)}, replayed by dripgate simulate.")
    total, peak = summary.requests.total, summary.peak_rate
    tiles = [
        _tile(_with_colour_key(label), f"{count:,}", f"{wording.share(count, total)} of requests")
        for label, count in wording.outcome_counts(summary)
    ]
    tiles.append(_tile("backend peak", f"{peak.after:,} r/s", f"{peak.before:,} r/s before"))
    yield tag("div", *tiles, css="tiles")


def _tile(label: str, figure: str, detail: str) -> Html:
    return tag("div", tag("small", label), tag("b", figure), tag("small", detail), css="tile")


def _with_colour_key(label: str) -> Html:
    outcome = label.partition(" ")[0]
    return tag(
        "span", tag("i", css=f"key {outcome}") if outcome in (*OUTCOMES, DENIED) else "", label
    )


def _traffic(summary: Summary) -> Iterator[Html]:
    timeline, requests = summary.timeline, summary.requests
    outcomes = (*OUTCOMES, DENIED) if requests.denied else OUTCOMES
    caption = f"Requests in each {format_duration(timeline.step_s * 1000)}, in UTC."
    if requests.delayed_dry_run or requests.refused_dry_run:
        caption += " Dry runs of zones are drawn as if enforced."
    yield tag("h2", "Traffic over time")
    yield tag("p", caption, *map(_with_colour_key, outcomes), css="legend")
    yield Html(traffic_chart(timeline, outcomes, height=260))
    hit = sum(timeline.delayed) + sum(timeline.refused) + requests.denied
    # When so few are hit, they are barely visible in the chart above.
    if 0 < hit < sum(timeline.passed) / 20:
        yield tag("h3", f"Only those {', '.join(outcomes[1:-1])} or {outcomes[-1]}")
        yield Html(traffic_chart(timeline, outcomes[1:], height=140))


def _caveats(summary: Summary) -> Iterator[Html]:
    items = [
        tag("li", *_with_options(caveat), *(tag("div", tag("code", detail)) for detail in details))
        for caveat, details in wording.caveats(summary)
    ]
    if items:
        yield tag("section", tag("h2", "About this log"), tag("ul", *items))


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


def _zone(name: str, zone: ZoneSummary) -> Iterator[Html]:
    yield tag("h2", f"Zone {name}")
    yield tag("p", wording.describe_zone(zone))
    yield _facts(wording.zone_facts(zone))
    if zone.advice:
        yield from _advice(zone.advice)
    if zone.most_hit:
        is_whole = len(zone.most_hit) == zone.clients_hit
        yield tag("h3", "The clients hit" if is_whole else f"The {len(zone.most_hit)} hit most")
        busiest = max(client.requests for client in zone.most_hit)
        heads = (tag("th", head) for head in ("client", "requests", "delayed", "refused", ""))
        yield tag("table", tag("tr", *heads), *(_client(each, busiest) for each in zone.most_hit))


def _advice(advice: Advice) -> Iterator[Html]:
    yield tag("h3", f"Clients hit at each {advice.setting}")
    yield tag("p", "With this zone alone, on logarithmic axes.")
    yield Html(curve_chart(advice))
    yield tag("h3", wording.describe_advice(advice))
    tiles = (
        tag(
            "div",
            tag("strong", f"{wording.describe_target(choice)} untouched", css="advised"),
            tag("pre", choice.yaml),
            tag("small", f"Replayed: {wording.describe_replay(choice)}."),
            css="tile",
        )
        for choice in advice.choices
    )
    yield tag("div", *tiles, css="tiles")
    if advice.notes:
        yield tag("ul", *(tag("li", note) for note in advice.notes))


def _client(client: Client, busiest: int) -> Html:
    counts = (client.requests - client.delayed - client.refused, client.delayed, client.refused)
    pieces = (
        tag("i", css=outcome, style=f"width:{100 * count / busiest:.1f}%")
        for outcome, count in zip(OUTCOMES, counts, strict=True)
        if count
    )
    figures = (tag("td", f"{count:,}") for count in (client.requests, *counts[1:]))
    bar = tag("td", tag("div", *pieces, css="bar"))
    return tag("tr", tag("td", tag("code", client.key)), *figures, bar)
