"""Convex message passing: sequential tree-reweighted messages (TRW-S), on factors of any arity.

The factors are strung into chains that follow an order of the variables, and log weight is moved between the chains
until they agree. Unlike belief propagation this lowers one convex bound, so it cannot settle on the wrong domain of a
cold model. Variables of one *front* share no factor and are updated at once.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.sparse import csgraph

from ttz.core import prices
from ttz.core.budget import Budget
from ttz.graph.colouring import colour, neighbours
from ttz.graph.distributions import unary_logs
from ttz.graph.local.messages import Messages
from ttz.graph.paths import dijkstra
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.proof.states import best_states, finite_peak, rows_by_size, split_by, state_offsets, state_rows

_DEPTH = 600
"""Longer chains are broken, since each front costs some calls however small it is. Even, to keep two colours."""

_FIRST, _MIDDLE, _LAST = range(3)
_RANGE = 1e6
"""A message falls at most this many typical spans of a table below its peak, so that all stay finite."""


class _Senders(NamedTuple):
    """Factors of one shape that send to one front: the receiving axis comes first, and the factor last."""

    tables: np.ndarray
    own: np.ndarray
    others: list[np.ndarray]
    closing: np.ndarray


class _Front(NamedTuple):
    """Where a front's states and messages lie, and who sends to it on the way forward (0) and back (1)."""

    states: slice
    messages: slice
    senders: tuple[list[_Senders], list[_Senders]]


def convex_setup(graph: FactorGraph) -> tuple[float, float]:
    """The work and the bytes that building :class:`ConvexMessages` takes."""
    wide = [group for group in graph.groups if group.tables.ndim > 2]
    entries = sum(group.tables.size * group.scopes.shape[1] for group in wide)
    links = sum(group.scopes.size * (sum(group.tables.shape[1:]) + group.scopes.shape[1]) for group in wide)
    calls = 400 + 40 * min(4 * math.sqrt(graph.n_variables), _DEPTH) * len(wide)
    return calls * prices.CALL + 3 * entries * prices.GATHER + 2 * links * prices.SORT, 24.0 * entries + 40.0 * links


