"""Make a contraction cheaper and fit it in memory, in rounds of growing length."""

import math

import numpy as np
import opt_einsum

from ttz.core import prices
from ttz.engines.contraction.proof.steps import Contraction, TensorNetwork
from ttz.engines.contraction.steering import tuning
from ttz.engines.contraction.steering.annealing import LOAD_SECONDS, Annealer, Tree
from ttz.engines.contraction.steering.blocks import block_pairs
from ttz.engines.contraction.steering.costs import BYTES_HELD, BYTES_IN_STEP, StepPrices
from ttz.engines.contraction.steering.orders import Merges, Meter, merges_for, min_fill_order
from ttz.engines.contraction.steering.plan import SECONDS_TO_PLAN_STEP, ContractionPlan, WayBack, make_plan, table_bytes

SECONDS_PER_GREEDY_PAIR = 50 * prices.STEP


class Refiner:
    """The best trees so far: ``whole`` has no slices, and ``fitted`` has no tensor too large for the memory.

    A round depends on the rounds before it and on the memory limit, but not on the work that the budget has left.
    ``back`` is as in :func:`make_plan`. Marginals take three contractions for each step.
    """

    def __init__(
        self, network: TensorNetwork, first: list[Merges], price: StepPrices, back: WayBack | None, meter: Meter
    ) -> None:
        self.network, self.back, self.meter, self._order = network, back, meter, first[0].order
        self.passes = 3 if back is not None and back.environments else 1
        room = max(meter.budget.memory - table_bytes(network), meter.budget.memory / 4)
        self.max_size = max(room / (2 * BYTES_IN_STEP + BYTES_HELD), 1)
        tree = Tree(network, first[0].pairs, price)
        self.whole = min([tree, *(tree.rearranged(other.pairs) for other in first[1:])], key=Tree.work)
        self.fitted = self.whole if self.whole.largest() <= self.max_size else None
        self._rng = np.random.default_rng(meter.budget.rng.integers(2**63))
        self._annealer = Annealer(self.whole, self._rng, meter)
        self._length = tuning.FIRST_SWEEPS * self._annealer.sweep_seconds
        self._greedy_tried = False
        self._spent = self._spent_at_gain = self._credit = 0.0
        if self.fitted is None and self.whole.work() < tuning.SLICING_REACH * self._length:
            # A cheap tree can be very dear in slices, and the search must know that to go on.
            sliced = self._annealed(self.whole, 0.0, 0.0, self.max_size)
            self.fitted = sliced if sliced.largest() <= self.max_size else None
        self.work = self.passes * (self.fitted or self.whole).work()
        """The nominal seconds of the best contraction so far. Slices that it still lacks will add to that."""
        self.gain_ahead = tuning.COMPILED_GAIN
        """The factor by which further rounds may well lower that."""

    @property
    def round_work(self) -> float:
        """The nominal seconds of the next round."""
        return self._length + LOAD_SECONDS * (self._wants_compiler and not self._annealer.compiled)

    @property
    def _wants_compiler(self) -> bool:
        return self._length > tuning.COMPILE_SHARE * LOAD_SECONDS

    def pays(self, stake: float) -> bool:
        """Whether another round is worth its cost, when it could save up to ``stake`` seconds."""
        stalled = self._spent + self._length > tuning.PATIENCE * self._spent_at_gain + tuning.PATIENCE_SHARE * stake
        cheap = self._length < tuning.SEARCH_SHARE * stake and self.round_work < tuning.LOAD_SHARE * stake
        return cheap and not (stalled and self._annealer.compiled)

    def improve(self) -> None:
        """One round: anneal a fresh tree and the best one, then slice to fit the memory or to make tensors small."""
        before, start, was_compiled = self.work, self.meter.total, self._annealer.compiled
        if not self._spent:
            pairs = block_pairs(self.network.scopes, self.network.bits, self._order, self.whole.price, self.meter)
            self.whole = min(self.whole, self.whole.rearranged(pairs), key=Tree.work)
        if self._wants_compiler:
            self._annealer.compile()
        small = min(self.max_size, tuning.FRESH_PAGES / 2) if self._annealer.compiled else self.max_size
        slicing = self.whole.largest() > small and self.whole.work() < tuning.SLICING_REACH * self._length
        seconds = self._length / (6 if slicing else 4)
        starts = [self.whole, *self._fresh(2 * seconds)]
        annealed = [self._annealed(tree, seconds, self._temperature(seconds)) for tree in starts]
        self.whole = min(*starts, *annealed, key=Tree.work)
        candidates = [self.whole, *annealed] + ([self.fitted] if self.fitted else [])
        if slicing:
            tree = self.whole
            for size in (self.max_size, small):
                tree = self._annealed(tree, seconds / 2, tuning.SLICING_TEMPERATURE, size)
                candidates.append(tree)
            tree = self.fitted or tree
            kept = tuple(v for v in tree.sliced if self._rng.random() < tuning.KEPT_SLICES)
            size = min(tree.largest(), self.max_size)
            candidates.append(
                self._annealed(tree.rearranged(tree.pairs(), kept), seconds, self._temperature(seconds), size)
            )
        fitting = (tree for tree in candidates if tree.largest() <= self.max_size)
        self.fitted = min(fitting, key=Tree.work, default=None)
        self.work = self.passes * (self.fitted or self.whole).work()
        self._spent += self.meter.total - start
        least_gain = tuning.EARLY_GAIN if self._spent < tuning.PATIENCE_SHARE * self.work else 1.0
        self.gain_ahead = max(before / self.work, least_gain) if self._annealer.compiled else tuning.COMPILED_GAIN
        if self.work < (1 - tuning.LEAST_GAIN) * before or self.fitted is None or not was_compiled:
            self._spent_at_gain = self._spent
        self._length *= tuning.ROUND_GROWTH
        if self.work > tuning.FAR_FROM_DONE:
            self._length = max(self._length, 2 * tuning.COMPILE_SHARE * LOAD_SECONDS)

    def plan(self) -> ContractionPlan:
        """The best tree, with the slices that memory needs and those that are nearly free.

        If slicing cannot make it fit at a sane cost, the plan is the one without slices.
        """
        tree = self.fitted or self.whole
        while tree.largest() > self.max_size and self._worth_slicing(tree):
            tree = self._with_slice(tree)
        tree = self._with_free_slices(tree)
        while (plan := self._plan_of(tree)).memory > self.meter.budget.memory:
            if tree.largest() == 1 or not self._worth_slicing(tree):
                return plan if tree is self.whole else self._plan_of(self.whole)
            tree = self._with_slice(tree)
        return plan

    def _plan_of(self, tree: Tree) -> ContractionPlan:
        self.meter.spend(SECONDS_TO_PLAN_STEP * self.passes * len(self.network.scopes))
        return make_plan(Contraction(self.network, tree.pairs(), tree.sliced), tree.price, self.back)

    def _worth_slicing(self, tree: Tree) -> bool:
        return tree.work() < tuning.OUT_OF_REACH * self.meter.budget.total and not self.meter.budget.exhausted

    def _temperature(self, seconds: float) -> float:
        """A longer run can recover from a warmer start."""
        length = min(math.log1p(seconds / self._annealer.sweep_seconds) / math.log(tuning.LONG_RUN), 1.0)
        return tuning.COOL + (tuning.WARM - tuning.COOL) * length * self._rng.random()

    def _fresh(self, seconds: float) -> list[Tree]:
        """The best of the new trees that the time allows, if any. What one overruns is taken from later rounds."""
        trees, meter = [], self.meter
        self._credit += seconds
        while self._credit > 0 and not meter.budget.exhausted:
            start = meter.total
            tree = self.whole.rearranged(self._new_pairs(seconds) or self.whole.pairs())
            meter.spend(tree.upkeep)
            trees.append(tree)
            if self._annealer.compiled:
                trees.append(self._annealed(tree, meter.total - start, tuning.COOL))
            trees = [min(trees, key=Tree.work)]
            self._credit -= meter.total - start
        return trees

    def _new_pairs(self, seconds: float) -> list[tuple[int, int]] | None:
        """Once from opt_einsum's greedy path, and otherwise from a randomised min-fill order."""
        scopes, bits, meter, rng = self.network.scopes, self.network.bits, self.meter, self._rng
        if not self._greedy_tried:
            work = SECONDS_PER_GREEDY_PAIR * float((np.bincount(np.concatenate(scopes)) ** 2).sum())
            if work < 2 * seconds:
                meter.spend(work)
                self._greedy_tried = True
                return _greedy_pairs(self.network)
        noise = 1 + 2 * rng.random() ** 2 * rng.random(len(bits))
        merges = merges_for(scopes, bits, min_fill_order(scopes, bits, noise, meter), meter)
        return None if merges is None else merges.pairs

    def _annealed(self, tree: Tree, seconds: float, temperature: float, max_size: float = math.inf) -> Tree:
        """A copy, cooled to 0. Slices are added one at a time on the way, so that the tree can adapt to each."""
        tree, annealer = tree.copy(), self._annealer
        temperatures = np.linspace(temperature, 0, max(int(seconds / annealer.sweep_seconds), 2))
        while tree.largest() > max_size:
            count = len(temperatures) // (int(math.log2(tree.largest() / max_size)) + 3)
            annealer.anneal(tree, temperatures[:count])
            temperatures = temperatures[count:]
            if not self._worth_slicing(tree):
                break
            if tree.largest() > max_size:
                tree.slice_one(self._rng, self.meter)
        annealer.anneal(tree, temperatures, max_size)
        return tree

    def _with_slice(self, tree: Tree) -> Tree:
        plain = tree.copy()
        plain.slice_one(self._rng, self.meter)
        return min(plain, self._annealed(plain, self._length / 50, tuning.SLICING_TEMPERATURE), key=Tree.work)

    def _with_free_slices(self, tree: Tree) -> Tree:
        """Slices that cost little give an executor something to share, and small tensors are quicker to allocate."""
        best, least, misses, budget = tree, tree.work(), 0, self.meter.budget
        while misses < 3 and least < 10 * budget.total and not budget.exhausted:
            to_share = least > tuning.WORTH_SHARING and tree.n_slices < tuning.SHARED_SLICES and tree.largest() > 1
            if not to_share and tree.largest() < tuning.FRESH_PAGES:
                break
            tree, misses = self._with_slice(tree), misses + 1
            if tree.work() < (1 + tuning.SHARING_COST * to_share) * least:
                best, least, misses = tree, min(least, tree.work()), 0
        return best


def _greedy_pairs(network: TensorNetwork) -> list[tuple[int, int]]:
    """Unlike an elimination order, this can merge two large tensors that share many variables at once."""
    scopes = [frozenset(scope) for scope in network.scopes]
    path = opt_einsum.paths.greedy(scopes, frozenset(), dict(enumerate(network.states)))
    return [(int(first), int(second)) for first, second in opt_einsum.paths.linear_to_ssa(path)]
