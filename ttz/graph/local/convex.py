"""Convex message passing: sequential tree-reweighted messages (TRW-S), on factors of any arity.

The factors are strung into chains that follow an order of the variables, and log weight is moved between the chains
until they agree. Unlike belief propagation this lowers one convex bound, so it cannot settle on the wrong domain of a
cold model.

The variables are ordered in *fronts*. Those of one front share no factor, so they are updated at once. A *leg* is one
variable of one factor, and carries one message. One iteration visits all fronts forward and then backward.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.sparse import csgraph

from ttz.core import prices
from ttz.core.arrays import expand_ranges
from ttz.core.budget import Budget
from ttz.graph.colouring import colour, neighbours
from ttz.graph.distributions import sample_of_tables, unary_logs
from ttz.graph.local.messages import Messages
from ttz.graph.paths import distances_from
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.proof.states import best_states, finite_peak, rows_by_size, split_by, state_offsets, state_rows

_LONGEST_CHAIN = 600
"""Longer chains are broken, since each front costs some calls however small it is. Longer ones would need fewer
iterations. The number is even, so that a bipartite graph stays so."""

_PROGRESS_WINDOW = 4
"""Progress is measured over the last 1 / this of the iterations, and this multiple of it is taken as yet to come. A
larger number uses a shorter stretch, which is more recent and noisier."""

_MESSAGE_RANGE = 1e6
"""A message falls at most this many typical spans of a table below its peak, so that all messages stay finite."""

_LARGEST_SPAN = 1e280
"""Keeps a span times the square of ``_MESSAGE_RANGE`` finite."""

_LOG_ZERO = -1e300
"""Stands for the log of zero where it is subtracted."""

_SAMPLED_TABLES = 256
"""About so many tables of each group are read to find the typical span."""

_FORWARD, _BACKWARD = range(2)
_ROLES = _FIRST, _MIDDLE, _LAST = range(3)
"""Whether a leg's variable is in the first of its factor's fronts, in the last, or in between."""


class _Senders(NamedTuple):
    """Factors of one shape that send to one front.

    Attributes
    ----------
    tables
        Their log tables, with the receiving variable on the first axis and the factors on the last.
    receiving, others
        The places in a message array of the receiving legs, and of the other legs, shaped to broadcast with the tables.
    is_first
        1.0 for a factor that sends to its first variable, which on the way back is the last that it does; else 0.0.
    """

    tables: np.ndarray
    receiving: np.ndarray
    others: list[np.ndarray]
    is_first: np.ndarray


class _Front(NamedTuple):
    """A front's part of a state array and of a message array, and the factors that send to it in each direction."""

    states: slice
    messages: slice
    senders: tuple[list[_Senders], list[_Senders]]


def convex_setup(graph: FactorGraph) -> tuple[float, float]:
    """The work and the bytes that building :class:`ConvexMessages` takes."""
    groups = [group for group in graph.groups if group.tables.ndim > 2]
    entries = sum(group.tables.size * group.scopes.shape[1] for group in groups)
    indices = sum(group.scopes.size * (sum(group.tables.shape[1:]) + group.scopes.shape[1]) for group in groups)
    fronts = min(4 * math.sqrt(graph.n_variables), _LONGEST_CHAIN)
    calls = 400 + 40 * fronts * len(groups)
    work = calls * prices.CALL + 3 * entries * prices.GATHER + 2 * indices * prices.SORT
    return work, 24.0 * entries + 40.0 * indices


