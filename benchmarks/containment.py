"""Is the true ln Z inside every interval? ``python -m benchmarks.containment [COUNT]``, 10,000 models by default.

Each random model is solved by ``exact``, ``auto`` and ``tt`` at ``tol=1e-8``, and by ``tt`` with random ``eps``,
``max_rank``, gauge, order and certificate. The truth is elimination in extended precision. Exits with 1 on any miss.
"""

import sys
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import ttz
from benchmarks.common import header, row
from tests.oracles import true_log_z
from tests.random_models import random_model, random_tt_options, theorem_covers


def check(seed):
    """For each call on one model: its name, whether it is warm and untruncated, and what goes into the table."""
    rng = np.random.default_rng(seed)
    model, temperature, positive = random_model(rng)
    truth, options = true_log_z(model), random_tt_options(rng)
    calls = {f"`{method}`": (method, {"tol": 1e-8}) for method in ("exact", "auto", "tt")}
    calls[f"`tt` with random options, certificate {options['certificate']}"] = ("tt", options)
    found = []
    for name, (method, given) in calls.items():
        result = ttz.partition_function(model, method, threads=1, **given)
        missed = not result.lower <= truth <= result.upper or not result.lower <= result.log_z <= result.upper
        uncovered = method == "tt" and not theorem_covers(result, truth)
        truncated = result.details.get("eps_reached", 0) > 1e-10
        found.append(
            (name, temperature >= 1 and positive and given is not options, missed, uncovered, truncated, result.width)
        )
    return found


def main(count):
    runs, faults, widest_warm = defaultdict(list), [], 0.0
    with ProcessPoolExecutor() as pool:
        for seed, calls in enumerate(pool.map(check, range(count), chunksize=50)):
            for name, warm, missed, uncovered, truncated, width in calls:
                runs[name].append((missed, uncovered, truncated, width))
                faults += [(seed, name)] * bool(missed or uncovered)
                widest_warm = max(widest_warm, width if warm else 0.0)

    header("Call", "Runs", "Misses", "Outside the theorem", "Truncated", "Width: median", "90%", "99%", "Infinite")
    for name, found in sorted(runs.items()):
        *counts, widths = np.array(found, dtype=float).T
        quantiles = np.quantile(widths, [0.5, 0.9, 0.99], method="lower")
        row(name, len(found), *(int(c.sum()) for c in counts), *quantiles, int(np.isinf(widths).sum()))
    print(f"\nWidest untruncated interval of a positive model at T >= 1: {widest_warm:.2g} (target 1e-8)")
    for fault in faults:
        print("FAULT: seed, call:", *fault)
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if len(sys.argv) > 1 else 10_000))
