"""Is the true ln Z inside every interval? ``python -m benchmarks.containment [COUNT] [--alone [NAME ...]]``.

Each random model is solved by ``exact``, ``auto`` and ``tt`` at ``tol=1e-8``, and by ``tt`` with random ``eps``,
``max_rank``, gauge, order and certificate. With ``--alone`` it is solved only by the named certificates, by default the
chain, the envelope and block norms, at ranks low enough to truncate; and every fifth model is then a uniform lattice.
The truth is elimination in extended precision. Exits with 1 on any miss.

``auto`` solves such small models before it tries most of its engines. So ``--engines [NAME ...]`` runs each of those by
itself, on COUNT models that suit it, and checks every step's interval and the last value against enumeration.
"""

import argparse
import sys
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

import ttz
from benchmarks.common import header, row
from tests.engines import families
from tests.engines.alone import solve_with
from tests.oracles import true_log_z
from tests.random_models import random_model, random_tt_options, theorem_covers, uniform_grid
from ttz.core.budget import available_cores
from ttz.engines.table import load_engine

SUITED = {
    "logdet": [families.dense_spins],
    "light_states": [families.many_labels],
    "smc": [families.dense_spins, families.many_labels, families.constraints],
    "search_tree": [families.constraints],
    "ganak": [families.constraints],
}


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


def check_engine(seed, name):
    """Whether an interval missed, and the engine gave a bound, a value, and one beyond three error estimates."""
    family = SUITED[name][seed // len(families.SCALES) % len(SUITED[name])]
    model, logs = families.disguised(family, seed)
    truth, error = np.logaddexp.reduce(logs, axis=None), model.log_error
    found = solve_with(load_engine(name), model, effort=0.01, tol=[0.0, 1e-6, 1e-2][seed % 5 % 3], threads=1)[0]
    intervals = [found.interval, *(step["interval"] for step in found.details["steps"])]
    missed = not all(lower <= truth - error and truth + error <= upper for lower, upper in intervals)
    has_value = found.details["log_z_from"] == "alone" and truth > -np.inf
    is_off = has_value and abs(found.log_z - truth) > 3 * (found.error_estimate or found.width) + 1e-12 * abs(truth)
    return missed, "alone" in (found.details["lower_from"], found.details["upper_from"]), has_value, is_off


def check_engines(count, names, workers):
    header("Engine", "Runs", "Misses", "Gave a bound", "Gave the value", "Beyond three error estimates")
    faults = []
    with ProcessPoolExecutor(workers) as pool:
        for name in names:
            found = np.array(list(pool.map(partial(check_engine, name=name), range(count), chunksize=10)))
            row(f"`{name}`", count, *found.sum(axis=0).tolist())
            faults += [(int(seed), name) for seed in np.flatnonzero(found[:, 0])]
    for fault in faults:
        print("FAULT: seed, engine:", *fault)
    return bool(faults)


def main(count, alone, engines, workers):
    if engines is not None:
        return check_engines(count, engines or list(SUITED), workers)
    alone = ["chain", "envelope", "block_norms"] if alone == [] else alone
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
    parser.add_argument("--engines", nargs="*", choices=list(SUITED))
    parser.add_argument("--workers", type=int, default=available_cores())
    sys.exit(main(**vars(parser.parse_args())))