class ConvexMessages:
    """The messages on one graph. They can be iterated further at any time.

    Nothing here is proved: any :meth:`shifts` leave the model as it is, and a bound is to be computed from those.

    Inside, a *state array* has an entry for each state of each variable, and a *message array* one for each state of
    each leg. Both are ordered front by front.

    Attributes
    ----------
    sweeps
        The number of iterations so far.
    work
        The nominal seconds of one iteration.
    bounds
        After each iteration, the sum over the chains of T ln sum exp(log weight / T) at the temperature T. At T = 0
        that is the sum of their largest log weights.
    """

    def __init__(self, graph: FactorGraph) -> None:
        self.graph, self.sweeps = graph, 0
        self.bounds: list[float] = []
        self._temperature, self._temperature_since = 0.0, 0
        self._floor = -_MESSAGE_RANGE * _typical_span(graph)
        self._groups = [g for g, group in enumerate(graph.groups) if group.tables.ndim > 2]  # of two or more variables
        sizes, scopes = graph.cardinalities, [graph.groups[g].scopes for g in self._groups]
        self._front_of = front_of = _fronts(graph.n_variables, scopes)

        # The layout of a state array.
        order = np.argsort(front_of, kind="stable")
        offsets = state_offsets(sizes[order])
        self._state_starts = offsets[np.argsort(order)]
        self._graph_order = self._states_of(np.arange(len(sizes)))  # reorders a state array as the graph lists states
        self._unary = np.empty(len(self._graph_order))
        self._unary[self._graph_order] = unary_logs(graph)

        # The layout of a message array.
        roles = [_roles(front_of[scope]) for scope in scopes]
        variable, role = _flattened(scopes), _flattened(roles)
        by_front = np.argsort(front_of[variable], kind="stable")
        variable, role = variable[by_front], role[by_front]
        leg_offsets = state_offsets(sizes[variable])
        by_group = np.split(leg_offsets[np.argsort(by_front)], np.cumsum([scope.size for scope in scopes]))
        self._leg_starts = [starts.reshape(scope.shape) for starts, scope in zip(by_group, scopes, strict=False)]
        self._message_states = self._states_of(variable)
        self._moved = np.zeros(leg_offsets[-1])  # the log weight moved so far from each leg's factor to its variable
        self._received = np.zeros(leg_offsets[-1])  # the same, before the variable last passed its belief on

        # Each variable's belief is shared equally among the chains through it, and passed to the factors ahead.
        n_first, n_middle, n_last = (np.bincount(variable[role == kind], minlength=len(sizes)) for kind in _ROLES)
        self._n_chains = np.maximum(n_middle + np.maximum(n_first, n_last), 1)
        self._n_chains_ending = self._n_chains - n_middle - n_last  # on the way back
        self._shares = [
            np.repeat((role != behind) / self._n_chains[variable], sizes[variable]) for behind in (_LAST, _FIRST)
        ]

        front_numbers = np.arange(front_of.max(initial=0) + 2)
        state_bounds = offsets[front_of[order].searchsorted(front_numbers)]
        message_bounds = leg_offsets[front_of[variable].searchsorted(front_numbers)]
        self._fronts = [
            _Front(slice(*states), slice(*messages), ([], []))
            for states, messages in zip(pairwise(state_bounds.tolist()), pairwise(message_bounds.tolist()), strict=True)
        ]
        self._states_in_front = self._message_states - np.repeat(state_bounds[:-1], np.diff(message_bounds))
        self._add_senders(roles)
        self.work = self._iteration_work()

    def _states_of(self, variables: np.ndarray) -> np.ndarray:
        """The places in a state array of all states of these variables, one variable after another."""
        starts = self._state_starts[variables]
        return expand_ranges(starts, starts + self.graph.cardinalities[variables])[1]

    def _add_senders(self, roles: list[np.ndarray]) -> None:
        """Fill in each front's ``senders``. Every table is copied once for each of its axes, with that axis first."""
        by_shape: dict[tuple[int, ...], list[tuple[np.ndarray, ...]]] = {}
        for g, role, starts in zip(self._groups, roles, self._leg_starts, strict=True):
            group = self.graph.groups[g]
            shape = group.tables.shape[1:]
            for axis in range(len(shape)):
                axes = [axis, *sorted((a for a in range(len(shape)) if a != axis), key=shape.__getitem__)]
                tables = group.tables.transpose(*(a + 1 for a in axes), 0)
                part = tables, starts[:, axes].T, self._front_of[group.scopes[:, axis]], role[:, axis]
                by_shape.setdefault(tables.shape[:-1], []).append(part)
        for shape, parts in by_shape.items():
            tables, starts, front, role = (np.concatenate(column, axis=-1) for column in zip(*parts, strict=True))
            for members in split_by(front):
                # A factor sends nothing to the variable at which a direction enters it.
                for direction, entry in ((_FORWARD, _FIRST), (_BACKWARD, _LAST)):
                    rows = members[role[members] != entry]
                    if not len(rows):
                        continue
                    receiving, *others = (starts[a, rows] + np.arange(size)[:, None] for a, size in enumerate(shape))
                    others = [leg.reshape(len(leg), *[1] * (len(others) - a - 1), -1) for a, leg in enumerate(others)]
                    senders = _Senders(tables.take(rows, axis=-1), receiving, others, 1.0 * (role[rows] == _FIRST))
                    self._fronts[front[rows[0]]].senders[direction].append(senders)

    def _iteration_work(self) -> float:
        every = [senders for front in self._fronts for direction in front.senders for senders in direction]
        calls = 16 * len(self._fronts) + sum(14 + 2 * len(senders.others) for senders in every)
        arithmetic = sum(
            senders.tables.size * (prices.FUNCTION + (4 + len(senders.others)) * prices.ENTRY) for senders in every
        )
        return calls * prices.CALL + arithmetic + 8 * len(self._moved) * prices.GATHER

    def run(self, budget: Budget, max_sweeps: int, temperature: float = 0.5, gap: float = 0.0) -> bool:
        """Iterate up to ``max_sweeps`` times, while the budget lasts. Returns whether the messages have converged.

        They have once the bound is expected to fall by no more than ``gap``. Each chain is summed at ``temperature``:
        1 gives sum-product messages, and 0 max-product ones.
        """
        if temperature != self._temperature:
            self._temperature, self._temperature_since = temperature, len(self.bounds)
        for _ in range(max_sweeps):
            if not budget.affords(self.work):
                break
            self._pass(_FORWARD, temperature)
            self.bounds.append(self._pass(_BACKWARD, temperature) + self._sum_at_chain_ends(temperature))
            self.sweeps += 1
            budget.spend(self.work)
            if self.bounds[-1] == -math.inf or self._has_converged(gap):
                return True
        return False

    def _has_converged(self, gap: float) -> bool:
        """Whether the recent fall of the bound, at the present temperature, suggests that at most ``gap`` is left."""
        count = len(self.bounds) - self._temperature_since
        window_start = max(count * (_PROGRESS_WINDOW - 1) // _PROGRESS_WINDOW - 1, 0)
        recent = self.bounds[self._temperature_since + window_start :]
        return len(recent) > 1 and _PROGRESS_WINDOW * (recent[0] - recent[-1]) <= gap

    def _pass(self, direction: int, temperature: float) -> float:
        """Update each front in turn: it receives from the factors behind it, and passes its beliefs to those ahead.

        On the way back, the value returned is the factors' part of the bound: the constants taken out of their
        final messages.
        """
        moved, shares, total = self._moved, self._shares[direction], 0.0
        for front in self._fronts if direction == _FORWARD else reversed(self._fronts):
            for senders in front.senders[direction]:
                total += float(self._send(senders, moved, temperature) @ senders.is_first)
            part = front.messages
            self._received[part] = moved[part]
            moved[part] -= shares[part] * self._front_beliefs(front, moved)[self._states_in_front[part]]
        return total

    def _send(self, senders: _Senders, moved: np.ndarray, temperature: float) -> np.ndarray:
        """Write these factors' messages into ``moved``, each with a largest log of 0. Returns what that took off."""
        joint = senders.tables
        for rows in senders.others:
            joint = joint - moved[rows]
        joint = joint.reshape(len(joint), -1, joint.shape[-1])
        message = np.maximum.reduce(joint, axis=1, initial=_LOG_ZERO)
        if temperature:
            joint -= message[:, None]
            joint *= 1 / temperature
            message += temperature * np.log(np.maximum(np.add.reduce(np.exp(joint, out=joint), axis=1), 1.0))
        peaks = np.maximum.reduce(message)
        moved[senders.receiving] = np.maximum(message - peaks, self._floor)
        return peaks

    def _front_beliefs(self, front: _Front, moved: np.ndarray) -> np.ndarray:
        """The log beliefs on one front's states. A zero of a one-variable table outweighs any messages."""
        unary = np.maximum(self._unary[front.states], self._floor * _MESSAGE_RANGE)
        return unary + np.bincount(self._states_in_front[front.messages], moved[front.messages], len(unary))

    def _sum_at_chain_ends(self, temperature: float) -> float:
        """The variables' part of the bound after a backward pass: each chain's last sum, over its first variable."""
        beliefs, total = self.log_beliefs(), 0.0
        for variables, rows in rows_by_size(self.graph.cardinalities):
            is_end = self._n_chains_ending[variables] > 0
            logs = beliefs[rows[:, is_end]] / self._n_chains[variables[is_end]]
            sums = temperature * np.logaddexp.reduce(logs / temperature) if temperature else logs.max(axis=0)
            total += float(sums @ self._n_chains_ending[variables[is_end]])
        return total

    def log_beliefs(self) -> np.ndarray:
        """Each variable's one-variable tables plus all messages to it, in the graph's order of the states."""
        return (self._unary + np.bincount(self._message_states, self._received, len(self._unary)))[self._graph_order]

    def bound(self) -> float:
        """The latest of ``bounds``, with the graph's constant added. Infinite before the first iteration."""
        return self.bounds[-1] + self.graph.constant if self.bounds else math.inf

    def shifts(self) -> list[list[np.ndarray]]:
        """For each group and axis, the finite log weight (factors, states) moved from the factor to that variable."""
        return self._by_group(self._moved)

    def messages(self) -> Messages:
        """The messages in the form of belief propagation's. That to a factor comes from the rest of its own chain."""
        offsets, beliefs = state_offsets(self.graph.cardinalities), self.log_beliefs()
        to_variable = self._by_group(self._received)
        to_factor: list[list[np.ndarray]] = []
        for group, received in zip(self.graph.groups, to_variable, strict=True):
            if group.tables.ndim == 2:
                received[0] = group.tables
            to_factor.append([])
            for variables, message in zip(group.scopes.T, received, strict=True):
                reply = beliefs[state_rows(offsets, variables, message.shape[1])] / self._n_chains[variables]
                if group.tables.ndim > 2:
                    reply = reply - message.T
                to_factor[-1].append((reply - finite_peak(reply)).T)
        return Messages(to_variable, to_factor, beliefs, False, self.sweeps)

    def state(self) -> np.ndarray:
        """A state of high weight, for the work of an iteration. Each front takes its best, given those before it."""
        moved, sizes = self._moved.copy(), self.graph.cardinalities
        states = np.zeros(len(sizes), dtype=np.int64)
        for front, variables in zip(self._fronts, split_by(self._front_of), strict=False):
            for senders in front.senders[_FORWARD]:
                self._send(senders, moved, 0.0)
            states[variables] = best_states(sizes[variables], self._front_beliefs(front, moved))
            # Taking infinite weight out of the factors at all other states fixes these variables for later fronts.
            taken = np.full(front.states.stop - front.states.start, np.inf)
            taken[self._state_starts[variables] - front.states.start + states[variables]] = 0.0
            moved[front.messages] = taken[self._states_in_front[front.messages]]
        return states

    def _by_group(self, messages: np.ndarray) -> list[list[np.ndarray]]:
        """A message array as (factors, states) for each group and axis. One-variable factors get zeros."""
        found = [[np.zeros(group.tables.shape)] if group.tables.ndim == 2 else [] for group in self.graph.groups]
        for g, starts in zip(self._groups, self._leg_starts, strict=True):
            shape = self.graph.groups[g].tables.shape[1:]
            found[g] = [messages[starts[:, axis, None] + np.arange(size)] for axis, size in enumerate(shape)]
        return found


def _fronts(n: int, scopes: list[np.ndarray]) -> np.ndarray:
    """Each variable's front: by its distance from a remote variable of its component, and then by a colouring."""
    if not scopes:
        return np.zeros(n, dtype=np.int64)
    links = neighbours(n, scopes).astype(float)
    component = csgraph.connected_components(links, connection="strong")[1]

    def least_in_each_component(keys: np.ndarray) -> np.ndarray:
        order = np.lexsort((keys, component))
        return order[np.flatnonzero(np.diff(component[order], prepend=-1))]

    of_least_degree = least_in_each_component(np.diff(links.indptr))
    remote = least_in_each_component(-distances_from(links, of_least_degree))
    distance = distances_from(links, remote)
    u, v = links.nonzero()
    tied = distance[u] == distance[v]
    colours = colour(scipy.sparse.csr_array((np.ones(tied.sum(), bool), (u[tied], v[tied])), shape=(n, n)))
    return np.unique(distance % _LONGEST_CHAIN * (colours.max() + 1) + colours, return_inverse=True)[1]


def _roles(fronts: np.ndarray) -> np.ndarray:
    """The role of each leg, from the (factors, arity) array of its variables' fronts."""
    is_first, is_last = fronts == fronts.min(axis=1, keepdims=True), fronts == fronts.max(axis=1, keepdims=True)
    return np.select([is_first, is_last], [_FIRST, _LAST], _MIDDLE)


def _flattened(arrays: list[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.zeros(0, np.int64), *map(np.ravel, arrays)])


def _typical_span(graph: FactorGraph) -> float:
    """The largest, among the groups, of the median distance of a finite entry from its table's peak; at least 1."""
    spans = [1.0]
    for group in graph.groups:
        logs = sample_of_tables(group.tables, _SAMPLED_TABLES)
        below_peak = (finite_peak(logs, 1) - logs)[logs > -np.inf]
        spans.append(float(np.median(below_peak[below_peak > 0])) if below_peak.any() else 1.0)
    return min(max(spans), _LARGEST_SPAN)
