"""Prepared plans against a loop over models: ``python -m benchmarks.plans [--share 0.1] [--against CHECKOUT]``.

All on one thread. Models are built beforehand; the plan's time includes ``prepare`` and stacking the tables.
``--against`` also times the loop in another checkout of ttz.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import numpy as np

import ttz
from benchmarks.atlas.families import square, surface_code
from benchmarks.common import header, row, stacked_logs, timed
from ttz.models import grid


def grids(share):
    rng, edges = np.random.default_rng(0), square(9, 11)[0]
    return [
        ttz.ising(rng.uniform(-1, 1, 99), dict(zip(edges, rng.uniform(-1, 1, len(edges)), strict=True)), beta=beta)
        for beta in np.geomspace(0.1, 10, round(500 * share))
    ]


def cosets(share):
    return [surface_code(11, seed=seed, logical=k)[0] for seed in range(round(1000 * share)) for k in range(4)]


def paper(share):
    fields = np.random.default_rng(0).uniform(-1, 1, (41, 50, 100))[:, : max(round(50 * share), 1)]
    return [grid(10, h=h, beta=1 / t) for same, t in zip(fields, np.logspace(-1, 3, 41), strict=True) for h in same]


CASES = {
    "Grids of 9 x 11, T from 0.1 to 10": (grids, {}),
    "Cosets of the distance-11 surface code": (cosets, {}),
    "The paper's models, `tol=1e-8`": (paper, {"tol": 1e-8}),
}


def looped(models, options):
    return [ttz.partition_function(model, threads=1, **options).log_z for model in models]


def planned(models, options):
    return ttz.prepare(models[0], threads=1, **options).log_z(stacked_logs(models))


def time_loop(title, share):
    build, options = CASES[title]
    models = build(share)
    looped(models[:2], options)
    return timed(looped, models, options)


def time_loop_in(checkout, title, share):
    script = (
        "import sys, json; sys.path.insert(0, sys.argv[1]); import ttz; sys.path[0] = sys.argv[2]\n"
        "from benchmarks.plans import time_loop; print(json.dumps(time_loop(sys.argv[3], float(sys.argv[4]))))"
    )
    command = [sys.executable, "-c", script, checkout, Path(__file__).parents[1], title, str(share)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def decisions(found, values):
    """Lines on the most likely coset of each syndrome."""
    lower, upper, best = found.lower.reshape(-1, 4), found.upper.reshape(-1, 4), found.log_z.reshape(-1, 4).argmax(1)
    rivals = np.where(np.arange(4) == best[:, None], -np.inf, upper).max(axis=1)
    proved, same = lower[np.arange(len(best)), best] > rivals, best == np.reshape(values, (-1, 4)).argmax(axis=1)
    return f"Of {len(best)} decisions, {same.sum()} are the loop's, and {proved.sum()} are proved."


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--share", type=float, default=1.0, help="of each case's models")
    parser.add_argument("--against", help="the folder of another checkout")
    arguments, notes = parser.parse_args(), []
    header("Case", "Models", "Loop", "Loop, s", "Plan, s", "Speed-up", "Largest difference", "Widest interval")
    for title, (build, options) in CASES.items():
        models = build(arguments.share)
        looped(models[:1], options)
        found, seconds = timed(planned, models, options)
        loops = {"this checkout": time_loop(title, arguments.share)}
        if arguments.against:
            loops["the other"] = time_loop_in(arguments.against, title, arguments.share)
        for name, (values, taken) in loops.items():
            difference = np.abs(found.log_z - values).max()
            row(title, len(models), name, taken, seconds, taken / seconds, difference, found.width.max())
            if build is cosets:
                notes.append(f"{decisions(found, values)} ({name})")
    print("", *notes, sep="\n")


if __name__ == "__main__":
    main()
