"""The results for a terminal. No text is ever read as markup."""

from collections.abc import Iterator, Sequence
from typing import Literal

from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from dripgate.offline.simulate import wording
from dripgate.offline.simulate.summary import Advice, Busiest, Requests, Summary, ZoneSummary
from dripgate.offline.simulate.wording import Caveat, Times

CLIENTS_SHOWN = 5
MINUTES_SHOWN = 3
SENDERS_SHOWN = 2
PIPE_WIDTH = 100
# Padding drops an empty text.
BLANK_LINE = " "


def make_console(stderr: bool = False) -> Console:
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = PIPE_WIDTH
    return console


def render_summary(summary: Summary, console: Console) -> str:
    times = Times.of(summary)
    parts = list(_overview(summary, times))
    if summary.deny:
        rows = [(name, wording.describe_denials(rule)) for name, rule in summary.deny.items()]
        parts += ["", Text("Deny rules", "bold"), _indented(_table(rows, "left", "left"))]
    for name, zone in summary.zones.items():
        parts += ["", Text.assemble((f"Zone {name}", "bold"), f": {wording.describe_zone(zone)}")]
        parts += map(_indented, _zone(zone, times))
        if zone.advice:
            parts += _advice(zone, zone.advice)
    with console.capture() as captured:
        console.print(Group(*parts), crop=False)
    figures = "\n".join(line.rstrip() for line in captured.get().splitlines())
    before, after = wording.left_out(summary.lines), wording.caveats(summary)
    return "\n\n".join(filter(None, [_unwrapped(before), figures, _unwrapped(after)]))


def render_caveats(summary: Summary) -> str:
    return _unwrapped(wording.left_out(summary.lines) + wording.caveats(summary))


def _unwrapped(caveats: list[Caveat]) -> str:
    """Each caveat stays on one line, so that it can be searched for and copied."""
    return "\n".join("\n  ".join([caveat, *details]) for caveat, details in caveats)


def _overview(summary: Summary, times: Times) -> Iterator[RenderableType]:
    yield Text(wording.describe_span(summary), "bold")
    yield _outcomes(summary.requests)
    yield f"Backend peak: {wording.describe_peak(summary.peak_rate)}"
    if enforced := summary.if_enforced:
        yield Group("", Text(wording.describe_enforcing(summary), "bold"))
        yield _outcomes(enforced.requests)
        yield f"Backend peak: {wording.describe_peak(enforced.peak_rate)}"
    yield Group(BLANK_LINE, _indented(_busiest(summary.busiest, MINUTES_SHOWN, times)))


def _outcomes(requests: Requests) -> RenderableType:
    rows = [
        (f"{count:,}", wording.share(count, requests.total), label)
        for label, count in wording.outcome_counts(requests)
    ]
    return _indented(_table(rows, "right", "right", "left"))


def _busiest(busiest: Busiest, minutes: int, times: Times) -> Table:
    rows = [("Busiest", "requests", "hit", "most from")]
    for unit, moments in (("minute", busiest.minutes[:minutes]), ("second", busiest.seconds[:1])):
        for moment in moments:
            senders = (f"{each.key} ({each.requests:,})" for each in moment.senders[:SENDERS_SHOWN])
            counts = f"{moment.requests:,}", f"{moment.hit:,}"
            rows.append((f"{unit} {times.moment(moment)}", *counts, ", ".join(senders)))
    return _table(rows, "left", "right", "right", "left")


def _zone(zone: ZoneSummary, times: Times) -> Iterator[RenderableType]:
    yield _table(wording.zone_facts(zone), "left", "left")
    if zone.requests:
        yield Group(BLANK_LINE, _busiest(zone.busiest, 1, times))
    if zone.most_hit:
        rows = [("Hit most", "requests", "delayed", "refused", "hit during", "peak")]
        for client in zone.most_hit[:CLIENTS_SHOWN]:
            counts = f"{client.requests:,}", f"{client.delayed:,}", f"{client.refused:,}"
            span = times.span(client.first_hit_time, client.last_hit_time)
            rows.append((client.key, *counts, span, times.peak(client)))
        yield Group(BLANK_LINE, _table(rows, "left", *3 * ("right",), "left", "left"))


def _advice(zone: ZoneSummary, advice: Advice) -> Iterator[RenderableType]:
    yield BLANK_LINE
    if advice.warning:
        yield _indented(Text(advice.warning, "yellow"))
    yield _indented(f"{wording.describe_advice(advice)}.")
    yield _indented(f"{wording.describe_size_places(advice)}:")
    for choice in wording.distinct_choices(advice):
        target, replay = wording.describe_target(choice), wording.describe_replay(choice)
        yield _yaml(f"# {target} untouched. Replayed alone: {replay}.", "dim")
        yield _yaml(wording.size_line(advice, choice), "green")
    if advice.nodelay_places:
        yield _indented(f"{wording.describe_nodelay_places(advice)}:")
        yield _yaml(wording.NODELAY, "green")
    difference = wording.describe_difference(zone, advice, "this advice")
    yield from map(_indented, filter(None, [*advice.notes, difference]))


def _yaml(line: str, style: str) -> Text:
    """It is indented like a zone's settings. A comment that was wrapped would not paste."""
    return Text(f"    {line}", style, no_wrap=True, overflow="ignore")


def _table(rows: Sequence[Sequence[str]], *justify: Literal["left", "right"]) -> Table:
    table = Table.grid(*(Column(justify=each, overflow="fold") for each in justify), padding=(0, 2))
    for row in rows:
        table.add_row(*map(Text, row))
    return table


def _indented(part: RenderableType) -> Padding:
    return Padding.indent(part, 2)
