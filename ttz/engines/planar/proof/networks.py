"""Ising and dimer models as weighted graphs, read from log tables: docs/proofs/planar.md, (P1) to (P3)."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ttz.core.proof.checks import check
from ttz.core.proof.floats import FUNCTION_ERROR, SLACK, UNIT
from ttz.engines.planar.proof.embedding import components
from ttz.graph.proof.factor_graph import FactorGraph

LOG_2 = math.log(2)
_UNDERFLOW = 2.0**-1000


@dataclass(frozen=True)
class Network:
    """A graph with a number on each edge. Each vertex from 0 to ``ends.max()`` is on an edge."""

    ends: np.ndarray
    values: np.ndarray

    @property
    def n_vertices(self) -> int:
        return int(self.ends.max(initial=-1)) + 1

    def parts(self, labels: np.ndarray) -> list[Self]:
        """One network for each distinct label of a vertex. The product of their Z is the Z of this one."""
        label, other = labels[self.ends].T
        check((label == other).all(), "an edge joins two parts")
        order = np.argsort(label, kind="stable")
        return [
            replace(self, ends=_renumbered(self.ends[edges]), values=self.values[edges])
            for edges in np.split(order, np.flatnonzero(np.diff(label[order])) + 1)
            if len(edges)
        ]


class Dimers(Network):
    """Z is the sum over perfect matchings of the product of exp(``values``). No value is positive."""


class Ising(Network):
    """Z is the sum over spins. An edge weighs 1 if the spins' product has the sign of its value, else exp(-|value|)."""

    def refined(self, ends: np.ndarray, site: np.ndarray) -> "Ising":
        """A network with the same Z, in which vertex v is a copy of the spin ``site[v]``: (P2).

        The first rows of ``ends`` are the old edges. A further edge ties two copies of one spin together, or else is
        without effect.
        """
        check(ends.dtype.kind == site.dtype.kind == "i" and site.ndim == 1, "vertices must be integers")
        check(np.array_equal(np.unique(ends), np.arange(len(site))), "each copy must be on an edge")
        check(np.array_equal(site[ends[: len(self.ends)]], self.ends), "the old edges must join the same spins")
        check(np.array_equal(np.unique(site), np.arange(self.n_vertices)), "each copy must be of an old spin")
        added = ends[len(self.ends) :]
        ties = site[added[:, 0]] == site[added[:, 1]]
        check(components(len(site), added[ties])[0] == self.n_vertices, "all copies of a spin must be tied together")
        return Ising(ends, np.concatenate([self.values, np.where(ties, np.inf, 0.0)]))


@dataclass(frozen=True)
class Reading:
    """The ln Z of a graph's tables is within ``error`` of ``constant`` plus the ln Z of ``network``."""

    network: Network
    constant: float
    error: float


