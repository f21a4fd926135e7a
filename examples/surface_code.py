"""Maximum-likelihood decoding of the surface code under depolarising noise, with its threshold.

    python examples/surface_code.py [--quick]

The errors that fit a syndrome fall into four classes, and the probability of each class is a partition function over
one spin for each stabiliser (Bravyi, Suchara and Vargo, 2014). The decoder picks the most likely class. Its decision is
proved if that class's lower bound is above the other three upper bounds.
"""

import numpy as np
from common import parser_for, print_table, save
from matplotlib.figure import Figure

import ttz

X, Z = 1, 2  # a Pauli operator is two bits, so that a product is their exclusive or; I is 0 and Y is 3


class SurfaceCode:
    """The unrotated code on a square of side 2 * distance - 1. Errors are arrays of Pauli operators on that square.

    Qubits stand where row + column is even. The other places hold stabilisers: Z in even rows, and X in odd ones.
    """

    def __init__(self, distance):
        self.side = 2 * distance - 1
        self.is_qubit = np.indices((self.side, self.side)).sum(axis=0) % 2 == 0
        spins = {(i, j): k for k, (i, j) in enumerate(np.argwhere(~self.is_qubit).tolist())}
        factors = []
        for i, j in np.argwhere(self.is_qubit).tolist():
            near = [place for place in ((i - 1, j), (i + 1, j), (i, j - 1), (i, j + 1)) if place in spins]
            applied = [
                on * (X if row % 2 else Z) for on, (row, _) in zip(np.indices([2] * len(near)), near, strict=True)
            ]
            factors.append(([spins[place] for place in near], np.bitwise_xor.reduce(applied)))
        # A qubit's table holds the operator that its stabilisers apply to it. A plan reads only the structure.
        self.plan = ttz.prepare(ttz.MRF([2] * len(spins), factors, log=True))

    def syndromes(self, errors):
        """True at each stabiliser that an error violates."""
        padded = np.pad(errors, ((0, 0), (1, 1), (1, 1)))
        around = padded[:, :-2, 1:-1] ^ padded[:, 2:, 1:-1] ^ padded[:, 1:-1, :-2] ^ padded[:, 1:-1, 2:]
        detected = np.where(np.arange(self.side) % 2, Z, X)[:, None]
        return (around & detected > 0) & ~self.is_qubit

    def representatives(self, syndromes):
        """An error from each of the four classes: strings from the violated stabilisers to an edge, times a logical."""
        strings = np.zeros(syndromes.shape, dtype=int)
        strings[:, ::2, 2::2] ^= X * (syndromes[:, ::2, 1::2].cumsum(axis=2) % 2)
        strings[:, 2::2, ::2] ^= Z * (syndromes[:, 1::2, ::2].cumsum(axis=1) % 2)
        logicals = np.zeros((4, self.side, self.side), dtype=int)
        logicals[[X, X ^ Z], 0, ::2] ^= X
        logicals[[Z, X ^ Z], ::2, 0] ^= Z
        return strings[:, None] ^ logicals

    def class_of(self, errors):
        """Which of :meth:`representatives` is equivalent to each error."""
        return np.bitwise_xor.reduce((errors[:, ::2, 0] & X) | (errors[:, 0, ::2] & Z), axis=1)

    def decode(self, syndromes, prior):
        """The most likely class for each syndrome, and whether that is proved."""
        paulis = self.representatives(syndromes)[..., self.is_qubit].reshape(4 * len(syndromes), -1)
        tables = []
        for group in self.plan.model.groups:
            own = paulis[:, group.index].reshape(len(paulis), -1, *[1] * (group.tables.ndim - 1))
            tables.append(np.log(prior)[own ^ group.tables.astype(int)])
        found = self.plan.log_z(tables)
        best = found.log_z.reshape(-1, 4).argmax(axis=1)
        chosen = np.arange(4) == best[:, None]
        rivals = found.upper.reshape(-1, 4).max(axis=1, where=~chosen, initial=-np.inf)
        return best, found.lower.reshape(-1, 4)[chosen] > rivals


def run(code, rate, count, rng):
    """The share of wrong decisions, and the share of proved ones."""
    prior = np.array([1 - rate] + [rate / 3] * 3)
    errors = rng.choice(4, size=(count, code.side, code.side), p=prior) * code.is_qubit
    decisions, proved = code.decode(code.syndromes(errors), prior)
    return np.mean(decisions != code.class_of(errors)), proved.mean()


def main():
    arguments = parser_for(__doc__, "surface_code.png").parse_args()
    distances, rates, count = (3, 5, 7), np.linspace(0.13, 0.25, 7), 3000
    if arguments.quick:
        distances, rates, count = (2, 4), np.array([0.05, 0.3]), 300
    figure, rng, rows = Figure(figsize=(10, 4.2), layout="constrained"), np.random.default_rng(0), []
    failures, proofs = figure.subplots(1, 2, width_ratios=(3, 2))
    for distance in distances:
        code = SurfaceCode(distance)
        wrong, proved = np.transpose([run(code, rate, count, rng) for rate in rates])
        failures.errorbar(rates, wrong, np.sqrt(wrong * (1 - wrong) / count), marker="o", label=f"distance {distance}")
        proofs.plot(rates, proved, "o-")
        rows.append([distance, *(f"{share:.3f}" for share in wrong), f"{proved.mean():.4f}"])
    failures.set(xlabel="error rate of a qubit", ylabel="logical error rate")
    failures.legend()
    proofs.set(xlabel="error rate of a qubit", ylabel="share of decisions that are proved")
    print_table(["Distance", *(f"Wrong at {rate:.2f}" for rate in rates), "Proved"], rows)
    save(figure, arguments.figure)


if __name__ == "__main__":
    main()
