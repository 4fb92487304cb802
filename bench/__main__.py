"""Time Checkrein beside other agent libraries. Tables go to stdout, progress to stderr; a failed check exits 1."""

import argparse
import compileall
import sys

from . import lineup
from .environments import ROOT, prepare
from .lineup import CONTENDERS
from .report import Samples, report
from .sampling import CheckFailed, scripted_server, take_sample
from .workloads import COMPARED, WORKLOADS


def collect(contenders: list[str], workloads: list[str], repeats: int) -> Samples:
    programs = {library: prepare(library) for library in {CONTENDERS[name].library for name in contenders}}
    compileall.compile_dir(ROOT / "bench", quiet=1)
    samples: Samples = {}
    with scripted_server() as port:
        for repeat in range(repeats):
            # Contenders take turns, and a different one leads each round, so that drift falls on all alike.
            lead = repeat % len(contenders)
            for workload in workloads:
                for name in contenders[lead:] + contenders[:lead]:
                    contender = CONTENDERS[name]
                    if not contender.takes(WORKLOADS[workload]):
                        continue
                    if (taken := samples.setdefault((name, workload), [])) is None:
                        continue
                    try:
                        taken.append(take_sample(contender, workload, programs[contender.library], port))
                        outcome = f"{taken[-1].cpu * 1e3:,.0f} ms"
                    except CheckFailed as error:
                        samples[name, workload], outcome = None, f"FAILED\n{error}"
                    print(f"{repeat + 1}/{repeats} {workload} {name}: {outcome}", file=sys.stderr)
    return samples


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("--own", action="store_true", help="Checkrein alone, by dialect and interface, at two sizes")
    for option, names in (("contenders", CONTENDERS), ("workloads", WORKLOADS)):
        parser.add_argument(
            f"-{option[0]}", f"--{option}", nargs="+", choices=names, metavar="NAME", help=", ".join(names)
        )
    parser.add_argument("-r", "--repeats", type=int, default=3, help="samples of each pair (default: %(default)s)")
    options = parser.parse_args()
    if options.repeats < 1:
        parser.error("--repeats must be at least 1")
    contenders = list(dict.fromkeys(options.contenders or (lineup.OWN if options.own else lineup.COMPARED)))
    workloads = list(dict.fromkeys(options.workloads or (WORKLOADS if options.own else COMPARED)))
    contenders = [name for name in contenders if any(CONTENDERS[name].takes(WORKLOADS[each]) for each in workloads)]
    workloads = [name for name in workloads if any(CONTENDERS[each].takes(WORKLOADS[name]) for each in contenders)]
    if not contenders:
        parser.error("none of these contenders takes any of these workloads")
    samples = collect(contenders, workloads, options.repeats)
    print(report(samples, contenders, workloads, options.repeats))
    return 1 if None in samples.values() else 0


if __name__ == "__main__":
    sys.exit(main())