class Spins:
    """A model of binary variables in tables of one or two, as couplings and fields: (P1).

    ``fields`` has the net field of each variable, and ``noise`` bounds the rounding error in it.
    """

    def __init__(self, graph: FactorGraph) -> None:
        count = graph.n_variables
        by_shape = {shape: [g for g in graph.groups if g.tables.shape[1:] == shape] for shape in ((2,), (2, 2))}
        check(sum(map(len, by_shape.values())) == len(graph.groups), "a table is not over one or two binary variables")
        (lone, singles), (pairs, tables) = (
            (
                np.concatenate([np.zeros((0, len(shape)), np.int64), *(group.scopes for group in groups)]),
                np.concatenate(
                    [np.zeros((0, math.prod(shape))), *(g.tables.reshape(len(g.index), -1) for g in groups)]
                ),
            )
            for shape, groups in by_shape.items()
        )
        level, field = _mean_and_half_difference(singles[:, 0], singles[:, 1])
        agree, along = _mean_and_half_difference(tables[:, 0], tables[:, 3])
        differ, across = _mean_and_half_difference(tables[:, 1], tables[:, 2])
        sizes = _sizes(np.concatenate([np.tile(singles, 2), tables])).max(axis=1) + _UNDERFLOW

        sites = np.concatenate([lone[:, 0], pairs[:, 0], pairs[:, 1]])
        terms = np.concatenate([field, (along + across) / 2, (along - across) / 2])
        self.fields = np.bincount(sites, terms, count)
        at_sites = np.bincount(sites, np.concatenate([sizes, sizes[len(lone) :]]), count)
        self.noise = UNIT * (np.bincount(sites, minlength=count) + 2) * at_sites

        self.ends, edge, repeats = _distinct_pairs(pairs)
        agree, differ = np.bincount(edge, agree), np.bincount(edge, differ)
        larger = np.maximum(agree, differ)
        self.gaps = np.subtract(agree, differ, out=np.zeros(len(larger)), where=larger > -np.inf)
        self._terms = np.concatenate([level, larger])
        self._cardinalities = graph.cardinalities
        self._error = self.noise.sum() + UNIT * (sizes.sum() + (repeats[edge] + 2) @ sizes[len(lone) :])

    def reading(self, kept: np.ndarray, every_pair: bool = False) -> Reading:
        """The fields flagged in ``kept`` become edges to one more spin in each component. The others are charged.

        A pair whose coupling is 0 gets an edge only with ``every_pair``.
        """
        count = len(self.fields)
        check(kept.dtype == bool and kept.shape == (count,), "each variable needs one flag")
        coupled, sites = (self.gaps != 0) | bool(every_pair), np.flatnonzero(kept)
        extra = count + components(count, self.ends[coupled])[1][sites]
        ends = np.concatenate([self.ends[coupled], np.column_stack([sites, extra])])
        network = Ising(_renumbered(ends), np.concatenate([self.gaps[coupled], 2 * self.fields[sites]]))
        is_free = np.bincount(ends.ravel(), minlength=count)[:count] == 0
        logs = np.append(np.log(self._cardinalities[is_free]), -len(np.unique(extra)) * LOG_2)
        constant = math.fsum(np.concatenate([self._terms, np.abs(self.fields[sites]), logs]))
        error = self._error + np.abs(self.fields[~kept]).sum() + 2 * FUNCTION_ERROR * np.abs(logs).sum()
        return _reading(network, constant, error)


def read_dimers(graph: FactorGraph) -> Reading:
    """A model with a binary variable on each edge, and at each vertex a table that allows one dimer there: (P3)."""
    check(all(set(group.tables.shape[1:]) == {2} for group in graph.groups), "a variable has more than two states")
    count = graph.n_variables
    scopes, occupied, weights, scales, singles = [], [], [], [], []
    for group in graph.groups:
        if group.scopes.shape[1] == 1:
            singles.append(group)
        else:
            states, logs = _one_dimer(group.tables)
            scopes.append(group.scopes)
            occupied.append(states.ravel())
            largest = logs.max(axis=1)
            scales.append(np.where(largest > -np.inf, largest, 0.0))
            weights.append(logs - scales[-1][:, None])
    check(scopes, "no table joins two variables")
    variable = np.concatenate([scope.ravel() for scope in scopes])
    arities = np.concatenate([np.full(len(scope), scope.shape[1]) for scope in scopes])
    uses = np.bincount(variable, minlength=count)
    check(np.isin(uses, (0, 2)).all(), "a variable is not in exactly two tables, as the edge of a dimer model is")

    unary, sizes, repeats = np.zeros((count, 2)), np.zeros(count), np.zeros(count)
    for group in singles:
        check(uses[group.scopes].all() and np.isfinite(group.tables).all(), "a variable is fixed, or on no edge")
        np.add.at(unary, group.scopes[:, 0], group.tables)
        np.add.at(sizes, group.scopes[:, 0], _sizes(group.tables).max(axis=1))
        np.add.at(repeats, group.scopes[:, 0], 1)

    # Row k of these arrays has the two ends of the edge of variable edges[k].
    halves = np.argsort(variable, kind="stable").reshape(-1, 2)
    edges, ends = variable[halves[:, 0]], np.repeat(np.arange(len(arities)), arities)[halves]
    states = np.concatenate(occupied)[halves]
    logs = np.concatenate([weight.ravel() for weight in weights])[halves]
    error = UNIT * (repeats + 6) @ sizes + 3 * UNIT * _sizes(logs).sum()
    full, empty = unary[edges, states[:, 0]], unary[edges, 1 - states[:, 0]]
    logs[:, 0] += full - empty

    # Where the two ends differ on which state is the dimer, a new vertex between them makes two edges of the one.
    plain = states[:, 0] == states[:, 1]
    middle = len(arities) + np.arange(np.count_nonzero(~plain))
    pairs = np.concatenate([ends[plain], np.column_stack([ends[~plain].ravel(), np.repeat(middle, 2)])])
    values = np.concatenate([logs[plain].sum(axis=1), logs[~plain].ravel()])
    free = np.log(graph.cardinalities[uses == 0])
    return _scaled_dimers(pairs, values, np.concatenate([*scales, empty, free]), error + FUNCTION_ERROR * free.sum())


