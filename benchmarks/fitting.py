"""Fit an 8 x 8 Ising grid to 5,000 samples: ``python -m benchmarks.fitting [METHOD ...]``."""

import sys

import numpy as np

import ttz
from benchmarks.common import header, row, timed
from ttz.learning import LogLinear
from ttz.models import lattice_edges

if __name__ == "__main__":
    family = LogLinear.ising(64, lattice_edges((8, 8)))
    truth = np.random.default_rng(0).uniform(-1, 1, family.n_weights)
    states = ttz.sample(family.model(truth), 5000, rng=0).states
    header(
        "Method", "Gradient (target 1e-6)", "Seconds (target 30)", "Iterations", "Log-likelihood", "Width", "RMS error"
    )
    for method in sys.argv[1:] or ["auto", "exact", "tt", "bp", "pseudo_likelihood"]:
        found = ttz.fit(family, states, method=method)
        proved, seconds = timed(getattr, found, "log_likelihood")
        error = float(np.sqrt(np.mean((found.weights - truth) ** 2)))
        figures = f"{proved.value:.6f}", proved.upper - proved.lower, error
        row(method, found.gradient, found.seconds + seconds, found.iterations, *figures)
