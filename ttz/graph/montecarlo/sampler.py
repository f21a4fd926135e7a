"""Annealed Markov chains on one graph, on threads or on an executor. The result is the same either way."""

import math
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from ttz.core import prices
from ttz.core.budget import Budget
from ttz.core.errstate import default_errstate
from ttz.graph.montecarlo import tuning
from ttz.graph.montecarlo.flat import Flattened, as_stacks
from ttz.graph.montecarlo.path import Path
from ttz.graph.montecarlo.search import GoodStates, weighing_work
from ttz.graph.montecarlo.terms import arrange, arranging_cost
from ttz.graph.proof.bounds import total_magnitude
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.proof.states import log_weight

BLOCK = 64
"""Chains are run in blocks of this many, so fewer cost as much."""

_PIECE_WORK, _FEWEST_STEPS = 0.5, 8
"""Compiled code returns after so many nominal seconds, or steps if that is more, so that the limits and Ctrl-C act."""
_THREAD_WORK, _EXECUTOR_WORK, _MOST_JOBS = 1e-3, 0.02, 64
"""The least nominal seconds that are worth a thread, or a job on an executor; and the most jobs at a time."""
_MODERATE = 1e12
_GIBBS_AT_BASE = np.array([[0.0, 0.0, 1.0]] * 2)


@dataclass
class Chains:
    """Chains in whole blocks. Each starts from the column of log probabilities in ``bases`` that ``origins`` names.

    Without ``bases`` they start from the uniform distribution. ``excess`` is each chain's log weight less its log
    probability under its base, with its ``zeros`` left out.
    """

    masks: np.ndarray
    bases: np.ndarray | None
    origins: np.ndarray
    excess: np.ndarray
    zeros: np.ndarray


