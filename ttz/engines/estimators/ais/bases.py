"""Fitting the base distributions: a search for the model's modes, and short trial runs from them.

From the uniform distribution, chains often follow one mode while another overtakes it. On a trained Boltzmann machine
the estimate is then hundreds of nats low, with chains that all agree. Nothing here can bias the run that follows.
"""

import math

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components
from scipy.special import logsumexp

from ttz.core.budget import Budget
from ttz.engines.estimators.ais.strata import FEWEST_IN_STRATUM, ChainEnds, Strata, run_strata
from ttz.graph.distributions import point_masses, softmax
from ttz.graph.local.annealing import GibbsChains, step_work, uniform_base
from ttz.graph.local.ascent import ascend, mean_field_values
from ttz.graph.local.fields import LocalFields
from ttz.graph.proof.factor_graph import FactorGraph

FIT_SHARE = 0.4
"""Fitting takes about this share of the main run's work."""

_MOST_CHAINS, _TRIALS, _QUENCH_SWEEPS = 64, 2, 25
_SHORTER = 8
"""A trial has this many times fewer steps than the run."""
_LOST = 3.0
"""Nats by which the uniform base must fall short to be taken as having lost a mode."""
_REHEAT = 0.6
_FLOOR = 0.002
"""The uniform distribution's share of each base, so that no state starts out of reach."""
_LEAK = 0.25
"""A stratum that loses this share of its chains is merged with the one that gets most of them."""
_NEGLIGIBLE = 10.0
"""Nats below the best, at which a mode or a stratum is dropped."""
_APART = 0.02
"""The share of the variables in which two modes differ at least."""


def uniform_strata(fields: LocalFields) -> Strata:
    return Strata(uniform_base(fields), np.ones(1))


