"""The n-vicinity estimate of Kryzhanovsky and Litinskii: a normal energy on each layer around a low-energy state."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
from scipy.special import erfcx, log_ndtr, logsumexp

from ttz.core.budget import Budget
from ttz.core.options import OptionError, Options, check_flag
from ttz.core.proof.estimate import Estimate
from ttz.engines.estimators.moments.layers import Layers, layer_moments, layers_cost
from ttz.engines.estimators.refusals import without_zeros
from ttz.engines.method import Method
from ttz.graph.distributions import point_masses, unary_logs
from ttz.graph.local.fields import LocalFields, setup_cost
from ttz.graph.local.starts import batch_size, default_starts, starting_points
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.proof.states import best_states, entries_at, state_offsets
from ttz.graph.reduce import Pruned

_SMALLEST_SPREAD = 1e-6
_MOST_SWEEPS = 100


@dataclass(frozen=True, kw_only=True)
class VicinityOptions(Options):
    """``reference`` has one state number for each variable; by default a search looks for a ground state.

    ``truncate`` cuts each layer's normal distribution off below the energy of that state.
    """

    reference: Sequence[int] | None = None
    truncate: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_flag("truncate", self.truncate)
        if self.reference is not None:
            given = np.asarray(self.reference)
            if given.ndim != 1 or (given.size and given.dtype.kind not in "iu"):
                raise OptionError(f"reference must be a list of state numbers, not {self.reference!r}")


def _solve(graph: FactorGraph, options: VicinityOptions, budget: Budget) -> Estimate:
    pruned = without_zeros(graph, "n_vicinity", budget)
    graph = pruned.graph
    if graph.constant == -math.inf:
        return Estimate(-math.inf, upper=-math.inf)
    work, memory = layers_cost(graph)
    budget.require("finding the layers' moments for method 'n_vicinity'", work, memory)
    if options.reference is None:
        with budget.at_most(budget.remaining - work):
            reference, converged = _low_state(graph, budget)
    else:
        reference, converged = _renumbered(pruned, options.reference), True
    layers = layer_moments(graph, reference)
    budget.spend(work)
    log_z = logsumexp(layers.log_sizes + _log_mean_weights(layers, options.truncate))
    details = {"reference_energy": float(layers.means[0] - graph.constant)}
    return graph.lift(Estimate(float(log_z), converged=converged, details=details))


def _log_mean_weights(layers: Layers, truncate: bool) -> np.ndarray:
    """ln of the mean of exp(-E) on each layer, for a normal E."""
    logs = layers.variances / 2 - layers.means
    if truncate:
        wide = np.flatnonzero(layers.variances >= _SMALLEST_SPREAD**2)
        spread = np.sqrt(layers.variances[wide])
        height = (layers.means[wide] - layers.means[0]) / spread
        edge = height - spread
        # Far in the tail, variance / 2 and ln Phi(edge) cancel; there they are combined by hand.
        tail = np.log(erfcx(np.abs(edge) / math.sqrt(2)) / 2) - height**2 / 2 - layers.means[0]
        logs[wide] = np.where(edge < 0, tail, logs[wide] + log_ndtr(edge))
    return logs


def _renumbered(pruned: Pruned, reference: Sequence[int]) -> np.ndarray:
    """The user's state in the numbers that pruning leaves. The entry of an observed variable is ignored."""
    sizes = pruned.original.cardinalities
    if len(reference) != len(sizes):
        raise OptionError(f"reference has {len(reference)} states, but the model has {len(sizes)} variables")
    states = np.where(sizes > 1, np.asarray(reference, dtype=np.int64), 0)
    rows = state_offsets(sizes)[:-1] + states.clip(0, sizes - 1)
    wrong = np.flatnonzero((states < 0) | (states >= sizes) | ~pruned.alive[rows])
    if len(wrong):
        raise OptionError(
            f"reference puts variable {wrong[0]} in state {states[wrong[0]]}, which it cannot take. "
            f"States are numbered from 0 to {sizes[wrong[0]] - 1}, and zeros may rule some out."
        )
    return np.cumsum(pruned.alive)[rows] - 1 - state_offsets(pruned.graph.cardinalities)[:-1]


def _low_state(graph: FactorGraph, budget: Budget) -> tuple[np.ndarray, bool]:
    """The best end point of greedy ascent from several starts, and whether the limits let the search finish."""
    sizes = graph.cardinalities
    if not budget.affords(*setup_cost(graph)):
        return best_states(sizes, unary_logs(graph)), False
    fields = LocalFields(graph)
    budget.spend(fields.setup_work)
    count = min(default_starts(fields.column_work), batch_size(fields, budget))
    points = islice(starting_points(graph, fields, budget), count)
    q = point_masses(sizes, best_states(sizes, np.column_stack(list(points))))[fields.order]
    for _ in range(_MOST_SWEEPS):
        if budget.exhausted:
            break
        before = q.copy()
        for block in fields.blocks:
            block.of(q)[...] = block.log_weights(q).argmax(axis=0) == np.arange(block.size)[:, None, None]
        budget.spend(2 * fields.sweep_work(q.shape[1]))
        if np.array_equal(q, before):
            break
    states, finished = best_states(sizes, q[fields.place]).T, not budget.exhausted
    if fields.moderate:
        return states[fields.means(q)[0].argmax()], finished
    return max(states, key=lambda state: sum(entries.sum() for entries in entries_at(graph, state))), finished


METHOD = Method("n_vicinity", VicinityOptions, _solve)
