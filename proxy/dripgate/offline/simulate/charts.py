"""The report's charts, as inline SVG. They hold numbers and our own words, never a log's text."""

from collections.abc import Callable, Iterator
from itertools import count
from math import log1p

from dripgate.limits.units import format_duration
from dripgate.offline.simulate.measures import STEPS_S
from dripgate.offline.simulate.summary import Advice, Timeline
from dripgate.offline.simulate.wording import counted, describe_target, format_time

WIDTH = 920
LEFT, RIGHT, TOP, BOTTOM = 56, 28, 12, 28
DAY_S = 86_400
MOST_TIME_TICKS = 9
MARK_ROW = 17

Scale = Callable[[float], float]


def traffic_chart(timeline: Timeline, outcomes: tuple[str, ...], height: int) -> str:
    """Draws a stacked bar for each step, with the first of `outcomes` lowest."""
    steps = list(zip(*(getattr(timeline, outcome) for outcome in outcomes), strict=True))
    end_s = timeline.start + len(steps) * timeline.step_s
    y_ticks = _round_ticks(max(map(sum, steps)), most=height // 45)
    x = _scale(timeline.start, end_s, LEFT, WIDTH - RIGHT)
    y = _scale(0, y_ticks[-1], height - BOTTOM, TOP)
    width = 0.86 * (WIDTH - RIGHT - LEFT) / len(steps)

    parts = [*_y_axis(y_ticks, y), *_x_axis(_time_ticks(timeline.start, end_s), x, height)]
    for start_s, counts in zip(count(timeline.start, timeline.step_s), steps):
        figures = ", ".join(f"{n:,} {outcome}" for outcome, n in zip(outcomes, counts, strict=True))
        parts.append(f"<g><title>{format_time(start_s)}: {figures}</title>")
        top = y(0)
        for outcome, requests in zip(outcomes, counts, strict=True):
            if requests:
                # One refusal among a million requests must still show.
                tall = max(1.0, y(0) - y(requests))
                top -= tall
                box = f'x="{x(start_s):.1f}" y="{top:.1f}" width="{width:.1f}" height="{tall:.1f}"'
                parts.append(f'<rect class="{outcome}" {box}/>')
        parts.append("</g>")
    step = format_duration(timeline.step_s * 1000)
    return _svg(parts, height, f"Requests in each {step}: {', '.join(outcomes)}")


def curve_chart(advice: Advice, height: int = 280) -> str:
    """Draws the clients hit at each size.

    Both axes are logarithmic, as a few clients usually need far more than the rest.
    """
    (least, most_hit), (enough, _) = advice.curve[0], advice.curve[-1]
    marks = _marks(advice)
    x_ticks = [tick for tick in _log_ticks(max(enough, advice.current) + 1) if tick >= least]
    y_ticks = _log_ticks(most_hit)
    x = _scale(least, x_ticks[-1], LEFT, WIDTH - RIGHT, log1p)
    y = _scale(0, y_ticks[-1], height - BOTTOM, TOP + MARK_ROW * len(marks), log1p)

    steps = dict.fromkeys(f"H{x(value):.0f}V{y(hit):.0f}" for value, hit in advice.curve)
    line = f"M{LEFT} {y(most_hit):.0f}{''.join(steps)}H{WIDTH - RIGHT}"
    parts = [
        *_y_axis(y_ticks, y),
        *_x_axis({tick: f"{tick:,}" for tick in x_ticks}, x, height),
        f'<path class="area" d="{line}V{y(0):.0f}H{LEFT}Z"/><path class="curve" d="{line}"/>',
    ]
    for row, (value, kind, label) in enumerate(marks):
        hit = next((hit for start, hit in reversed(advice.curve) if start <= value), most_hit)
        at, top = x(max(value, least)), TOP + MARK_ROW * row
        anchor, gap = ("end", -6) if at > WIDTH - 190 else ("start", 6)
        parts.append(
            f'<g class="mark {kind}"><title>{counted(hit, "client")} hit</title>'
            f'<path d="M{at:.0f} {top - 6}V{y(0):.0f}"/>'
            f'<circle cx="{at:.0f}" cy="{y(hit):.0f}" r="4"/>'
            f'<text x="{at + gap:.0f}" y="{top + 4}" text-anchor="{anchor}">{label}</text></g>'
        )
    return _svg(parts, height, f"Clients hit at each {advice.setting}")


def _marks(advice: Advice) -> list[tuple[int, str, str]]:
    """Returns the marks from left to right, so that no line crosses the label of another."""
    # Of targets that share a value, the highest names it.
    targets = {choice.value: describe_target(choice) for choice in advice.choices}
    marks = [(value, "advised", f"{value:,} spares {target}") for value, target in targets.items()]
    return sorted([*marks, (advice.current, "current", f"{advice.current:,} now")])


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


def _y_axis(ticks: range | list[int], y: Scale) -> Iterator[str]:
    for tick in ticks:
        yield f'<path class="grid" d="M{LEFT} {y(tick):.0f}H{WIDTH - RIGHT}"/>'
        yield f'<text x="{LEFT - 8}" y="{y(tick) + 4:.0f}" text-anchor="end">{_short(tick)}</text>'


def _x_axis(labels: dict[int, str], x: Scale, height: int) -> Iterator[str]:
    for tick, label in labels.items():
        yield f'<path class="grid" d="M{x(tick):.0f} {height - BOTTOM}v5"/>'
        yield f'<text x="{x(tick):.0f}" y="{height - 8}" text-anchor="middle">{label}</text>'


def _short(number: int) -> str:
    if number < 100_000:
        return f"{number:,}"
    return f"{number / 10**3:g}k" if number < 10**6 else f"{number / 10**6:g}M"


def _svg(parts: list[str], height: int, label: str) -> str:
    opening = f'<svg viewBox="0 0 {WIDTH} {height}" role="img" aria-label="{label}">'
    return f'<div class="chart">{opening}{"".join(parts)}</svg></div>'
