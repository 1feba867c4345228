"""What the throttle saw and did over one run, as SVG."""

import math
from typing import NamedTuple

Points = list[tuple[float, float]]
WIDTH, LEFT, RIGHT, PANEL, PLOT = 720, 64, 16, 150, 104


class Batch(NamedTuple):
    at: float
    rows: int
    size: int


def round_up(value: float) -> float:
    power = 10 ** math.floor(math.log10(max(value, 1e-3)))
    return next(step * power for step in (1, 2, 4, 6, 8, 10) if step * power >= value)


def panel(index: int, title: str, colour: str, points: Points, seconds: float, least: float) -> str:
    top = round_up(max([least, *(value for _, value in points)]))
    base = (index + 1) * PANEL - 14

    def x(second: float) -> float:
        return LEFT + (WIDTH - LEFT - RIGHT) * second / seconds

    def y(value: float) -> float:
        return base - PLOT * value / top

    parts = [f'<text x="{LEFT}" y="{y(top) - 9:.0f}" font-weight="bold">{title}</text>']
    for value in (0, top / 2, top):
        parts.append(f'<path d="M{LEFT} {y(value):.0f}H{WIDTH - RIGHT}" stroke="#ddd"/>')
        parts.append(f'<text x="{LEFT - 8}" y="{y(value) + 4:.0f}" text-anchor="end">{value:,g}</text>')
    line = " ".join(f"{x(second):.0f},{y(value):.0f}" for second, value in points)
    parts.append(f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="1.5"/>')
    if index == 2:
        for second in range(0, int(seconds) + 1, math.ceil(round_up(seconds / 10))):
            parts.append(f'<text x="{x(second):.0f}" y="{base + 18}" text-anchor="middle">{second} s</text>')
    return "\n".join(parts)


def throttle(lags: Points, batches: list[Batch]) -> str:
    start, seconds = lags[0][0], lags[-1][0] - lags[0][0]
    rates = [
        (at - start, sum(batch.rows for batch in batches if at - 1 < batch.at <= at))
        for at, _ in lags
    ]
    sizes = [(batch.at - start, batch.size) for batch in batches]
    panels = [
        ("True replica lag, in seconds", "#c2410c", [(at - start, lag) for at, lag in lags]),
        ("Rows deleted in the last second", "#1d4ed8", rates),
        ("Batch size, in rows", "#15803d", sizes),
    ]
    return figure(panels, seconds)


def slowdown(loads: Points, slowdowns: Points, batches: list[Batch]) -> str:
    start, seconds = loads[0][0], loads[-1][0] - loads[0][0]
    rates = [(at, sum(it.rows for it in batches if at - 1 < it.at <= at)) for at, _ in slowdowns]
    panels = [
        ("The application's transactions a second", "#15803d", loads),
        ("Its p99 over the last 4 s, as a multiple of its p99 without Ebbtide", "#c2410c", slowdowns),
        ("Rows deleted in the last second", "#1d4ed8", rates),
    ]
    shifted = [(*look, [(at - start, value) for at, value in points]) for *look, points in panels]
    return figure(shifted, seconds)


def figure(panels: list[tuple[str, str, Points]], seconds: float) -> str:
    body = "\n".join(panel(index, *entry, seconds, 1) for index, entry in enumerate(panels))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {3 * PANEL + 14}" '
        'font-family="sans-serif" font-size="12" fill="#222">\n'
        f'<rect width="100%" height="100%" fill="#fff"/>\n{body}\n</svg>\n'
    )
