"""Tighten a mini-bucket bound on a fixed layout, by alternating forward and backward passes.

A forward pass eliminates the variables, and gives a proved bound whatever is proposed for the split buckets. A backward
pass finds the *beliefs*: the derivatives of that bound by the log messages. The next proposals are made from those.
"""

from abc import ABC, abstractmethod

import numpy as np

from ttz.core import prices
from ttz.core.budget import Budget
from ttz.engines.minibucket.proof.layout import BucketBatch, BucketLayout, run_starts
from ttz.engines.minibucket.proof.passes import Elimination, input_positions
from ttz.engines.minibucket.proof.rules import QUANTUM, Conditioning, Weighting, common_cells, split_variables
from ttz.engines.minibucket.steering import tuning
from ttz.engines.minibucket.steering.costs import BATCH_WORK, INPUT_WORK, ROW_WORK, spend, table_work
from ttz.graph.distributions import point_masses, softmax
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.proof.states import finite_peak, state_rows

_LEAST_LOG = -600.0
"""Log beliefs are raised to this, so that their exponentials stay positive and their logs finite."""

_LOG_ZERO = -1e200
"""Stands for the log of zero in a score, so that a state with fewer zeros still ranks higher."""

# Estimates of the work of a proposal: for each entry of a cost shift, and for each round.
_SHIFT_WORK = 10 * prices.GATHER
_ROUND_WORK = 90 * prices.CALL


class Tuner(ABC):
    """Improves one bound on ln Z of the graph's tables: the upper one if ``side`` is 1, and the lower one if it is -1.

    Attributes
    ----------
    store
        The flat array of all log tables, cost shifts and messages of the elimination.
    beliefs
        The beliefs on the messages and the cost shifts, laid out like ``store``.
    marginals
        The belief on each state of each variable. None before the first backward pass.
    """

    def __init__(self, graph: FactorGraph, layout: BucketLayout, side: int, budget: Budget) -> None:
        spend(6 * prices.ENTRY * layout.first_message, budget)
        self.graph, self.layout, self.side, self.budget = graph, layout, side, budget
        self.elimination = Elimination(graph, layout, side)
        self.store, self._offsets = self.elimination.store, self.elimination.offsets
        self.beliefs = np.zeros(layout.store_size)
        self.marginals: np.ndarray | None = None

    @abstractmethod
    def propose(self, index: int, step: float) -> Weighting | Conditioning:
        """The rule for the split buckets of round ``index``, after an update of size ``step``, from 0 to 1."""

    @abstractmethod
    def split_conditional(self, index: int, batch: BucketBatch, table: np.ndarray) -> np.ndarray:
        """The derivative of a split bucket's message by its table: a distribution along axis 0."""

    def forward(self, step: float) -> float:
        """Update and eliminate one round after another, with updates of size ``step``. Returns the proved bound."""
        self.budget.spend(ROW_WORK / 2 * (self.graph.n_factors + self.graph.n_variables))
        return self.elimination.bound(lambda index: self.propose(index, step), self._pay)

    def _pay(self, batch: BucketBatch) -> None:
        spend(table_work(batch), self.budget)

    def backward(self) -> None:
        """Find the belief on each message, which is the bound's derivative by it, and the variables' marginals."""
        self.beliefs[:] = 0.0
        marginals = np.zeros(self._offsets[-1])
        for index in reversed(range(len(self.layout.rounds))):
            for batch in self.layout.rounds[index].batches:
                table = self.table(batch)
                joint = softmax(table) if batch.split is None else self.split_conditional(index, batch, table)
                joint = joint * self.belief(batch)
                marginals[self.state_rows(batch)] = joint.sum(axis=2)
                inputs = batch.offsets if batch.split is None else batch.offsets[:-1]  # without the cost shift
                has_messages = inputs.max(axis=1) >= self.layout.first_message
                self.scatter(batch, joint, np.flatnonzero(has_messages))
        self.marginals = marginals

    def decode(self, rng: np.random.Generator | None = None) -> np.ndarray:
        """A state that the bound favours. Its true weight may be zero.

        The variables are chosen in the reverse order of elimination, each given those already chosen. Each takes its
        best state, or with ``rng`` a random one in proportion to its weight.
        """
        state = np.zeros(self.graph.n_variables, dtype=np.int64)
        scores = np.zeros(self._offsets[-1]) if rng is None else rng.gumbel(size=self._offsets[-1])
        for round_ in reversed(self.layout.rounds):
            for batch in round_.batches:
                spend(BATCH_WORK / 2 + ROW_WORK * batch.offsets.size, self.budget)
                first = batch.offsets + (batch.strides[..., 1:] * state[batch.variables[:, 1:]]).sum(axis=2)
                entries = self.store[first + np.arange(batch.shape[0])[:, None, None] * batch.strides[..., 0]]
                np.add.at(scores, self.state_rows(batch), np.maximum(entries, _LOG_ZERO).sum(axis=1))
            for batch in round_.batches:
                state[batch.variables[:, 0]] = scores[self.state_rows(batch)].argmax(axis=0)
        return state

    def table(self, batch: BucketBatch) -> np.ndarray:
        """Pay for and build the batch's log tables, as (eliminated states, rows, states of the rest)."""
        self._pay(batch)
        return self.elimination.table(batch)

    def scatter(self, batch: BucketBatch, joint: np.ndarray, inputs: np.ndarray) -> None:
        """Add the marginals of ``joint`` to the beliefs on the given inputs."""
        self.budget.spend(2 * INPUT_WORK * batch.entries * len(inputs))
        for positions in input_positions(batch, inputs):
            np.add.at(self.beliefs, positions.ravel(), np.broadcast_to(joint, positions.shape).ravel())

    def belief(self, batch: BucketBatch) -> np.ndarray:
        """The beliefs on the batch's messages, as (rows, states of the rest)."""
        rows = len(batch.variables)
        return self.beliefs[batch.messages].reshape(rows, -1) if batch.shape[1:] else np.ones((rows, 1))

    def state_rows(self, batch: BucketBatch) -> np.ndarray:
        """Where the states of the variables eliminated lie in an array like ``marginals``, as (states, rows)."""
        return state_rows(self._offsets, batch.variables[:, 0], batch.shape[0])


