"""From fields and couplings to a model's log tables, with a bound on the rounding.

Factor i is the field on site i, even where that is zero, and factor n + e is the coupling on edge e.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ttz.core.errstate import default_errstate
from ttz.core.proof.floats import FUNCTION_ERROR, SLACK, UNIT
from ttz.models.checks import MAX_LOG_WEIGHT, check_entries
from ttz.models.couplings import finite_number
from ttz.models.mrf import MRF, FactorGroup

SPINS = (-1, 1)

COSINE_ERROR = 3 * math.pi * UNIT + FUNCTION_ERROR
"""Absolute error of :func:`cosines`: three roundings in an angle of at most pi, and that of ``cos`` itself."""


def cosines(states: int) -> np.ndarray:
    """``cos(2 pi k / states)`` for each state k. Opposite angles get the same number."""
    steps = np.arange(states)
    return np.cos(2 * math.pi * np.minimum(steps, states - steps) / states)


def two_state_model(
    fields: np.ndarray,
    edges: np.ndarray,
    couplings: np.ndarray,
    beta: float,
    values: Sequence[int] = SPINS,
    offset: float = 0.0,
    **naming: Any,
) -> MRF:
    """Log weight ``beta * (offset + sum of h_i x_i + sum of J_ij x_i x_j)``, where the ``values`` are 0 or +-1."""
    return pattern_model(np.outer(fields, values), edges, couplings, np.outer(values, values), beta, offset, **naming)


@default_errstate()
def pattern_model(
    fields: np.ndarray,
    edges: np.ndarray,
    couplings: np.ndarray,
    pattern: np.ndarray,
    beta: float,
    offset: float = 0.0,
    *,
    pattern_error: float = 0.0,
    **naming: Any,
) -> MRF:
    """Log tables ``beta * fields[i]`` on sites and ``beta * couplings[e] * pattern`` on edges.

    ``pattern`` holds only 0 and +-1; or else it lies in [-1, 1] and within ``pattern_error`` of what is meant, and
    ``fields``, of shape (n, 1), multiplies its row 0. An ``offset`` adds a last factor, over no variables, with log
    weight ``beta * offset``. The model keeps ``edges``.
    """
    n, m, states = len(fields), len(edges), len(pattern)
    check_entries(n * states + m * pattern.size)
    (fields, error), (couplings, coupling_error) = times_beta(fields, beta), times_beta(couplings[:, None], beta)
    error += coupling_error
    if pattern_error:
        total = float(np.abs(fields).sum() + np.abs(couplings).sum())
        error += SLACK * (pattern_error + UNIT) * total + (n + m + 1) * math.ulp(0.0)
        fields = fields * pattern[0]
    constant, offset_error = offset_factor(offset, beta, n + m)
    groups = [*site_and_edge_groups(fields, edges, couplings[:, :, None] * pattern), *constant]
    return MRF.from_groups(np.full(n, states), groups, log=True, log_error=error + offset_error, copy=False, **naming)


def site_and_edge_groups(site_tables: np.ndarray, edges: np.ndarray, edge_tables: np.ndarray) -> list[FactorGroup]:
    """One factor for each site, and then one for each edge."""
    n = len(site_tables)
    sites = FactorGroup(np.arange(n)[:, None], site_tables, np.arange(n))
    return [sites, FactorGroup(edges, edge_tables, n + np.arange(len(edges)))]


def offset_factor(offset: float, beta: float, number: int) -> tuple[list[FactorGroup], float]:
    """Factor ``number``, over no variables, with log weight ``beta * offset`` unless that is 0; and its rounding."""
    if not offset:
        return [], 0.0
    constant, error = times_beta(np.array([[offset]]), beta)
    return [FactorGroup(np.zeros((1, 0), np.int64), constant[0], np.array([number]))], error


def times_beta(rows: np.ndarray, beta: float) -> tuple[np.ndarray, float]:
    """``beta * rows``, and a bound on how far its rounding moves a sum of one entry from each row.

    A product is off by at most ``UNIT`` of itself, or by less than the smallest float where it underflows.
    """
    beta = finite_number(beta, "beta")
    with np.errstate(over="ignore", under="ignore"):
        products = beta * rows
    largest = np.abs(products).max(axis=1)
    if largest.max(initial=0.0) > MAX_LOG_WEIGHT:
        raise ValueError(f"beta times a field or coupling is {largest.max():g}; the limit is {MAX_LOG_WEIGHT:g}")
    exact = abs(beta) in (0.0, 1.0)
    return products, 0.0 if exact else SLACK * UNIT * float(largest.sum()) + (len(rows) + 1) * math.ulp(0.0)
