"""The results for a terminal. No text is ever read as markup."""

from collections.abc import Iterator, Sequence
from typing import Literal

from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from dripgate.offline.simulate import wording
from dripgate.offline.simulate.summary import Advice, Summary, ZoneSummary

CLIENTS_SHOWN = 5
PIPE_WIDTH = 100
# Padding drops an empty text.
BLANK_LINE = " "


def make_console(stderr: bool = False) -> Console:
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = PIPE_WIDTH
    return console


def render_summary(summary: Summary, console: Console) -> str:
    parts = list(_overview(summary))
    if summary.deny:
        rows = [(name, wording.describe_denials(rule)) for name, rule in summary.deny.items()]
        parts += ["", Text("Deny rules", "bold"), _indented(_table(rows, "left", "left"))]
    for name, zone in summary.zones.items():
        parts += ["", Text.assemble((f"Zone {name}", "bold"), f": {wording.describe_zone(zone)}")]
        parts += map(_indented, _zone(zone))
    with console.capture() as captured:
        console.print(Group(*parts))
    lines = [line.rstrip() for line in captured.get().splitlines()]
    if caveats := render_caveats(summary):
        lines += ["", caveats]
    return "\n".join(lines)


def render_caveats(summary: Summary) -> str:
    """Returns the caveats unwrapped, so that each can be searched for and copied."""
    return "\n".join(
        "\n  ".join([caveat, *details]) for caveat, details in wording.caveats(summary)
    )


def _overview(summary: Summary) -> Iterator[RenderableType]:
    yield Text(wording.describe_span(summary), "bold")
    total = summary.requests.total
    rows = [
        (f"{n:,}", wording.share(n, total), label) for label, n in wording.outcome_counts(summary)
    ]
    yield _indented(_table(rows, "right", "right", "left"))
    yield f"Backend peak: {wording.describe_peak(summary.peak_rate)}"


def _zone(zone: ZoneSummary) -> Iterator[RenderableType]:
    yield _table(wording.zone_facts(zone), "left", "left")
    if zone.most_hit:
        rows = [
            (client.key, f"{client.requests:,}", f"{client.delayed:,}", f"{client.refused:,}")
            for client in zone.most_hit[:CLIENTS_SHOWN]
        ]
        yield BLANK_LINE
        yield _table(
            [("Hit most", "requests", "delayed", "refused"), *rows], "left", *3 * ("right",)
        )
    if zone.advice:
        yield from _advice(zone.advice)


def _advice(advice: Advice) -> Iterator[RenderableType]:
    """Yields the advice, indented like a zone's settings so that it can be pasted."""
    yield BLANK_LINE
    yield f"{wording.describe_advice(advice)}, to paste in its place:"
    for value in dict.fromkeys(choice.value for choice in advice.choices):
        choices = [choice for choice in advice.choices if choice.value == value]
        targets = ", ".join(map(wording.describe_target, choices))
        comment = f"# {targets} untouched. Replayed: {wording.describe_replay(choices[0])}."
        yield _indented(Group(Text(comment, "dim"), Text(choices[0].yaml, "green")))
    yield from advice.notes


def _table(rows: Sequence[Sequence[str]], *justify: Literal["left", "right"]) -> Table:
    table = Table.grid(*(Column(justify=each, overflow="fold") for each in justify), padding=(0, 2))
    for row in rows:
        table.add_row(*map(Text, row))
    return table


def _indented(part: RenderableType) -> Padding:
    return Padding.indent(part, 2)
