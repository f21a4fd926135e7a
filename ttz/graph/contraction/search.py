"""Find a cheap contraction that fits in memory, with an effort in proportion to what it will cost."""

import math
from collections.abc import Iterator

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import breadth_first_order, reverse_cuthill_mckee

from ttz.budget import Budget
from ttz.graph.contraction.annealing import Tree
from ttz.graph.contraction.orders import MAX_BITS, Merges, Meter, merges_for, min_fill_order
from ttz.graph.contraction.plan import SECONDS_TO_PLAN_STEP, Network, Plan, make_plan
from ttz.graph.contraction.steps import NARROW_PRICES, WIDE_PRICES, Prices
from ttz.graph.contraction.tensors import BYTES_HELD, BYTES_IN_STEP, SAFE_BITS
from ttz.graph.factor_graph import FactorGraph
from ttz.models.mrf import FactorGroup

SHARE = 0.3
"""The search may use this share of the contraction's own work, or of what is left of the budget."""
OUT_OF_REACH = 1e4
"""A contraction of so many budgets is not worth slicing."""
WORTH_SHARING = 1.0
SHARED_SLICES = 16
"""A contraction of over WORTH_SHARING seconds gets about this many slices if that adds little, for an executor."""
MAX_TREE_VARIABLES = 10_000
"""Larger graphs are neither annealed nor sliced, since the bit masks grow with the square of their size."""
FIRST_PROBE = 20_000
BYTES_TO_PLAN_TABLE = 1500
SPARE_BYTES = 1e8


def find_plan(graph: FactorGraph, budget: Budget, *, marginals: bool) -> Plan:
    """The best plan found. One that could not be sliced to fit has more ``memory`` than the budget."""
    meter = Meter(budget)
    plan = _search(graph, meter, budget.memory if marginals else None)
    meter.flush()
    return plan


def _search(graph: FactorGraph, meter: Meter, room: float | None) -> Plan:
    budget, links = meter.budget, _links(graph)
    too_wide = Plan(math.inf, BYTES_HELD * 2.0**MAX_BITS, MAX_BITS)
    for part in _growing_parts(graph, links):
        if _first_merges(Network.of(part), _links(part), meter) is None and not budget.exhausted:
            return too_wide
    too_long = Plan(math.inf, float(BYTES_TO_PLAN_TABLE * graph.n_factors), 0.0)
    least_work = SECONDS_TO_PLAN_STEP * graph.n_factors
    if too_long.memory > budget.memory + SPARE_BYTES or least_work > max(budget.remaining, 0.1):
        return too_long
    network = Network.of(graph)
    merges = _first_merges(network, links, meter)
    if merges is None:
        return too_long if budget.exhausted else too_wide
    prices = _prices(graph, network, merges)
    if 0 < len(network.states) <= MAX_TREE_VARIABLES and merges.entries > 1000:
        tree = _improved(Tree(network.scopes, network.bits, merges.pairs, prices), network, meter, 3 if room else 1)
        return _sliced(tree, network, meter, room)
    meter.spend(least_work)
    return make_plan(network, merges.pairs, (), prices, room)


def _links(graph: FactorGraph) -> scipy.sparse.csr_array:
    """Which variables share a table."""
    ends = [np.zeros((2, 0), dtype=np.int64)]
    ends += [
        group.scopes.T[np.array(np.triu_indices(group.scopes.shape[1], 1))].reshape(2, -1) for group in graph.groups
    ]
    pairs = np.concatenate(ends, axis=1)
    links = scipy.sparse.csr_array((np.ones(pairs.shape[1], dtype=bool), pairs), (graph.n_variables,) * 2)
    return links + links.T


def _growing_parts(graph: FactorGraph, links: scipy.sparse.csr_array) -> Iterator[FactorGraph]:
    """Ever larger neighbourhoods within a large graph. If one of them is too wide, the rest need not be looked at."""
    if links.nnz < 4 * FIRST_PROBE:
        return
    degrees = np.diff(links.indptr)
    order = breadth_first_order(links, degrees.argmax(), return_predecessors=False)
    reach, limit = np.cumsum(degrees[order]), FIRST_PROBE
    while 4 * limit <= reach[-1]:
        inside = np.zeros(graph.n_variables, dtype=bool)
        inside[order[: max(int(np.searchsorted(reach, limit)), 2 * MAX_BITS)]] = True
        chosen = ((group, inside[group.scopes].all(axis=1)) for group in graph.groups)
        groups = tuple(FactorGroup(g.scopes[rows], g.tables[rows], g.index[rows]) for g, rows in chosen)
        yield FactorGraph(np.where(inside, graph.cardinalities, 1), groups)
        limit *= 4


