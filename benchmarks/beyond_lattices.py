"""The default call on dense models, parity checks, many labels and formulas, shuffled and on one thread.

``python -m benchmarks.beyond_lattices [PART ...] [--name PATTERN] [--seeds 1] [--effort 1] [--no-ganak]``. The files
of ``labels`` and ``formulas`` need TTZ_HARD_DIR. CPU seconds include those of the model counter's process.
The seed sets the model where that is random, its shuffling, and the call's ``rng``.
"""

import argparse
import csv
import fnmatch
import functools
import itertools
import os
import sys
from pathlib import Path

import numpy as np

import ttz
from benchmarks.atlas import beyond
from benchmarks.atlas.rows import shuffled
from benchmarks.common import header, row


def machine(seed):
    from benchmarks.atlas.machines import as_model, trained

    return as_model(trained(784, 20)[0]), None


def contraction():
    return {
        "sk 34": lambda seed: beyond.sherrington_kirkpatrick(34, 1.5, seed),
        "sk 39": lambda seed: beyond.sherrington_kirkpatrick(39, 1.5, seed),
        "syndrome 18": lambda seed: beyond.syndrome(18, 300, seed=seed),
        "field torus 16": lambda seed: beyond.field_torus(16, 0.42, seed),
        "machine 784 x 20": machine,
    }


def dense():
    return {
        "sk 200": lambda seed: beyond.sherrington_kirkpatrick(200, 1.5, seed),
        "hopfield 400": lambda seed: beyond.hopfield(400, 1.6, seed),
    }


def alignment(seed, markers=30, spots=58):
    """Match markers to the spots of a second image, keeping the offsets between them. One match has most of Z."""
    rng = np.random.default_rng(seed)
    places = 100 * rng.random((spots, 2))
    seen = rng.permutation(places)[:markers] + 0.7 * rng.normal(size=(markers, 2))
    offsets, factors = places[:, None] - places, []
    for i, j in itertools.combinations(range(markers), 2):
        misfit = np.minimum(0.5 * ((offsets - seen[i] + seen[j]) ** 2).sum(axis=2), 10.0)
        factors.append(((i, j), np.where(np.eye(spots), -np.inf, -misfit)))
    factors += [((i,), -((places - seen[i] - 5) ** 2).sum(axis=1) / 800) for i in range(markers)]
    return ttz.MRF([spots] * markers, factors, log=True), None


def hard_models(pattern):
    if "TTZ_HARD_DIR" not in os.environ:
        print("Skipped: TTZ_HARD_DIR does not name the hard models' folder.")
        return {}

    def load(record, seed):
        return ttz.read_model(folder / record["file"]), (lambda: float(record["ln_z"])) if record["ln_z"] else None

    folder = Path(os.environ["TTZ_HARD_DIR"])
    with (folder / "reference.csv").open() as file:
        return {own["file"]: functools.partial(load, own) for own in csv.DictReader(file) if pattern in own["file"]}


PARTS = {
    "contraction": contraction,
    "dense": dense,
    "labels": lambda: {"alignment 30": alignment} | hard_models("pdb"),
    "formulas": lambda: hard_models(".cnf"),
}


def cpu_seconds():
    return sum(os.times()[:4])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--name", default="*")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--effort", type=float, default=1.0)
    parser.add_argument("--no-truth", action="store_true", help="skip the reference values, which can be slow")
    parser.add_argument("--no-ganak", action="store_true", help="run as if that extra were not installed")
    arguments = parser.parse_args()
    if arguments.no_ganak:
        sys.modules["pyganak"] = None  # Python's own way to make a module unfindable
    header("Model", "Seed", "Width", "Error", "Error estimate", "Upper bound from", "Value from", "CPU seconds")
    for part in arguments.parts:
        for name, build in PARTS[part]().items():
            for seed in range(arguments.seeds if fnmatch.fnmatch(name, arguments.name) else 0):
                model, truth = build(seed)
                model, start = shuffled(model, seed), cpu_seconds()
                result = ttz.partition_function(model, threads=1, effort=arguments.effort, rng=seed)
                seconds, details = cpu_seconds() - start, result.details
                error = result.log_z - truth() if truth and not arguments.no_truth else ""
                sources = details["upper_from"], details["log_z_from"]
                row(name, seed, result.width, error, details.get("error_estimate", ""), *sources, seconds)


if __name__ == "__main__":
    main()
