"""Error and proved width on both atlases, beside quimb: ``python -m benchmarks.atlas [ROW ...]``.

Each run has a fresh process. With ``--save``, runs are appended to a file as they end, and those already in it are
skipped, so the rows can be shared among processes by ``--part`` and joined by ``--report``. Times are CPU seconds.

``--seeds N`` prints the median and the worst of N runs of each row. A seed draws the model, if its family is random,
and shuffles it.
"""

import argparse
import ast
import fnmatch
import json
from pathlib import Path

from threadpoolctl import threadpool_limits

from benchmarks.atlas import report
from benchmarks.atlas.rows import ROWS, is_random, solve, solve_seeds
from benchmarks.common import header, isolated, row


def option(text):
    name, _, value = text.partition("=")
    try:
        return name, ast.literal_eval(value)
    except ValueError:
        return name, value


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("rows", nargs="*", default=["*"], metavar="ROW", help=f"names or patterns, of: {', '.join(ROWS)}")
    add("--method", default="auto")
    add("--tol", type=float)
    add("--time-limit", type=float, nargs="*", default=[0], metavar="S", help="a run for each; 0 sets no limit")
    add("--threads", type=int, default=1)
    add("--option", type=option, action="append", default=[], metavar="NAME=VALUE", help="any other option of ttz")
    add("--shuffle", type=int, nargs="?", const=0, metavar="SEED", help="renumber the variables and factors")
    add("--seeds", type=int, metavar="N", help="the median and the worst of N draws, each shuffled")
    add("--quimb", type=float, metavar="S", help="run quimb too, with growing bonds, for up to about S seconds a run")
    add("--part", type=int, nargs=2, default=(1, 1), metavar=("K", "N"), help="only every Nth row, from the Kth")
    add("--save", type=Path, metavar="FILE", help="append each run to this file of JSON lines")
    add("--report", type=Path, nargs="+", metavar="FILE", help="run nothing; print the tables of these saved files")
    add("--plot", type=Path, metavar="FILE", help="draw error and width against time")
    add("--details", action="store_true", help="print each result's details")
    arguments = parser.parse_args()
    names = [name for name in ROWS if any(fnmatch.fnmatch(name, pattern) for pattern in arguments.rows)]
    if not names:
        parser.error(f"no row matches; they are {', '.join(ROWS)}")
    of_single_runs = [arguments.quimb, arguments.save, arguments.report, arguments.plot, arguments.details]
    if arguments.seeds and (any(of_single_runs) or arguments.shuffle is not None):
        parser.error("--seeds goes with none of --shuffle, --quimb, --save, --report, --plot and --details")
    arguments.rows = names[arguments.part[0] - 1 :: arguments.part[1]]
    return arguments


def read(paths):
    return [json.loads(line) for path in paths for line in path.read_text(encoding="utf-8").splitlines()]


def settings(arguments):
    """For each time limit, a description of the call and its options. The description is printed as a heading."""
    for limit in arguments.time_limit:
        options = {"tol": arguments.tol, "time_limit": limit or None, "threads": arguments.threads}
        options = {name: value for name, value in options.items() if value is not None} | dict(arguments.option)
        setting = ", ".join([arguments.method, *(f"{name}={value}" for name, value in options.items())])
        setting += "" if arguments.shuffle is None else f", shuffled by seed {arguments.shuffle}"
        print(f"\n### {setting}")
        yield setting, options


def over_seeds(arguments):
    figures = ("width", "error_estimate", "seconds")
    for _, options in settings(arguments):
        header("Row", "Model", "Width: median; worst", "Error estimate", "Seconds")
        for name in arguments.rows:
            runs = solve_seeds(name, arguments.seeds, arguments.method, options)
            cells = [report.median_and_worst(run[figure] for run in runs) for figure in figures]
            row(name, "random" if is_random(name) else "fixed", *cells)


def ttz_runs(arguments, done):
    for setting, options in settings(arguments):
        header(*report.COLUMNS)
        for name in arguments.rows:
            if (name, setting) in done:
                continue
            record = {"row": name, "solver": "ttz", "setting": setting}
            try:
                found, _, gigabytes = isolated(solve, name, arguments.shuffle, arguments.method, options)
                record |= found | {"gigabytes": gigabytes}
            except Exception as error:  # a failure is a result too
                record["failure"] = f"{type(error).__name__}: {error}"
            row(*report.cells(record))
            if arguments.details:
                print(record.get("details"))
            yield record


def quimb_runs(arguments, done):
    from benchmarks.atlas import peer

    header("Row", "quimb's max_bond", "Error", "Seconds")
    for name in arguments.rows:
        if (name, "quimb") not in done:
            for bond, log_z, seconds in peer.runs(name, arguments.quimb):
                record = {"row": name, "solver": "quimb", "setting": "quimb", "bond": bond}
                record |= {"log_z": log_z, "seconds": seconds}
                row(name, bond, report.error(record), seconds)
                yield record


def main():
    arguments = parse_arguments()
    if arguments.seeds:
        with threadpool_limits(arguments.threads):
            over_seeds(arguments)
        return
    records = read(arguments.report or [path for path in [arguments.save] if path and path.exists()])
    if not arguments.report:
        done = {(record["row"], record["setting"]) for record in records}
        with threadpool_limits(arguments.threads):
            for runs in [ttz_runs, quimb_runs] if arguments.quimb else [ttz_runs]:
                for record in runs(arguments, done):
                    records.append(record)
                    if arguments.save:
                        with arguments.save.open("a", encoding="utf-8") as file:
                            print(json.dumps(record), file=file)
    if arguments.report or arguments.quimb:
        report.tables(records)
    if arguments.plot:
        report.plot(records, arguments.plot)


if __name__ == "__main__":
    main()
