"""Whether the limits hold on extreme shapes: ``python -m benchmarks.limits [--shape ...] [--call ...]``.

Each call runs in a forked process of its own, on one thread, under hard caps on memory and time. Its memory is its
peak beyond what the model took. A limit holds within 20% plus 1 s, or 20% plus 200 MB; a clear refusal holds too.
The exit status is 1 if any call overran or failed.
"""

import argparse
import fnmatch
import itertools
import multiprocessing
import resource
import sys
import time
from functools import partial

import numpy as np

import ttz
from benchmarks.atlas import families
from benchmarks.common import header, peak_gigabytes, row
from ttz.api.graphs import open_graph
from ttz.api.methods import METHODS, get_method
from ttz.api.survey import describe
from ttz.core.blas import blas_threads
from ttz.core.budget import Budget, open_budget
from ttz.core.options import Options
from ttz.models import cube, grid, sherrington_kirkpatrick
from ttz.models.mrf import FactorGroup

HARD_BYTES, HARD_TIMES = 2.5e9, 5
"""A process is stopped at so much memory beyond its limit, or at so many times its allowed seconds."""


def stacked(n, states, scopes, zeros=0.0):
    """Random weights on the given scopes, a share of them zero."""
    rng, scopes = np.random.default_rng(0), np.asarray(scopes)
    tables = rng.random((len(scopes), *[states] * scopes.shape[1]))
    tables[tables < zeros] = 0.0
    return ttz.MRF.from_groups([states] * n, [FactorGroup(scopes, tables, np.arange(len(scopes)))], copy=False)


def regular(n):
    """A ring with a random perfect matching: three links at each variable."""
    ring = np.column_stack([np.arange(n), np.roll(np.arange(n), 1)])
    return stacked(n, 2, np.r_[ring, np.random.default_rng(0).permutation(n).reshape(-1, 2)])


def random_scopes(n, count, arity):
    rng = np.random.default_rng(0)
    return [rng.choice(n, arity, replace=False) for _ in range(count)]


def dense_spins(n, **domain):
    couplings = np.triu(np.random.default_rng(0).normal(size=(n, n)), 1) / (4 * n**0.5)
    return ttz.SpinModel(np.full(n, 0.1), couplings + couplings.T, **domain)


def constraints(n, states, scopes, zeros):
    """Tables of zeros and ones, which the model counter and the search trees take."""
    scopes = np.asarray(scopes)
    tables = 1.0 * (np.random.default_rng(0).random((len(scopes), *[states] * scopes.shape[1])) >= zeros)
    return ttz.MRF.from_groups([states] * n, [FactorGroup(scopes, tables, np.arange(len(scopes)))], copy=False)


def cold_labels(n, states):
    """A complete graph on which nearly all labels are negligible."""
    rng, pairs = np.random.default_rng(0), itertools.combinations(range(n), 2)
    factors = [((v,), -30.0 * n * rng.random(states)) for v in range(n)]
    return ttz.MRF([states] * n, factors + [(pair, rng.normal(size=(states,) * 2)) for pair in pairs], log=True)


SIDES = [[0, 1], [1, 2], [0, 2]]
SHAPES = {
    "dense-2000": lambda: sherrington_kirkpatrick(2000),
    "spins-1500": lambda: dense_spins(1500),
    "bipartite-784x500": lambda: stacked(1284, 2, list(itertools.product(range(784), range(784, 1284)))),
    "factor-22": lambda: stacked(22, 2, [range(22)]),
    "factors-14": lambda: stacked(100, 2, random_scopes(100, 300, 14), zeros=0.3),
    "table-5000": lambda: stacked(2, 5000, [(0, 1)]),
    "states-200": lambda: stacked(100, 200, families.square(10)[0]),
    "variable-5e6": lambda: stacked(1, 5_000_000, [(0,)]),
    "regular-10000": lambda: regular(10_000),
    "clauses-20000": lambda: stacked(20_000, 2, random_scopes(20_000, 80_000, 3), zeros=0.1),
    "formula-300": lambda: constraints(300, 2, random_scopes(300, 700, 3), 0.1),
    "formula-20000": lambda: constraints(20_000, 2, random_scopes(20_000, 40_000, 3), 0.05),
    "constraints-12": lambda: constraints(100, 2, random_scopes(100, 200, 12), 0.1),
    "constraints-60": lambda: constraints(200, 60, random_scopes(200, 1000, 2), 0.3),
    "labels-60": lambda: cold_labels(60, 60),
    "dense-200": lambda: sherrington_kirkpatrick(200),
    "grid-700": lambda: grid(700, J="uniform", h="uniform"),
    "cold-100": lambda: grid(100, J="uniform", h="uniform", beta=30),
    "cube-30": lambda: cube(30, J="uniform"),
    "chain-500000": lambda: stacked(500_001, 2, np.arange(500_000)[:, None] + [0, 1]),
    "star-200000": lambda: stacked(200_001, 2, np.arange(1, 200_001)[:, None] * [0, 1]),
    "triangles-50000": lambda: stacked(150_000, 2, np.arange(150_000).reshape(-1, 3)[:, SIDES].reshape(-1, 2)),
    "repeats-500000": lambda: stacked(2, 2, [(0, 1)] * 500_000),
}


def info(model, **limits):
    with open_budget(Options(**limits), model.n_variables) as budget, open_graph(model, budget) as (_, graph):
        return describe(graph, budget)


