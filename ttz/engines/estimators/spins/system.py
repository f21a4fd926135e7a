"""A spin model arranged for sweeps, and the quantities that mean field and both TAP methods evaluate on it.

U(x) is the sum of the couplings and terms, and U_T its derivative at the means m in the variables of the set T.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice

import numpy as np
import scipy.sparse

from ttz.core import prices
from ttz.core.budget import Budget
from ttz.engines.estimators.iterative import SweepOptions
from ttz.engines.estimators.moments.expansion import merge_cost, superset_sums
from ttz.engines.estimators.refusals import require_memory
from ttz.engines.estimators.spins.sites import Sites, sites_of
from ttz.graph.colouring import colour, neighbours
from ttz.graph.proof.states import split_by
from ttz.models.spin import SpinModel

_POINTS_PER_BLOCK = 1 << 16


@dataclass
class SiteState:
    """Each site's distribution exp(R x - L x**2 / 2), with its mean m and variance s; perhaps one column a start."""

    R: np.ndarray
    L: np.ndarray
    m: np.ndarray
    s: np.ndarray
    sweeps: int = 0
    converged: bool = False
    all_starts: bool = True

    @property
    def settled(self) -> bool:
        """Without fields, the first start stands still at once, on what may be a minimum. So all must have run."""
        return self.converged and self.all_starts

    def iterate(
        self,
        blocks: list["SiteClass"],
        update: Callable[["SiteClass"], float | None],
        options: SweepOptions,
        budget: Budget,
    ) -> None:
        """Sweep until m and s, relative to the values' size, and any step that ``update`` reports stand still."""
        self.sweeps, self.converged = 0, False
        while self.sweeps < options.sweep_limit and not self.converged and not budget.exhausted:
            m, s, step = self.m.copy(), self.s.copy(), 0.0
            for block in blocks:
                if budget.exhausted:
                    return
                step = max(step, update(block) or 0.0)
            square = (self.m**2 + self.s + m**2 + s).max(initial=1e-300) / 2
            moved = np.maximum(np.abs(self.m - m) / math.sqrt(square), np.abs(self.s - s) / square)
            self.sweeps += 1
            self.converged = bool(moved.max(initial=step) <= options.step_tol)


@dataclass(frozen=True)
class _Incidences:
    """The terms of one order at a block's sites: ``others`` is (order - 1, k), and ``slots`` their places in K."""

    scatter: scipy.sparse.csr_array
    coefficients: np.ndarray
    others: np.ndarray
    slots: np.ndarray


@dataclass
class SiteClass:
    """Sites that share no term. ``pairs`` has their rows of J, with a stored zero where only a term links a pair."""

    variables: np.ndarray
    pairs: scipy.sparse.csr_array
    owners: np.ndarray
    higher: list[_Incidences] = field(default_factory=list)

    @property
    def term_entries(self) -> int:
        return sum(terms.others.size for terms in self.higher)

    def pull(self, m: np.ndarray) -> np.ndarray:
        """U_i for each site."""
        return sum((terms.scatter @ m[terms.others].prod(axis=0) for terms in self.higher), self.pairs @ m)

    def couplings(self, m: np.ndarray) -> np.ndarray:
        """K_ij = U_ij, in the order of ``pairs.data``."""
        total = self.pairs.data
        for terms in self.higher:
            means = m[terms.others]
            for j, slots in enumerate(terms.slots):
                rest = means[:j].prod(axis=0) * means[j + 1 :].prod(axis=0)
                total = total + np.bincount(slots, terms.coefficients * rest, len(total))
        return total


