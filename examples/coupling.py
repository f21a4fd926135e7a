"""Error of mean field, TAP and adaptive TAP against coupling strength, on four kinds of spin model.

The setting follows Takahashi, Yasuda and Tanaka's derivation of adaptive TAP from improved susceptibility
propagation. Each model has 12 variables and normal fields of deviation 0.3; the truth is by enumeration.
Needs matplotlib.
"""

import itertools
import math

import numpy as np
from common import parser_for, print_table, save
from matplotlib.figure import Figure
from scipy.special import logsumexp

import ttz

METHODS = ("mean_field", "tap", "adaptive_tap")
FAMILIES = ("Sherrington-Kirkpatrick", "Hopfield", "Three states", "Three-spin terms")


def draw_model(family, strength, n, rng):
    h, upper = 0.3 * rng.standard_normal(n), np.triu(rng.standard_normal((n, n)), 1) * strength / math.sqrt(n)
    if family == "Three-spin terms":
        triples = itertools.combinations(range(n), 3)
        return ttz.SpinModel(h, {}, terms={t: strength * math.sqrt(3) / n * rng.standard_normal() for t in triples})
    if family == "Three states":
        return ttz.SpinModel(h, upper + upper.T, lam=0.5, values=(-1, 0, 1))
    if family == "Hopfield":
        patterns = rng.choice([-1.0, 1.0], (3, n))
        upper = np.triu(patterns.T @ patterns, 1) * strength / n
    return ttz.SpinModel(h, upper + upper.T)


def enumerated(model):
    """ln Z and the means."""
    n = model.n_variables
    x = np.array(model.values)[np.indices([len(model.values)] * n, dtype=np.int8).reshape(n, -1)]
    logs = model.h @ x + (x * (model.J @ x - model.lam[:, None] * x)).sum(axis=0) / 2
    for scope, coefficient in model.terms.items():
        logs += coefficient * x[list(scope)].prod(axis=0)
    log_z = logsumexp(logs)
    return log_z, x @ np.exp(logs - log_z)


def errors(model):
    """For each method, the errors of ln Z and of the means."""
    log_z, means = enumerated(model)
    return [
        [
            abs(ttz.partition_function(model, method, step_tol=1e-6).log_z - log_z),
            np.abs(ttz.susceptibility(model, method, step_tol=1e-6).means - means).mean(),
        ]
        for method in METHODS
    ]


def plot(strengths, mean_errors):
    figure = Figure(figsize=(12, 6), layout="constrained")
    axes = figure.subplots(2, len(FAMILIES), sharex=True, sharey="row")
    for column, family in zip(axes.T, FAMILIES, strict=True):
        for quantity, axis in enumerate(column):
            for method, marker, curve in zip(METHODS, "os^", mean_errors[family][..., quantity].T, strict=True):
                axis.semilogy(strengths, curve, marker=marker, markersize=4, label=method)
            axis.grid(alpha=0.3)
        column[0].set_title(family)
        column[1].set_xlabel("coupling strength")
    axes[0, 0].set_ylabel("mean |error of ln Z|")
    axes[1, 0].set_ylabel("mean |error of the means|")
    axes[0, 0].legend()
    return figure


def main():
    arguments = parser_for(__doc__, "coupling.png").parse_args()
    n, count, strengths = (6, 1, [0.4, 1.0]) if arguments.quick else (12, 10, np.linspace(0.2, 2.0, 10))
    mean_errors = {
        family: np.mean(
            [
                [errors(draw_model(family, b, n, np.random.default_rng(seed))) for b in strengths]
                for seed in range(count)
            ],
            axis=0,
        )
        for family in FAMILIES
    }
    rows = [
        [f"{family}, {strength:.1f}", *(f"{error:.2g}" for error in found.T.ravel())]
        for family in FAMILIES
        for strength, found in zip(strengths, mean_errors[family], strict=True)
    ]
    print_table(["Model, strength", *(f"{what}, {name}" for what in ("ln Z", "means") for name in METHODS)], rows)
    save(plot(strengths, mean_errors), arguments.figure)


if __name__ == "__main__":
    main()
