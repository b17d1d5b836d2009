"""The headline ratios as an SVG bar chart."""

import html

from bench.plan import BARE, CULVERT, EPOLL, HAPROXY
from bench.report import Report
from bench.results import Ratio

_COLOURS = {CULVERT: "#0b62a4", EPOLL: "#7fb8e0", BARE: "#9a9a9a", HAPROXY: "#e0a040"}
_WIDTH, _LEFT, _PLOT_WIDTH, _TOP, _BAR, _GAP = 860, 330, 470, 64, 14, 12
_LARGEST_SCALE = 6.0  # A longer bar is cut short, and keeps its figure.


def _text(x: float, y: float, text: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{html.escape(text)}</text>'


def _box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{height}" fill="{colour}"/>'


def _bar(y: int, ratio: Ratio, colour: str, scale: float) -> list[str]:
    median, lowest, highest = (
        _PLOT_WIDTH * min(value / scale, 1) for value in (ratio.median, ratio.lowest, ratio.highest)
    )
    return [
        _box(_LEFT, y, median, _BAR - 2, colour),
        _box(_LEFT + lowest, y + _BAR / 2 - 1.5, highest - lowest, 1, "#222"),
        _text(_LEFT + highest + 5, y + _BAR - 4, f"{ratio.median:.2f}"),
    ]


def draw(report: Report) -> str:
    """Rows in which more is better; costs stay in the tables."""
    groups = {
        table.title: bars
        for table in report.tables.values()
        if table.higher_is_better
        and (bars := {c: r for c, r in report.headlines(table).items() if c in _COLOURS})
    }
    longest = max((r.highest for bars in groups.values() for r in bars.values()), default=1)
    scale = min(max(longest, 1), _LARGEST_SCALE)
    title = f"Work per CPU second (on the long link, speed), with {report.baseline} at 1"
    shapes = [_text(_WIDTH / 2, 20, title, "middle")]
    for place, (name, colour) in enumerate(_COLOURS.items()):
        x = _LEFT + 125 * place
        shapes += [_box(x, 32, 10, 10, colour), _text(x + 15, 41, name)]
    y = _TOP
    for label, bars in groups.items():
        shapes.append(_text(_LEFT - 8, y + _BAR * len(bars) / 2 + 3, label, "end"))
        for name, ratio in bars.items():
            shapes += _bar(y, ratio, _COLOURS[name], scale)
            y += _BAR
        y += _GAP
    level = _box(_LEFT + _PLOT_WIDTH / scale, _TOP - 8, 1, y - _TOP + 4, "#c03030")
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{y}"'
        ' font-family="sans-serif" font-size="12" fill="#222">'
    )
    return "\n".join([head, _box(0, 0, _WIDTH, y, "#fff"), *shapes, level, "</svg>\n"])
