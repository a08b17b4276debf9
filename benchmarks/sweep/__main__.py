"""Times seeded random calls of every operator beside the peers, and prints the worst first.

With --output, slices add up: the report and the drawing are of all the seed's rows in the folder.
A wrong result is listed first and makes the exit status 1. A missed target does not.
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path
from time import monotonic

from .. import datafile, field
from ..agreement import DisagreementError
from ..case import JAX, TORCH
from ..datafile import Row
from .drawing import distribution
from .operators import OPERATORS
from .report import KEY, SPEEDUP, name_of, report, row_of
from .trial import Trial

_CALLS = 24


def main(arguments: Sequence[str] | None = None) -> int:
    options = _options(arguments)
    if options.level:
        field.level()
    trials = [
        Trial(operator, options.seed, number, options.shrink)
        for number in range(options.first, options.first + options.count)
        for operator in options.operators or OPERATORS
    ]
    if options.list:
        print(*(name_of(row_of(trial)) for trial in trials), sep="\n")
        return 0
    rows = _run(trials, options)
    if options.output:
        rows = _recorded(options)
        if timed := [row for row in rows if row[SPEEDUP]]:
            picture = options.output / field.file_name("sweep.svg")
            picture.write_text(distribution(timed), encoding="utf-8")
    print(*report(rows, options.worst), sep="\n")
    return int(any(row["fault"] for row in rows))


def _run(trials: Sequence[Trial], options: argparse.Namespace) -> list[Row]:
    if options.resume:
        done = {(row["operator"], int(row["number"])) for row in _recorded(options)}
        trials = [trial for trial in trials if (trial.operator, trial.number) not in done]
    rows: list[Row] = []
    peers, end = [JAX] if options.no_torch else [JAX, TORCH], monotonic() + options.seconds
    for trial in trials:
        if monotonic() > end:
            print(f"Out of time, with {len(trials) - len(rows)} calls left.", file=sys.stderr)
            break
        try:
            row = row_of(trial, trial.run(peers, options.rounds, options.xla))
        except DisagreementError as error:
            row = row_of(trial, fault=str(error))
        print(f"{row[SPEEDUP]:>6} {name_of(row)}", file=sys.stderr, flush=True)
        rows.append(row)
        if options.output:
            datafile.record(options.output / "sweep.csv", row, KEY)
    return rows


def _recorded(options: argparse.Namespace) -> list[Row]:
    rows = datafile.read(options.output / "sweep.csv")
    return [row for row in rows if (row["field"], int(row["seed"])) == (field.name(), options.seed)]


def _options(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweep", description=__doc__)
    add = parser.add_argument
    add("operators", nargs="*", help=f"by default all: {', '.join(OPERATORS)}")
    add("--seed", type=int, default=0, help="another gives other calls (default %(default)s)")
    add("--count", type=int, default=_CALLS, help="calls of each operator (default %(default)s)")
    add("--first", type=int, default=0, help="the number of each operator's first call")
    add("--seconds", type=float, default=float("inf"), help="start no call after this long")
    add("--output", type=Path, metavar="FOLDER", help="keep sweep.csv and sweep.svg there")
    add("--resume", action="store_true", help="skip the calls that the folder has already")
    add("--list", action="store_true", help="name the calls, and run none")
    add("--worst", type=int, default=20, help="how many to print (default %(default)s)")
    add("--rounds", type=int, default=5, help="turns for each library (default %(default)s)")
    add("--xla", action="store_true", help="time our own implementation='xla' too")
    add("--no-torch", action="store_true", help="compare with plain JAX alone")
    add("--level", action="store_true", help=field.HELP)
    add("--shrink", type=int, default=1, help="divide the sizes by up to 1,000, for a rehearsal")
    options = parser.parse_args(arguments)
    if unknown := [name for name in options.operators if name not in OPERATORS]:
        parser.error(f"unknown operators {unknown}; there are {', '.join(OPERATORS)}")
    if options.rounds < 1:
        parser.error(f"--rounds must be at least 1, got {options.rounds}")
    if not 1 <= options.shrink <= 1000:
        parser.error(f"--shrink must be from 1 to 1,000, got {options.shrink}")
    if options.resume and not options.output:
        parser.error("--resume needs --output")
    return options


if __name__ == "__main__":
    sys.exit(main())