def choose_strata(
    graph: FactorGraph, fields: LocalFields, chains: int, steps: int, budget: Budget
) -> tuple[Strata | None, float]:
    """Fitted strata for a run of this size on tables without zeros, or None if the uniform base should do as well.

    Also a value that ln Z is unlikely to lie below. A fit can miss modes that chains from the uniform base would
    find, so it must be much the better in a trial, or show that they lose weight.
    """
    count, uniform = min(chains, _MOST_CHAINS, fields.columns_within(budget.memory)), uniform_strata(fields)
    with budget.at_most(budget.remaining / 5):
        plain = run_strata(graph, fields, uniform, count, steps // _SHORTER, budget, keep=True)
    with budget.at_most(budget.remaining / 2):
        likeliest = plain.states[np.argsort(-plain.log_weights)[: count // 4]]
        modes, floor = _find_modes(graph, fields, likeliest, count - count // 4, steps // 5, budget)
    floor = max(floor, _surely_reached(plain))
    strata, fitted = _fit(graph, fields, modes[:, : count // (2 * FEWEST_IN_STRATUM) - 1], count, steps, budget)
    if fitted is None:
        return None, floor
    variance = float(plain.log_weights.var())
    lost = max(floor, fitted.log_z) > max(plain.log_z, plain.log_weights.mean() + variance / 2) + _LOST
    plain_error = math.sqrt(math.expm1(min(variance * plain.steps / steps, 100.0)) / chains)
    finer = 2 * fitted.standard_error < plain_error and fitted.log_z + 3 * fitted.standard_error > floor
    return strata if lost or finer else None, max(floor, _surely_reached(fitted))


def _surely_reached(ends: ChainEnds) -> float:
    return ends.log_z - 3 * ends.standard_error


def _fit(
    graph: FactorGraph, fields: LocalFields, modes: np.ndarray, count: int, steps: int, budget: Budget
) -> tuple[Strata | None, ChainEnds | None]:
    """One stratum for each mode and a uniform one, improved by trial runs; and the last of those."""
    uniform, ends = uniform_strata(fields), None
    strata: Strata | None = Strata(np.hstack([_base(modes, uniform), uniform.bases]), np.ones(modes.shape[1] + 1))
    symmetric = np.allclose(_conditionals(fields, np.exp(uniform.bases)), np.exp(uniform.bases), rtol=1e-9, atol=0)
    for trial in range(_TRIALS):
        if strata is None or (trial and budget.exhausted):
            break
        with budget.at_most(budget.remaining / (_TRIALS - trial)):
            ends = run_strata(graph, fields, strata, count, steps // _SHORTER, budget, keep=True)
        if len(np.unique(ends.origins)) < len(strata.shares):
            break
        groups = _merged(ends, len(strata.shares))
        # The noise of a refitted base would act as a field, and tip all chains into one of several equal modes.
        strata = _kept_apart(strata, ends, groups) if symmetric else _refitted(graph, fields, ends, groups, budget)
    return strata, ends


def _find_modes(
    graph: FactorGraph, fields: LocalFields, known: np.ndarray, count: int, sweeps: int, budget: Budget
) -> tuple[np.ndarray, float]:
    """Distinct mean-field solutions near the best, by falling value, and the best value.

    They start from the ``known`` states and from ``count`` more. Those lean to the first or the last states by varying
    amounts, and run Gibbs sweeps, half of them from a higher temperature, which carry them over the low barriers.
    """
    leans = np.linspace(-0.999, 0.999, count)
    starts = np.exp(uniform_base(fields)) * (1 - np.abs(leans))
    for block in fields.blocks:
        block.of(starts)[0] += np.maximum(-leans, 0.0)
        block.of(starts)[-1] += np.maximum(leans, 0.0)
    chains, reheated = GibbsChains(fields, np.log(starts), count, budget.rng), np.arange(count) % 2
    with budget.at_most(budget.remaining * 2 / 3):
        for progress in np.linspace(0, 1, sweeps):
            if budget.exhausted:
                break
            chains.sweep(1 - reheated * (1 - _REHEAT) * (1 - progress) * (progress > 0.1))
            budget.spend(step_work(fields, count))
    q = np.hstack([chains.q, point_masses(graph.cardinalities, known.T)[fields.order]])
    ascend(fields, q, _QUENCH_SWEEPS, 1e-3, budget)
    values = mean_field_values(fields, q, budget)
    kept: list[int] = []
    apart = max(_APART * np.count_nonzero(graph.cardinalities > 1), 1.0)
    for k in np.argsort(-values):
        near = values[k] > values.max() - _NEGLIGIBLE - apart  # mean field's own error grows with the model
        if not kept or (near and len(kept) < 8 and np.abs(q[:, kept] - q[:, [k]]).sum(axis=0).min() > 2 * apart):
            kept.append(k)
    return q[:, kept], float(values.max())


def _merged(ends: ChainEnds, count: int) -> np.ndarray:
    """A group number for each stratum: those between which chains pass freely share one."""
    flows = np.zeros((count, count))
    np.add.at(flows, (ends.origins, ends.cells), 1.0)
    started = flows.sum(axis=1)
    np.fill_diagonal(flows, 0.0)
    leaky = np.flatnonzero(flows.sum(axis=1) >= _LEAK * started)
    links = scipy.sparse.coo_array((np.ones(len(leaky)), (leaky, flows[leaky].argmax(axis=1))), shape=flows.shape)
    return connected_components(links, directed=False)[1]


def _kept_apart(strata: Strata, ends: ChainEnds, groups: np.ndarray) -> Strata | None:
    """The heaviest stratum of each group, if chains keep to several modes; the uniform base stays among them."""
    masses, last = np.full(len(groups), -np.inf), len(groups) - 1
    np.logaddexp.at(masses, ends.origins, ends.log_weights)
    order = np.argsort(-masses)
    heads = order[np.unique(groups[order], return_index=True)[1]]
    heads = heads[(heads != last) & (masses[heads] > masses.max() - _NEGLIGIBLE)]
    if len(heads) < 2:
        return None
    shares = softmax(masses[[*heads, last]])
    return Strata(strata.bases[:, [*heads, last]], shares + 0.2 * (np.arange(len(shares)) == len(heads)))


def _refitted(
    graph: FactorGraph, fields: LocalFields, ends: ChainEnds, groups: np.ndarray, budget: Budget
) -> Strata | None:
    """One base for each group that carries weight: the weighted mean of where its chains ended."""
    likely = _conditionals(fields, point_masses(graph.cardinalities, ends.states.T)[fields.order])
    budget.spend(2 * fields.sweep_work(len(ends.states)))
    means, masses = [], []
    for group in np.unique(groups):
        started = groups[ends.origins] == group
        own = np.flatnonzero(started & (groups[ends.cells] == group))
        if len(own):
            logs = ends.raw_log_weights[own]
            # Cut down to that of the sqrt(n)th, no few weights decide the base.
            means.append(likely[:, own] @ softmax(np.minimum(logs, np.sort(logs)[-math.isqrt(len(logs))])))
            masses.append(logsumexp(logs) - math.log(started.sum()))
    if not masses:
        return None
    weighty = np.array(masses) >= max(masses) - _NEGLIGIBLE
    return Strata(_base(np.column_stack(means)[:, weighty], uniform_strata(fields)), softmax(np.array(masses)[weighty]))


def _conditionals(fields: LocalFields, q: np.ndarray) -> np.ndarray:
    """Each variable's distribution given all the others."""
    found = np.empty_like(q)
    for block in fields.blocks:
        block.of(found)[...] = softmax(block.log_weights(q))
    return found


def _base(probabilities: np.ndarray, uniform: Strata) -> np.ndarray:
    return np.log((1 - _FLOOR) * probabilities + _FLOOR * np.exp(uniform.bases))
