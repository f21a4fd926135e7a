"""Random walks down a formula's search tree, and Metropolis moves among its leaves.

The tree takes the variables in a fixed order, and branches on each one that unit propagation has left open. A leaf is a
solution or a conflict. A walk reaches a solution with a probability q, which is the product over its decisions. The
solution's *log ratio* is the log of its weight over q, and the mean of that ratio is Z (Knuth 1975).

A leaf is stored as one entry for each variable: the value that was decided, or ``FORCED``.
"""

from typing import NamedTuple

import numpy as np

from ttz.graph.montecarlo.compiled.propagation import (
    LEVEL,
    NONE,
    VISITS,
    Solver,
    backtrack,
    decide,
    forget,
    has_room,
    kernel,
    learn,
    propagate,
)

FORCED = 2
_DECISION_VISITS = 20


class Tree(NamedTuple):
    """The ``order`` of the variables, and how a walk decides.

    ``chances`` has each variable's probability of the value 1, and ``log_chances`` the log of each literal's.
    ``log_weights`` has the log of each literal's weight, or is empty if all weights are 1.
    """

    order: np.ndarray
    chances: np.ndarray
    log_chances: np.ndarray
    log_weights: np.ndarray


@kernel
def _descend(
    solver: Solver, tree: Tree, start: int, old: np.ndarray, leaf: np.ndarray, rng: np.random.Generator
) -> float:
    """Fill ``leaf`` from place ``start`` of the order on, repeating the decisions of ``old`` where it has any.

    Returns the log of the solution's weight over the probability of these decisions; ``-inf`` at a conflict.
    """
    log_ratio = 0.0
    for variable in tree.order[start:]:
        solver.counts[VISITS] += 2
        value = FORCED
        if solver.values[2 * variable] == 0:
            value = old[variable] if old[variable] != FORCED else int(rng.random() < tree.chances[variable])
            solver.counts[VISITS] += _DECISION_VISITS
            if decide(solver, 2 * variable + value) != NONE:
                return -np.inf
            log_ratio -= tree.log_chances[2 * variable + value]
        leaf[variable] = value
    solver.counts[VISITS] += len(tree.log_weights)
    for literal in range(len(tree.log_weights)):
        log_ratio += tree.log_weights[literal] * (solver.values[literal] > 0)
    return log_ratio


@kernel
def draw(
    solver: Solver, tree: Tree, leaves: np.ndarray, log_ratios: np.ndarray, limit: float, rng: np.random.Generator
) -> tuple[int, int]:
    """Walk from the root until ``leaves`` is full of solutions, or ``limit`` visits are made.

    Returns the numbers of solutions and of walks.
    """
    end, found, walks = solver.counts[VISITS] + limit, 0, 0
    while found < len(leaves) and (solver.counts[VISITS] < end or not walks):
        leaf = leaves[found]
        for variable in range(len(leaf)):
            leaf[variable] = FORCED
        log_ratios[found] = _descend(solver, tree, 0, leaf, leaf, rng)
        backtrack(solver, 0)
        found, walks = found + (log_ratios[found] > -np.inf), walks + 1
    return found, walks


@kernel
def sweep(
    solver: Solver,
    tree: Tree,
    leaf: np.ndarray,
    log_ratio: float,
    beta: float,
    share: float,
    tally: np.ndarray,
    trial: np.ndarray,
    rng: np.random.Generator,
) -> float:
    """Try to reverse a random ``share`` of a solution's decisions, from the root down. Returns its new log ratio.

    Each move keeps the later decisions that are still open, and draws those that have newly opened. It leaves the
    distribution q exp(``beta`` * log ratio) unchanged, which is the walks' at 0 and the model's at 1.
    ``tally`` gains each tried literal's probability in the model, given the other decisions.
    """
    above = 0.0  # the part of the log ratio that comes from the decisions so far
    for place, variable in enumerate(tree.order):
        if leaf[variable] == FORCED:
            continue
        level, kept = solver.counts[LEVEL], 2 * variable + leaf[variable]
        if rng.random() < share:
            new, log_odds = -np.inf, tree.log_chances[kept ^ 1] - tree.log_chances[kept]
            if decide(solver, kept ^ 1) == NONE:
                new = above - tree.log_chances[kept ^ 1] + _descend(solver, tree, place + 1, leaf, trial, rng)
            backtrack(solver, level)
            staying = 1 / (1 + np.exp(min(new - log_ratio + log_odds, 50.0)))
            tally[kept] += staying
            tally[kept ^ 1] += 1 - staying
            if new > -np.inf and rng.random() < np.exp(min(beta * (new - log_ratio) + log_odds, 0.0)):
                log_ratio, kept, leaf[variable] = new, kept ^ 1, 1 - leaf[variable]
                for later in tree.order[place + 1 :]:
                    leaf[later] = trial[later]
        decide(solver, kept)
        above -= tree.log_chances[kept]
        solver.counts[VISITS] += _DECISION_VISITS
    solver.counts[VISITS] += len(leaf)
    backtrack(solver, 0)
    return log_ratio


@kernel
def search(solver: Solver, tree: Tree, state: np.ndarray, limit: float) -> int:
    """Look for a solution near ``state`` by clause learning, and leave it there. The clauses prune the tree.

    Returns the number of conflicts on the way to it; -1 if ``limit`` visits were not enough, or -2 if there is none.
    """
    end, conflicts, place, conflict = solver.counts[VISITS] + limit, 0, 0, NONE
    while place < len(tree.order):
        variable = tree.order[place]
        solver.counts[VISITS] += 2
        if solver.values[2 * variable] == 0:
            conflict = decide(solver, 2 * variable + state[variable])
        if conflict == NONE:
            state[variable], place = solver.values[2 * variable + 1] > 0, place + 1
            continue
        while conflict != NONE:
            if solver.counts[LEVEL] == 0:
                return -2
            if not has_room(solver):
                backtrack(solver, 0)
                forget(solver)
                break
            learn(solver, conflict)
            conflict, conflicts = propagate(solver), conflicts + 1
        place, conflict = 0, NONE
        if solver.counts[VISITS] > end:
            conflicts = -1
            break
    backtrack(solver, 0)
    return conflicts
