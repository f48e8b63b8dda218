"""The report's charts, as inline SVG. They hold numbers and our own words, never a log's text.

Across the page, positions are percentages. So a chart fits any width, and its text keeps its size.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import count
from math import inf, log1p

from dripgate.limits.units import format_duration
from dripgate.offline.simulate.measures import STEPS_S
from dripgate.offline.simulate.summary import Advice, Timeline
from dripgate.offline.simulate.wording import (
    counted,
    describe_target,
    distinct_choices,
    format_time,
)

TOP, BOTTOM = 12, 28
DAY_S = 86_400
MOST_TIME_TICKS = 9
MARK_ROW = 17
# A narrow screen shows only the labels that are this far apart.
NARROW_GAP_PERCENT = 30
# Further right, a mark's label goes on its left.
LABEL_TURNS_PERCENT = 48

Scale = Callable[[float], float]


def traffic_chart(timeline: Timeline, names: dict[str, str], height: int) -> str:
    """Draws a stacked bar for each step. `names` says what to call each column, lowest first."""
    steps = list(zip(*(getattr(timeline, column) for column in names), strict=True))
    end_s = timeline.start + len(steps) * timeline.step_s
    y_ticks = _round_ticks(max(map(sum, steps)), most=height // 45)
    x = _scale(timeline.start, end_s, 0, 100)
    y = _scale(0, y_ticks[-1], height - BOTTOM, TOP)
    width = f"{86 / len(steps):.2f}%"

    parts = [*_y_axis(y_ticks, y), *_x_axis(_time_ticks(timeline.start, end_s), x, height)]
    for start_s, counts in zip(count(timeline.start, timeline.step_s), steps):
        if not any(counts):
            continue
        figures = (f"{n:,} {name}" for name, n in zip(names.values(), counts, strict=True))
        parts.append(f"<g><title>{format_time(start_s)}: {', '.join(figures)}</title>")
        top = y(0)
        for column, requests in zip(names, counts, strict=True):
            if requests:
                # One refusal among a million requests must still show.
                tall = max(1.0, y(0) - y(requests))
                top -= tall
                box = f'x="{x(start_s):.2f}%" y="{top:.1f}" width="{width}" height="{tall:.1f}"'
                parts.append(f'<rect class="{column}" {box}/>')
        parts.append("</g>")
    step = format_duration(timeline.step_s * 1000)
    return _svg(parts, height, f"Requests in each {step}: {', '.join(names.values())}")


def curve_chart(advice: Advice, height: int = 280) -> str:
    """Draws the clients hit at each size.

    Both axes are logarithmic, as a few clients usually need far more than the rest.
    """
    (least, most_hit), (enough, _) = advice.curve[0], advice.curve[-1]
    marks = _marks(advice)
    x_ticks = [tick for tick in _log_ticks(max(enough, advice.current) + 1) if tick >= least]
    y_ticks = _log_ticks(most_hit)
    x = _scale(least, x_ticks[-1], 0, 100, log1p)
    y = _scale(0, y_ticks[-1], height - BOTTOM, TOP + MARK_ROW * len(marks), log1p)

    steps = dict.fromkeys(f"H{x(value):.1f}V{y(hit):.0f}" for value, hit in advice.curve)
    line = f"M0 {y(most_hit):.0f}{''.join(steps)}H100"
    parts = [
        *_y_axis(y_ticks, y),
        *_x_axis({tick: _short(tick) for tick in x_ticks}, x, height),
        # A path takes no percentages, so it is stretched instead.
        f'<svg viewBox="0 0 100 {height}" preserveAspectRatio="none">',
        f'<path class="area" d="{line}V{y(0):.0f}H0Z"/><path class="curve" d="{line}"/></svg>',
    ]
    for row, (value, hit, kind, label) in enumerate(marks):
        percent, top = x(max(value, least)), TOP + MARK_ROW * row
        at = f"{percent:.1f}%"
        anchor, gap = ("end", -6) if percent > LABEL_TURNS_PERCENT else ("start", 6)
        parts.append(
            f'<g class="mark {kind}"><title>{counted(hit, "client")} hit</title>'
            f'<line x1="{at}" x2="{at}" y1="{top - 6}" y2="{y(0):.0f}"/>'
            f'<circle cx="{at}" cy="{y(min(hit, most_hit)):.0f}" r="4"/>'
            f'<text x="{at}" dx="{gap}" y="{top + 4}" text-anchor="{anchor}">{label}</text></g>'
        )
    return _svg(parts, height, f"Clients hit at each {advice.setting}")


def _marks(advice: Advice) -> list[tuple[int, int, str, str]]:
    """Returns the marks from left to right, so that each label is drawn over the lines it meets."""
    marks = [
        (each.value, each.clients_hit, "advised", f"{each.value:,} spares {describe_target(each)}")
        for each in distinct_choices(advice)
    ]
    now = f"{advice.current:,} now: {advice.clients_hit_now:,} hit"
    return sorted([*marks, (advice.current, advice.clients_hit_now, "current", now)])


def _scale(low: float, high: float, start: float, end: float, transform: Scale = float) -> Scale:
    return lambda value: (
        start
        + (end - start) * (transform(value) - transform(low)) / (transform(high) - transform(low))
    )


def _round_numbers() -> Iterator[int]:
    return (digit * 10**power for power in count() for digit in (1, 2, 5))


def _round_ticks(highest: int, most: int) -> range:
    step = next(step for step in _round_numbers() if step * most >= highest)
    return range(0, max(highest, 1) + step, step)


def _log_ticks(highest: int) -> list[int]:
    ticks = [0]
    for tick in _round_numbers() if highest <= 1000 else (10**power for power in count()):
        ticks.append(tick)
        if tick >= highest:
            break
    return ticks


def _time_ticks(start_s: int, end_s: int) -> dict[int, str]:
    steps_s = (*STEPS_S, *(DAY_S * 2**power for power in range(1, 16)))
    step_s = next(step for step in steps_s if step * MOST_TIME_TICKS >= end_s - start_s)
    form = "%H:%M:%S" if step_s < 60 else "%H:%M" if step_s < DAY_S else "%Y-%m-%d"
    ticks_s = range(start_s + -start_s % step_s, end_s + 1, step_s)
    return {tick: format_time(tick, form if tick % DAY_S else "%Y-%m-%d") for tick in ticks_s}


def _y_axis(ticks: Sequence[int], y: Scale) -> Iterator[str]:
    for tick in ticks:
        yield f'<line class="grid" x2="100%" y1="{y(tick):.0f}" y2="{y(tick):.0f}"/>'
        yield f'<text x="-6" y="{y(tick) + 4:.0f}" text-anchor="end">{_short(tick)}</text>'


def _x_axis(labels: dict[int, str], x: Scale, height: int) -> Iterator[str]:
    last_narrow = -inf
    for tick, label in labels.items():
        at, kind = f"{x(tick):.2f}%", "wide"
        if x(tick) - last_narrow >= NARROW_GAP_PERCENT:
            last_narrow, kind = x(tick), "tick"
        top = height - BOTTOM
        yield f'<line class="grid" x1="{at}" x2="{at}" y1="{top}" y2="{top + 5}"/>'
        yield f'<text class="{kind}" x="{at}" y="{height - 8}" text-anchor="middle">{label}</text>'


def _short(number: int) -> str:
    for size, suffix in ((10**12, "T"), (10**9, "G"), (10**6, "M")):
        if number >= size:
            return f"{number / size:g}{suffix}"
    return f"{number:,}" if number < 10_000 else f"{number / 1000:g}k"


def _svg(parts: list[str], height: int, label: str) -> str:
    opening = f'<svg width="100%" height="{height}" role="img" aria-label="{label}">'
    return f'<div class="chart">{opening}{"".join(parts)}</svg></div>'
