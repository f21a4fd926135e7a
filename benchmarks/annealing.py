"""``smc`` beside the plain population annealer of ``atlas/annealer.py``, and the default call on the same rows.

``python -m benchmarks.annealing [peer] [default] [--name 'glass*'] [--seeds 8] [--seconds 1]``, on one thread.

``peer`` gives each solver about ``--seconds`` for each seed. The variance of both falls as one over the time, so the
spread over seeds times the root of the CPU seconds compares them. The plain annealer runs at several settings, and the
table has its best. ``default`` makes the default call with ``effort`` of ``--seconds`` over 60, on the shuffled model.
"""

import argparse
import fnmatch
import math
import time

import numpy as np
import scipy.sparse
from scipy.special import logit

import ttz
from benchmarks.atlas import annealer
from benchmarks.atlas.beyond import BEYOND
from benchmarks.atlas.rows import shuffled

ROWS = {
    "critical cube 8": 398.885,
    "glass cube 6": 364.915,
    "glass cube 10": 1701.381,
    "regular 500": 785.429,
    "sk 200": 242.999,
    "hopfield 400": 349.477079,
}
"""The reference values of ``atlas/beyond.csv``."""

SETTINGS = ((128, 5), (128, 20), (512, 10))
"""The plain annealer's replicas, and its sweeps at each temperature."""


def timed_values(solve, seeds):
    """Each seed's value, and the mean CPU seconds."""
    start = time.process_time()
    values = np.array([solve(seed) for seed in range(seeds)])
    return values, (time.process_time() - start) / seeds


def plain_annealer(model):
    """A function of replicas, temperatures, sweeps and seed, with the set-up of ``annealer.anneal`` done once."""
    n = model.n_variables
    fields, matrix = np.zeros(n, np.float32), scipy.sparse.lil_array((n, n), dtype=np.float32)
    for scope, table in model.factors:
        if len(scope) == 1:
            fields[scope[0]] += table[1]
        else:
            matrix[scope] = matrix[scope[::-1]] = table[1, 1]
    matrix = matrix.tocsr()
    thresholds = np.random.default_rng(0).permutation(logit((np.arange(2**22) + 0.5) / 2**22) / 2).astype(np.float32)
    return lambda *run: annealer._run(matrix.indptr, matrix.indices, matrix.data, fields, thresholds, *run)


def plain_runs(run, count, sweeps, seeds, seconds):
    trial = timed_values(lambda seed: run(count, 10, sweeps, seed), 1)[1]
    return timed_values(lambda seed: run(count, max(int(10 * seconds / trial), 1), sweeps, seed), seeds)


def beside_the_peer(name, seeds, seconds):
    model = BEYOND[name]()[0]
    run = plain_annealer(model)
    run(2, 1, 1, 0), ttz.partition_function(model, "smc", effort=1e-3)  # compiling is not timed
    options = {"effort": seconds / 60, "threads": 1, "error_goal": 0}
    runs = [timed_values(lambda seed: ttz.partition_function(model, "smc", rng=seed, **options).log_z, seeds)]
    runs += [plain_runs(run, *setting, seeds, seconds) for setting in SETTINGS]
    own, *plain = (values.std(ddof=1) * math.sqrt(cpu) for values, cpu in runs)
    ratio, each = (own / min(plain)) ** 2, ", ".join(f"{figure:.3f}" for figure in plain)
    print(f"| {name} | {runs[0][0].mean():.3f} | {own:.3f} | {each} | {ratio:.2f} |", flush=True)


def default_calls(name, seeds, seconds):
    model, start = BEYOND[name]()[0], time.process_time()
    calls = [ttz.partition_function(shuffled(model, k), effort=seconds / 60, threads=1, rng=k) for k in range(seeds)]
    cpu, values = (time.process_time() - start) / seeds, np.array([result.log_z for result in calls])
    spread = values.std(ddof=1) if seeds > 1 else math.nan
    claimed = np.median([result.details["error_estimate"] for result in calls])
    sources = "+".join(sorted({result.details["log_z_from"] for result in calls}))
    print(
        f"| {name} | {values.mean() - ROWS[name]:+.4f} | {spread:.4f} | {claimed:.4f} | {sources} | {cpu:.1f} |",
        flush=True,
    )


TABLES = {
    "peer": (
        beside_the_peer,
        "Row | smc: ln Z | smc: spread x root s | plain: the same, by setting | Time for equal spread",
    ),
    "default": (default_calls, "Row | Mean less reference | Spread | Error estimate | From | CPU seconds"),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(TABLES), help=" or ".join(TABLES))
    parser.add_argument("--name", default="*")
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--seconds", type=float, default=1.0)
    arguments = parser.parse_args()
    for row, header in (TABLES[table] for table in arguments.tables):
        print(f"| {header} |\n{'|---' * (header.count('|') + 1)}|")
        for name in fnmatch.filter(ROWS, arguments.name):
            row(name, arguments.seeds, arguments.seconds)


if __name__ == "__main__":
    main()
