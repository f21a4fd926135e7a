"""Between the factor-by-factor order of a file and the stacks by shape of a model."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ttz.core.arrays import distinct_rows, positions_of_each
from ttz.models.checks import MAX_ARITY, MAX_ENTRIES, FactorError, check_scopes, find_bad_entry, state_counts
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
            firsts_of_shape, shape_of = distinct_rows(shapes[:, ::-1])  # the groups are sorted by their last axis first
            for rows in positions_of_each(shape_of, len(firsts_of_shape)):
                shape = shapes[rows[0]]
                flat = _runs(entries, starts[factors[rows]], shape.prod())
                tables = _with_first_fastest(flat, shape) if first_fastest else flat.reshape(-1, *shape)
                yield FactorGroup(scopes[rows], tables, factors[rows])

    def _owners(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.arities)), self.arities)


def read_weights(tokens: Tokens, positions: np.ndarray, owners: np.ndarray, log: bool) -> np.ndarray:
    """The weights, or log weights, at ``positions``, which belong to the factors ``owners``."""
    values = tokens.numbers[positions]
    if bad := find_bad_entry(values, log):
        raise tokens.fault(positions[bad[0]], f"factor {owners[bad[0]]} has the entry {values[bad[0]]}. {bad[1]}")
    return values


def set_listed_entries(
    tokens: Tokens,
    entries: np.ndarray,
    starts: np.ndarray,
    indices: np.ndarray,
    positions: np.ndarray,
    owners: np.ndarray,
    log: bool,
) -> None:
    """Put the weights at ``positions`` in ``entries``, each at its index in its owner's table."""
    slots = starts[owners] + indices
    order = np.argsort(slots, kind="stable")
    if len(again := order[1:][np.diff(slots[order]) == 0]):
        raise tokens.fault(positions[again[0]], f"factor {owners[again[0]]} lists entry {indices[again[0]]} twice")
    entries[slots] = read_weights(tokens, positions, owners, log)


def _runs(entries: np.ndarray, starts: np.ndarray, size: int) -> np.ndarray:
    """A row of ``size`` entries from each start. One that is most of ``entries`` is not copied."""
    if len(starts) == 1 and 2 * size > len(entries):
        return entries[None, starts[0] : starts[0] + size]
    return np.lib.stride_tricks.sliding_window_view(entries, size)[starts]


def _with_first_fastest(flat: np.ndarray, shape: np.ndarray) -> np.ndarray:
    """A stack of tables of this shape, from rows in which the first variable runs fastest."""
    return flat.reshape(-1, *shape[::-1]).transpose(0, *range(len(shape), 0, -1))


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
