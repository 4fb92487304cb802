"""Time Checkrein beside other agent libraries. Tables go to stdout, progress to stderr; a failed check exits 1."""

import argparse
import compileall
import sys

from . import report
from .chart import chart
from .environments import ROOT, listening, prepare
from .lineup import CONTENDERS, takes
from .report import Samples
from .sampling import CheckFailed, take_sample
from .workloads import COMPARED, IMPORTS, WIDE


def collect(pairs: dict[str, list[str]], repeats: int) -> Samples:
    """`pairs` gives each workload's contenders."""
    programs = {name: prepare(name) for name in set().union(*pairs.values())}
    for folder in ("bench", "tests/servers/hosted"):
        compileall.compile_dir(ROOT / folder, quiet=1)
    samples: Samples = {}
    with listening(sys.executable, "bench.server") as port:
        for repeat in range(repeats):
            for workload, names in pairs.items():
                # Contenders take turns, and a different one leads each round, so that drift falls on all alike.
                lead, sizes = repeat % len(names), WIDE[workload].sizes if workload in WIDE else [1]
                for key in ((name, workload, size) for name in names[lead:] + names[:lead] for size in sizes):
                    if (taken := samples.setdefault(key, [])) is None:
                        continue
                    try:
                        taken.append(take_sample(*key, programs[key[0]], port))
                        outcome = f"{taken[-1].cpu * 1e3:,.0f} ms, {taken[-1].rss / 2**20:,.0f} MiB"
                    except CheckFailed as error:
                        samples[key], outcome = None, f"FAILED\n{error}"
                    print(f"{repeat + 1}/{repeats} {key[0]} {workload} x{key[2]}: {outcome}", file=sys.stderr)
    return samples


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    compared = [*COMPARED, *IMPORTS]
    every = [*compared, *WIDE]
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--wide", action="store_true", help="Checkrein alone, on many jobs, each at two sizes")
    which.add_argument("--all", action="store_true", help="the comparison and --wide")
    which.add_argument("-w", "--workloads", nargs="+", choices=every, metavar="NAME", help=", ".join(every))
    parser.add_argument("-c", "--contenders", nargs="+", choices=CONTENDERS, metavar="NAME", help=", ".join(CONTENDERS))
    parser.add_argument("-r", "--repeats", type=int, default=3, help="samples of each figure (default: %(default)s)")
    parser.add_argument("--write", action="store_true", help="renew the tables and the chart of docs/speed.md")
    options = parser.parse_args()
    if options.repeats < 1:
        parser.error("--repeats must be at least 1")
    if options.write and (options.workloads or options.contenders):
        parser.error("--write needs whole tables, so it goes with neither -w nor -c")
    workloads = options.workloads or (every if options.all else WIDE if options.wide else compared)
    contenders = [name for name in CONTENDERS if name in (options.contenders or CONTENDERS)]
    pairs = {each: names for each in workloads if (names := [name for name in contenders if takes(name, each)])}
    if not pairs:
        parser.error("none of these contenders takes any of these workloads")
    samples = collect(pairs, options.repeats)
    sections = report.sections(samples)
    print("\n\n".join(sections.values()))
    if None in samples.values():
        return 1
    if options.write:
        report.write(ROOT / "docs" / "speed.md", sections)
        if not options.wide:
            (ROOT / "docs" / "speed.svg").write_text(chart(samples), encoding="utf-8")
    return 0


if __name__ == "__main__":
    sys.exit(main())
