"""Certified intervals on lattices and planar graphs: ``python -m benchmarks.lattices [GROUP ...] [--seeds N]``.

u is uniform on [-1, 1]. Each row runs in a fresh process, and has the median and the worst of its seeds. A seed draws
the model, if that is random, and shuffles it. Times are CPU seconds on one thread.
"""

import argparse
import os
from functools import partial
from pathlib import Path

import ttz
from benchmarks.atlas.report import median_and_worst
from benchmarks.atlas.rows import shuffled
from benchmarks.common import cpu_timed, header, isolated, row
from tests.lattices import glass, triangulation
from tests.oracles import true_log_z
from ttz.models import grid

CRITICAL = 1 / 2.269


def fields(seed, rows, cols=None, temperature=1.0):
    return grid(rows, cols, J="uniform", h="uniform", beta=1 / temperature, rng=seed), None


def competition(name, truth):
    return ttz.read_model(Path(os.environ["TTZ_UAI_DIR"]) / f"{name}.uai"), truth


# Name, then for a seed the model with its ln Z (by Kac-Ward or exact elimination), and the call.
TT = {"method": "tt"}
GROUPS = {
    "warm": {
        "Grids_15": (lambda _: competition("Grids_15", 671.7392570126934), TT | {"tol": 1e-4}),
        "32 x 32, J = 1, T = 2.269": (lambda _: (grid(32, beta=CRITICAL), 940.920963545878), TT | {"tol": 1e-8}),
        "32 x 32, J = u, h = u, T = 1": (lambda seed: fields(seed, 32), TT | {"tol": 1e-8}),
        "the same, fixed eps": (lambda seed: fields(seed, 32), TT | {"eps": 1e-11}),
        "320 x 32, the same eps": (lambda seed: fields(seed, 320, 32), TT | {"eps": 1e-11}),
        "64 x 64, J = u, T = 1": (lambda seed: glass(64, 1.0, seed), TT | {"tol": 1e-5}),
        "64 x 64, J = u, h = u, T = 1": (lambda seed: fields(seed, 64), TT),
        "64 x 64, J = 1, T = 2.269": (lambda _: (grid(64, beta=CRITICAL), 3785.54879724418), TT),
    },
    "wide": {
        "128 x 128, J = u, h = u, T = 1": (lambda seed: fields(seed, 128), TT | {"tol": 1e-3}),
        "128 x 128, J = 1, T = 3": (lambda _: (grid(128, beta=1 / 3), 13349.3705138333), TT | {"tol": 1e-3}),
        "256 x 256, J = u, h = u, T = 2": (lambda seed: fields(seed, 256, None, 2.0), TT | {"tol": 1e-3}),
    },
    "hard": {
        "Grids_18": (lambda _: competition("Grids_18", 4519.921660759997), TT | {"max_rank": 64}),
        "32 x 32, J = u, T = 0.316": (lambda seed: glass(32, 0.316, seed), {}),
        "the same by `wmb`": (lambda seed: glass(32, 0.316, seed), {"method": "wmb"}),
        "Delaunay, 1,500 points, J = u, T = 1": (lambda seed: triangulation(1500, seed), {}),
    },
    "large": {
        "300 x 300, J = u, h = u, beta = 0.55": (lambda seed: fields(seed, 300, None, 1 / 0.55), {}),
    },
    "huge": {
        "1000 x 1000, J = u, h = u, beta = 0.55": (lambda seed: fields(seed, 1000, None, 1 / 0.55), {}),
    },
}


def solve(group, name, seeds):
    """For each seed: the width, the error, the seconds, and the sweep's rank and certificate."""
    (make, options), runs = GROUPS[group][name], []
    ttz.partition_function(fields(0, 20)[0], "tt")  # the imports are not timed
    for seed in range(seeds):
        model, truth = make(seed)
        result, seconds = cpu_timed(ttz.partition_function, shuffled(model, seed), threads=1, **options)
        assert truth is None or result.lower - 1e-10 <= truth <= result.upper + 1e-10, name
        error = None if truth is None else abs(result.log_z - truth)
        details = result.details.get("tt", result.details)
        runs.append((result.width, error, seconds, details.get("rank"), details.get("certificate")))
    return runs


def table(group, seeds):
    header("Model", "Options", "Width: median; worst", "Error", "Seconds", "Rank", "Certificates", "Peak GB")
    for name, (_, options) in GROUPS[group].items():
        if name.startswith("Grids") and not os.environ.get("TTZ_UAI_DIR"):
            row(name, "skipped: TTZ_UAI_DIR is not set")
            continue
        runs, _, peak = isolated(solve, group, name, seeds)
        *figures, certificates = zip(*runs, strict=True)
        call = ", ".join(f"{key}={value}" for key, value in options.items()).replace("method=", "") or "default"
        cells = ["" if None in figure else median_and_worst(figure) for figure in figures]
        row(name, call, *cells, ", ".join(sorted(set(filter(None, certificates)))), peak)


def cold():
    header("10 x 10, J = 1, h = u, `tt`, max_rank=16", "Worst error of 50", "Widest interval")
    for temperature in (0.1, 0.316):
        models = [grid(10, h="uniform", beta=1 / temperature, rng=seed) for seed in range(50)]
        results = [ttz.partition_function(model, "tt", max_rank=16) for model in models]
        errors = [float(abs(result.log_z - true_log_z(model))) for model, result in zip(models, results, strict=True)]
        row(f"T = {temperature}", max(errors), max(result.width for result in results))


def cores():
    header("Certified by two sweeps, best of three", "One thread (s)", "Two (s)", "Ratio")
    for side, tol in ((32, 1e-8), (48, 1e-8), (64, 1e-6)):
        runs = [ttz.partition_function(grid(side, beta=CRITICAL), "tt", tol=tol, threads=n) for n in (1, 2) * 3]
        one, two = (min(runs[start::2], key=lambda result: result.seconds) for start in (0, 1))
        assert (one.lower, one.upper) == (two.lower, two.upper)
        row(f"{side} x {side}, J = 1, T = 2.269, tol={tol}", one.seconds, two.seconds, one.seconds / two.seconds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=[*GROUPS, "cold", "cores", []])
    parser.add_argument("--seeds", type=int, default=1)
    arguments = parser.parse_args()
    parts = {group: partial(table, group, arguments.seeds) for group in GROUPS} | {"cold": cold, "cores": cores}
    for wanted in arguments.parts or parts:
        parts[wanted]()
