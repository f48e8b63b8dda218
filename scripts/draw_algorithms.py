"""Draws one burst through each algorithm: python scripts/draw_algorithms.py > docs/algorithms.svg

Every mark is a verdict of the real rule, read from the settings that label its lane. There is no
background, so the colours are mid tones that show on both light and dark pages.
"""

from collections.abc import Iterator

from dripgate.config import parse_config
from dripgate.limits.rule import Lifetime

ARRIVALS_MS = range(700, 1500, 50)
RESPONSE_MS = 500
RESPONSE_BYTES = 10 * 1024
LANES = [
    ("leaky_bucket", "rate: 5r/s, burst: 4", ""),
    ("token_bucket", "rate: 5r/s, capacity: 5", ""),
    ("sliding_window", "limit: 5, window: 1s", ""),
    ("fixed_window", "limit: 5, window: 1s", ""),
    ("concurrency", "limit: 5", f"a response takes {RESPONSE_MS} ms"),
    ("bandwidth", "rate: 100k/s", f"a body is {RESPONSE_BYTES // 1024}k"),
]

FIRST_MS, LAST_MS = 600, 2300
WIDTH, PLOT_LEFT, PLOT_RIGHT = 840, 280, 820
TOP, LANE_HEIGHT, DROP = 44, 72, 30
GREY, GREEN, BLUE, RED = "#737d87", "#2a9461", "#3b82e0", "#e0524a"


def waits_ms(algorithm: str, settings: str) -> Iterator[int | None]:
    """How long each request of the burst is held, or None if it is refused."""
    config = parse_config(f"zones: {{z: {{key: all, algorithm: {algorithm}, {settings}}}}}")
    rule = config.zones["z"].rule()
    cost = RESPONSE_BYTES if rule.lifetime is Lifetime.METERED else 1
    state = (0,) * rule.state_length
    ends_ms: list[int] = []
    for now_ms in ARRIVALS_MS:
        while ends_ms and ends_ms[0] <= now_ms:
            ends_ms.pop(0)
            state = rule.refund(state, state, cost)
        verdict = rule.decide(state, now_ms, cost)
        if verdict.admitted:
            state = verdict.state
            if rule.lifetime is Lifetime.HELD:
                ends_ms.append(now_ms + RESPONSE_MS)
        yield verdict.wait_ms if verdict.admitted else None


def x_of(at_ms: int) -> int:
    return PLOT_LEFT + (at_ms - FIRST_MS) * (PLOT_RIGHT - PLOT_LEFT) // (LAST_MS - FIRST_MS)


def text(x: int, y: int, words: str, style: str = "") -> str:
    return f'<text x="{x}" y="{y}" {style}>{words}</text>'


def line(x1: int, y1: int, x2: int, y2: int, colour: str = GREY, opacity: float = 0.3) -> str:
    return f'<path d="M{x1} {y1}L{x2} {y2}" stroke="{colour}" opacity="{opacity}"/>'


def dot(x: int, y: int, colour: str, radius: int = 4) -> str:
    return f'<circle cx="{x}" cy="{y}" r="{radius}" fill="{colour}"/>'


def diamond(x: int, y: int) -> str:
    return f'<path d="M{x} {y - 5}l5 5l-5 5l-5 -5z" fill="{BLUE}"/>'


def cross(x: int, y: int) -> str:
    return f'<path d="M{x - 4} {y - 4}l8 8m0 -8l-8 8" stroke="{RED}" stroke-width="2"/>'


def lane(top: int, algorithm: str, settings: str, note: str) -> Iterator[str]:
    yield text(8, top + 4, algorithm, 'font-size="15" font-weight="bold"')
    yield text(8, top + 21, settings, 'font-family="monospace" font-size="12"')
    if note:
        yield text(8, top + 37, note, 'font-size="12"')
    for y, name in [(top, "arrives"), (top + DROP, "goes on")]:
        yield line(PLOT_LEFT, y, PLOT_RIGHT, y)
        yield text(PLOT_LEFT - 8, y + 4, name, 'font-size="12" text-anchor="end"')
    for at_ms, wait_ms in zip(ARRIVALS_MS, waits_ms(algorithm, settings), strict=True):
        if wait_ms is None:
            yield cross(x_of(at_ms), top)
            continue
        start, end = x_of(at_ms), x_of(at_ms + wait_ms)
        colour = BLUE if wait_ms else GREEN
        yield line(start, top, end, top + DROP, colour, opacity=0.8)
        yield dot(start, top, colour, radius=2)
        yield diamond(end, top + DROP) if wait_ms else dot(end, top + DROP, GREEN)


def picture() -> Iterator[str]:
    bottom = TOP + LANE_HEIGHT * len(LANES) - 20
    yield (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" viewBox="0 0 {WIDTH} '
        f'{bottom + 28}" font-family="sans-serif" font-size="13" fill="{GREY}">'
    )
    yield "<title>One burst through each algorithm</title>"
    yield text(8, 16, f"{len(ARRIVALS_MS)} requests, {ARRIVALS_MS.step} ms apart")
    yield from (dot(316, 12, GREEN), text(326, 16, "at once"))
    yield from (diamond(406, 12), text(416, 16, "held"))
    yield from (cross(476, 12), text(486, 16, "refused"))
    for at_ms in range(1000, LAST_MS, 500):
        yield line(x_of(at_ms), TOP - 14, x_of(at_ms), bottom)
        yield text(x_of(at_ms), bottom + 16, f"{at_ms / 1000:g} s", 'text-anchor="middle"')
    for number, labels in enumerate(LANES):
        yield from lane(TOP + number * LANE_HEIGHT, *labels)
    yield "</svg>"


if __name__ == "__main__":
    print(*picture(), sep="\n")
