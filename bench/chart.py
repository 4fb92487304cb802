"""The headline workloads as an SVG. Its colours are mid-tones, so one file serves light and dark pages."""

from .lineup import CONTENDERS, takes
from .report import Samples, figure
from .workloads import COMPARED, GOALS

_OURS, _PEERS, _INK = "#1f8fe5", "#9aa1a9", "#7a828c"
_NAMES, _PANEL, _BAR, _TOP, _ROW = 175, 170, 115, 48, 22


def chart(samples: Samples) -> str:
    names = [name for name in CONTENDERS if all(takes(name, workload) for workload in GOALS)]
    width, height = _NAMES + _PANEL * len(GOALS), _TOP + _ROW * len(names)
    parts = ['<text x="0" y="14">Client CPU in ms; shorter is better. Each panel has its own scale.</text>']

    def label(x: float, row: int, text: str, anchor: str = "start") -> str:
        style = f' fill="{_OURS}" font-weight="bold"' if names[row] == "checkrein" else ""
        return f'<text x="{x:.0f}" y="{_TOP + _ROW * row + 13}" text-anchor="{anchor}"{style}>{text}</text>'

    parts += [label(_NAMES - 10, row, name.replace("checkrein", "Checkrein"), "end") for row, name in enumerate(names)]
    for column, workload in enumerate(GOALS):
        left, values = _NAMES + _PANEL * column, [figure(samples, name, workload) for name in names]
        parts.append(f'<text x="{left}" y="{_TOP - 9}" font-weight="bold">{COMPARED[workload].title}</text>')
        for row, value in enumerate(values):
            length, colour = _BAR * value / max(values), _OURS if names[row] == "checkrein" else _PEERS
            parts.append(f'<rect x="{left}" y="{_TOP + _ROW * row}" width="{length:.1f}" height="16" fill="{colour}"/>')
            parts.append(label(left + length + 5, row, f"{value:,.0f}"))
    root = f'xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
    return "\n".join([f'<svg {root} font-family="sans-serif" font-size="13" fill="{_INK}">', *parts, "</svg>\n"])
