"""Fit the table of prices, and test it on the engines: ``python -m benchmarks.calibrate [prices] [METHOD ...]``.

A price is the geometric mean of a few small kernels' CPU seconds for each operation, on one thread. Then each engine
runs on several models, and its counted work is set beside its CPU seconds.
"""

import sys
import time
from contextlib import suppress
from statistics import geometric_mean

import numpy as np
import scipy.linalg
import scipy.sparse

import ttz
from benchmarks.atlas import families
from benchmarks.common import header, row
from ttz.api.methods import get_method
from ttz.api.solve import estimate_model
from ttz.core import prices
from ttz.core.blas import blas_threads
from ttz.core.budget import BudgetError, open_budget
from ttz.models import cube, grid, sherrington_kirkpatrick

EFFORT = 0.04
RANDOM = {"J": "uniform", "h": "uniform"}
MODELS = {
    "20 x 20 glass": lambda: grid(20, **RANDOM),
    "64 x 64 critical": lambda: grid(64, beta=families.CRITICAL),
    "200 x 200 warm": lambda: grid(200, beta=0.5, **RANDOM),
    "6 x 6 x 6": lambda: cube(6, **RANDOM),
    "dense, 200 spins": lambda: sherrington_kirkpatrick(200, h="uniform"),
    "8 labels": lambda: families.segmentation(24, 8)[0],
    "dimers 20": lambda: families.dimers(20)[0],
}
ENGINES = ("exact", "tt", "wmb", "mean_field", "tap", "bp", "ais", "auto")
SHORTEST = 0.05


def seconds_of(kernel):
    """The median CPU seconds of one call, over five batches."""
    count, times = 1, []
    while len(times) < 5:
        start = time.process_time()
        for _ in range(count):
            kernel()
        if (spent := time.process_time() - start) < 0.01:
            count *= 4
        else:
            times.append(spent / count)
    return float(np.median(times))


def python_lines():
    seen, total = {}, 0
    for k in range(1000):
        seen[k % 97] = total
        total += max(k, seen.get(k % 89, 0)) & 7


def kernels():
    """For each price, (kernel, its number of such operations) pairs. Arrays come in and out of the cache."""
    rng = np.random.default_rng(0)
    tiny, arrays = rng.random((4, 4)), [rng.random(size) for size in (30_000, 3_000_000)]
    squares = [rng.random((n, n)) for n in (24, 64, 256)]
    places = [rng.integers(len(x), size=len(x)) for x in arrays]
    sparse = scipy.sparse.csr_array((arrays[1][:500_000], places[1][:1_000_000].reshape(2, -1) % 100_000))
    small = (np.exp, lambda x: x + x, lambda x: x @ x, lambda x: x.sum(axis=0), lambda x: x.T.reshape(-1), np.max)
    passes = (lambda x: x + x, np.sum, np.copy, lambda x: x.reshape(-1, 100).T.copy())
    factorisations = (
        (lambda x: scipy.linalg.qr(x, mode="economic", pivoting=True, check_finite=False), 8 / 3),
        (np.linalg.svd, 21),
        (np.linalg.eigh, 9),
    )

    def on(functions, inputs, count):
        return [(lambda f=f, x=x: f(x), count(x)) for f in functions for x in inputs]

    return {
        "STEP": [(python_lines, 2000)],
        "CALL": on(small, [tiny], lambda x: 1),
        "ENTRY": on(passes, arrays, len),
        "FUNCTION": on((np.exp, np.log, lambda x: rng.random(len(x))), arrays, len),
        "GATHER": [
            *on((lambda k: arrays[1][k], np.bincount), places, len),
            (lambda: sparse @ arrays[1][:100_000], 5e5),
        ],
        "SORT": on((np.argsort, lambda x: np.argsort(x, kind="stable")), [arrays[0], arrays[1][:300_000]], len),
        "FLOP": on((lambda x: x @ x,), squares[1:], lambda x: 2 * len(x) ** 3),
        "FACTOR_FLOP": [k for f, flops in factorisations for k in on([f], squares, lambda x, c=flops: c * len(x) ** 3)],
    }


def fit_prices():
    header("Price", "In the table", "Fitted", "Cheapest kernel", "Dearest kernel")
    for name, pairs in kernels().items():
        each = [seconds_of(kernel) / count for kernel, count in pairs]
        row(name, getattr(prices, name), geometric_mean(each), min(each), max(each))


def seconds_and_work(model, name):
    """CPU seconds and counted work of one run; a refusal counts like any other."""
    method = get_method(name)
    options = method.parse({"effort": EFFORT, "threads": 1})
    start = time.process_time()
    with open_budget(options, model.n_variables) as budget, suppress(BudgetError, ValueError):
        estimate_model(model, method, options, budget)
    return time.process_time() - start, budget.work


def check_engines(names):
    print(f"\nCPU seconds over counted work, at effort={EFFORT}. Runs that took under {SHORTEST} s are left out.")
    header("Method", *MODELS, "Geometric mean", "Worst factor")
    models = [make() for make in MODELS.values()]
    for name in names:
        ttz.partition_function(grid(3), name)  # the imports are not timed
        runs = [seconds_and_work(model, name) for model in models]
        cells = [seconds / max(work, 1e-6) if max(seconds, work) >= SHORTEST else "" for seconds, work in runs]
        ratios = [cell for cell in cells if cell] or [1.0]
        row(name, *cells, geometric_mean(ratios), max(max(ratios), 1 / min(ratios)))


if __name__ == "__main__":
    wanted = sys.argv[1:] or ["prices", *ENGINES]
    with blas_threads(1):
        if "prices" in wanted:
            fit_prices()
        if engines := [name for name in wanted if name != "prices"]:
            check_engines(engines)
