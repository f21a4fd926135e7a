"""Families of models whose log tables are linear in a vector of weights."""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from ttz.core.arguments import check_plain_array, flag, whole_number
from ttz.core.errstate import default_errstate
from ttz.learning.proof.layout import Layout
from ttz.learning.proof.tables import Contributions
from ttz.learning.sharing import WeightIndex
from ttz.learning.terms import CheckedTerm, Term, read_term
from ttz.models.checks import check_whole_logs, real_array, state_counts
from ttz.models.mrf import MRF

Features = Mapping[str, ArrayLike] | None


class LogLinear:
    """The models p(x | features), proportional to the exponential of a sum of terms.

    Parameters
    ----------
    cardinalities : array of int
        The number of states of each variable, 2 or more.
    terms : mapping from name to Term
        Weights are numbered term after term. Terms on the same variables add up in one table. A term with no factor
        has no weights.

    Examples
    --------
    >>> chain = LogLinear([3, 3, 3], {"bias": Term([0, 1, 2]), "agree": Term([(0, 1), (1, 2)], np.eye(3), tied=True)})
    >>> {name: weights.shape for name, weights in chain.split(np.zeros(chain.n_weights)).items()}
    {'bias': (3, 3), 'agree': ()}
    """

    @default_errstate()
    def __init__(self, cardinalities: ArrayLike, terms: Mapping[str, Term]) -> None:
        check_plain_array(cardinalities, "cardinalities")
        counts = np.asarray(cardinalities)
        if counts.ndim != 1 or counts.dtype.kind not in "iu" or (counts < 2).any():
            raise ValueError("cardinalities must list one integer of 2 or more for each variable")
        if not isinstance(terms, Mapping) or not terms or not all(isinstance(t, Term) for t in terms.values()):
            raise TypeError("terms must map one name or more to a Term, as in {'bias': Term(range(n))}")
        self.cardinalities = state_counts(counts)
        checked = {name: found for name, term in terms.items() if (found := read_term(name, term, self.cardinalities))}
        if not checked:
            raise ValueError("every term has an empty list of scopes, so there is no weight")
        self.index = WeightIndex({name: term.weights for name, term in checked.items()})
        self.layout = Layout(self.cardinalities, [term.scopes for term in checked.values()])
        self.feature_shapes: dict[str, tuple[int, ...]] = {}
        """The shape of each feature in one example: its factors, then the length of its vector if it is one."""
        self._idle_features = {term.feature for name, term in terms.items() if name not in checked}
        parts = [self._contribute(*item, f) for item, f in zip(checked.items(), self.layout.factors, strict=True)]
        self.contributions = Contributions(self.layout, *map(np.concatenate, zip(*parts, strict=True)))

    @classmethod
    def ising(cls, n: int, edges: ArrayLike, *, tied: bool = False) -> "LogLinear":
        """Ising models on ``n`` spins, with terms ``"h"`` and ``"J"``. States 0 and 1 are spins -1 and +1."""
        n, tied, spin = whole_number(n, "n"), flag(tied, "tied"), np.array([-1.0, 1.0])
        family = cls(np.full(n, 2), {"h": Term(np.arange(n), spin, tied), "J": Term(edges, np.outer(spin, spin), tied)})
        if "J" in family.index.terms and np.shape(edges)[1:] != (2,):
            raise ValueError(f"edges must be pairs, such as [(0, 1)], not an array of shape {np.shape(edges)}")
        return family

    @property
    def n_weights(self) -> int:
        return self.index.size

    @property
    def n_inputs(self) -> int:
        """The length of a row of :meth:`read_features`."""
        return 1 + sum(map(math.prod, self.feature_shapes.values()))

    def split(self, weights: ArrayLike) -> dict[str, np.ndarray]:
        """The weights of each term.

        They have an axis for its factors or labels unless all are tied, one for its feature if that is a vector, and
        then the axes of its statistics.
        """
        return self.index.split(weights)

    @default_errstate()
    def model(self, weights: ArrayLike, features: Features = None) -> MRF:
        """The model with these weights, given the ``features`` of one example, which lack the axis of examples."""
        vector, inputs = self.index.read(weights), self.read_features(features, None)
        error = float(self.contributions.errors(vector, inputs)[0])
        return self.layout.model(self.contributions.entries(vector, inputs)[0], error)

    def read_features(self, features: Features, n_examples: int | None) -> np.ndarray:
        """A row of inputs for each example: the number 1, then each feature. None is one example, with no axis."""
        given = {} if features is None else features
        if not isinstance(given, Mapping):
            raise TypeError(f"features must be a dict with an array for each of {list(self.feature_shapes)}")
        if not self.feature_shapes.keys() <= given.keys() <= self.feature_shapes.keys() | self._idle_features:
            raise ValueError(f"the terms use the features {list(self.feature_shapes)}, but {list(given)} were given")
        inputs, start = np.ones((n_examples or 1, self.n_inputs)), 1
        lead = () if n_examples is None else (n_examples,)
        for name, shape in self.feature_shapes.items():
            values = real_array(given[name], f"feature {name!r}", copy=False)
            if values.shape not in (lead + shape, lead + shape[1:]):
                vectors = len(shape) == 1 and values.shape[:-1] == lead + shape
                raise ValueError(
                    f"feature {name!r} has shape {values.shape}; give {lead + shape}, with an axis for the factors, or "
                    f"{lead + shape[1:]}, the same for all of them."
                    + (f" For vectors, give its terms feature_size={values.shape[-1]}." if vectors else "")
                )
            if not np.isfinite(values).all():
                raise ValueError(f"feature {name!r} has a value that is not finite")
            check_whole_logs(given[name], values, f"feature {name!r}")
            spread = np.broadcast_to(values.reshape(len(inputs), -1, *shape[1:]), (len(inputs), *shape))
            inputs[:, start : (start := start + math.prod(shape))] = spread.reshape(len(inputs), -1)
        return inputs

    def pull_back(self, by_entry: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """Turn gradients in the entries, a row for each row of inputs, into their sum in the weights."""
        parts = self.contributions
        totals = np.einsum("mc,mc->c", by_entry[:, parts.rows], inputs[:, parts.slots])
        return np.bincount(parts.columns, parts.values * totals, self.n_weights)

    def sensitivities(self, inputs: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """The squared change in the entries for a unit change in each weight, summed with ``counts`` over inputs."""
        parts = self.contributions
        return np.bincount(parts.columns, parts.values**2 * (counts @ inputs**2)[parts.slots], self.n_weights)

    def _contribute(self, name: str, term: CheckedTerm, factors: np.ndarray) -> list[np.ndarray]:
        """The term's contributions, by factor, place in the feature's vector, and number of its statistics."""
        within = self.layout.strides_of(term.scopes) @ np.array(np.unravel_index(term.entry, term.shape))
        rows = (self.layout.starts[factors, None] + within)[:, None, :]
        length = math.prod(term.vector)
        sets = length * term.owner[:, None, None] + np.arange(length)[:, None]
        columns = self.index.starts[name] + sets * term.n_statistics + term.statistic
        slots = self._feature_slots(name, term.feature, (len(factors), *term.vector)).reshape(len(factors), length, 1)
        return [array.ravel() for array in np.broadcast_arrays(rows, columns, slots, term.values)]

    def _feature_slots(self, name: str, feature: str | None, shape: tuple[int, ...]) -> np.ndarray:
        if feature is None:
            return np.zeros(shape, dtype=np.int64)
        if self.feature_shapes.setdefault(feature, shape) != shape:
            raise ValueError(
                f"term {name!r} needs the feature {feature!r} in the shape {shape}, but another term needs "
                f"{self.feature_shapes[feature]}; give each its own feature"
            )
        earlier = list(self.feature_shapes.values())[: list(self.feature_shapes).index(feature)]
        return 1 + sum(map(math.prod, earlier)) + np.arange(math.prod(shape))