class Holder(Tuner):
    """Weighted mini-buckets (Liu and Ihler, ICML 2011), which rest on Hölder's inequality.

    The mini-buckets of a bucket have weights that sum to 1, and cost shifts that sum to 0. The shifts are updated to
    match the mini-buckets' beliefs, and the weights to match their conditional entropies. For an upper bound all
    weights are positive. For a lower bound only a bucket's first is, and no table may hold a zero.
    """

    def __init__(self, graph: FactorGraph, layout: BucketLayout, side: int, budget: Budget) -> None:
        super().__init__(graph, layout, side, budget)
        self.weights = [self._valid_weights(np.ones(len(r.buckets)), r.buckets) for r in layout.rounds]
        self.shifts = [np.zeros(r.shifts.stop - r.shifts.start) for r in layout.rounds]

    def scaled(self, graph: FactorGraph, factor: float) -> "Holder":
        """A start for tuning on ``graph``, whose tables are these times ``factor``."""
        other = Holder(graph, self.layout, self.side, self.budget)
        other.weights, other.shifts = list(self.weights), [factor * shifts for shifts in self.shifts]
        return other

    def propose(self, index: int, step: float) -> Weighting:
        round_, weights, shifts = self.layout.rounds[index], self.weights[index], self.shifts[index]
        spend(_ROUND_WORK + _SHIFT_WORK * len(shifts), self.budget)
        if not step:
            return Weighting(weights, shifts)
        buckets, sizes = round_.buckets, round_.shift_sizes
        is_first, common = run_starts(buckets), common_cells(round_)[0]
        entropies = self._update_shift_beliefs(index)
        # Move each belief towards the weighted geometric mean of its bucket's. The first shift restores the sum to 0.
        logs, entry_weights = np.log(self.beliefs[round_.shifts]), np.repeat(weights, sizes)
        mean = np.bincount(common, entry_weights * logs)[common]
        shifts += step * entry_weights * (mean - logs)
        shifts[np.repeat(is_first, sizes)] -= np.bincount(common, shifts)
        if self.marginals is not None:
            if self.side > 0:
                slope = np.bincount(buckets, weights * entropies)[buckets] - entropies
            else:
                slope = entropies[is_first][buckets] - entropies
            magnitudes = np.abs(weights) * np.exp(tuning.WEIGHT_STEP * step * slope)
            self.weights[index] = self._valid_weights(magnitudes, buckets)
        return Weighting(self.weights[index], shifts)

    def split_conditional(self, index: int, batch: BucketBatch, table: np.ndarray) -> np.ndarray:
        return softmax(table / self.weights[index][batch.split, None])

    def _update_shift_beliefs(self, index: int) -> np.ndarray:
        """Find the beliefs on a round's cost shifts.

        Returns, for each mini-bucket of a split bucket, the entropy of the variable eliminated given the others.
        """
        round_ = self.layout.rounds[index]
        entropies = np.zeros(len(round_.buckets))
        self.beliefs[round_.shifts] = 0.0
        for batch in round_.batches:
            if batch.split is None:
                continue
            logs, weights = self.table(batch), self.weights[index][batch.split, None]
            logs /= weights
            if self.marginals is not None:
                # What later buckets contribute: the last belief, with the message that it came from divided out.
                belief = self.belief(batch)
                sent = np.where(belief > 0, self.store[batch.messages].reshape(belief.shape), 0.0)
                with np.errstate(divide="ignore"):
                    logs += np.log(belief) - sent / weights
            logs -= finite_peak(logs, (0, 2))
            np.maximum(logs, _LEAST_LOG, out=logs)
            joint = np.exp(logs)
            rest = joint.sum(axis=0)
            total = rest.sum(axis=1)
            unnormalised = np.einsum("ry,ry->r", rest, np.log(rest)) - np.einsum("xry,xry->r", joint, logs)
            entropies[batch.split] = unnormalised / total
            joint /= total[:, None]
            self.scatter(batch, joint, np.array([len(batch.offsets) - 1]))
        return entropies

    def _valid_weights(self, magnitudes: np.ndarray, buckets: np.ndarray) -> np.ndarray:
        """Weights of about these ``magnitudes`` that have the bound's signs and sum to exactly 1 in each bucket."""
        counts = np.bincount(buckets)[buckets]
        if self.side > 0:
            magnitudes = magnitudes / np.bincount(buckets, magnitudes)[buckets]
        weights = np.clip(magnitudes, tuning.LEAST_WEIGHT / counts, 1 / (tuning.LEAST_WEIGHT * counts))
        if self.side > 0:
            weights /= np.bincount(buckets, weights)[buckets]
        weights = self.side * QUANTUM * np.floor(weights / QUANTUM)
        weights[run_starts(buckets)] += 1 - np.bincount(buckets, weights)
        return weights


