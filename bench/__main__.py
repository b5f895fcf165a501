"""The command line. The report goes to stdout, and progress to stderr."""

import argparse
import json
import signal
import sys
import time
import traceback
from pathlib import Path

from . import procfs, report, runner
from .adapters import Ends
from .build import BENCH
from .errors import BenchError
from .page import Page
from .scenarios import QUICK, catalogue
from .subjects import Subjects

DEFAULT_TACTUS = BENCH.parent / "target/release/tactus"
PAGE = BENCH.parent / "docs/performance.md"
LENGTHS = ("seconds", "rounds", "most-rounds")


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
    add("--most-rounds", type=positive, metavar="N", help="for any scenario")
    add(
        "--quick",
        action="store_true",
        help="one round of 1 s; by default, of the headline and the published experiments",
    )
    add("--docs", action="store_true", help="write these scenarios into docs/performance.md")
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
    if arguments.docs and arguments.only:
        parser.error("--docs replaces whole sections, so it does not go with --only")
    if arguments.quick:
        arguments.seconds, arguments.rounds = arguments.seconds or 1, arguments.rounds or 1
    names = dict.fromkeys(arguments.scenarios or (QUICK if arguments.quick else known))
    arguments.scenarios = [name for name in names if known[name].cases(arguments.only)]
    if not arguments.scenarios:
        parser.error("none of those subjects is in those scenarios")
    return arguments


def main() -> list[str]:
    """Return what failed."""
    arguments = parse_arguments()
    files = [file.resolve() for file in arguments.channels or ()]
    ends = Ends(files[0], files[1], arguments.far) if files else None
    known = catalogue(Subjects(arguments.tactus.resolve()), arguments.seconds, ends)
    plan = [(known[name], known[name].cases(arguments.only)) for name in arguments.scenarios]
    runner.prepare([case for _, cases in plan for case in cases])
    lengths = {flag: getattr(arguments, flag.replace("-", "_")) for flag in LENGTHS}
    page = Page(PAGE, list(known), [f"--{flag} {n}" for flag, n in lengths.items() if n])
    if arguments.docs:
        page.prepare(arguments.scenarios)

    machine = procfs.machine()
    print(f"# Benchmarks\n\n{machine}. The load generator shares these cores.\n")
    results: list[runner.Result] = []
    failures: list[str] = []
    for scenario, cases in plan:
        start = time.monotonic()
        try:
            rounds = min(arguments.rounds or scenario.rounds, arguments.most_rounds or sys.maxsize)
            results.append(result := runner.run(scenario, cases, rounds))
            failures += result.failures
            # Each is kept at once, so that an interruption does not take it along.
            print(f"## {scenario.name}\n\n{report.figures_markdown(result)}\n", flush=True)
            if arguments.json:
                scenarios = {each.scenario.name: report.as_json(each) for each in results}
                text = json.dumps({"machine": machine, "scenarios": scenarios}, indent=2)
                arguments.json.write_text(text + "\n")
            if arguments.docs and result.table:
                page.write(result)
        except Exception as error:  # noqa: BLE001 - whatever it was, the other scenarios still run
            traceback.print_exception(error)
            failures.append(f"{scenario.name}: {error}")
        print(f"{scenario.name} took {time.monotonic() - start:.0f} s", file=sys.stderr)
    lines = (line for result in results for line in report.target_lines(result))
    print(f"## Targets\n\n{report.targets_markdown(lines)}")
    return failures


if __name__ == "__main__":
    # Unwind as on Ctrl-C, so that every subject is stopped.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    try:
        if failed := main():
            sys.exit("\n".join(f"failed: {each}" for each in failed))
    except (BenchError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit("interrupted")
