"""What the benchmarks share: timing, peak memory and tables."""

import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np


def timed(function, *args, **kwargs):
    """The function's value and its wall-clock seconds."""
    start = time.perf_counter()
    value = function(*args, **kwargs)
    return value, time.perf_counter() - start


def cpu_timed(function, *args, **kwargs):
    """The function's value and this process's CPU seconds."""
    start = time.process_time()
    value = function(*args, **kwargs)
    return value, time.process_time() - start


def stacked_logs(models):
    """The ``log_tables`` of a batch of models with one structure."""
    stacks = [np.stack([model.groups[g].tables for model in models]) for g in range(len(models[0].groups))]
    return stacks if models[0].log else [np.log(stack) for stack in stacks]


def peak_gigabytes():
    """The most memory that this process has held."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)


def _measured(function, args, kwargs):
    return *timed(function, *args, **kwargs), peak_gigabytes()


def isolated(function, *args, **kwargs):
    """Run a module-level function in a fresh process: its value, its seconds and that process's peak GB."""
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measured, function, args, kwargs).result()


def header(*columns):
    """Start a Markdown table."""
    print()
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells):
    """Print one row of a Markdown table, floats in three digits."""
    print("| " + " | ".join(f"{c:.3g}" if isinstance(c, float) else str(c) for c in cells) + " |", flush=True)