def _first_merges(network: Network, links: scipy.sparse.csr_array, meter: Meter) -> Merges | None:
    """The best of the given order and a sweep, which suit lattices, and of min-fill, which suits the rest."""
    bits, count = network.bits, len(network.states)

    def orders() -> Iterator[Iterator[int]]:
        yield iter(range(count))
        place = np.argsort(reverse_cuthill_mckee(links, symmetric_mode=True))
        yield iter(np.argsort(place[network.variables]).tolist())
        yield min_fill_order(network.scopes, bits, 1 + 0.01 * meter.budget.rng.random(count), meter)

    best = None
    for order in orders():
        merges = merges_for(network.scopes, bits, order, meter)
        if merges is not None and (best is None or merges.entries < best.entries):
            best = merges
        if best is not None and NARROW_PRICES.entry * best.entries <= NARROW_PRICES.step * len(best.pairs):
            break
    return best


def _prices(graph: FactorGraph, network: Network, merges: Merges) -> Prices:
    """Guess whether the large tensors will outgrow one exponent: each leg brings the spans of about half its tables."""
    spans = 0.0
    for group in graph.groups:
        flat = group.tables.reshape(len(group.index), -1)
        lows = np.min(flat, axis=1, where=flat > -np.inf, initial=np.inf)
        spans += group.scopes.shape[1] * float(np.clip(flat.max(axis=1) - lows, 0, 10 * SAFE_BITS).sum())
    bits_per_bit = spans / math.log(2) / 2 / max(sum(network.bits), 1)
    return WIDE_PRICES if bits_per_bit * math.log2(merges.entries + 1) > 2 * SAFE_BITS else NARROW_PRICES


def _improved(best: Tree, network: Network, meter: Meter, passes: int) -> Tree:
    """Anneal, for longer each round, the best tree so far and fresh min-fill trees in turn."""
    budget, bits = meter.budget, network.bits
    left, work, sweeps, last_gain = budget.remaining, best.work(), 8.0, meter.total
    for turn in range(1000):
        reach = min(passes * work, left) * min(math.sqrt(budget.total / work), 1)
        allowance = min(SHARE * reach, 4 * last_gain + 0.05 * reach) - meter.total
        if budget.exhausted or (allowance < 4 * best.sweep_seconds and (turn or reach < 20 * best.sweep_seconds)):
            break
        tree = best.copy()
        if turn % 2:
            until, found = meter.total + min(sweeps * best.sweep_seconds, allowance) / 2, []
            while meter.total < until and not budget.exhausted:
                noise = 1 + 2 * budget.rng.random() * budget.rng.random(len(bits))
                found.append(
                    merges_for(network.scopes, bits, min_fill_order(network.scopes, bits, noise, meter), meter)
                )
            if any(found):
                tree = Tree(network.scopes, bits, min(filter(None, found), key=lambda m: m.entries).pairs, best.prices)
        count = int(max(min(sweeps, allowance / best.sweep_seconds), 6))
        tree.anneal(np.linspace(budget.rng.uniform(0.2, 0.6), 0, count), budget.rng, meter)
        if (new_work := tree.work()) < work:
            last_gain = meter.total if new_work < 0.9 * work else last_gain
            best, work = tree, new_work
        sweeps *= 1.4
    return best


def _sliced(tree: Tree, network: Network, meter: Meter, room: float | None) -> Plan:
    """Slice until the plan fits in memory, and on while that is nearly free."""
    budget = meter.budget

    def with_slice(tree: Tree) -> Tree:
        plain = tree.copy()
        plain.slice_one()
        meter.spend(20 * tree.sweep_seconds)
        annealed = plain.copy()
        sweeps = min(0.005 * min(plain.work(), budget.remaining) / tree.sweep_seconds, 100)
        annealed.anneal(np.linspace(0.1, 0, int(sweeps)), budget.rng, meter)
        return min(plain, annealed, key=Tree.work)

    def plan_of(tree: Tree) -> Plan:
        meter.spend(SECONDS_TO_PLAN_STEP * len(network.scopes))
        return make_plan(network, tree.pairs(), tree.sliced, tree.prices, room)

    work = tree.work()
    while WORTH_SHARING < work < budget.total and tree.n_slices < SHARED_SLICES and tree.largest() > 2**16:
        finer = with_slice(tree)
        if finer.work() > 1.1 * work:
            break
        tree = finer
    while True:
        can_slice = tree.largest() > 1 and tree.work() < OUT_OF_REACH * budget.total and not budget.exhausted
        if not can_slice or 2 * BYTES_IN_STEP * tree.largest() <= budget.memory:
            plan = plan_of(tree)
            if not can_slice or plan.memory <= budget.memory:
                return plan
        tree = with_slice(tree)
