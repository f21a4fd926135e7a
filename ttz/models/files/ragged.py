"""Between the factor-by-factor order of a file and the stacks by shape of a model."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ttz.models.checks import MAX_ARITY, MAX_ENTRIES, FactorError, check_scopes, state_counts
from ttz.models.files.tokens import Tokens
from ttz.models.mrf import MRF, FactorGroup


def spans(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The ranges from each start, of each length, one after another."""
    return np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())


@dataclass(frozen=True)
class Scopes:
    """A file's scopes: the ``variables`` of one after another, their ``arities``, and their ``places`` in it."""

    tokens: Tokens
    counts: np.ndarray
    variables: np.ndarray
    arities: np.ndarray
    places: np.ndarray

    def sizes(self) -> np.ndarray:
        """Each table's number of entries. Refuses a model that is over a limit."""
        try:
            state_counts(self.counts)
        except ValueError as error:
            raise self.tokens.fault(0, str(error)) from None
        sizes = np.ones(len(self.arities))
        with np.errstate(over="ignore"):
            np.multiply.at(sizes, self._owners(), self.counts[self.variables].astype(float))
            over = np.cumsum(sizes) > MAX_ENTRIES
        if over.any():
            k = over.argmax()
            raise self.tokens.fault(self.places[k], f"factor {k} passes the limit of {MAX_ENTRIES:,} entries in all")
        return sizes.astype(np.int64)

    def groups(self, entries: np.ndarray, starts: np.ndarray, *, first_fastest: bool) -> Iterator[FactorGroup]:
        """Stack the tables that begin at ``starts`` in ``entries``. Wide scopes lose their one-state variables."""
        owners = self._owners()
        kept = (self.arities[owners] <= MAX_ARITY) | (self.counts[self.variables] > 1)
        variables, arities = self.variables[kept], np.bincount(owners[kept], minlength=len(self.arities))
        firsts = np.cumsum(arities) - arities
        for arity in np.unique(arities):
            factors = np.flatnonzero(arities == arity)
            scopes = variables[firsts[factors, None] + np.arange(arity)]
            try:
                check_scopes(scopes, factors, len(self.counts))
            except FactorError as error:
                raise self.tokens.fault(
                    self.places[error.factor], f"factor {error.factor} repeats a variable"
                ) from None
            shapes = self.counts[scopes]
            order = np.lexsort([factors, *shapes.T])
            for rows in np.split(order, np.flatnonzero(np.diff(shapes[order], axis=0).any(axis=1)) + 1):
                shape = shapes[rows[0]]
                offsets = np.arange(shape.prod()).reshape(shape, order="F" if first_fastest else "C")
                yield FactorGroup(scopes[rows], entries[np.add.outer(starts[factors[rows]], offsets)], factors[rows])

    def _owners(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.arities)), self.arities)


def in_order(model: MRF) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each factor's scope and table in turn, without the memory that ``model.factors`` keeps."""
    homes = np.empty((2, model.n_factors), np.int64)
    for g, group in enumerate(model.groups):
        homes[0, group.index], homes[1, group.index] = g, np.arange(len(group.index))
    for g, row in zip(homes[0], homes[1], strict=True):
        yield model.groups[g].scopes[row], model.groups[g].tables[row, ...]


def line(numbers: np.ndarray) -> str:
    """A line of numbers, each in the fewest digits that read back exactly."""
    return " ".join(map(repr, numbers.ravel().tolist())) + "\n"
