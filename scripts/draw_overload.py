"""Draws the last overload benchmark: python -m scripts.draw_overload > docs/overload.svg

It reads what `make bench ARGS=overload-goodput` saved. The colours are those of the other picture,
and each curve also has a mark of its own.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from scripts.draw_algorithms import BLUE, GREEN, GREY, RED, line, text

RESULTS_PATH = Path(__file__).parents[1] / "build" / "overload.json"

AMBER = "#c07f16"
# A curve's colour, its dashes and its mark. Curves often coincide, so the marks are hollow, and
# those drawn later are smaller.
STYLES = {
    "none": (RED, "none", "m-4 -4l8 8m0 -8l-8 8"),
    "haproxy": (AMBER, "none", "m-5 -5h10v10h-10z"),
    "priority": (AMBER, "2 4", "m0 -7l6 11h-12z"),
    "fixed": (BLUE, "none", "m0 -5l5 5l-5 5l-5 -5z"),
    "adaptive": (GREEN, "7 4", "m-3 0a3 3 0 1 0 6 0a3 3 0 1 0 -6 0"),
}
PANELS = {
    "goodput": "Answers in time, as a share of capacity",
    "polite": "A polite client's requests served",
}

WIDTH, HEIGHT = 840, 400
PANEL_LEFT, PANEL_WIDTH, PANEL_STEP = 48, 356, 420
TOP, BOTTOM = 66, 286
LEGEND_TOP, LEGEND_STEP = 352, 270


def curve(kind: str, points: list[tuple[int, int]], marked: list[tuple[int, int]]) -> Iterator[str]:
    colour, dashes, mark = STYLES[kind]
    stroke = f'fill="none" stroke="{colour}" stroke-width="1.8"'
    path = "L".join(f"{x} {y}" for x, y in points)
    yield f'<path d="M{path}" {stroke} stroke-dasharray="{dashes}"/>'
    marks = "".join(f"M{x} {y}{mark}" for x, y in marked)
    yield f'<path d="{marks}" {stroke}/>'


def y_of(share: float) -> int:
    return round(BOTTOM - share * (BOTTOM - TOP))


def panel(left: int, figure: str, results: dict[str, Any]) -> Iterator[str]:
    loads = results["loads"]
    xs = [left + round(load / max(loads) * (PANEL_WIDTH - 10)) for load in loads]
    yield text(left, TOP - 18, PANELS[figure], 'font-size="15" font-weight="bold"')
    for percent in range(0, 101, 25):
        y = y_of(percent / 100)
        yield line(left, y, left + PANEL_WIDTH, y)
        yield text(left - 6, y + 4, f"{percent}%", 'font-size="12" text-anchor="end"')
    for x, load in zip(xs, loads, strict=True):
        yield line(x, TOP if load == 1 else BOTTOM, x, BOTTOM + 5)
        yield text(x, BOTTOM + 20, f"{load:g}", 'font-size="12" text-anchor="middle"')
    caption = "offered load, as a multiple of capacity"
    yield text(left + PANEL_WIDTH // 2, BOTTOM + 38, caption, 'text-anchor="middle"')
    for kind in STYLES:
        if measured := results["curves"].get(kind):
            points = list(zip(xs, map(y_of, measured[figure]), strict=True))
            yield from curve(kind, points, points)


def legend(curves: dict[str, Any]) -> Iterator[str]:
    columns = [["none"], ["haproxy", "priority"], ["fixed", "adaptive"]]
    for column, kinds in enumerate(columns):
        for row, kind in enumerate(kind for kind in kinds if kind in curves):
            x, y = PANEL_LEFT + max(0, column * LEGEND_STEP - 100), LEGEND_TOP + 22 * row
            yield from curve(kind, [(x, y), (x + 36, y)], [(x + 18, y)])
            yield text(x + 44, y + 4, curves[kind]["name"])


def picture(results: dict[str, Any]) -> Iterator[str]:
    yield (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" viewBox="0 0 {WIDTH} {HEIGHT}" '
        f'font-family="sans-serif" font-size="13" fill="{GREY}">'
    )
    yield "<title>Answers delivered in time against offered load</title>"
    setting = (
        "A backend with {slots} slots of {service_ms} ms. Clients give up after {patience_s} s."
    )
    yield text(PANEL_LEFT, 16, setting.format_map(results))
    for number, figure in enumerate(PANELS):
        yield from panel(PANEL_LEFT + number * PANEL_STEP, figure, results)
    yield from legend(results["curves"])
    yield "</svg>"


if __name__ == "__main__":
    if not RESULTS_PATH.exists():
        sys.exit(f"{RESULTS_PATH} is missing; `make bench ARGS=overload-goodput` writes it")
    print(*picture(json.loads(RESULTS_PATH.read_text())), sep="\n")
