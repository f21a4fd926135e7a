"""Find a contraction of a graph of any size, or learn quickly that there is none within reach."""

import math
from collections.abc import Iterator
from typing import Protocol

import numpy as np
from scipy.sparse.csgraph import breadth_first_order

from ttz.core import prices
from ttz.core.budget import GRACE_BYTES, Budget
from ttz.engines.contraction.proof.steps import Contraction, TensorNetwork
from ttz.engines.contraction.proof.tensors import SAFE_BITS
from ttz.engines.contraction.steering import tuning
from ttz.engines.contraction.steering.costs import BYTES_HELD, NARROW_PRICES, WIDE_PRICES, StepPrices
from ttz.engines.contraction.steering.orders import MAX_BITS, Merges, Meter, merges_for, min_fill_order
from ttz.engines.contraction.steering.plan import SECONDS_TO_PLAN_STEP, ContractionPlan, WayBack, make_plan
from ttz.engines.contraction.steering.refiner import Refiner
from ttz.graph.colouring import neighbours
from ttz.graph.costs import NEGLIGIBLE_WORK, linking_cost
from ttz.graph.paths import banded_ranks
from ttz.graph.proof.bounds import table_floors, table_tops
from ttz.graph.proof.factor_graph import FactorGraph, take

SECONDS_PER_SEARCH = 200 * prices.CALL
BYTES_TO_PLAN_TABLE = 1500
_START = "exact start"


class Improvable(Protocol):
    """A search that goes on round by round, as :class:`OrderSearch` does."""

    @property
    def work(self) -> float: ...

    def next_round(self, stake: float) -> float | None: ...

    def improve(self) -> None: ...


class OrderSearch:
    """The search for one graph's contraction. It starts from the plain orders, and can be continued round by round.

    Without a ``price``, the steps are taken to be sums of products. A plan that the budget allows is kept in
    ``graph.plans``, and a later search starts and ends with it.
    """

    def __init__(
        self, graph: FactorGraph, budget: Budget, back: WayBack | None = None, price: StepPrices | None = None
    ) -> None:
        self._graph, self._meter = graph, Meter(budget)
        self._refiner: Refiner | None = None
        self._plan: ContractionPlan | None = None
        self._key: tuple[object, ...] | None = None
        with self._meter as meter:
            start = _start(graph, meter)
            if isinstance(start, ContractionPlan):
                self._plan = start
                return
            network, first = start
            merges = first[0]
            price = price or _prices(graph, network, merges)
            self._key = "exact", back, price, budget.memory
            work = SECONDS_TO_PLAN_STEP * graph.n_factors * (3 if back is not None and back.environments else 1)
            if self._key in graph.plans:
                self._plan = graph.plans[self._key]
            elif work > max(budget.remaining, NEGLIGIBLE_WORK):
                self._plan = _too_long(graph)
            elif len(network.scopes) * sum(network.bits) <= tuning.MAX_MASK_BITS and merges.entries > 1000:
                self._refiner = Refiner(network, first, price, back, meter)
            else:
                meter.spend(work)
                self._plan = make_plan(Contraction(network, merges.pairs), price, back)

    @property
    def work(self) -> float:
        """The nominal seconds of the best contraction so far; infinite if there is none."""
        if self._plan is not None:
            return self._plan.work if self._plan.memory <= self._meter.budget.memory else math.inf
        assert self._refiner is not None
        return self._refiner.work

    @property
    def gain_ahead(self) -> float:
        """The factor by which further rounds may well lower the work."""
        return 1.0 if self._refiner is None else self._refiner.gain_ahead

    def next_round(self, stake: float) -> float | None:
        """The work of another round, if that is worth doing to save up to ``stake`` seconds."""
        return self._refiner.round_work if self._refiner is not None and self._refiner.pays(stake) else None

    def improve(self) -> None:
        """Run the round that :meth:`next_round` has priced."""
        assert self._refiner is not None
        with self._meter:
            self._refiner.improve()
        self._plan = None

    def plan(self) -> ContractionPlan:
        """The best contraction so far. One that could not be sliced to fit has more ``memory`` than the budget."""
        if self._plan is None:
            assert self._refiner is not None
            with self._meter:
                self._plan = self._refiner.plan()
        budget = self._meter.budget
        if self._plan.work <= budget.remaining and self._plan.memory <= budget.memory:
            self._graph.plans[self._key] = self._plan
        return self._plan


def plan_for(
    graph: FactorGraph, budget: Budget, back: WayBack | None = None, price: StepPrices | None = None
) -> ContractionPlan:
    """The plan of an :class:`OrderSearch` that goes on for as long as it pays within this budget."""
    search = OrderSearch(graph, budget, back, price)
    improve_within(search, budget)
    return search.plan()


def improve_within(search: Improvable, budget: Budget) -> None:
    """Run rounds while they pay. They pay less, the less likely it is that the contraction becomes affordable."""
    while 0 < (work := search.work) < math.inf:
        left = budget.remaining
        stake = min(work, left) * math.sqrt(min(budget.total / work, 1))
        spare = left - work if work < left else left  # an affordable contraction must stay so
        if (search.next_round(stake) or math.inf) > spare / 2:
            return
        search.improve()


