"""The way from the base distribution to the model, and how the steps are spaced along it."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from ttz.graph.montecarlo import tuning

_KNOTS = np.linspace(0.0, 1.0, 257)
_MOST_PARTS = 32
"""Variances are added up over so many parts of the way, since finer ones are mostly noise."""
_WEIGHTS_DONE = 0.85
"""With zeros, beta reaches its end at this position. The rest of the way raises their penalty alone."""


@dataclass(frozen=True)
class Path:
    """A *position* from 0 to 1 gives a beta and a penalty for each zero. ``positions`` are equally many steps apart.

    Beta rises evenly while a variable's tables span a few nats, and geometrically beyond: ``bend`` is the log of the
    range of that. It ends at ``last_beta``, and the penalty at ``last_penalty``, which is 0 if there are no zeros.
    The penalty rises with beta; but from a base that sits on one allowed state, it can start at ``first_penalty``.
    """

    bend: float
    last_penalty: float = 0.0
    last_beta: float = 1.0
    first_penalty: float = 0.0
    positions: np.ndarray = field(default_factory=lambda: _KNOTS)

    def points(self, start: float, stop: float, steps: int) -> np.ndarray:
        """Beta, penalty and caution at ``steps + 1`` points, between two shares of the whole run's steps."""
        positions = np.interp(np.linspace(start, stop, steps + 1), _KNOTS, self.positions)
        cooled, penalties = positions, np.zeros(steps + 1)
        if self.last_penalty:
            cooled = np.minimum(positions / _WEIGHTS_DONE, 1.0)
            beyond = np.maximum(positions - _WEIGHTS_DONE, 0.0) / (1 - _WEIGHTS_DONE)
            soft = max(tuning.SOFT_PENALTY, self.first_penalty)
            penalties = np.maximum(soft * cooled, self.first_penalty) * (self.last_penalty / soft) ** beyond
            penalties[0] *= start > 0  # the base has no penalty
        betas = self.last_beta * (np.expm1(self.bend * cooled) / math.expm1(self.bend))
        return np.column_stack([betas, penalties, np.full(steps + 1, tuning.CAUTION)])

    def respaced(self, variances: np.ndarray) -> "Path":
        """The path whose steps add equal variance to the log weights, given what equal parts of this one have added.

        That minimises the sum. Some steps stay evenly spaced, for stretches whose difficulty did not show.
        """
        parts = min(len(variances), _MOST_PARTS)
        sums = np.interp(
            np.linspace(0, len(variances), parts + 1), np.arange(len(variances) + 1), [0, *variances.cumsum()]
        )
        lengths = np.sqrt(np.maximum(np.diff(sums), 0.0))
        if not 0 < lengths.sum() < math.inf:
            return self
        ends = np.interp(np.linspace(0.0, 1.0, len(lengths) + 1), _KNOTS, self.positions)
        measured = np.concatenate([[0.0], np.cumsum(lengths)]) / lengths.sum()
        positions = np.interp(_KNOTS, (1 - tuning.EVEN_STEPS) * measured + tuning.EVEN_STEPS * ends, ends)
        return replace(self, positions=np.concatenate([positions[:-1], [1.0]]))
