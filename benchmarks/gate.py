"""Width, error and counted work of the default call on both atlases and the UAI models, against a record.

``python -m benchmarks.gate [--name 'glass*'] [--efforts 0.01 0.1] [--record]``. Counted work repeats exactly, so small
efforts give a quick and sharp comparison. It prints the rows that differ from ``gate.csv`` by more than noise, and
those where more effort did worse. ``--record`` writes the rows that were run into that file.
"""

import argparse
import csv
import fnmatch
import itertools
import math
import os
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

import ttz
from benchmarks.atlas import rows
from benchmarks.common import header, row
from ttz.api.methods import get_method
from ttz.api.solve import estimate_model
from ttz.core.budget import open_budget

RECORD = Path(__file__).with_name("gate.csv")
EFFORTS = (0.01, 0.03, 0.1)
TOL = 1e-6
"""A width or an error this small is as good as any."""
WIDER, FURTHER, SLOWER = 1.25, 3.0, 1.5
"""A figure must change by this factor to be listed. An error is one draw, so it is the noisiest."""
BRIEF = 0.05
"""Nominal seconds that are too few to compare."""


class Run(NamedTuple):
    width: float
    error: float
    error_estimate: float
    work: float
    seconds: float


def cases():
    """For each name: a function that builds the model, its ln Z, and how far that may be off."""
    found = {name: (partial(rows.build, name, 0), *rows.reference(name)) for name in rows.ROWS}
    if folder := os.environ.get("TTZ_UAI_DIR"):
        with Path(folder, "reference.csv").open(newline="") as file:
            for line in csv.DictReader(file):
                path = Path(folder, f"{line['name']}.uai")
                build = partial(ttz.read_model, path, evidence=path.with_suffix(".uai.evid"))
                found[line["name"]] = build, float(line["ln_z"] or math.nan), 1e-9
    return found


def measure(model, truth, good_to, effort, method="auto"):
    chosen = get_method(method)
    options, start = chosen.parse({"effort": effort, "threads": 1}), time.process_time()
    with open_budget(options, model.n_variables) as budget:
        found = estimate_model(model, chosen, options, budget)
    value = found.interval.clamp(found.log_z)
    error = 0.0 if value == truth else max(abs(value - truth) - good_to, 0.0)
    likely = found.width if found.error_estimate is None else found.error_estimate
    return Run(*map(float, (found.width, error, likely, budget.work, time.process_time() - start)))


def changes(old, new):
    """In which figures ``new`` is worse, and in which better."""

    def worse(first, second):
        found = ["width"] * (second.width > max(WIDER * first.width, TOL))
        found += ["error"] * (second.error > max(FURTHER * first.error, TOL))
        proved = max(first.width, second.width) <= TOL
        return found + ["work"] * (proved and second.work > max(SLOWER * first.work, BRIEF))

    return worse(old, new), worse(new, old)


def setbacks(runs):
    """What got worse from one effort to a larger one."""
    found = set()
    for less, more in itertools.combinations(runs, 2):
        if more.width > max(less.width, TOL):
            found.add("wider")
        honest = less.error <= less.error_estimate and more.error <= more.error_estimate
        if more.error > max(FURTHER * less.error, TOL) and not honest:
            found.add("further off")
    return sorted(found)


def read_record(path):
    if not path.exists():
        return {}
    with path.open(newline="") as file:
        lines = list(csv.reader(file))[1:]
    return {(name, float(effort)): Run(*map(float, figures)) for name, effort, *figures in lines}


def write_record(path, record):
    with path.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["row", "effort", *Run._fields])
        writer.writerows([*key, *(f"{figure:.3g}" for figure in run)] for key, run in record.items())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--name", nargs="+", default=["*"], help="patterns for the rows' names")
    parser.add_argument("--efforts", nargs="+", type=float, default=EFFORTS)
    parser.add_argument("--against", type=Path, default=RECORD)
    parser.add_argument("--record", nargs="?", type=Path, const=RECORD)
    arguments = parser.parse_args()
    before, record = read_record(arguments.against), read_record(arguments.record) if arguments.record else {}
    header("Row", "Effort", "Width", "was", "Error", "was", "Work", "was", "Worse", "Better")
    for name, (build, truth, good_to) in cases().items():
        if not any(fnmatch.fnmatch(name, pattern) for pattern in arguments.name):
            continue
        model, runs = build(), []
        for effort in sorted(arguments.efforts):
            runs.append(new := measure(model, truth, good_to, effort))
            record[name, effort], old = new, before.get((name, effort), new)
            worse, better = changes(old, new)
            if worse or better or old is new:
                figures = new.width, old.width, new.error, old.error, new.work, old.work
                row(name, effort, *figures, ", ".join(worse), ", ".join(better))
        if found := setbacks(runs):
            row(name, "more", *[""] * 6, ", ".join(found), "")
        if arguments.record:
            write_record(arguments.record, record)


if __name__ == "__main__":
    main()