def rough_work(graph: FactorGraph, budget: Budget) -> float:
    """About the work of one contraction in a plain order, found in a small share of the time of a search."""
    with Meter(budget) as meter:
        start = _start(graph, meter)
    return math.inf if isinstance(start, ContractionPlan) else NARROW_PRICES.entry * start[1][0].entries


def _start(graph: FactorGraph, meter: Meter) -> tuple[TensorNetwork, list[Merges]] | ContractionPlan:
    """The network with its plain trees, the best first; or a plan without steps, if there is none within reach."""
    if _START in graph.plans:
        return graph.plans[_START]
    budget = meter.budget
    meter.spend(SECONDS_PER_SEARCH)
    too_wide, too_long = ContractionPlan(math.inf, BYTES_HELD * 2.0**MAX_BITS, MAX_BITS), _too_long(graph)
    for part in _growing_parts(graph, meter):
        if not any(_first_trees(part, TensorNetwork.of(part), meter)):
            return too_long if budget.exhausted else too_wide
    least_work = SECONDS_TO_PLAN_STEP * graph.n_factors
    if too_long.memory > budget.memory + GRACE_BYTES or least_work > max(budget.remaining, NEGLIGIBLE_WORK):
        return too_long
    network = TensorNetwork.of(graph)
    merges = _first_merges(graph, network, meter)
    if not merges:
        return too_long if budget.exhausted else too_wide
    if not budget.exhausted:
        graph.plans[_START] = network, merges
    return network, merges


def _too_long(graph: FactorGraph) -> ContractionPlan:
    return ContractionPlan(math.inf, float(BYTES_TO_PLAN_TABLE * graph.n_factors), 0.0)


def _growing_parts(graph: FactorGraph, meter: Meter) -> Iterator[FactorGraph]:
    """Ever larger neighbourhoods within a large graph. If one of them is too wide, the rest need not be looked at."""
    work, memory = linking_cost(group.scopes for group in graph.groups)
    if graph.n_factors < tuning.FIRST_PROBE or not meter.budget.affords(2 * work, memory):
        return
    meter.spend(2 * work)
    links = neighbours(graph.n_variables, (group.scopes for group in graph.groups))
    degrees = np.diff(links.indptr)
    order = breadth_first_order(links, degrees.argmax(), return_predecessors=False)
    order = breadth_first_order(links, order[len(order) // 3], return_predecessors=False)
    reach, limit = np.cumsum(degrees[order]), tuning.FIRST_PROBE
    while 4 * limit <= reach[-1]:
        inside = np.zeros(graph.n_variables, dtype=bool)
        inside[order[: max(int(np.searchsorted(reach, limit)), 2 * MAX_BITS)]] = True
        groups = tuple(take(group, inside[group.scopes].all(axis=1)) for group in graph.groups)
        yield FactorGraph(np.where(inside, graph.cardinalities, 1), groups)
        limit *= 4


def _first_trees(graph: FactorGraph, network: TensorNetwork, meter: Meter) -> Iterator[Merges | None]:
    """From the given order and from a sweep, which suit lattices, and from min-fill, which suits the rest."""
    scopes, bits = network.scopes, network.bits
    yield merges_for(scopes, bits, range(len(bits)), meter)
    links = neighbours(graph.n_variables, (group.scopes for group in graph.groups))
    place = banded_ranks(links) + graph.n_variables
    far_end = breadth_first_order(links, network.variables[0], return_predecessors=False)[-1]
    sweep = breadth_first_order(links, far_end, return_predecessors=False)
    place[sweep[::-1]] = np.arange(len(sweep))
    yield merges_for(scopes, bits, np.argsort(place[network.variables]).tolist(), meter)
    noise = 1 + 0.01 * meter.budget.rng.random(len(bits))
    yield merges_for(scopes, bits, min_fill_order(scopes, bits, noise, meter), meter)


def _first_merges(graph: FactorGraph, network: TensorNetwork, meter: Meter) -> list[Merges]:
    """The first trees by their entries. They end with one that takes less time to contract than another to find."""
    found = []
    for merges in filter(None, _first_trees(graph, network, meter)):
        found.append(merges)
        if NARROW_PRICES.entry * merges.entries <= NARROW_PRICES.step * len(merges.pairs):
            return [merges]
    return sorted(found, key=lambda merges: merges.entries)


def _prices(graph: FactorGraph, network: TensorNetwork, merges: Merges) -> StepPrices:
    """Guess whether the large tensors will outgrow one exponent: each leg brings the spans of about half its tables."""
    spans = 0.0
    for group in graph.groups:
        own = table_tops(group.tables) - table_floors(group.tables)
        spans += group.scopes.shape[1] * float(np.clip(own, 0, 10 * SAFE_BITS).sum())
    share = min(math.log2(merges.entries + 1) / max(sum(network.bits), 1), 0.25)
    return WIDE_PRICES if share * spans / 2 > 2 * SAFE_BITS * math.log(2) else NARROW_PRICES
