"""What the benchmarks share: timing, peak memory and tables."""

import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor


def timed(function, *args, **kwargs):
    """The function's value and its wall-clock seconds."""
    start = time.perf_counter()
    value = function(*args, **kwargs)
    return value, time.perf_counter() - start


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
