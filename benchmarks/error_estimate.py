"""How often ``error_estimate`` is near the true error: ``python -m benchmarks.error_estimate [tt] [auto] [--seeds N]``.

The answers come from exact contraction and from the Kac-Ward formula. Runs that converge have no estimate and are
left out. Errors and estimates below the references' own accuracy count as that.
"""

import argparse
import itertools

import numpy as np

import ttz
from benchmarks.common import header, row
from tests.lattices import triangulation
from ttz import models

FLOOR = 1e-10
CALLS = {
    "tt": ("max_rank 2, 4, 8, 16", [{"max_rank": rank} for rank in (2, 4, 8, 16)]),
    "auto": ("effort 0.005, 0.02", [{"effort": effort} for effort in (0.005, 0.02)]),
}


def cases(seed):
    """(model, ln Z) pairs that are mostly beyond exact contraction at the efforts above."""
    random = {"J": "uniform", "h": "uniform", "rng": seed}
    for model in [
        *(models.grid(25, beta=beta, **random) for beta in (1.0, 3.0)),
        *(models.torus(14, beta=beta, **random) for beta in (0.7, 2.0)),
        models.torus(14, beta=0.4 + 0.02 * seed),
        *(models.cube(5, beta=beta, **random) for beta in (0.6, 1.5)),
        *(models.sherrington_kirkpatrick(32, coupling=c, h="uniform", rng=seed) for c in (0.5, 1.5)),
    ]:
        yield model, ttz.partition_function(model, "exact", effort=5).log_z
    yield triangulation(1000, seed)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("methods", nargs="*", metavar="METHOD", help="tt, auto or both")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    known = [case for seed in range(arguments.seeds) for case in cases(seed)]
    header("Method", "Runs", "Error at most 10 estimates", "Within 10 times either way", "Median error / estimate")
    for method in arguments.methods or CALLS:
        label, calls = CALLS[method]
        ratios = []
        for (model, truth), options in itertools.product(known, calls):
            result = ttz.partition_function(model, method, **options)
            assert result.lower - FLOOR <= truth <= result.upper + FLOOR
            if "error_estimate" in result.details:
                ratios.append(max(abs(result.log_z - truth), FLOOR) / max(result.details["error_estimate"], FLOOR))
        ratios = np.array(ratios)
        shares = (f"{hits.mean():.0%}" for hits in (ratios <= 10, (ratios <= 10) & (ratios >= 0.1)))
        row(f"`{method}`, {label}", len(ratios), *shares, float(np.median(ratios)))


if __name__ == "__main__":
    main()
