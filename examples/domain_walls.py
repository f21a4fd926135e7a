"""The free energy of a domain wall in the +-J Ising model on the torus, across the Nishimori point.

    python examples/domain_walls.py [--quick]

A share p of the couplings is negative, and the temperature is on the Nishimori line, exp(-2 beta) = p / (1 - p).
Reversing the couplings along one seam forces a wall. Its mean cost grows with the side in the ordered phase and shrinks
in the disordered one, so the curves cross at the transition. That is also the threshold of the toric code.
"""

import math

import numpy as np
from common import parser_for, print_table, save
from matplotlib.figure import Figure

import ttz

NISHIMORI_POINT = 0.1092


def wall_costs(side, shares, samples, rng):
    """ln Z less the ln Z with a wall, for each share and sample; and the widest interval.

    All shares use the same random numbers, which makes the curves smooth.
    """
    model = ttz.models.torus(side)
    fields, edges = model.groups
    columns = edges.scopes % side
    seam = np.where(abs(columns[:, 0] - columns[:, 1]) == side - 1, -1, 1)
    plan, draws = ttz.prepare(model, "planar"), rng.random((samples, len(seam)))
    costs, widest = [], 0.0
    for p in shares:
        couplings = math.log((1 - p) / p) / 2 * np.where(draws < p, -1, 1)
        plain, twisted = (
            plan.log_z([fields.tables, own[:, :, None, None] * edges.tables]) for own in (couplings, couplings * seam)
        )
        costs.append(plain.log_z - twisted.log_z)
        widest = max(widest, plain.width.max(), twisted.width.max())
    return np.array(costs), widest


def main():
    parser = parser_for(__doc__, "domain_walls.png")
    parser.add_argument("--samples", type=int, default=120, help="for each side and share")
    arguments = parser.parse_args()
    sides, samples = ((8, 12), 6) if arguments.quick else ((8, 12, 20), arguments.samples)
    shares = np.array([0.03, 0.19]) if arguments.quick else np.linspace(0.08, 0.14, 5)
    figure, rng = Figure(figsize=(6.5, 4.2), layout="constrained"), np.random.default_rng(0)
    axes, columns, widest = figure.subplots(), [], 0.0
    for side in sides:
        costs, width = wall_costs(side, shares, samples, rng)
        means, errors = costs.mean(axis=1), costs.std(axis=1, ddof=1) / math.sqrt(samples)
        axes.errorbar(shares, means, errors, marker="o", markersize=4, capsize=2, label=f"{side} x {side}")
        columns.append([f"{mean:.2f} +- {error:.2f}" for mean, error in zip(means, errors, strict=True)])
        widest = max(widest, width)
    axes.axvline(NISHIMORI_POINT, color="grey", linestyle=":", label="Nishimori point")
    axes.set(xlabel="share p of negative couplings", ylabel="mean free energy of the wall, over T")
    axes.legend()
    print_table(
        ["p", *(f"{side} x {side}" for side in sides)], zip((f"{p:.3f}" for p in shares), *columns, strict=True)
    )
    print(f"\nThe errors are those of the mean over {samples} samples. The widest interval on ln Z is {widest:.1e}.")
    save(figure, arguments.figure)


if __name__ == "__main__":
    main()
