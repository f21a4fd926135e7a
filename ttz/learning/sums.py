"""The many ln Z of one call of ``fit`` or ``log_likelihood``."""

import sys
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import numpy as np

from ttz.api.batches import with_seed
from ttz.api.cores import process_count
from ttz.api.members import LogPartitions, raise_if_all_failed, solve_members
from ttz.api.methods import get_method
from ttz.api.structure import EntryMap, TableRows, as_groups
from ttz.core import prices
from ttz.core.budget import Budget, open_budget
from ttz.core.options import Options
from ttz.engines.solver import Solver
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.recall import structure_key
from ttz.models.mrf import MRF

LEAST_WORK = 30_000 * prices.CALL
"""What one model may take even if its share of the time is less, so that easy models are not cut short."""


def open_whole_budget(options: Options) -> AbstractContextManager[Budget]:
    """``time_limit`` and ``memory_limit`` cover the whole call. ``effort`` is left to each ln Z."""
    names = ("memory_limit", "time_limit", "rng", "threads")
    shared = {name: getattr(options, name) for name in names}
    return open_budget(Options(effort=sys.float_info.max, progress=False, **shared))


def make_solver(method: str, options: dict[str, Any], budget: Budget, *, steady: bool = False) -> Solver:
    """A solver that always gives the same answer for the same tables."""
    parsed = get_method(method).parse(with_seed(options) | {"progress": False})
    processes = process_count(parsed.threads, "memory_limit" in options)
    return Solver(get_method(method), parsed, budget, steady=steady, processes=processes)


def log_partitions(
    solver: Solver, structure: MRF, rows: np.ndarray, seconds: float, *, gradient: bool = False
) -> LogPartitions:
    """The models with the scopes of ``structure`` and each row of log tables; in ``seconds``, if time is limited.

    Raises whatever stopped a member, except that time may run out for some: those are in ``exceptions``.
    """
    key, budget = structure_key([FactorGraph(structure.cardinalities, structure.groups)]), solver.budget
    if key not in solver.structures:
        solver.structures[key] = EntryMap(structure), {}
    entries, plans = solver.structures[key]
    if (executor := getattr(solver.options, "executor", None)) is not None:  # it gets the members, not their slices
        solver = replace(solver, options=replace(solver.options, executor=None))  # type: ignore[call-arg]
    with budget.at_most(seconds if budget.timed else budget.remaining):
        tables = TableRows(structure, as_groups(structure, rows))
        found = solve_members(solver, entries, plans, tables, gradient, executor)
    for error in found.exceptions.values():
        if isinstance(error, ValueError) or not budget.timed:
            raise error
    raise_if_all_failed(found)
    return found