def blocks_for(chains: int) -> int:
    return -(-chains // BLOCK)


def sampler_cost(states: GoodStates, budget: Budget) -> tuple[float, float]:
    """The nominal seconds and bytes of making a :class:`Sampler`."""
    (flat_work, flat_memory), (work, memory) = states.setup_cost(budget), arranging_cost(states.graph)
    return flat_work + work, flat_memory + memory


class Sampler:
    """The graph of ``states``, arranged for sweeps. All its log weights are of the tables, without the constant.

    A set of variables that share no table is summed out of the importance weights: always with ``sums_out``, and
    otherwise where the variables have so many neighbours that it costs little.
    """

    def __init__(
        self, states: GoodStates, budget: Budget, executor: Executor | None = None, sums_out: bool = False
    ) -> None:
        self.states, self.budget, self._executor = states, budget, executor
        self.graph: FactorGraph = states.graph
        self._flattened: Flattened = states.flattened(budget)
        budget.spend(arranging_cost(self.graph)[0])
        self._arranged = arranged = arrange(self.graph, self._flattened)
        self.has_zeros = arranged.has_zeros
        self.is_moderate = not self._flattened.softened and total_magnitude(self.graph) < _MODERATE
        """Whether log weights can be subtracted from each other in double precision with no loss that matters."""
        order, counts = arranged.terms.order, self.graph.cardinalities
        sums_out = sums_out or arranged.size >= tuning.TERMS_TO_SUM_OUT * len(order)
        summed, rest = np.split(order, [arranged.independent * sums_out])
        is_bit = (counts == 2) & (np.diff(arranged.terms.lookup_starts) == 0)
        self._classes = summed, rest[is_bit[rest]], rest[~is_bit[rest]]
        drawn = 1.5 * counts[summed].sum() + counts[self._classes[2]].sum()
        bits = len(self._classes[1]) * (1 + self.has_zeros / 2)
        self._sweep_work = tuning.TERM_WORK * arranged.size + tuning.FLIP_WORK * bits + tuning.DRAW_WORK * float(drawn)
        self._sweep_work += 2 * prices.STEP
        self._tally_work = tuning.TERM_WORK * arranged.size + tuning.DRAW_WORK * float(counts.sum())
        self.pace = 1.0
        """What the budget loses for a nominal second: under ``time_limit``, the real seconds that one has taken."""

    @property
    def held(self) -> float:
        """The bytes of the arranged tables."""
        return float(sum(array.nbytes for array in self._arranged.terms))

    @cached_property
    def precision(self) -> float:
        """About the error that single precision leaves in a log weight."""
        return 2e-7 * (1 - float(self._flattened.tables.floors.sum()))

    @property
    def typical_span(self) -> float:
        """The median range of a table's finite entries, as the chains see them."""
        return self._flattened.typical_span()

    def path(self, last_beta: float = 1.0) -> Path:
        """A first spacing of the steps, from how far the tables of a typical variable can move the log weight."""
        spans = last_beta * self._flattened.spans()
        bend = math.log1p(spans.sum() / max(len(self._arranged.terms.order), 1) / tuning.WARM_SPAN) + 1e-6
        penalty = tuning.HARD_PENALTY + float(spans.max()) if self.has_zeros else 0.0
        return Path(bend, penalty, last_beta)

    def work(self, chains: int, steps: float, calls: int = 1) -> float:
        """Nominal seconds to take the chains through so many steps, in so many calls of :meth:`advance`."""
        each_call = 60 * prices.CALL + blocks_for(chains) * (self._tally_work + 8 * BLOCK * prices.FUNCTION)
        return blocks_for(chains) * steps * self._sweep_work + calls * each_call + steps * prices.STEP

    def steps_within(self, chains: int, work: float, calls: int = 1) -> int:
        """The most steps that :meth:`work` prices at no more than ``work``; it may be 0."""
        return max(int((work - self.work(chains, 0, calls)) / self.work(chains, 1, 0)), 0)

    def memory(self, chains: int) -> float:
        """The bytes that running chains take."""
        return blocks_for(chains) * (16.0 * self._flattened.tables.offsets[-1] + 200 * BLOCK)

    def start(self, count: int, bases: np.ndarray | None = None, origins: np.ndarray | None = None) -> Chains:
        """At least ``count`` chains, drawn from their bases."""
        offsets, blocks = self._flattened.tables.offsets, blocks_for(count)
        masks = np.zeros((blocks, offsets[-1]), dtype=np.uint64)
        masks[:, offsets[:-1]] = 2**BLOCK - 1
        padded = np.zeros(blocks * BLOCK, dtype=np.int64)
        padded[:count] = 0 if origins is None else origins
        chains = Chains(masks, bases, padded, *np.zeros((2, len(padded))))
        self.advance(chains, _GIBBS_AT_BASE)
        return chains

    def advance(self, chains: Chains, points: np.ndarray) -> np.ndarray:
        """Sweep at each of ``points`` but the first, where the chains stand. Returns their gains in log weight."""
        budget, count = self.budget, len(chains.origins)
        relative, first_excess = self._measured_from_first_states(chains)
        arranged, gains = self._arranged, np.zeros(count)
        steps = max(self.steps_within(count, _PIECE_WORK), _FEWEST_STEPS)
        for start in range(0, len(points) - 1, steps):
            own, used = points[start : start + steps + 1], budget.used
            totals = np.zeros((len(chains.masks), 3, BLOCK))
            totals[:, 0], totals[:, 1] = first_excess.reshape(-1, BLOCK), arranged.first_entries[1]
            seeds = budget.rng.integers(2**64, size=len(totals), dtype=np.uint64)
            shared = arranged.terms, self._flattened.tables, self._classes, self.has_zeros, relative, own
            work = self.work(count, len(own) - 1)
            blocks = chains.masks, chains.origins.reshape(-1, BLOCK), seeds, totals
            chains.masks, totals = self._in_parallel(partial(_advance_blocks, shared), blocks, work)
            chains.excess, chains.zeros = totals[:, 0].ravel(), totals[:, 1].ravel()
            gains += totals[:, 2].ravel()
            budget.spend(work)
            if budget.timed:  # a mean over about the last tenth of a second; loading the compiler is an outlier
                self.pace += min(work / 0.1, 1.0) * (min((budget.used - used) / work, 4 * self.pace) - self.pace)
        return gains

    def _measured_from_first_states(self, chains: Chains) -> tuple[np.ndarray, np.ndarray]:
        """The bases as compiled code takes them, and each chain's excess with all variables in their first states.

        The tables' largest entries are left out of it, and so is the uniform base: see :meth:`log_weights`.
        """
        first = self._arranged.first_entries[0]
        if chains.bases is None:
            return np.zeros((0, 1), np.float32), np.full(len(chains.origins), first)
        at_first = chains.bases[self._flattened.tables.offsets[:-1]]
        relative = chains.bases - np.repeat(at_first, self.graph.cardinalities, axis=0)
        return np.ascontiguousarray(relative, dtype=np.float32), first - at_first.sum(axis=0)[chains.origins]

    def _in_parallel(self, job: Any, blocks: tuple[np.ndarray, ...], work: float) -> tuple[np.ndarray, np.ndarray]:
        """Deal the blocks out in jobs. Each block has its own seed, so the dealing does not change the result."""
        on_executor = self._executor is not None and work >= 2 * _EXECUTOR_WORK
        jobs = min(work / _EXECUTOR_WORK, _MOST_JOBS) if on_executor else min(work / _THREAD_WORK, self.budget.threads)
        if (jobs := int(min(jobs, len(blocks[0])))) <= 1:
            return job(*blocks)
        parts = [np.array_split(array, jobs) for array in blocks]
        if self._executor is not None and on_executor:
            results = list(self._executor.map(job, *parts))
        else:
            with ThreadPoolExecutor(jobs) as pool:
                results = list(pool.map(job, *parts))
        masks, totals = map(np.concatenate, zip(*results, strict=True))
        return masks, totals

    def log_weights(self, chains: Chains, gains: np.ndarray) -> np.ndarray:
        """The logs of weights whose mean estimates the tables' Z, for chains that have these ``gains`` at beta = 1."""
        uniform = float(np.log(self.graph.cardinalities).sum()) if chains.bases is None else 0.0
        logs = np.where(chains.zeros[: len(gains)] > 0, -np.inf, gains + uniform)
        if not self._flattened.softened:
            return logs + self._flattened.peak
        softened = self.graph.with_tables(as_stacks(self._flattened.tables.entries, self.graph))
        for chain in np.flatnonzero(logs > -np.inf):
            [state] = self.states_of(chains, np.array([chain]))
            logs[chain] += log_weight(self.graph, state) - log_weight(softened, state)
            self.budget.spend(2 * weighing_work(self.graph))
        return logs

    def copy(self, chains: Chains, sources: np.ndarray, targets: np.ndarray) -> None:
        """Give each of the chains ``targets`` the state of its source, which has the same base and is no target."""
        from ttz.graph.montecarlo.compiled.sweeps import copy_chains

        copy_chains(chains.masks, sources, targets)
        chains.excess[targets], chains.zeros[targets] = chains.excess[sources], chains.zeros[sources]
        self.budget.spend(len(sources) * (chains.masks.shape[1] * prices.ENTRY / 2 + prices.STEP))

    def states_of(self, chains: Chains, numbers: np.ndarray) -> np.ndarray:
        """The states of the chains with these ``numbers``, in rows."""
        offsets, counts = self._flattened.tables.offsets, self.graph.cardinalities
        labels = np.arange(offsets[-1]) - np.repeat(offsets[:-1], counts)
        states = np.empty((len(numbers), len(counts)), dtype=np.int64)
        for piece in self.budget.pieces(len(numbers), 5 * len(labels) * prices.ENTRY, 24 * len(labels)):
            blocks, lanes = np.divmod(numbers[piece], BLOCK)
            is_set = (chains.masks[blocks] >> lanes[:, None].astype(np.uint64)).astype(np.uint8) & 1
            states[piece] = np.add.reduceat(is_set * labels, offsets[:-1], axis=1)
        return states

    def offer_best(self, chains: Chains, source: str) -> np.ndarray:
        """Offer the state of the chain with the fewest zeros and then the most excess, and return it."""
        [state] = self.states_of(chains, np.lexsort((-chains.excess, chains.zeros))[:1])
        self.states.offer(state, source, self.budget)
        return state

    def counting_work(self, chains: int) -> float:
        """Nominal seconds of :meth:`table_counts`."""
        flat = self._flattened.tables
        per_chain = len(flat.table_starts) + self.graph.cardinalities[flat.link_variables].sum() / 6
        return (blocks_for(chains) * BLOCK * float(per_chain) + 2 * len(flat.entries)) * prices.ENTRY + 20 * prices.CALL

    def table_counts(self, chains: Chains, weights: np.ndarray) -> list[np.ndarray]:
        """For each entry of each group's tables, the sum of the ``weights`` of the chains that are at it."""
        from ttz.graph.montecarlo.compiled.sweeps import count_entries

        flat, padded = self._flattened.tables, np.pad(weights, (0, len(chains.origins) - len(weights)))
        counts = np.zeros(len(flat.entries))
        count_entries(flat, chains.masks, padded.reshape(-1, BLOCK), counts)
        self.budget.spend(self.counting_work(len(weights)))
        return as_stacks(counts, self.graph)


@default_errstate()
def _advance_blocks(
    shared: tuple, masks: np.ndarray, origins: np.ndarray, seeds: np.ndarray, totals: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """One job. It changes copies, since an executor may run a job twice or hand it arrays that are read-only."""
    from ttz.graph.montecarlo.compiled.sweeps import advance

    masks, totals = masks.copy(), totals.copy()
    advance(*shared, masks, origins, seeds, totals)
    return masks, totals
