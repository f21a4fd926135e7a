"""The probability that each edge of an Ising network is frustrated, from the derivatives of its Pfaffians."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from flint import arb
from scipy.special import expit

from ttz.core.proof.floats import UNIT
from ttz.engines.planar.proof.kasteleyn import Pfaffians


class Frustration(NamedTuple):
    """For each edge, the probability that its spins' product is against the sign of its value; and the likely error."""

    chances: np.ndarray
    error: float


@np.errstate(all="ignore")
def frustration(
    values: np.ndarray, pfaffians: Pfaffians, balls: Sequence[arb], inverses: Sequence[np.ndarray]
) -> Frustration:
    """From each matrix's Pfaffian, and its inverse at the places of its entries.

    With t = tanh(value / 2), the mean of an edge's product of spins is t + (1 - t^2) times the slope of the log of the
    Pfaffians' sum in t. The slope of ln Pf K in an entry is minus the entry of the inverse. The error is judged by how
    far the diagonal of K times its inverse is from 1.
    """
    terms = [c * ball.mid() for c, ball in zip(pfaffians.coefficients.tolist(), balls, strict=True)]
    shares = np.array([float((term / sum(terms)).mid()) for term in terms])
    slopes = -shares @ (pfaffians.signs * np.array(inverses))

    edges, arguments = pfaffians.places.ravel(), pfaffians.arguments[pfaffians.factors]
    weights, count = np.tanh(arguments / 2), len(values)
    at_tails = np.where(arguments < np.inf, slopes[:, None] * weights[:, ::-1], 0.0)
    in_t = np.bincount(edges, at_tails.ravel())[:count]
    products = np.repeat(slopes * weights.prod(axis=1), 2)
    defects = np.abs(np.bincount(edges, products) - 1) + UNIT * np.bincount(edges, np.abs(products))

    alone = expit(-np.abs(values))
    chances = alone * (1 - 2 * (1 - alone) * np.copysign(1, values) * in_t)
    error = np.nan_to_num(alone * defects[:count], nan=np.inf).max()
    return Frustration(np.clip(chances, 0, 1), float(error))
