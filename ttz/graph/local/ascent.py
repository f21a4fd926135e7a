"""Coordinate ascent on the mean-field value, one colour class at a time."""

import math

import numpy as np
from scipy.special import entr

from ttz.core.budget import Budget
from ttz.graph.distributions import softmax
from ttz.graph.local.fields import LocalFields


def ascend(fields: LocalFields, q: np.ndarray, limit: int, tol: float, budget: Budget) -> tuple[int, float]:
    """Sweep ``q`` in place, never onto a zero. Returns the whole sweeps made and the last one's largest step."""
    # Products of small probabilities underflow, so zeros are looked for with the supports themselves.
    support = (q > 0).astype(float) if fields.has_zeros else q
    step, sweeps = math.inf, 0
    while sweeps < limit and step > tol:
        step = 0.0
        for block in fields.blocks:
            if budget.exhausted:
                return sweeps, math.inf
            logs = block.log_weights(q)
            if fields.has_zeros:
                logs[block.violations(support) > 0] = -np.inf
            new, old = softmax(logs), block.of(q)
            old -= new
            step = max(step, old.max(), -old.min())
            old[...] = new
            if fields.has_zeros:
                block.of(support)[...] = new > 0
            budget.spend(block.work(q.shape[1]))
        sweeps += 1
    return sweeps, step


def mean_field_values(fields: LocalFields, q: np.ndarray, budget: Budget) -> np.ndarray:
    """Entropy plus mean log weight of each column, with the zeros left out and no allowance for rounding."""
    budget.spend(2 * fields.sweep_work(q.shape[1]))
    return fields.means(q)[0] + entr(q).sum(axis=0)
