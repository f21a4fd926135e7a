"""Check ttz.tt against the real ttpy. Run it through check_ttpy.sh, which builds an environment that has both."""

import math
import sys

import numpy as np
import tt

from ttz.tt import TTMatrix, TTVector

TRIALS = 200
TOLERANCE = 1e-12


def random_train(rng, *shapes):
    modes = list(zip(*shapes, strict=True))
    ranks = [1, *rng.integers(1, 5, len(modes) - 1), 1]
    cores = [rng.normal(size=(ranks[k], *mode, ranks[k + 1])) for k, mode in enumerate(modes)]
    return (TTVector if len(shapes) == 1 else TTMatrix)(cores, int(rng.integers(-9, 10)))


def difference(ours, theirs):
    """The relative 2-norm difference between a ttz train and a ttpy one, each expanded by its own library."""
    dense = ours.to_dense()
    if isinstance(ours, TTMatrix):
        # In ttpy's full matrix the first mode runs fastest.
        dense = dense.reshape(ours.row_shape + ours.column_shape).reshape(dense.shape, order="F")
    return np.linalg.norm(dense - theirs.full()) / np.linalg.norm(dense)


def products(rng):
    rows, inner, columns = rng.integers(2, 4, (3, rng.integers(2, 5)))
    x, y = random_train(rng, inner), random_train(rng, inner)
    a, b = random_train(rng, rows, inner), random_train(rng, inner, columns)
    tx, ty, ta, tb = (train.to_ttpy() for train in (x, y, a, b))
    return {
        "vector to ttpy": difference(x, tx),
        "matrix to ttpy": difference(a, ta),
        "vector from ttpy": difference(TTVector.from_ttpy(tx + ty), tx + ty),
        "matrix from ttpy": difference(TTMatrix.from_ttpy(ta * tb), ta * tb),
        "sum": difference(x + y, tx + ty),
        "entrywise product": difference(x * y, tx * ty),
        "Kronecker product": difference(x.kron(y), tt.kron(tx, ty)),
        "matrix by vector": difference(a @ x, tt.matvec(ta, tx)),
        "matrix by matrix": difference(a @ b, ta * tb),
        "dot": abs(x.dot(y) - tt.dot(tx, ty)) / (tx.norm() * ty.norm()),
        "norm": abs(x.norm() / tx.norm() - 1),
    }


def rounding(rng, capped):
    """Round a sum of ever smaller terms: both errors over the norm, our bound, eps, and both largest ranks."""
    shape = rng.integers(2, 4, 7)
    x = random_train(rng, shape)
    for scale in (1e-2, 1e-4, 1e-6, 1e-8):
        term = random_train(rng, shape)
        x = x + scale * x.norm() / term.norm() * term
    eps, max_rank = (1e-14, int(rng.integers(1, 6))) if capped else (10 ** rng.uniform(-7, -1), 1000)
    (ours, log_error), theirs = x.round(eps, max_rank), x.to_ttpy().round(eps, max_rank)
    bound = math.exp(log_error) / x.norm()
    return difference(x, ours.to_ttpy()), difference(x, theirs), bound, eps, max(ours.ranks), max(theirs.r)


def main():
    rng = np.random.default_rng(0)
    trials = [products(rng) for _ in range(TRIALS)]
    checks = [(f"{name}: relative difference", max(t[name] for t in trials), TOLERANCE) for name in trials[0]]
    error, _, bound, eps, rank, their_rank = np.array([rounding(rng, False) for _ in range(TRIALS)]).T
    checks += [
        ("rounding to eps: error / eps", max(error / eps), 1),
        ("rounding to eps: error / proved bound", max(error / bound), 1),
        ("rounding to eps: largest rank - ttpy's", max(rank - their_rank), 1),
    ]
    error, their_error, bound, *_ = np.array([rounding(rng, True) for _ in range(TRIALS)]).T
    checks += [
        ("rounding to a rank: error / proved bound", max(error / bound), 1),
        # An SVD sweep over 6 bonds, in either direction, is within sqrt(6) of the best train of that rank.
        ("rounding to a rank: error / ttpy's", max(error / their_error), math.sqrt(6)),
    ]
    print(f"| Check | Worst of {TRIALS} | Allowed | |\n| --- | --- | --- | --- |")
    for name, worst, allowed in checks:
        print(f"| {name} | {worst:.4g} | {allowed:.3g} | {'ok' if worst <= allowed else 'FAILED'} |")
    return 0 if all(worst <= allowed for _, worst, allowed in checks) else 1


if __name__ == "__main__":
    sys.exit(main())
