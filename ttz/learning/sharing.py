"""How weights are numbered, in one family or in several that share them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ttz.models.checks import check_whole_logs, real_array


@dataclass(frozen=True, eq=False)
class TermWeights:
    """A term has a set of weights of shape ``each`` for every label, or for every scope, or else one set in all."""

    each: tuple[int, ...]
    labels: tuple[Any, ...] | None = None
    scopes: np.ndarray | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return (*(len(owners) for owners in (self.labels, self.scopes) if owners is not None), *self.each)

    def check_shared(self, name: str, other: "TermWeights") -> None:
        """Refuse a term of the same name whose weights cannot be these."""
        if (self.labels is None, self.scopes is None) != (other.labels is None, other.scopes is None):
            raise ValueError(f"term {name!r} is tied in one way in one family, and in another way in another")
        if self.each != other.each:
            raise ValueError(f"term {name!r} has weights of shape {self.each} in one family, {other.each} in another")
        if self.scopes is not None and other.scopes is not None and not np.array_equal(self.scopes, other.scopes):
            raise ValueError(
                f"term {name!r} has weights for each factor, but other factors in another family. "
                "Say which of them share weights, with tied=True or with labels."
            )


class WeightIndex:
    """One vector that holds the weights of ``terms``, term after term."""

    def __init__(self, terms: dict[str, TermWeights]) -> None:
        self.terms = terms
        *starts, self.size = accumulate((math.prod(term.shape) for term in terms.values()), initial=0)
        self.starts = dict(zip(terms, starts, strict=True))
        self._places = {name: {label: i for i, label in enumerate(t.labels or ())} for name, t in terms.items()}

    @classmethod
    def joined(cls, indexes: Iterable["WeightIndex"]) -> "WeightIndex":
        """Every term, in the order of appearance, with all the labels that it has anywhere."""
        terms: dict[str, TermWeights] = {}
        labels: dict[str, set[Any]] = {}
        for index in indexes:
            for name, term in index.terms.items():
                terms.setdefault(name, term).check_shared(name, term)
                labels.setdefault(name, set()).update(term.labels or ())
        for name in filter(labels.get, labels):
            try:
                terms[name] = replace(terms[name], labels=tuple(sorted(labels[name])))
            except TypeError:
                raise ValueError(f"term {name!r} has text for labels in one family, and numbers in another") from None
        return cls(terms)

    def positions(self, part: "WeightIndex") -> np.ndarray:
        """Where each weight of ``part`` stands in this vector, going by the names of terms and by labels."""
        positions = []
        for name, term in part.terms.items():
            if name not in self.terms:
                raise ValueError(f"there are no weights for a term {name!r}, only for {list(self.terms)}")
            self.terms[name].check_shared(name, term)
            if missing := [label for label in term.labels or () if label not in self._places[name]]:
                raise ValueError(f"term {name!r} has no weights for the label {missing[0]!r}")
            size = math.prod(term.each)
            sets = [self._places[name][label] for label in term.labels or ()] or range(math.prod(term.shape) // size)
            positions.append(self.starts[name] + np.add.outer(size * np.array(sets), np.arange(size)).ravel())
        return np.concatenate(positions)

    def read(self, weights: ArrayLike) -> np.ndarray:
        """``weights`` as a checked vector."""
        vector = real_array(weights, "weights")
        if vector.shape != (self.size,) or not np.isfinite(vector).all():
            raise ValueError(f"weights must be {self.size} finite numbers; got an array of shape {vector.shape}")
        check_whole_logs(weights, vector, "weights")
        return vector

    def split(self, weights: ArrayLike) -> dict[str, np.ndarray]:
        """The weights of each term, in its own shape."""
        parts = np.split(self.read(weights), list(self.starts.values())[1:])
        return {name: part.reshape(term.shape) for part, (name, term) in zip(parts, self.terms.items(), strict=True)}
