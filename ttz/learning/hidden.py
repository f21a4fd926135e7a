"""The sum over what examples hide, cut into the connected parts of their hidden variables.

Given the variables that an example shows, those parts are independent. Each is a small model whose table entries are
some of the batch's. Parts with the same variables, features and surroundings are summed once. Large parts that
all differ would each need a call of an engine, so on a narrow graph their examples go into one batch instead.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components

from ttz.core import prices
from ttz.core.budget import Budget
from ttz.engines.contraction.steering.search import rough_work
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.learning.data import EXAMPLES, PIECE, ExampleBatch
from ttz.learning.listing import ListedParts, engine_work, state_places
from ttz.learning.proof.layout import HIDDEN, Layout
from ttz.models.mrf import MRF, FactorGroup

_FEW_STATES = 16
"""A part with no more joint states is always listed state by state."""
_FEW_TERMS = 2**15
"""So are parts whose lists hold no more terms: adding those up takes less time than one call of an engine."""


class LargeParts(NamedTuple):
    """Models like ``structure``. Row r of ``places`` picks the log tables of one, which occurs ``counts[r]`` times."""

    structure: MRF
    places: np.ndarray
    counts: np.ndarray


class ShownWeights:
    """The log weight of what a batch shows, up to a constant: ``counts`` times the entries, plus the parts' ln Z."""

    def __init__(self, batch: ExampleBatch, budget: Budget) -> None:
        self._layout, self._budget = batch.family.layout, budget
        self._width = len(batch.inputs) * self._layout.size
        self.listed: list[ListedParts] = []
        self.large: list[LargeParts] = []
        self._waiting: list[tuple[np.ndarray, np.ndarray]] = []
        self._n_waiting = 0
        self.counts = np.zeros(self._width)
        for models, states in batch.pieces(budget, self._layout.scopes.size + batch.states.shape[1]):
            selected, hidden = batch.selected(models, states), states == HIDDEN
            if hidden.any():
                selected = self._add_parts(selected, hidden)
            self.counts += np.bincount(selected.ravel(), minlength=self._width)
        self._flush()

    def _add_parts(self, selected: np.ndarray, hidden: np.ndarray) -> np.ndarray:
        """Take in what these examples hide, and return the selected entries that no part covers."""
        layout = self._layout
        factors = np.repeat(np.arange(len(layout.scopes)), layout.scopes.shape[1])
        shape = len(layout.cardinalities), len(layout.scopes)
        touching = scipy.sparse.csr_array((np.ones(len(factors)), (layout.scopes.ravel(), factors)), shape=shape)
        factors_of = np.split(touching.indices, touching.indptr[1:-1])
        parts, together = [], np.zeros(len(hidden), dtype=bool)
        for variables, examples in _connected_parts(layout, hidden):
            self._budget.check_time(EXAMPLES)
            own = np.unique(np.concatenate([factors_of[v] for v in variables.tolist()]))
            n_states = math.prod(layout.cardinalities[variables].tolist())
            parts.append((variables, examples, own, n_states))
            if n_states > _FEW_STATES and n_states * len(own) * len(examples) > _FEW_TERMS:
                together[examples] |= len(examples) * self._member_work < engine_work(len(own))
        together &= self._budget.can_keep(8 * layout.size * together.sum())
        for variables, examples, own, n_states in parts:
            if len(examples := examples[~together[examples]]):
                firsts, counts = _distinct_rows(selected[examples[:, None], own])
                n_terms = n_states * max(firsts.size, 1)
                if n_states <= _FEW_STATES or (n_terms <= _FEW_TERMS and self._budget.can_keep(12 * n_terms)):
                    self._list(variables, own, firsts, counts)
                else:
                    self._keep_large(variables, own, firsts, counts)
        if together.any():
            self._keep_whole(selected[together], hidden[together])
        return selected[~(hidden[:, layout.scopes].any(axis=2) | together[:, None])]

    @cached_property
    def _numbered(self) -> MRF:
        """The whole model, with tables that hold their own places."""
        return self._layout.model(np.arange(self._layout.size, dtype=float))

    @cached_property
    def _member_work(self) -> float:
        """What one more member adds to a batch on the whole graph."""
        passes = 2 * rough_work(FactorGraph.from_model(self._numbered), self._budget)
        return passes + 20 * self._layout.size * prices.GATHER

    def _keep_whole(self, selected: np.ndarray, hidden: np.ndarray) -> None:
        """Each example as the whole graph, whose tables ignore the variables shown. That adds a constant to ln Z."""
        layout = self._layout
        self._budget.keep("keeping the hidden parts", 8 * layout.size * len(hidden))
        factors = np.repeat(np.arange(len(layout.starts)), np.diff(layout.starts, append=layout.size))
        within = np.arange(layout.size) - layout.starts[factors]
        for start in range(0, len(hidden), step := max(PIECE // layout.size, 1)):
            places = selected[start : start + step, factors]
            for variables, strides in zip(layout.scopes[factors].T, layout.strides[factors].T, strict=True):
                states = within // np.maximum(strides, 1) % layout.cardinalities[variables]
                places += hidden[start : start + step, variables] * (states * strides)
            self.large.append(LargeParts(self._numbered, *_distinct_rows(places)))

    def _list(self, variables: np.ndarray, own: np.ndarray, firsts: np.ndarray, counts: np.ndarray) -> None:
        offsets = state_places(self._layout, variables, own)
        self._budget.keep("listing the hidden states", 12 * len(firsts) * (offsets.size + len(offsets)))
        self._waiting.append((firsts[:, None, :] + offsets, counts))
        self._n_waiting += len(firsts) * offsets.size
        if self._n_waiting > PIECE:
            self._flush()

    def _flush(self) -> None:
        if self._waiting:
            self.listed.append(ListedParts(self._waiting, self._width))
        self._waiting, self._n_waiting = [], 0

    def _keep_large(self, variables: np.ndarray, own: np.ndarray, firsts: np.ndarray, counts: np.ndarray) -> None:
        """The numbered tables, with all other variables in state 0, tell which entries the part has."""
        layout = self._layout
        others = np.setdiff1d(np.arange(len(layout.cardinalities)), variables).tolist()
        graph = FactorGraph.from_model(self._numbered.with_evidence(dict.fromkeys(others, 0), by_number=True))
        size = sum(group.tables.size for group in graph.groups)
        self._budget.keep("keeping the hidden parts", 8 * size * (len(firsts) + 3))
        groups, places = [], []
        for group in graph.groups:
            index = np.searchsorted(own, group.index)
            groups.append(FactorGroup(np.searchsorted(variables, group.scopes), np.zeros(group.tables.shape), index))
            offsets = group.tables.reshape(len(index), -1).astype(np.intp) - layout.starts[group.index, None]
            places.append((firsts[:, index, None] + offsets).reshape(len(firsts), -1))
        structure = MRF.from_groups(layout.cardinalities[variables], groups, log=True)
        self.large.append(LargeParts(structure, np.hstack(places), counts))


def _connected_parts(layout: Layout, hidden: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each set of variables that is a connected part of what some examples hide, with those examples."""
    n, links = hidden.shape[1], [np.zeros((2, 0), dtype=np.intp)]
    for first, second in combinations(layout.scopes.T, 2):
        examples, factors = np.nonzero(hidden[:, first] & hidden[:, second] & (first != second))
        links.append(n * examples + np.array([first[factors], second[factors]]))
    ends = np.hstack(links)
    joined = scipy.sparse.csr_array((np.ones(ends.shape[1]), tuple(ends)), shape=(hidden.size, hidden.size))
    nodes = np.flatnonzero(hidden)
    labels = connected_components(joined, directed=False)[1][nodes]
    order = np.argsort(labels, kind="stable")
    nodes, sizes = nodes[order], np.bincount(labels)[labels[order]]
    for size in np.unique(sizes).tolist():
        examples, variables = np.divmod(nodes[sizes == size].reshape(-1, size), n)
        order, starts = _equal_rows(variables)
        for same in np.split(order, starts[1:]):
            yield variables[same[0]], examples[same, 0]


def _distinct_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if len(rows) == 1 or not rows.size:
        return rows[:1], np.array([len(rows)])
    order, starts = _equal_rows(rows)
    return rows[order[starts]], np.diff(starts, append=len(rows))


def _equal_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An order that puts equal rows together, and where each run of them starts in it."""
    words = np.ascontiguousarray(rows).view(f"S{rows.shape[1] * rows.itemsize}").ravel()
    order = np.argsort(words, kind="stable")
    return order, np.flatnonzero(np.r_[True, words[order[1:]] != words[order[:-1]]])
