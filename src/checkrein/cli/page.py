"""A run's timeline as one HTML page that needs no other file, and runs no script."""

from collections.abc import Iterable
from html import escape

from .._base.text import escape_controls
from .timeline import Row

_FOLD_OVER = 400
_LONGEST_DETAIL = 200_000
_STYLE = """
:root { color-scheme: light dark; --good: #1a7f37; --bad: #cf222e; --wait: #bf8700; --plain: #8c959f; }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 60rem; margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: 1.4rem; margin: 0; overflow-wrap: anywhere; }
header p, time { color: GrayText; }
ol { list-style: none; padding: 0; }
li { display: grid; grid-template-columns: 7.5rem minmax(0, 1fr); }
time { font-variant-numeric: tabular-nums; font-size: .85rem; padding-top: .35rem; }
li > div { border-left: 3px solid var(--tone); padding: .25rem .75rem; margin-left: calc(var(--depth) * 1.5rem); }
b { font-weight: 600; overflow-wrap: anywhere; }
pre { margin: .15rem 0; font: 13px/1.45 ui-monospace, monospace; white-space: pre-wrap; overflow-wrap: anywhere; }
summary { cursor: pointer; color: GrayText; font-size: .85rem; }
"""


def page(title: str, lines: list[str], rows: Iterable[Row]) -> str:
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{_text(title)}</title><style>{_STYLE}</style>
<header><h1>{_text(title)}</h1><p>{"<br>".join(map(_text, lines))}</p></header>
<ol>
{"".join(map(_item, rows))}</ol></html>
"""


def _item(row: Row) -> str:
    start, rest = row.detail[:_FOLD_OVER], row.detail[_FOLD_OVER:]
    detail = f"<pre>{_text(start)}</pre>" if start else ""
    if rest:
        cut = "\n[The rest is in `show --json`.]" if len(rest) > _LONGEST_DETAIL else ""
        shown = _text(rest[:_LONGEST_DETAIL] + cut)
        detail += f"<details><summary>{len(rest):,} more characters</summary><pre>{shown}</pre></details>"
    return (
        f"<li><time>#{row.number} &middot; {row.seconds:,.2f} s</time>"
        f'<div style="--tone: var(--{row.tone}); --depth: {row.depth}"><b>{_text(row.title)}</b>{detail}</div></li>\n'
    )


def _text(text: str) -> str:
    """Plain ASCII, so that the page reads the same whatever encoding a shell redirects it in."""
    return escape(escape_controls(text)).encode("ascii", "xmlcharrefreplace").decode()
