"""The planar engine: the atlas rows that it covers, cold glasses, large lattices, its peers, and small random models.

    python -m benchmarks.planar [atlas] [cold] [large] [peers] [small] [--side N] [--seeds N]

All but the small models are default calls on one thread. Each model is shuffled, its states are relabelled and its
tables rescaled. Times are CPU seconds, after a first call that loads the compiled code. A seed draws that
disguise, and the couplings of a glass. The large lattices are uniform, and run once.
"""

import argparse
import math
from collections import Counter

import numpy as np

import ttz
from benchmarks.atlas import beyond, families
from benchmarks.atlas.families import CRITICAL
from benchmarks.atlas.report import median_and_worst
from benchmarks.atlas.rows import draw, reference, shuffled
from benchmarks.common import cpu_timed, header, peak_gigabytes, row
from tests.engines.planar import models
from ttz.core.blas import blas_threads
from ttz.models import FactorGroup

COVERED = ["critical 128", "ordered 96", "honeycomb", "kagome", "frustrated triangles", "cylinder 32", "torus 24"]
COVERED += ["torus 128", "dimers 32", "dimers 64", "nishimori 48", "nishimori 96", "glass T=0.3", "gaussian T=0.2"]
COVERED += ["glass T=0.1", "nishimori torus 32", "glass torus 24"]
SPREADS = ("Width: median; worst", "Seconds")


def disguised(model, seed):
    """The model with other numbers, labels and scales, and by how much that has raised its ln Z."""
    rng, groups, shift = np.random.default_rng(seed), [], 0.0
    flipped = rng.random(model.n_variables) < 0.5
    for group in model.groups:
        with np.errstate(divide="ignore"):
            tables = group.tables if model.log else np.log(group.tables)
        column = (-1,) + (1,) * group.scopes.shape[1]
        for axis, variables in enumerate(group.scopes.T):
            tables = np.where(flipped[variables].reshape(column), np.flip(tables, axis + 1), tables)
        offsets = rng.normal(size=len(tables))
        groups.append(FactorGroup(group.scopes, tables + offsets.reshape(column), group.index))
        shift += math.fsum(offsets)
    return shuffled(ttz.MRF.from_groups(model.cardinalities, groups, log=True), seed), shift


def solve(model, seed=0, truth=None, good_to=1e-9, **options):
    """The width and the seconds. The interval must hold ``truth``, if that is given."""
    model, shift = disguised(model, seed)
    result, seconds = cpu_timed(ttz.partition_function, model, threads=1, **options)
    assert truth is None or result.lower - good_to <= truth + shift <= result.upper + good_to, (truth + shift, result)
    return result.width, seconds


def family_row(name, runs):
    row(name, *map(median_and_worst, zip(*runs, strict=True)))


def atlas(arguments):
    header("Row", *SPREADS)
    for name in COVERED:
        others = [solve(draw(name, seed)[0], seed) for seed in range(1, arguments.seeds)]
        family_row(name, [solve(draw(name, 0)[0], 0, *reference(name)), *others])


def cold(arguments):
    side = arguments.side or 64
    header(f"+-J, {side} x {side}, T = 0.1", *SPREADS)
    for name, build in (("open", families.glass), ("periodic", beyond.glass_torus)):
        glasses = (build(side, 10.0, 0.5, seed)[0] for seed in range(arguments.seeds))
        family_row(name, [solve(model, seed, effort=arguments.effort) for seed, model in enumerate(glasses)])


def large(arguments):
    side = arguments.side or 512
    header(f"Critical {side} x {side}", "Width", "Seconds", "Peak GB so far")
    row("open", *solve(families.planar(families.square(side), CRITICAL)[0]), peak_gigabytes())
    model, truth = families.torus(side, CRITICAL)
    row("periodic", *solve(model, truth=truth()), peak_gigabytes())


def race(model, peer, seed):
    """ttz's width and seconds, and the seconds of the peer, whose value the interval must hold."""
    truth, theirs = cpu_timed(peer)
    return *solve(model, seed, truth), theirs


def peers(arguments):
    header("Model and peer", *SPREADS, "The peer's seconds")
    seeds, critical = range(arguments.seeds), families.planar(families.square(256), CRITICAL)
    family_row("critical 256, kac_ward", [race(*critical, seed) for seed in seeds])
    for name in ("nishimori 96", "glass T=0.1"):
        family_row(f"{name}, free_fermions", [race(*draw(name, seed), seed) for seed in seeds])


def small(arguments):
    """Each fifth model is disturbed, so that it only nearly qualifies."""
    kinds, outcomes = (models.planar_ising, models.toroidal_ising, models.planar_dimers), Counter()
    for seed in range(arguments.models):
        rng, family = np.random.default_rng(seed), kinds[seed % 3]
        model = family(rng) if seed % 5 else models.nearly(family(rng), rng)
        try:
            result = ttz.partition_function(model, "planar")
        except ValueError:
            outcome = "refused"
        else:
            truth, slack = models.enumerated(model)
            holds = result.lower <= truth + slack and truth - slack <= result.upper
            outcome = "missed" if not holds else "within 1e-6" if result.width <= 1e-6 else "wider"
        outcomes[family.__name__ if seed % 5 else "disturbed", outcome] += 1
    columns = ("within 1e-6", "wider", "refused", "missed")
    header("Small models", *columns)
    for name in (*(family.__name__ for family in kinds), "disturbed"):
        row(name, *(outcomes[name, outcome] for outcome in columns))


def main():
    parts = {part.__name__: part for part in (atlas, cold, large, peers, small)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--side", type=int, help="of the cold or the large lattices")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--effort", type=float, default=1.0, help="for the cold lattices")
    parser.add_argument("--models", type=int, default=6250, help="the number of small ones")
    arguments = parser.parse_args()
    ttz.partition_function(families.planar(families.square(170), CRITICAL)[0], "planar")
    ttz.partition_function(ttz.models.grid(20))
    for name in arguments.parts:
        parts[name](arguments)


if __name__ == "__main__":
    with blas_threads(1):
        main()