class SpinSystem:
    """Raises BudgetError if arranging the model and ``evaluations`` of its value do not fit the limits.

    With ``subsets``, those evaluations include :meth:`second_order`. ``value_work`` is the price of one.
    """

    def __init__(self, model: SpinModel, budget: Budget, subsets: bool = False, evaluations: int = 1) -> None:
        self.model, n = model, model.n_variables
        self.sites: Sites = sites_of(model)
        self.has_terms = len(model.products) > 1
        term_entries = sum(group.scopes.size * group.scopes.shape[1] for group in model.products[1:])
        self.entries = model.J.nnz + term_entries
        self.entry_work = (3 * model.J.nnz + 25 * term_entries) * prices.GATHER
        """Nominal seconds of :meth:`split` on all sites, beside ``class_work`` for each block."""
        self.class_work = 40 * len(model.products) * prices.CALL
        members = model.J.nnz / 8 + sum(group.scopes.size for group in model.products[1:])
        self.value_work = 40 * prices.CALL + 3 * (members + 2 * n * self.sites.points) * prices.GATHER
        self.value_work += self._subsets_work(budget) if subsets else 0.0
        work = 3 * self.entry_work + min(self.entries / (n + 1), n) * self.class_work + 5 * n * prices.STEP
        memory = 40 * model.J.nnz + 60 * term_entries + 200 * n
        budget.require("arranging the spin model for sweeps", work + evaluations * self.value_work, memory)
        budget.spend(work)
        self._pairs = model.J
        if self.has_terms:
            links, given = neighbours(n, (group.scopes for group in model.products)).tocoo(), model.J.tocoo()
            where = np.r_[links.row, given.row], np.r_[links.col, given.col]
            self._pairs = scipy.sparse.csr_array((np.r_[np.zeros(links.nnz), given.data], where), shape=given.shape)
        longest = max(_POINTS_PER_BLOCK // self.sites.points, 1)
        classes = split_by(colour(self._pairs))
        self.blocks = self.split(
            [part for same in classes for part in np.split(same, range(longest, len(same), longest))]
        )

    def split(self, classes: list[np.ndarray]) -> list[SiteClass]:
        """One block for each array of sites."""
        n = self.model.n_variables
        block_of, local = np.zeros((2, n), dtype=np.int64)
        blocks = []
        for number, variables in enumerate(classes):
            block_of[variables], local[variables] = number, np.arange(len(variables))
            pairs = self._pairs[variables]
            blocks.append(SiteClass(variables, pairs, np.repeat(local[variables], np.diff(pairs.indptr))))
        for group in self.model.products[1:]:
            order = group.scopes.shape[1]
            scopes = np.concatenate([np.roll(group.scopes, turn, axis=1) for turn in range(order)])
            coefficients = np.tile(group.coefficients, order)
            for members in split_by(block_of[scopes[:, 0]]):
                block = blocks[block_of[scopes[members[0], 0]]]
                owners, others, own = local[scopes[members, 0]], scopes[members, 1:].T, coefficients[members]
                shape = (len(block.variables), len(members))
                scatter = scipy.sparse.csr_array((own, (owners, np.arange(len(members)))), shape=shape)
                slots = np.searchsorted(block.owners * n + block.pairs.indices, owners * n + others)
                block.higher.append(_Incidences(scatter, own, others, slots))
        return blocks

    def block_work(self, block: SiteClass, columns: int = 1) -> float:
        """Nominal seconds to find a block's fields and moments once."""
        calls = 20 * (1 + len(block.higher) + self.sites.points / 16)
        passes = 15 * len(block.variables) * self.sites.points + block.pairs.nnz + 6 * block.term_entries
        return calls * prices.CALL + columns * passes * prices.ENTRY

    def state(self, R: np.ndarray, L: np.ndarray) -> SiteState:
        m, s = np.zeros((2, *R.shape))
        for run in self._runs():
            m[run], s[run] = self.sites.moments(R[run], L[run])
        return SiteState(R, L, m, s)

    def _runs(self) -> list[slice]:
        length = max(_POINTS_PER_BLOCK // self.sites.points, 1)
        return [slice(start, start + length) for start in range(0, self.model.n_variables, length)]

    def naive_value(self, state: SiteState) -> float:
        """Entropy plus mean log weight."""
        model, m = self.model, state.m
        entropy = sum(self.sites.entropy(state.R[run], state.L[run]).sum() for run in self._runs())
        interaction = m @ (model.J @ m) / 2
        interaction += sum(group.coefficients @ m[group.scopes].prod(axis=1) for group in model.products[1:])
        return float(entropy + model.h @ m - model.lam @ (state.s + m * m) / 2 + interaction)

    def coupling_matrix(self, m: np.ndarray) -> scipy.sparse.csr_array:
        """K, the matrix of U_ij. It is J where there are no terms."""
        if not self.has_terms:
            return self.model.J
        (whole,) = self.split([np.arange(len(m))])
        return scipy.sparse.csr_array((whole.couplings(m), whole.pairs.indices, whole.pairs.indptr), whole.pairs.shape)

    def _subsets_work(self, budget: Budget) -> float:
        """The price of :meth:`second_order`. Refuses terms so wide that their subsets do not fit in memory."""
        if not self.has_terms:
            return self.model.J.nnz * prices.GATHER
        counts = {group.scopes.shape[1]: len(group.scopes) for group in self.model.products}
        top, sets, costs = max(counts), 0.0, []
        for length in range(top, 1, -1):
            rows = sets * (length + 1) + counts.get(length, 0)
            own = sum(k * math.comb(order, length) for order, k in counts.items())
            sets = min(rows, own, math.comb(self.model.n_variables, length), 1e30)
            costs.append(merge_cost(rows, top + 1))
        job = "summing over the subsets of this model's terms"
        require_memory(max(memory for _, memory in costs), budget, job, "Use 'mean_field' or 'bp'")
        return sum(work for work, _ in costs) + self.entry_work

    def second_order(self, state: SiteState, least: int) -> float:
        """Half the sum, over sets T of ``least`` or more variables, of U_T**2 times the product of their s."""
        if not self.has_terms:
            return float(state.s @ (self.model.J.power(2) @ state.s)) / 4 if least <= 2 else 0.0
        products = [(group.scopes, group.coefficients) for group in self.model.products]
        levels = islice(superset_sums(products, state.m), max(products[-1][0].shape[1] - least + 1, 0))
        spread = np.sqrt(state.s)
        return sum(float(((sums.sum(axis=1) * spread[sets].prod(axis=1)) ** 2).sum()) for sets, sums in levels) / 2
