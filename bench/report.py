"""Samples as Markdown."""

import os
import platform
import re
from pathlib import Path
from statistics import median

from .lineup import CONTENDERS, PEERS, is_tuned
from .sampling import Sample
from .workloads import COMPARED, GOALS, IMPORT_GOAL, IMPORTS, WIDE

Samples = dict[tuple[str, str, int], list[Sample] | None]
"""By contender, workload and size. None marks a failed check; what was not timed is absent."""

_UNITS = {"cpu": 1e3, "wall": 1e3, "rss": 2**-20, "disk": 2**-10}


def figure(samples: Samples, contender: str, workload: str, field: str = "cpu", size: int = 1) -> float | None:
    taken = samples.get((contender, workload, size))
    return median(getattr(sample, field) for sample in taken) * _UNITS[field] if taken else None


def sections(samples: Samples) -> dict[str, str]:
    """By the name of their place in the docs. One with nothing to show is left out."""
    headline = [(COMPARED[name].title, name, "cpu") for name in GOALS]
    journal = [("Client CPU, ms", "cpu"), ("Wall time, ms", "wall"), ("Database, KiB", "disk")]
    found = {
        "goals": _goals(samples),
        "peers": _by_contender(samples, "Client CPU, ms", [*headline, ("Peak MiB, 100 agents", "agents", "rss")]),
        "imports": _by_contender(samples, "Process CPU, ms", [(title, name, "cpu") for name, title in IMPORTS.items()]),
        "journal": _by_contender(samples, COMPARED["journal"].title, [(t, "journal", f) for t, f in journal]),
        "machine": _conditions([taken for key, taken in samples.items() if taken and key[1] not in WIDE]),
        "wide": _wide(samples),
        "wide-machine": _conditions([taken for key, taken in samples.items() if taken and key[1] in WIDE]),
    }
    return {name: text for name, text in found.items() if text}


def write(page: Path, sections: dict[str, str]) -> None:
    text = page.read_text(encoding="utf-8")
    for name, section in sections.items():
        opening, closing = f"<!-- bench:{name} -->", "<!-- /bench -->"
        start = text.index(opening) + len(opening)
        text = f"{text[:start]}\n\n{section}\n\n{text[text.index(closing, start) :]}"
    page.write_text(text, encoding="utf-8")


def _table(head: list[str], rows: list[list[str]], words: int = 1) -> str:
    """The first `words` columns are text, and the others figures."""
    lines = [head, ["---"] * words + ["---:"] * (len(head) - words), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) if rows else ""


def _cell(samples: Samples, contender: str, workload: str, field: str, size: int = 1) -> str:
    if (value := figure(samples, contender, workload, field, size)) is None:
        return "failed" if (contender, workload, size) in samples else ""
    return f"{value:,.{1 if value < 10 else 0}f}"


def _by_contender(samples: Samples, title: str, columns: list[tuple[str, str, str]]) -> str:
    """A column is a heading, a workload and a field of its samples."""
    rows = [[shown, *(_cell(samples, name, *how) for _, *how in columns)] for name, shown in CONTENDERS.items()]
    return _table([title, *(column[0] for column in columns)], [row for row in rows if any(row[1:])])


def _goals(samples: Samples) -> str:
    def row(title: str, ours: str, theirs: str, field: str, must: float | None, aim: float | None = None) -> list[str]:
        own = figure(samples, "checkrein", ours, field)
        peers = {name: value for name in PEERS if (value := figure(samples, name, theirs, field))}
        installed = [value for name, value in peers.items() if not is_tuned(name)]
        if not (own and installed):
            return []

        def verdict(ratio: float) -> str:
            met = "" if not must else "aim met" if aim and ratio >= aim else "met" if ratio > must else "**missed**"
            return f"{ratio:.2f}{met and ', '}{met}"

        tuned = verdict(min(peers.values()) / own) if len(peers) > len(installed) else ""
        return [title, str(must or ""), str(aim or ""), verdict(min(installed) / own), tuned]

    rows = [
        *(row(f"CPU: {COMPARED[name].title.lower()}", name, name, "cpu", *goal) for name, goal in GOALS.items()),
        row("Peak memory: 100 agents", "agents", "agents", "rss", 1),
        row("`import checkrein`, beside an agent class", "import", "import-agent", "cpu", IMPORT_GOAL),
        row("`checkrein --help`, beside an agent class", "help", "import-agent", "cpu", IMPORT_GOAL),
        row("`from checkrein import Agent`, beside an agent class", "import-agent", "import-agent", "cpu", None),
        row("`import checkrein`, beside a bare package", "import", "import", "cpu", None),
    ]
    head = ["Times less than the best peer", "Must reach", "Aim", "Peers as installed", "Counting those on aiohttp"]
    return _table(head, [each for each in rows if each])


def _wide(samples: Samples) -> str:
    rows = []
    for name, wide in WIDE.items():
        if ("checkrein", name, wide.sizes[0]) in samples:
            cpu, rss = ([_cell(samples, "checkrein", name, f, size) for size in wide.sizes] for f in ("cpu", "rss"))
            small, *large = (figure(samples, "checkrein", name, "cpu", size) for size in wide.sizes)
            sizes = " → ".join(f"{size:,}" for size in wide.sizes) if wide.size else ""
            ratio = f"{large[0] / small:.1f}" if small and any(large) else ""
            rows.append([f"`{name}`", wide.title, sizes, " → ".join(cpu), ratio, " → ".join(rss)])
    return _table(["Name", "Job", "Size", "Client CPU, ms", "Ratio", "Peak RSS, MiB"], rows, words=2)


def _conditions(figures: list[list[Sample]]) -> str:
    if not figures:
        return ""
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    python = f"{platform.python_implementation()} {platform.python_version()}"
    machine = f"Taken on {named[1] if named else platform.machine()}, {cores} cores, {platform.system()}, {python}."
    if len(figures[0]) == 1:
        return f"{machine} Each figure is one sample."
    spreads = [(max(times) - min(times)) / median(times) for times in ([s.cpu for s in taken] for taken in figures)]
    return (
        f"{machine}\nEach figure is the median of {len(figures[0])} samples, "
        f"whose CPU typically spans {median(spreads):.0%} of it, and at worst {max(spreads):.0%}."
    )
