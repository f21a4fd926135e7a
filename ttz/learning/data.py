"""Training examples, grouped so that each distinct model is solved once."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ttz.learning.family import Features, LogLinear


@dataclass(frozen=True)
class Examples:
    """``states[c]``, of shape (N_c, n), holds the examples whose features make the row ``inputs[c]``."""

    inputs: np.ndarray
    states: list[np.ndarray]

    @property
    def count(self) -> int:
        return sum(len(states) for states in self.states)


def read_examples(family: LogLinear, states: ArrayLike, features: Features) -> Examples:
    """Check the examples against the family, and group them by their features."""
    if not isinstance(family, LogLinear):
        raise TypeError(f"family must be a ttz.LogLinear, which says what the weights are, not {type(family).__name__}")
    given, n = np.asarray(states), len(family.cardinalities)
    if given.ndim != 2 or given.shape[1] != n or not len(given) or given.dtype.kind not in "biuf":
        raise ValueError(
            f"states must be numbers of shape (N, {n}), a row an example, not {given.dtype} of shape {given.shape}"
        )
    valid = (given >= 0) & (given < family.cardinalities) & (given == np.floor(given))
    if not valid.all():
        row, variable = np.argwhere(~valid)[0]
        raise ValueError(
            f"example {row} gives variable {variable} the state {given[row, variable]}, but its states are 0 to "
            f"{family.cardinalities[variable] - 1}. Every variable must be observed; write spins s as (s + 1) // 2."
        )
    inputs = family.read_features(features, len(given))
    members: dict[bytes, list[int]] = {}
    for example, values in enumerate(inputs):
        members.setdefault(values.tobytes(), []).append(example)
    groups = list(members.values())
    return Examples(inputs[[rows[0] for rows in groups]], [given[rows].astype(np.int64) for rows in groups])
