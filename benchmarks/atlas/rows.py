"""The atlas's models with their reference values."""

import csv
import inspect
import math
from pathlib import Path

import numpy as np

import ttz
from benchmarks.atlas.beyond import BEYOND
from benchmarks.atlas.families import ATLAS
from benchmarks.common import cpu_timed
from ttz.core.result import plain
from ttz.models.mrf import FactorGroup

ROWS = ATLAS | BEYOND
"""The builders of both atlases, by name. That of a random family takes a seed, and the atlas has its draw 0."""


def shuffled(model, seed=0):
    """The same model with its variables renumbered, its factors reordered and each table's axes permuted."""
    rng, groups = np.random.default_rng(seed), []
    new, places = rng.permutation(model.n_variables), rng.permutation(model.n_factors)
    for group in model.groups:
        axes, rows = rng.permutation(group.scopes.shape[1]), np.argsort(places[group.index])
        tables = group.tables[rows].transpose(0, *(axes + 1))
        groups.append(FactorGroup(new[group.scopes[rows][:, axes]], tables, places[group.index[rows]]))
    evidence = {int(new[v]): state for v, state in model.evidence.items()}
    cardinalities = model.cardinalities[np.argsort(new)]
    return ttz.MRF.from_groups(cardinalities, groups, log=model.log, log_error=model.log_error, evidence=evidence)


def build(name, shuffle=None):
    """The model of one row; shuffled if ``shuffle`` is a seed."""
    model = ROWS[name]()[0]
    return model if shuffle is None else shuffled(model, shuffle)


def is_random(name):
    return "seed" in inspect.signature(ROWS[name]).parameters


def draw(name, seed):
    """A row's model and its ``truth``: that draw of a random family, or the one model of any other."""
    return ROWS[name](seed) if is_random(name) else ROWS[name]()


def reference(name):
    """The row's ln Z and the accuracy of that value; NaN where it is unknown."""
    with (Path(__file__).parent / ("expected.csv" if name in ATLAS else "beyond.csv")).open(newline="") as file:
        line = next(line for line in csv.DictReader(file) if line["row"] == name)
    return float(line["ln_z"] or math.nan), float(line["good_to"] or math.nan)


def solve(name, shuffle, method, options):
    """What ttz finds on one row."""
    model = build(name, shuffle)
    ttz.partition_function(ttz.models.grid(3), method)  # the imports are not timed
    return measure(model, method, options)


def solve_seeds(name, seeds, method, options):
    """What ttz finds on each draw of a row, shuffled by the same seed."""
    models = [shuffled(draw(name, seed)[0], seed) for seed in range(seeds)]
    ttz.partition_function(models[0], method, **options | {"effort": 0.02})  # loads the compiled code
    return [measure(model, method, options) for model in models]


def measure(model, method, options):
    """The figures of one call, with CPU seconds. Where ttz gives no error estimate, the width stands for one."""
    result, seconds = cpu_timed(ttz.partition_function, model, method, **options)
    found = {key: getattr(result, key) for key in ("log_z", "lower", "upper", "width")} | {"seconds": seconds}
    found["error_estimate"] = float(result.details.get("error_estimate", result.width))
    return found | {"source": result.details.get("log_z_from", method), "details": plain(result.details)}
