"""Is the true ln Z inside every interval? ``python -m benchmarks.containment [COUNT] [--alone [NAME ...]]``.

Each random model is solved by ``exact``, ``auto`` and ``tt`` at ``tol=1e-8``, and by ``tt`` with random ``eps``,
``max_rank``, gauge, order and certificate. With ``--alone`` it is solved only by the named certificates, by default the
envelope and block norms, at ranks low enough to truncate; and every fifth model is then a uniform lattice.
The truth is elimination in extended precision. Exits with 1 on any miss.
"""

import argparse
import sys
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

import ttz
from benchmarks.common import header, row
from tests.oracles import true_log_z
from tests.random_models import random_model, random_tt_options, theorem_covers, uniform_grid
from ttz.core.budget import available_cores


def check(seed, alone):
    """For each call on one model: its name, whether it is warm and untruncated, and what goes into the table."""
    rng = np.random.default_rng(seed)
    model, temperature, positive = random_model(rng)
    if alone and seed % 5 == 0:
        model = uniform_grid(rng, temperature)
    truth, options = true_log_z(model), random_tt_options(rng)
    calls = {f"`{method}`": (method, {"tol": 1e-8}) for method in ("exact", "auto", "tt")}
    calls[f"`tt` with random options, certificate {options['certificate']}"] = ("tt", options)
    if alone:
        options |= {"max_rank": int(rng.choice([2, 3, 4, 6])), "rounding": "block"}
        calls = {f"`{name}` alone": ("tt", options | {"certificate": name}) for name in alone}
    found = []
    for name, (method, given) in calls.items():
        result = ttz.partition_function(model, method, threads=1, **given)
        missed = not result.lower <= truth <= result.upper or not result.lower <= result.log_z <= result.upper
        uncovered = method == "tt" and not theorem_covers(result, truth)
        truncated = result.details.get("eps_reached", 0) > 1e-10
        found.append(
            (name, temperature >= 1 and positive and "tol" in given, missed, uncovered, truncated, result.width)
        )
    return found


def main(count, alone, workers):
    alone = ["envelope", "block_norms"] if alone == [] else alone
    runs, faults, widest_warm = defaultdict(list), [], 0.0
    with ProcessPoolExecutor(workers) as pool:
        for seed, calls in enumerate(pool.map(partial(check, alone=alone), range(count), chunksize=50)):
            for name, warm, missed, uncovered, truncated, width in calls:
                runs[name].append((missed, uncovered, truncated, width))
                faults += [(seed, name)] * bool(missed or uncovered)
                widest_warm = max(widest_warm, width if warm else 0.0)

    header("Call", "Runs", "Misses", "Outside the theorem", "Truncated", "Width: median", "90%", "99%", "Infinite")
    for name, found in sorted(runs.items()):
        *counts, widths = np.array(found, dtype=float).T
        quantiles = np.quantile(widths, [0.5, 0.9, 0.99], method="lower")
        row(name, len(found), *(int(c.sum()) for c in counts), *quantiles, int(np.isinf(widths).sum()))
    print(f"\nWidest untruncated interval of a positive model at T >= 1: {widest_warm:.2g}")
    for fault in faults:
        print("FAULT: seed, call:", *fault)
    return bool(faults)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", nargs="?", type=int, default=10_000)
    parser.add_argument("--alone", nargs="*", metavar="NAME")
    parser.add_argument("--workers", type=int, default=available_cores())
    sys.exit(main(**vars(parser.parse_args())))
