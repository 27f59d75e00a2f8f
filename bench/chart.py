"""The chart: a line for each workload and peer, with a dot for each case and a bar at their geometric mean."""

import math
from dataclasses import dataclass
from html import escape
from statistics import geometric_mean

WIDTH, TOP, LINE_HEIGHT, GROUP_GAP, BOTTOM = 760, 50, 15, 7, 10
PEER_COLUMN, LEFT, RIGHT = 315, 335, 705
SLOWEST, FASTEST = 0.5, 4
TICKS = (0.5, 0.7, 1, 1.5, 2, 3, 4)
CAPTION = "Tenon's speed as a multiple of each peer's: a dot for each case, and a bar for their geometric mean"
INK, GRID, BAND, WIN, LOSS = "#222", "#ccc", "#f3f4f6", "#2a6fbb", "#d9541e"


@dataclass
class Group:
    title: str
    speeds: dict[str, list[float]]  # by peer


def position(speed: float) -> float:
    share = math.log(min(max(speed, SLOWEST), FASTEST) / SLOWEST) / math.log(FASTEST / SLOWEST)
    return round(LEFT + share * (RIGHT - LEFT), 1)


def is_loss(speed: float) -> bool:
    """As it is printed."""
    return round(speed, 2) < 1


def text(x: float, y: float, words: str, anchor: str = "start", weight: str = "normal") -> str:
    return f'<text x="{x}" y="{y + 4}" text-anchor="{anchor}" font-weight="{weight}">{escape(words)}</text>'


def draw_line(y: int, peer: str, speeds: list[float]) -> list[str]:
    mean = geometric_mean(speeds)
    dots = [
        f'<circle cx="{position(speed)}" cy="{y}" r="3.5" fill="{LOSS if is_loss(speed) else WIN}" opacity="0.6"/>'
        for speed in speeds
    ]
    bar = f'<path d="M{position(mean)} {y - 6}v12" stroke="{INK}" stroke-width="2"/>'
    return [text(PEER_COLUMN, y, peer, "end"), *dots, bar, text(WIDTH - 8, y, f"{mean:.2f}", "end")]


def draw(groups: list[Group]) -> str:
    bands, marks, y = [], [], TOP
    for index, group in enumerate(groups):
        height = len(group.speeds) * LINE_HEIGHT + GROUP_GAP
        if index % 2 == 0:
            bands.append(f'<rect y="{y}" width="{WIDTH}" height="{height}" fill="{BAND}"/>')
        first = y + (GROUP_GAP + LINE_HEIGHT) // 2
        marks.append(text(8, first, group.title, weight="bold"))
        for line, (peer, speeds) in enumerate(group.speeds.items()):
            marks += draw_line(first + line * LINE_HEIGHT, peer, speeds)
        y += height
    grid = [text(8, 14, CAPTION)]
    for tick in TICKS:
        label = {SLOWEST: "≤", FASTEST: "≥"}.get(tick, "") + f"{tick:g}x"
        grid.append(f'<path d="M{position(tick)} {TOP}V{y}" stroke="{INK if tick == 1 else GRID}"/>')
        grid.append(text(position(tick), TOP - 10, label, "middle"))
    size = f'width="{WIDTH}" height="{y + BOTTOM}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="11" fill="{INK}">'
    return "\n".join([opening, f'<rect {size} fill="white"/>', *bands, *grid, *marks, "</svg>\n"])