class Jensen(Tuner):
    """Structured mean field: each variable with a split bucket gets a distribution of its own, the rest stay exact.

    The lower bound rests on Jensen's inequality. The distributions start as point masses on ``state``. If that state
    has positive weight the bound is finite, and each pass is one round of coordinate ascent over all of them.
    """

    def __init__(self, graph: FactorGraph, layout: BucketLayout, state: np.ndarray, budget: Budget) -> None:
        super().__init__(graph, layout, -1, budget)
        self.probabilities = point_masses(graph.cardinalities, state[:, None])[:, 0]
        self._scores = np.zeros_like(self.probabilities)

    def propose(self, index: int, step: float) -> Conditioning:
        round_ = self.layout.rounds[index]
        batches = [batch for batch in round_.batches if batch.split is not None]
        spend(20 * prices.CALL * len(batches), self.budget)
        if self.marginals is not None:
            for batch in batches:
                self._scores[self.state_rows(batch)] = 0.0
            for batch in batches:
                table, belief = self.table(batch), self.belief(batch)
                means = np.einsum("xry,ry->xr", np.where(belief > 0, table, 0.0), belief)
                np.add.at(self._scores, self.state_rows(batch), means)
            for rows in split_variables(round_, self._offsets):
                # Multiples of QUANTUM can be made to sum to exactly 1, as the proof requires.
                chances = QUANTUM * np.floor(softmax(self._scores[rows]) / QUANTUM)
                chances[chances.argmax(axis=0), np.arange(rows.shape[1])] += 1 - chances.sum(axis=0)
                self.probabilities[rows] = chances
        return Conditioning(self.probabilities)

    def split_conditional(self, index: int, batch: BucketBatch, table: np.ndarray) -> np.ndarray:
        return self.probabilities[self.state_rows(batch)][:, :, None]
