"""Is the true ln Z inside every interval? ``python -m benchmarks.containment [COUNT]``, 10,000 models by default.

Each random model is solved by ``exact``, ``auto`` and ``tt`` at ``tol=1e-8``, and by ``tt`` with random ``eps``,
``max_rank``, gauge, order and certificate. The truth is elimination in extended precision. Exits with 1 on any miss.
"""

import sys
from collections import defaultdict

import numpy as np

import ttz
from benchmarks.common import header, row
from tests.oracles import true_log_z
from tests.random_models import random_model, random_tt_options, theorem_covers


def main(count):
    runs, faults, widest_warm = defaultdict(list), [], 0.0
    for seed in range(count):
        rng = np.random.default_rng(seed)
        model, temperature, positive = random_model(rng)
        truth, options = true_log_z(model), random_tt_options(rng)
        calls = {f"`{method}`": (method, {"tol": 1e-8}) for method in ("exact", "auto", "tt")}
        calls[f"`tt` truncated, {options['certificate']} certificate"] = ("tt", options)
        for name, (method, given) in calls.items():
            result = ttz.partition_function(model, method, **given)
            missed = not result.lower <= truth <= result.upper or not result.lower <= result.log_z <= result.upper
            uncovered = method == "tt" and not theorem_covers(result, truth)
            if missed or uncovered:
                faults.append((seed, method, given))
            if temperature >= 1 and positive and given is not options:
                widest_warm = max(widest_warm, result.width)
            runs[name].append((missed, uncovered, result.details.get("eps_reached", 0) > 1e-10, result.width))

    header("Call", "Runs", "Misses", "Outside the theorem", "Truncated", "Width: median", "90%", "99%", "Infinite")
    for name, found in sorted(runs.items()):
        *counts, widths = np.array(found, dtype=float).T
        quantiles = np.quantile(widths, [0.5, 0.9, 0.99], method="lower")
        row(name, len(found), *(int(c.sum()) for c in counts), *quantiles, int(np.isinf(widths).sum()))
    print(f"\nWidest untruncated interval of a positive model at T >= 1: {widest_warm:.2g} (target 1e-8)")
    for fault in faults:
        print("FAULT: seed, method, options:", *fault)
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if len(sys.argv) > 1 else 10_000))
