"""Saves the first scenes of `checkrein demo`, as a terminal shows them, to docs/terminal.svg."""

import io
import re
import sys

from rich.console import Console
from rich.terminal_theme import TerminalTheme
from rich.text import Text

from .environments import ROOT
from .process import COLUMNS, measure

_MOST_LINES = 25
_COLOURS = ("0d1117", "ff7b72", "56d364", "e3b341", "79c0ff", "d2a8ff", "56d4dd", "e6edf3")
# Rich's own template fetches a font from the web.
_SVG = """<svg viewBox="0 0 {width} {height}" xmlns="http://www.w3.org/2000/svg">
<style>
.{unique_id}-matrix {{ font: {char_height}px ui-monospace, Menlo, Consolas, "DejaVu Sans Mono", monospace }}
{styles}
</style>
<defs>{lines}</defs>
{chrome}
<g transform="translate({terminal_x}, {terminal_y})" class="{unique_id}-matrix">{matrix}</g>
</svg>
"""


def screen(output: str) -> str:
    """What stays on the terminal. The live view draws by erasing its line and moving up, so only those are played."""
    lines = [""]
    for piece in re.split(r"(\n|\x1b\[2K|\x1b\[1A)", re.sub(r"\r|\x1b\[\?25[hl]", "", output)):
        if piece == "\n":
            lines.append("")
        elif piece == "\x1b[1A":
            lines.pop()
        else:
            lines[-1] = "" if piece == "\x1b[2K" else lines[-1] + piece
    return "\n".join(lines)


def main() -> None:
    shown = screen(measure([sys.executable, "-m", "checkrein", "demo"], terminal=True).output)
    console = Console(file=io.StringIO(), record=True, width=COLUMNS)
    lines = Text.from_ansi(f"$ checkrein demo\n{shown}").split(allow_blank=True)
    rows = [row for line in lines for row in line.divide(range(COLUMNS, len(line), COLUMNS))]
    end_of_scene = max(number for number, row in enumerate(rows[: _MOST_LINES + 1]) if not row)
    console.print(*rows[:end_of_scene], sep="\n")
    colours = [tuple(bytes.fromhex(colour)) for colour in _COLOURS]
    theme = TerminalTheme(colours[0], colours[-1], colours)
    svg = console.export_svg(title="", theme=theme, code_format=_SVG, unique_id="t")
    (ROOT / "docs" / "terminal.svg").write_text(svg, encoding="utf-8")


if __name__ == "__main__":
    main()
