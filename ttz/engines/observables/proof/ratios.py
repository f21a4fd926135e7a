"""A probability or a mean as the ratio of two partition functions."""

import math
import sys
from dataclasses import replace

import numpy as np

from ttz.core.proof.floats import FUNCTION_ERROR, SLACK, UNIT, down, up
from ttz.core.proof.interval import ZERO_WEIGHT, Interval
from ttz.engines.observables.proof.tilts import Observable
from ttz.graph.proof.factor_graph import FactorGraph, largest_magnitudes

_LARGEST_LOG = 709.0
"""``exp`` of a larger number could overflow."""

Row = tuple[int, int]
"""The group and the row of one of an observable's tables."""


def log_ratio(part: Interval, whole: Interval) -> Interval:
    """(E20): encloses ln(A / B), given intervals around ln A and ln B, with B above 0."""
    if part.upper == -math.inf:
        return ZERO_WEIGHT
    return Interval(down(part.lower - whole.upper), up(part.upper - whole.lower))


def exponential(logs: Interval) -> Interval:
    """(E21): encloses exp(x) for x in ``logs``.

    Below the normal range ``exp`` has no relative accuracy, so the bounds step to the ends of that range.
    """
    if logs.upper == -math.inf:
        return Interval(0.0, 0.0)
    least, most = (math.exp(min(end, _LARGEST_LOG)) for end in logs)
    lower = down(least * (1 - 2 * FUNCTION_ERROR))
    upper = up(max(most, sys.float_info.min) * (1 + 2 * FUNCTION_ERROR))
    return Interval(lower if lower >= sys.float_info.min else 0.0, upper if logs.upper <= _LARGEST_LOG else math.inf)


def probability_intervals(part: Interval, whole: Interval) -> tuple[Interval, Interval]:
    """(E20), (E21): encloses the log of a probability, and the probability, from ln Z with and without the event."""
    logs = log_ratio(part, whole) & Interval(-math.inf, 0.0)
    return logs, exponential(logs) & Interval(0.0, 1.0)


def weighted(observable: Observable, row: Row, sign: int) -> FactorGraph:
    """(E22): the model with each state's weight times the positive part of ``sign`` times one table of the terms."""
    host, (g, r) = observable.host, row
    with np.errstate(divide="ignore"):
        logs = np.log(np.maximum(sign * observable.stacks[g][r : r + 1], 0.0))
    tables = [group.tables for group in host.groups]
    tables[g] = tables[g].copy()
    tables[g][r : r + 1] += logs
    error = FUNCTION_ERROR * largest_magnitudes(logs)[0] + UNIT * largest_magnitudes(tables[g][r : r + 1])[0]
    return host.with_tables(tables, host.constant, up(host.error + SLACK * float(error)))


def table_mean(positive: Interval, negative: Interval, whole: Interval) -> Interval:
    """(E22): encloses one table's mean, given ln Z of :func:`weighted` for both signs, and of the model."""
    plus, minus = (exponential(log_ratio(part, whole)) for part in (positive, negative))
    return Interval(down(plus.lower - minus.upper), up(plus.upper - minus.lower))


def without(observable: Observable, rows: list[Row]) -> Observable:
    """The observable less some of its tables. It keeps the constant and the error."""
    stacks = {g: stack.copy() for g, stack in observable.stacks.items()}
    for g, r in rows:
        stacks[g][r] = 0.0
    return replace(observable, stacks=stacks)
