"""The mean and variance of the energy on each layer: the states at one Hamming distance from a reference state.

The log weight is expanded in 1, the indicator z_i that variable i has left its reference state, and functions with
mean zero over its other states. In layer k, t given variables have all left with probability p_t = C(k, t) / C(n, t).
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import gammaln

from ttz.core import prices
from ttz.engines.estimators.moments.expansion import (
    Expansion,
    expand,
    expansion_cost,
    helmert,
    merge_cost,
    superset_sums,
)
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.proof.states import state_offsets
from ttz.models.mrf import FactorGroup


@dataclass(frozen=True)
class Layers:
    """For k = 0..n, counting variables of two or more states: ln N_k and the moments of the tables' energy.

    Where state counts differ, N_k and the energy are adjusted in ways that cancel in Z.
    """

    log_sizes: np.ndarray
    means: np.ndarray
    variances: np.ndarray


def layers_cost(graph: FactorGraph) -> tuple[float, float]:
    """The nominal seconds and the bytes that :func:`layer_moments` takes."""
    work, memory = expansion_cost(graph.groups)
    top = max((group.scopes.shape[1] for group in graph.groups), default=0)
    for group in graph.groups:
        shape, entries = group.tables.shape[1:], group.tables.size
        # Each product is merged once, and once more for each of its indicators; no level has half of them.
        seconds, size = merge_cost(entries * (1 + sum(1 / d for d in shape)), top + 1)
        work, memory = (
            work + 0.8 * seconds + len(shape) * entries * prices.GATHER,
            memory + size / (1 + len(shape) ** 0.5) / 2.5,
        )
    return work + (top + 1) ** 3 * 3 * prices.CALL + 30 * graph.n_variables * prices.FUNCTION, memory


def layer_moments(graph: FactorGraph, reference: np.ndarray) -> Layers:
    """The layers around ``reference``, for finite tables and without ``graph.constant``."""
    free = np.flatnonzero(graph.cardinalities > 1)
    n, log_choices = len(free), np.log(graph.cardinalities[free] - 1)
    typical = float(log_choices.mean()) if n else 0.0
    groups = [_reference_first(group, reference) for group in graph.groups]
    if n and log_choices.min() < log_choices.max():
        groups.append(FactorGroup(free[:, None], np.outer(log_choices - typical, [0.0, 1.0]), free))
    expansion = expand(graph.cardinalities, groups, _departure_basis)
    is_indicator = np.zeros(graph.cardinalities.sum(), dtype=bool)
    is_indicator[state_offsets(graph.cardinalities)[free] + 1] = True
    linear, quadratic = _weights_of_chances(expansion, is_indicator)

    k = np.arange(n + 1)
    chance, shift, square = np.ones(n + 1), np.zeros(n + 1), np.zeros(n + 1)
    for t in range(min(len(quadratic), n + 1)):
        chance = chance * (k - t + 1) / (n - t + 1) if t else chance
        shift += linear[t] * chance
        square += quadratic[t] * chance
    variances = np.maximum(square - shift**2, 0.0)
    if typical == 0:
        variances[-1] = 0.0
    log_sizes = gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1) + typical * k
    return Layers(log_sizes, -(expansion.constant + shift), variances)


def _reference_first(group: FactorGroup, reference: np.ndarray) -> FactorGroup:
    """The tables with each variable's states rotated so that its reference state is state 0."""
    shape = group.tables.shape
    factors, *states = np.ix_(*map(range, shape))
    turns = reference[group.scopes].T.reshape(len(states), *factors.shape)
    rotated = ((state + turn) % size for state, turn, size in zip(states, turns, shape[1:], strict=True))
    return replace(group, tables=group.tables[(factors, *rotated)])


def _departure_basis(values: np.ndarray) -> np.ndarray:
    return np.concatenate([values[:1], helmert(values[1:] - values[:1])])


def _weights_of_chances(expansion: Expansion, is_indicator: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weights of p_0, p_1, ... in the mean and in the mean square of the log weight less its constant.

    Two products meet only if their mean-zero functions agree, and then with p of the size of their union. Pairs
    are counted by inclusion and exclusion over the indicators that they share, from ``sums[key, r]``: the sum of
    the coefficients of all products that are ``key`` times r more indicators.
    """
    top = len(expansion.levels)
    linear, quadratic = np.zeros((2, 2 * top + 1))
    for keys, sums in superset_sums([(level.keys, level.coefficients) for level in expansion.levels], is_indicator):
        shared = is_indicator[keys].sum(axis=1)
        for j in np.unique(shared).tolist():
            same = sums[shared == j]
            for (r, other), product in np.ndenumerate(same.T @ same):
                for t in range(j + 1):
                    quadratic[keys.shape[1] + j + r + other - t] += (-1) ** (j - t) * math.comb(j, t) * product
    linear[: top + 1] = sums.sum(axis=0)
    return linear, quadratic
