"""The command line. The report goes to stdout, and progress to stderr."""

import argparse
import json
import signal
import sys
from pathlib import Path

from . import procfs, report, runner
from .adapters import Ends
from .build import BENCH
from .errors import BenchError
from .scenarios import catalogue
from .subjects import Subjects

DEFAULT_TACTUS = BENCH.parent / "target/release/tactus"


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return number


def parse_arguments() -> argparse.Namespace:
    known = catalogue(Subjects(DEFAULT_TACTUS), seconds=None)
    subjects = list(dict.fromkeys(case.subject for each in known.values() for case in each.cases()))

    parser = argparse.ArgumentParser(
        prog="python3 -m bench", description="Measure Tactus beside its peers and bare baselines."
    )
    add = parser.add_argument
    add(
        "scenarios", nargs="*", choices=known, metavar="SCENARIO", help="%(choices)s (default: all)"
    )
    add(
        "--tactus",
        type=Path,
        default=DEFAULT_TACTUS,
        metavar="PATH",
        help="the binary to measure (default: target/release/tactus)",
    )
    add("--seconds", type=positive, metavar="N", help="of each timed run (default: by scenario)")
    add("--rounds", type=positive, metavar="N", help="to take medians of (default: by scenario)")
    add("--only", nargs="+", choices=subjects, metavar="SUBJECT", help=", ".join(subjects))
    add("--json", type=Path, metavar="FILE", help="also write every figure of every round here")
    add(
        "--channels",
        type=Path,
        nargs=2,
        metavar=("NEAR", "FAR"),
        help="for `adapters`: the node files of this host and another (default: a veth)",
    )
    add("--far", default="", metavar="COMMAND", help="that runs a program there: 'ssh -tt HOST'")
    arguments = parser.parse_args()

    if arguments.json and not arguments.json.parent.is_dir():
        parser.error(f"no folder {arguments.json.parent} for --json")
    names = dict.fromkeys(arguments.scenarios or known)
    arguments.scenarios = [name for name in names if known[name].cases(arguments.only)]
    if not arguments.scenarios:
        parser.error("none of those subjects is in those scenarios")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    files = [file.resolve() for file in arguments.channels or ()]
    ends = Ends(files[0], files[1], arguments.far) if files else None
    known = catalogue(Subjects(arguments.tactus.resolve()), arguments.seconds, ends)
    plan = [(known[name], known[name].cases(arguments.only)) for name in arguments.scenarios]
    runner.prepare([case for _, cases in plan for case in cases])

    machine = procfs.machine()
    print(f"# Benchmarks\n\n{machine}. The load generator shares these cores.\n")
    results = []
    for scenario, cases in plan:
        results.append(runner.run(scenario, cases, arguments.rounds))
        # Printed at once, so that a later failure does not take these figures with it.
        print(report.figures_markdown(results[-1]), end="\n\n", flush=True)
    print(report.targets_markdown(results))

    if arguments.json:
        document = {
            "machine": machine,
            "scenarios": {result.scenario.name: report.as_json(result) for result in results},
        }
        arguments.json.write_text(json.dumps(document, indent=2, ensure_ascii=False) + "\n")


if __name__ == "__main__":
    # Unwind as on Ctrl-C, so that every subject is stopped.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    try:
        main()
    except (BenchError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit("interrupted")