class ConvexMessages:
    """Messages that can be run further at any time. ``work`` is the price of one sweep, forward and back.

    Nothing here is proved: any :meth:`shifts` leave the model as it is, and a bound is to be computed from those.
    """

    def __init__(self, graph: FactorGraph) -> None:
        self.graph, self.sweeps = graph, 0
        self.bounds: list[float] = []
        """After each sweep, the sum over the chains of T ln sum exp(log weight / T); their peaks' sum at T = 0."""
        self._temperature, self._since = 0.0, 0
        sizes = graph.cardinalities
        self._wide = [g for g, group in enumerate(graph.groups) if group.tables.ndim > 2]
        scopes = [graph.groups[g].scopes for g in self._wide]
        self._front = front = _fronts(graph.n_variables, scopes)
        self._order = np.argsort(front, kind="stable")
        offsets = state_offsets(sizes[self._order])
        self._starts = offsets[np.argsort(self._order)]
        self._rows = _ranges(self._starts, sizes)
        """Inside, states are listed front by front. This is the place there of each state in the graph's order."""
        self._unary = np.empty(len(self._rows))
        self._unary[self._rows] = unary_logs(graph)

        # An end is one variable of one factor. Its message is one run of a flat array, also ordered by front.
        roles = [_roles(front[scope]) for scope in scopes]
        ends, role = (np.concatenate([np.zeros(0, np.int64), *map(np.ravel, parts)]) for parts in (scopes, roles))
        by_front = np.argsort(front[ends], kind="stable")
        places = state_offsets(sizes[ends[by_front]])
        flat = np.split(places[np.argsort(by_front)], np.cumsum([scope.size for scope in scopes]))
        self._places = [part.reshape(scope.shape) for part, scope in zip(flat, scopes, strict=False)]
        ends, role = ends[by_front], role[by_front]
        self._targets = _ranges(self._starts[ends], sizes[ends])
        first, middle, last = (np.bincount(ends[role == kind], minlength=len(sizes)) for kind in range(3))
        self._chains = np.maximum(middle + np.maximum(first, last), 1)
        self._ending = self._chains - middle - last
        """How many chains end at each variable on the way back."""
        self._shares = [np.repeat((role != kept) / self._chains[ends], sizes[ends]) for kept in (_LAST, _FIRST)]
        self._moved, self._heard = np.zeros((2, places[-1]))

        edges = np.arange(front.max(initial=0) + 2)
        states, messages = offsets[front[self._order].searchsorted(edges)], places[front[ends].searchsorted(edges)]
        spans = zip(pairwise(states.tolist()), pairwise(messages.tolist()), strict=True)
        self._fronts = [_Front(slice(*a), slice(*b), ([], [])) for a, b in spans]
        self._local = self._targets - np.repeat(states[:-1], np.diff(messages))
        self._floor = -_RANGE * _typical_span(graph)
        self._add_senders(roles)
        every = [part for one in self._fronts for way in one.senders for part in way]
        calls = 16 * len(self._fronts) + sum(14 + 2 * len(part.others) for part in every)
        entries = sum(part.tables.size * (prices.FUNCTION + (4 + len(part.others)) * prices.ENTRY) for part in every)
        self.work = calls * prices.CALL + entries + 8 * len(self._moved) * prices.GATHER

    def _add_senders(self, roles: list[np.ndarray]) -> None:
        by_shape: dict[tuple[int, ...], list[tuple[np.ndarray, ...]]] = {}
        for g, role, places in zip(self._wide, roles, self._places, strict=True):
            group = self.graph.groups[g]
            shape = group.tables.shape[1:]
            for axis in range(len(shape)):
                axes = [axis, *sorted((a for a in range(len(shape)) if a != axis), key=shape.__getitem__)]
                tables = group.tables.transpose(*(a + 1 for a in axes), 0)
                part = tables, places[:, axes].T, 3 * self._front[group.scopes[:, axis]] + role[:, axis]
                by_shape.setdefault(tables.shape[:-1], []).append(part)
        for shape, parts in by_shape.items():
            tables, places, keys = (np.concatenate(column, axis=-1) for column in zip(*parts, strict=True))
            for members in split_by(keys // 3):
                for way, silent in enumerate((_FIRST, _LAST)):
                    if len(rows := members[keys[members] % 3 != silent]):
                        own, *others = (places[a, rows] + np.arange(d)[:, None] for a, d in enumerate(shape))
                        others = [o.reshape(len(o), *[1] * (len(others) - a - 1), -1) for a, o in enumerate(others)]
                        senders = _Senders(tables.take(rows, axis=-1), own, others, 1.0 * (keys[rows] % 3 == _FIRST))
                        self._fronts[keys[rows[0]] // 3].senders[way].append(senders)

    def run(self, budget: Budget, max_sweeps: int, temperature: float = 0.5, gap: float = 0.0) -> bool:
        """Sweep while the budget pays; whether the bound has less than about ``gap`` left to fall.

        Each chain is summed at ``temperature``: 0 gives max-product messages.
        """
        if temperature != self._temperature:
            self._temperature, self._since = temperature, len(self.bounds)
        for _ in range(max_sweeps):
            if not budget.affords(self.work):
                break
            self._pass(0, temperature)
            self.bounds.append(self._pass(1, temperature) + self._chain_ends(temperature))
            self.sweeps += 1
            budget.spend(self.work)
            recent = self.bounds[self._since + max((len(self.bounds) - self._since) * 3 // 4 - 1, 0) :]
            if self.bounds[-1] == -math.inf or (len(recent) > 1 and 4 * (recent[0] - recent[-1]) <= gap):
                return True
        return False

    def _pass(self, way: int, temperature: float) -> float:
        """Each front hears from the factors behind it, and hands its beliefs on. Returns the closed factors' peaks."""
        moved, shares, total = self._moved, self._shares[way], 0.0
        for front in self._fronts[:: -1 if way else 1]:
            for senders in front.senders[way]:
                total += float(self._send(senders, moved, temperature) @ senders.closing)
            part = front.messages
            self._heard[part] = moved[part]
            moved[part] -= shares[part] * self._beliefs(front, moved)[self._local[part]]
        return total

    def _send(self, senders: _Senders, moved: np.ndarray, temperature: float) -> np.ndarray:
        """Move to the receiving variables all that these factors know of them, less the peaks that are returned."""
        joint = senders.tables
        for rows in senders.others:
            joint = joint - moved[rows]
        joint = joint.reshape(len(joint), -1, joint.shape[-1])
        message = np.maximum.reduce(joint, axis=1, initial=-1e300)
        if temperature:
            joint -= message[:, None]
            joint *= 1 / temperature
            message += temperature * np.log(np.maximum(np.add.reduce(np.exp(joint, out=joint), axis=1), 1.0))
        peaks = np.maximum.reduce(message)
        moved[senders.own] = np.maximum(message - peaks, self._floor)
        return peaks

    def _beliefs(self, front: _Front, moved: np.ndarray) -> np.ndarray:
        unary = np.maximum(self._unary[front.states], self._floor * _RANGE)
        return unary + np.bincount(self._local[front.messages], moved[front.messages], len(unary))

    def _chain_ends(self, temperature: float) -> float:
        beliefs, total = self.log_beliefs, 0.0
        for variables, rows in rows_by_size(self.graph.cardinalities):
            ends = self._ending[variables] > 0
            shares = beliefs[rows[:, ends]] / self._chains[variables[ends]]
            peaks = temperature * np.logaddexp.reduce(shares / temperature) if temperature else shares.max(axis=0)
            total += float(peaks @ self._ending[variables[ends]])
        return total

    @property
    def log_beliefs(self) -> np.ndarray:
        """Each variable's own tables plus all messages to it, one variable after another."""
        return (self._unary + np.bincount(self._targets, self._heard, len(self._unary)))[self._rows]

    def bound(self) -> float:
        """The latest of ``bounds``, for the whole model."""
        return self.bounds[-1] + self.graph.constant if self.bounds else math.inf

    def shifts(self) -> list[list[np.ndarray]]:
        """For each group and axis, the finite log weight (factors, states) moved from the factor to that variable."""
        return self._by_group(self._moved)

    def messages(self) -> Messages:
        """What each factor tells its variables, and what the rest of its own chain tells the factor."""
        offsets, beliefs = state_offsets(self.graph.cardinalities), self.log_beliefs
        to_variable = self._by_group(self._heard)
        to_factor: list[list[np.ndarray]] = []
        for group, heard in zip(self.graph.groups, to_variable, strict=True):
            if group.tables.ndim == 2:
                heard[0] = group.tables
            to_factor.append([])
            for scope, message in zip(group.scopes.T, heard, strict=True):
                told = beliefs[state_rows(offsets, scope, message.shape[1])] / self._chains[scope]
                told = told - message.T if group.tables.ndim > 2 else told
                to_factor[-1].append((told - finite_peak(told)).T)
        return Messages(to_variable, to_factor, beliefs, False, self.sweeps)

    def state(self) -> np.ndarray:
        """A good state, at the price of a sweep: each front takes its best states, given those chosen before it."""
        moved, sizes = self._moved.copy(), self.graph.cardinalities
        states = np.zeros(len(sizes), dtype=np.int64)
        for front, variables in zip(self._fronts, split_by(self._front), strict=False):
            for senders in front.senders[0]:
                self._send(senders, moved, 0.0)
            states[variables] = best_states(sizes[variables], self._beliefs(front, moved))
            barred = np.full(front.states.stop - front.states.start, np.inf)
            barred[self._starts[variables] - front.states.start + states[variables]] = 0.0
            moved[front.messages] = barred[self._local[front.messages]]
        return states

    def _by_group(self, flat: np.ndarray) -> list[list[np.ndarray]]:
        found = [[np.zeros(group.tables.shape)] if group.tables.ndim == 2 else [] for group in self.graph.groups]
        for g, places in zip(self._wide, self._places, strict=True):
            shape = self.graph.groups[g].tables.shape[1:]
            found[g] = [flat[places[:, axis, None] + np.arange(d)] for axis, d in enumerate(shape)]
        return found


def _fronts(n: int, scopes: list[np.ndarray]) -> np.ndarray:
    """Number the variables by their distance from a far end of their component, and by colour within one distance."""
    if not scopes:
        return np.zeros(n, dtype=np.int64)
    links = neighbours(n, scopes).astype(float)
    labels = csgraph.connected_components(links, connection="strong")[1]
    distance = -np.diff(links.indptr)
    for _ in range(2):
        order = np.lexsort((-distance, labels))
        sources = order[np.flatnonzero(np.diff(labels[order], prepend=-1))]
        distance = dijkstra(links, indices=sources, min_only=True).astype(np.int64)
    u, v = links.nonzero()
    level = distance[u] == distance[v]
    colours = colour(scipy.sparse.csr_array((np.ones(level.sum(), bool), (u[level], v[level])), shape=(n, n)))
    return np.unique(distance % _DEPTH * (colours.max() + 1) + colours, return_inverse=True)[1]


def _roles(fronts: np.ndarray) -> np.ndarray:
    return _MIDDLE - (fronts == fronts.min(axis=1, keepdims=True)) + (fronts == fronts.max(axis=1, keepdims=True))


def _ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The runs ``start, start + 1, ...`` of these lengths, one after another."""
    offsets = state_offsets(lengths)
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths)


def _typical_span(graph: FactorGraph) -> float:
    """The largest, among the groups, of the median distance of a finite entry from its table's peak; at least 1."""
    spans = [1.0]
    for group in graph.groups:
        tables = group.tables[:: len(group.tables) // 256 + 1]
        tables = tables.reshape(len(tables), -1)[:, :4096]
        gaps = (finite_peak(tables, 1) - tables)[tables > -np.inf]
        spans.append(float(np.median(gaps[gaps > 0])) if gaps.any() else 1.0)
    return min(max(spans), 1e280)