def _one_dimer(tables: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each table and axis, the state that means a dimer, and the entry with a dimer on that axis alone."""
    flat, arity = tables.reshape(len(tables), -1), tables.ndim - 1
    allowed = np.count_nonzero(flat > -np.inf, axis=1)
    reason = "a table neither couples two spins nor allows just one dimer at a vertex"
    check((allowed <= arity).all(), reason)
    bits, rows = 1 << np.arange(arity)[::-1], np.arange(len(flat))[:, None]
    best, vacant = flat.argmax(axis=1), np.full(len(flat), -1)
    for bit in bits:
        around = np.count_nonzero(flat[rows, (best ^ bit)[:, None] ^ bits] > -np.inf, axis=1)
        vacant = np.where(around == allowed, best ^ bit, vacant)
    check((vacant >= 0).all(), reason)
    return (vacant[:, None] & bits == 0).astype(np.int64), flat[rows, vacant[:, None] ^ bits]


def _scaled_dimers(pairs: np.ndarray, values: np.ndarray, terms: np.ndarray, error: float) -> Reading:
    """Add up parallel edges, and divide by a weight at each vertex so that no edge weighs more than 1."""
    ends, edge, repeats = _distinct_pairs(pairs)
    merged = np.full(len(ends), -np.inf)
    np.logaddexp.at(merged, edge, values)
    error += 4 * FUNCTION_ERROR * (repeats[edge] - 1) @ (_sizes(values) + repeats[edge])
    shifts = np.full(ends.max() + 1, -np.inf)
    np.maximum.at(shifts, ends.ravel(), np.repeat(merged / 2, 2))
    shifts[shifts == -np.inf] = 0.0
    shift = shifts[ends].sum(axis=1)
    scaled = np.minimum(merged - shift, 0.0)
    error += UNIT * (np.abs(shifts).sum() + _sizes(scaled).sum()) + len(ends) * _UNDERFLOW
    return _reading(Dimers(ends, scaled), math.fsum(np.concatenate([terms, shifts])), error)


def _reading(network: Network, constant: float, error: float) -> Reading:
    """Charge the one rounding of ``constant`` too."""
    return Reading(network, constant, SLACK * float(error + UNIT * abs(constant)) if constant > -math.inf else 0.0)


def _sizes(logs: np.ndarray) -> np.ndarray:
    """The absolute values, with 0 for the log of zero, which is never rounded."""
    return np.where(logs > -np.inf, np.abs(logs), 0.0)


def _mean_and_half_difference(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    finite = first > -np.inf
    check((finite == (second > -np.inf)).all(), "a table has a zero that reversing all spins would move")
    return (first + second) / 2, np.subtract(first, second, out=np.zeros(len(first)), where=finite) / 2


def _distinct_pairs(pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct unordered pairs, which of them each row is, and how often each occurs."""
    base = int(pairs.max(initial=0)) + 1
    lower, higher = np.minimum(*pairs.T), np.maximum(*pairs.T)
    keys, which, repeats = np.unique(lower * base + higher, return_inverse=True, return_counts=True)
    return np.column_stack(np.divmod(keys, base)), which, repeats


def _renumbered(ends: np.ndarray) -> np.ndarray:
    """The same edges, without the gaps in the vertices' numbers."""
    return np.unique(ends.ravel(), return_inverse=True)[1].reshape(ends.shape)
