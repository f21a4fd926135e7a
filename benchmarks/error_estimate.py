"""How honest ``error_estimate`` is: ``python -m benchmarks.error_estimate [cold] [warm] [auto] [loose] [--count N]``.

``cold`` and ``warm`` force ``tt`` to a low rank, with and without a certificate; ``auto`` gets little effort; ``loose``
is ``tt`` without a certificate, at a ``tol`` from 0.001 to 10. The answers come from exact contraction.
Runs that converge have no estimate and are left out. Errors and estimates below the references' own accuracy count as
that.
"""

import argparse

import numpy as np

import ttz
from benchmarks.atlas.beyond import planar_code
from benchmarks.common import header, row
from ttz import models

FLOOR = 1e-10
RANDOM = {"J": "uniform", "h": "uniform"}


def signs(side, beta, rng, field=0.0):
    edges = models.lattice_edges((side, side))
    couplings = dict(zip(map(tuple, edges), rng.choice([-1.0, 1.0], len(edges)), strict=True))
    return ttz.ising(field * rng.uniform(-1, 1, side**2), couplings, beta=beta)


def triangular(side, beta, rng):
    corners = [i * side + j for i in range(side - 1) for j in range(side - 1)]
    edges = [*map(tuple, models.lattice_edges((side, side))), *((corner, corner + side + 1) for corner in corners)]
    couplings = dict(zip(edges, rng.uniform(-1, 1, len(edges)), strict=True))
    return ttz.ising(rng.uniform(-0.5, 0.5, side**2), couplings, beta=beta)


FAMILIES = [
    lambda beta, rng: models.grid(rng.integers(10, 17), h="uniform", beta=beta, rng=rng),
    lambda beta, rng: models.grid(rng.integers(10, 17), beta=beta, rng=rng, **RANDOM),
    lambda beta, rng: models.grid(rng.integers(10, 17), J="uniform", beta=beta, rng=rng),
    lambda beta, rng: signs(rng.integers(10, 17), beta, rng),
    lambda beta, rng: signs(rng.integers(10, 15), beta, rng, field=0.1),
    lambda beta, rng: models.potts(rng.integers(5, 9), h="uniform", beta=beta, rng=rng),
    lambda beta, rng: models.torus(rng.integers(4, 9), J=-1, h="uniform", beta=beta, rng=rng),
    lambda beta, rng: models.torus(rng.integers(6, 9), beta=beta, rng=rng, **RANDOM),
    lambda beta, rng: models.cube(4, beta=beta, rng=rng, **RANDOM),
    lambda beta, rng: models.sherrington_kirkpatrick(18, coupling=beta, h="uniform", rng=rng),
]
LOOSE_FAMILIES = [
    *FAMILIES,
    lambda beta, rng: triangular(rng.integers(10, 16), beta, rng),
    lambda beta, rng: planar_code(rng.integers(5, 10), 0.25 - beta / 12, rng.integers(10**6), rng.integers(4))[0],
]
BETAS = {"cold": (2.0, 80.0), "warm": (0.3, 2.0), "auto": (0.5, 10.0), "loose": (0.3, 2.0)}


def case(kind, seed):
    """A model, and the method and options with which it is run."""
    rng = np.random.default_rng(seed)
    beta = float(np.exp(rng.uniform(*np.log(BETAS[kind]))))
    if kind == "auto":
        return models.grid(22, beta=beta, rng=rng, **RANDOM), "auto", {"effort": rng.choice([0.002, 0.005])}
    if kind == "loose":
        options = {"certify": False, "tol": 10 ** rng.uniform(-3, 1)}
        return LOOSE_FAMILIES[seed % len(LOOSE_FAMILIES)](beta, rng), "tt", options
    options = {"max_rank": int(rng.choice([1, 2, 3, 4, 8])), "certify": bool(rng.integers(2))}
    return FAMILIES[seed % len(FAMILIES)](beta, rng), "tt", options


def error_and_estimate(model, method, options):
    """None if the run converges."""
    truth, result = ttz.partition_function(model, "exact"), ttz.partition_function(model, method, **options)
    assert result.lower <= truth.upper and truth.lower <= result.upper
    if "error_estimate" in result.details:
        return max(abs(result.log_z - truth.log_z), FLOOR), max(result.details["error_estimate"], FLOOR)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", metavar="KIND", help=", ".join(BETAS))
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--start", type=int, default=0, help="the seed of the earliest model")
    arguments = parser.parse_args()
    header(
        "Models", "Runs", "Error at most 10 estimates", "Worst error / estimate", "Median overshoot", "Above the floor"
    )
    for kind in arguments.kinds or BETAS:
        seeds = range(arguments.start, arguments.start + arguments.count)
        errors, estimates = np.array([*filter(None, (error_and_estimate(*case(kind, seed)) for seed in seeds))]).T
        overshoots = estimates / errors
        medians = (float(np.median(part)) for part in (overshoots, overshoots[estimates > FLOOR]))
        row(kind, len(errors), f"{np.mean(overshoots >= 0.1):.1%}", float(1 / overshoots.min()), *medians)


if __name__ == "__main__":
    main()