def first_state(model):
    return {0: model.values[0] if isinstance(model, ttz.SpinModel) else 0}


def own_mean(model, **limits):
    states = len(model.values) if isinstance(model, ttz.SpinModel) else model.cardinalities[0]
    return ttz.expectation(model, [((0,), np.arange(states, dtype=float))], **limits)


CALLS = {name: partial(ttz.partition_function, method=name) for name in METHODS}
CALLS |= {f"marginals-{name}": partial(ttz.marginals, method=name) for name in ("auto", "exact", "tt", "bp", "tap")}
CALLS |= {
    "probability": lambda model, **limits: ttz.probability(model, first_state(model), **limits),
    "sample": lambda model, **limits: ttz.sample(model, 100, **limits),
    "sample-many": lambda model, **limits: ttz.sample(model, 10**7 // model.n_variables + 1, **limits),
    "most_probable": lambda model, **limits: ttz.most_probable(model, **limits),
    "expectation": own_mean,
    "thermodynamics": lambda model, **limits: ttz.thermodynamics(model, [0.5, 1.0], **limits),
    "susceptibility": lambda model, **limits: ttz.susceptibility(model, **limits),
    "prepare": lambda model, **limits: ttz.prepare(model, **limits),
    "info": info,
}


def run_capped(call, model, limits, allowed, cpu, pipe):
    """Send the call's outcome, seconds and GB. This is the forked process."""
    before = peak_gigabytes()
    stop = int(HARD_TIMES * allowed) + 1
    resource.setrlimit(resource.RLIMIT_CPU, (stop, stop))
    most = int(1e9 * before + limits["memory_limit"] + HARD_BYTES)
    hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
    resource.setrlimit(resource.RLIMIT_DATA, (most if hard < 0 else min(most, hard), hard))
    if cpu:
        time.perf_counter = time.process_time
    start, outcome = time.perf_counter(), "answered"
    try:
        CALLS[call](model, **limits)
    except (ttz.BudgetError, ValueError) as error:
        outcome = f"refused: {error}"
    except Exception as error:  # a failure is a result too
        outcome = f"FAILED: {type(error).__name__}: {error}"
    pipe.send((outcome, time.perf_counter() - start, peak_gigabytes() - before))


def measure(call, model, limits, allowed, cpu):
    context = multiprocessing.get_context("fork")
    here, there = context.Pipe(duplex=False)
    process = context.Process(target=run_capped, args=(call, model, limits, allowed, cpu, there))
    process.start()
    there.close()
    try:
        return here.recv()
    except EOFError:
        return "FAILED: stopped at a hard cap", HARD_TIMES * allowed, 0.0
    finally:
        process.join()


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--shape", nargs="+", default=["*"], help=f"names or patterns, of: {', '.join(SHAPES)}")
    add("--call", nargs="+", default=["*"], help=f"names or patterns, of: {', '.join(CALLS)}")
    add("--time-limit", type=float, default=0.5)
    add("--effort", type=float, help="limit the counted work instead, and allow the seconds that it stands for")
    add("--memory-limit", type=float, default=3e8)
    add("--cpu", action="store_true", help="let every clock read CPU time, for a busy machine")
    add("--loaded", action="store_true", help="load numba beforehand, as it is after a process's first use of it")
    add("--all", action="store_true", help="print the runs that hold, too")
    return parser.parse_args()


def matching(names, patterns):
    return [name for name in names if any(fnmatch.fnmatch(name, pattern) for pattern in patterns)]


def main():
    arguments, results = parse_arguments(), []
    limits = {"effort": arguments.effort} if arguments.effort else {"time_limit": arguments.time_limit}
    limits |= {"memory_limit": arguments.memory_limit, "threads": 1}
    most_gigabytes = (1.2 * arguments.memory_limit + 2e8) / 1e9
    for name in METHODS:
        get_method(name)  # the imports are not timed
    if arguments.loaded:
        ttz.partition_function(grid(3), "smc", effort=1e-4, threads=1)
    header("Shape", "Call", "Seconds", "Allowed", "GB", "Allowed", "Outcome")
    for shape in matching(SHAPES, arguments.shape):
        model = SHAPES[shape]()
        allowed = 1.2 * Budget(Options(**limits), variables=model.n_variables).total + 1
        for call in matching(CALLS, arguments.call):
            outcome, seconds, gigabytes = measure(call, model, limits, allowed, arguments.cpu)
            holds = seconds <= allowed and gigabytes <= most_gigabytes and not outcome.startswith("FAILED")
            results.append((seconds / allowed, gigabytes / most_gigabytes, holds, f"{call} on {shape}", outcome))
            if arguments.all or not holds:
                row(shape, call, seconds, allowed, gigabytes, most_gigabytes, outcome[:110].replace("|", "/"))
    broken, refused = sum(not run[2] for run in results), sum(run[4].startswith("refused") for run in results)
    print(f"\n{len(results)} runs: {broken} overran or failed, and {refused} were refused.")
    for column, name in enumerate(("time", "memory")):
        worst = max(results, key=lambda run: run[column])
        print(f"Worst in {name}: {worst[column]:.2f} of what is allowed, by {worst[3]}.")
    return int(broken > 0)


if __name__ == "__main__":
    with blas_threads(1):
        sys.exit(main())
