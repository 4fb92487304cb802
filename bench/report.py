"""Samples as Markdown."""

import os
import platform
import re
from pathlib import Path
from statistics import median

from .lineup import CONTENDERS, PEERS
from .sampling import Sample
from .workloads import WORKLOADS

Samples = dict[tuple[str, str], list[Sample] | None]
"""By contender and workload. None marks a failed check; a pair that does not apply is absent."""

_TIMES = (("Client CPU, ms", "cpu", 1e3), ("Wall time, ms", "wall", 1e3))


def report(samples: Samples, contenders: list[str], workloads: list[str], repeats: int) -> str:
    def table(title: str, columns: list[tuple[str, str, str, float]]) -> str:
        """A column is a heading, a workload, a field of its samples and a scale."""
        names = [name for name in contenders if CONTENDERS[name].journalled == WORKLOADS[columns[0][1]].journalled]
        cells = [_column(samples, names, *column[1:]) for column in columns]
        rows = [[title, *(column[0] for column in columns)], ["---", *["---:"] * len(columns)]]
        rows += [[CONTENDERS[name].title, *row] for name, *row in zip(names, *cells, strict=True)]
        return "\n".join(f"| {' | '.join(row)} |" for row in rows)

    parts = []
    if plain := [name for name in workloads if not WORKLOADS[name].journalled]:
        parts += [table(title, [(WORKLOADS[name].title, name, *how) for name in plain]) for title, *how in _TIMES]
    if "agents" in workloads:
        parts.append(table("Peak RSS, MiB", [(WORKLOADS["agents"].title, "agents", "rss", 2**-20)]))
    if "journal" in workloads:
        columns = [(title, "journal", *how) for title, *how in (*_TIMES, ("Database, KiB", "disk", 2**-10))]
        parts.append(table(WORKLOADS["journal"].title, columns))
    notes = [f"{_machine()}. Median of {repeats}."]
    if repeats > 1 and (spreads := [_spread(taken) for taken in samples.values() if taken]):
        notes.append(f"A cell's CPU samples typically span {median(spreads):.0%} of it, at worst {max(spreads):.0%}.")
    if PEERS.keys() & contenders:
        notes.append("In brackets: the ratio to the best peer; lower is better.")
    if "journal" in workloads:
        notes.append("Journals are SQLite in WAL mode with synchronous=FULL; the size is what one run adds.")
    if any(CONTENDERS[name].interface == "cli" for name in contenders):
        notes.append("`cli` is the whole process, start-up included, with no tools.")
    return "\n\n".join([*parts, " ".join(notes)])


def _column(samples: Samples, contenders: list[str], workload: str, field: str, scale: float) -> list[str]:
    medians = {
        name: median(getattr(sample, field) for sample in taken) * scale
        for name in contenders
        if (taken := samples.get((name, workload)))
    }
    best = min((value for name, value in medians.items() if name in PEERS), default=None)

    def cell(name: str) -> str:
        if name not in medians:
            return "failed" if (name, workload) in samples else "-"
        return f"{medians[name]:,.0f}" + (f" ({medians[name] / best:.2f})" if best else "")

    return [cell(name) for name in contenders]


def _spread(taken: list[Sample]) -> float:
    times = [sample.cpu for sample in taken]
    return (max(times) - min(times)) / median(times)


def _machine() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    python = f"{platform.python_implementation()} {platform.python_version()}"
    return f"{named[1] if named else platform.machine()}, {cores} cores, {platform.system()}, {python}"
