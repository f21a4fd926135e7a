"""Unit propagation and clause learning on Boolean clauses, as in MiniSat. Nothing here is used in a proof.

Literal ``2 v + b`` says that variable ``v`` has the value ``b``, so ``literal ^ 1`` is its negation.
"""

from typing import NamedTuple

import numba
import numpy as np

kernel = numba.njit(cache=True, nogil=True, _nrt=False)  # type: ignore[call-overload]
"""For functions that allocate nothing. Counting references to the solver's arrays would take most of their time."""
_inline = numba.njit(inline="always")

ASSIGNED, PROPAGATED, LEVEL, GIVEN_END, END, VISITS = range(6)
"""The places in ``Solver.counts``."""

NEXT, LITERALS = 1, 3
"""A stored clause is its length, the next clause on the watch lists of its first two literals, and its literals."""

NONE = -1
"""No clause. A reason ``-2 - literal`` stands for a clause of two literals, of which that one is the false one."""

PAIR = 0
"""Where a clause of two literals is written out when it must be read like the longer ones."""


class Solver(NamedTuple):
    """Clauses with a partial assignment.

    Attributes
    ----------
    implied_starts, implied
        For each literal, those that the given clauses of two literals make it imply.
    clauses, watches
        The longer given clauses, up to ``counts[GIVEN_END]``, and the learnt ones, up to ``counts[END]``; and the first
        clause on each literal's watch list.
    values
        For each literal, 1 if it is true, -1 if it is false, and else 0.
    levels, reasons
        For each assigned variable, the number of decisions so far, and the clause that forced it.
    trail, level_starts
        The true literals in order, and where each decision stands among them.
    seen, earlier
        Work space for learning.
    """

    implied_starts: np.ndarray
    implied: np.ndarray
    clauses: np.ndarray
    watches: np.ndarray
    values: np.ndarray
    levels: np.ndarray
    reasons: np.ndarray
    trail: np.ndarray
    level_starts: np.ndarray
    seen: np.ndarray
    earlier: np.ndarray
    counts: np.ndarray


def new_solver(variables: int, clauses: list[list[int]], room: int) -> Solver | None:
    """For clauses in DIMACS numbering, with ``room`` integers for learnt ones. None if propagation refutes them."""
    coded = [[2 * abs(literal) - 2 + (literal > 0) for literal in clause] for clause in clauses]
    pairs = np.array([clause for clause in coded if len(clause) == 2], dtype=np.int32).reshape(-1, 2)
    causes, effects = pairs.ravel() ^ 1, pairs[:, ::-1].ravel()
    implied_starts = np.concatenate([[0], np.cumsum(np.bincount(causes, minlength=2 * variables))])
    stored = [2, NONE, NONE, 0, 0]  # PAIR
    for clause in coded:
        if len(clause) > 2:
            stored += [len(clause), NONE, NONE, *clause]
    levels, reasons, trail, level_starts, seen, earlier = np.zeros((6, variables), dtype=np.int32)
    solver = Solver(
        implied_starts,
        effects[np.argsort(causes, kind="stable")],
        np.pad(np.array(stored, dtype=np.int32), (0, room + 2 * (LITERALS + variables))),
        np.empty(2 * variables, dtype=np.int32),
        np.zeros(2 * variables, dtype=np.int8),
        levels,
        reasons,
        trail,
        level_starts,
        seen,
        earlier,
        np.zeros(VISITS + 1, dtype=np.int64),
    )
    solver.counts[[GIVEN_END, END]] = len(stored)
    units = np.array([clause[0] for clause in coded if len(clause) == 1], dtype=np.int64)
    return solver if all(coded) and _start(solver, units) else None


@kernel
def _start(solver: Solver, units: np.ndarray) -> bool:
    _keep_up_to(solver, 0)
    for literal in units:
        if solver.values[literal] < 0:
            return False
        if solver.values[literal] == 0:
            _assign(solver, literal, NONE)
    return propagate(solver) == NONE


@kernel
def _assign(solver: Solver, literal: int, reason: int) -> None:
    solver.values[literal], solver.values[literal ^ 1] = 1, -1
    solver.levels[literal >> 1], solver.reasons[literal >> 1] = solver.counts[LEVEL], reason
    solver.trail[solver.counts[ASSIGNED]] = literal
    solver.counts[ASSIGNED] += 1


@kernel
def decide(solver: Solver, literal: int) -> int:
    """Make an open literal true on a new level, and :func:`propagate`."""
    solver.level_starts[solver.counts[LEVEL]] = solver.counts[ASSIGNED]
    solver.counts[LEVEL] += 1
    _assign(solver, literal, NONE)
    return propagate(solver)


@kernel
def backtrack(solver: Solver, level: int) -> None:
    """Undo all but the first ``level`` decisions."""
    counts = solver.counts
    if counts[LEVEL] > level:
        start = solver.level_starts[level]
        for literal in solver.trail[start : counts[ASSIGNED]]:
            solver.values[literal] = solver.values[literal ^ 1] = 0
        counts[ASSIGNED], counts[PROPAGATED], counts[LEVEL] = start, start, level


@kernel
def propagate(solver: Solver) -> int:
    """Assign what the clauses force. Returns a clause that has become false, or ``NONE``."""
    counts, values = solver.counts, solver.values
    while counts[PROPAGATED] < counts[ASSIGNED]:
        literal = solver.trail[counts[PROPAGATED]]
        first, last = solver.implied_starts[literal], solver.implied_starts[literal + 1]
        counts[PROPAGATED] += 1
        counts[VISITS] += 10 + last - first
        for k in range(first, last):
            other = solver.implied[k]
            if values[other] == 0:
                _assign(solver, other, -2 - (literal ^ 1))
            elif values[other] < 0:
                return _written_out(solver, other, literal ^ 1)
        conflict = _visit_watchers(solver, literal ^ 1)
        if conflict != NONE:
            return conflict
    return NONE


@kernel
def _written_out(solver: Solver, first: int, second: int) -> int:
    solver.clauses[PAIR + LITERALS], solver.clauses[PAIR + LITERALS + 1] = first, second
    return PAIR


@kernel
def _visit_watchers(solver: Solver, false: int) -> int:
    """Each clause that watches the ``false`` literal watches another, or forces its last, or is returned as false."""
    clauses, values = solver.clauses, solver.values
    clause, link = solver.watches[false], NONE
    while clause != NONE:
        solver.counts[VISITS] += 6
        side = int(clauses[clause + LITERALS] != false)
        following, other = clauses[clause + NEXT + side], clauses[clause + LITERALS + 1 - side]
        place = _spare_literal(solver, clause) if values[other] <= 0 else NONE
        if place != NONE:
            clauses[clause + LITERALS + side], clauses[place] = clauses[place], false
            _watch(solver, clause, side)
            if link == NONE:
                solver.watches[false] = following
            else:
                clauses[link] = following
        elif values[other] < 0:
            return clause
        else:
            link = clause + NEXT + side
            if values[other] == 0:
                _assign(solver, other, clause)
        clause = following
    return NONE


@kernel
def _spare_literal(solver: Solver, clause: int) -> int:
    """The place of a literal that is neither watched nor false, or ``NONE``."""
    for place in range(clause + LITERALS + 2, clause + LITERALS + solver.clauses[clause]):
        solver.counts[VISITS] += 1
        if solver.values[solver.clauses[place]] >= 0:
            return place
    return NONE


@kernel
def _watch(solver: Solver, clause: int, side: int) -> None:
    literal = solver.clauses[clause + LITERALS + side]
    solver.clauses[clause + NEXT + side], solver.watches[literal] = solver.watches[literal], clause


@_inline
def _literals(solver: Solver, clause: int) -> np.ndarray:
    return solver.clauses[clause + LITERALS : clause + LITERALS + solver.clauses[clause]]


@_inline
def _reason(solver: Solver, literal: int) -> np.ndarray:
    """The literals of the clause that forced this true one."""
    reason = solver.reasons[literal >> 1]
    return _literals(solver, reason if reason >= 0 else _written_out(solver, literal, -2 - reason))


@kernel
def _resolve(solver: Solver, conflict: int) -> tuple[int, int]:
    """Resolve until one literal of the last level is left. Returns it, and how many others ``earlier`` now holds."""
    literals, pivot, place = _literals(solver, conflict), NONE, solver.counts[ASSIGNED]
    unresolved = others = 0
    while True:
        solver.counts[VISITS] += 10 + 4 * len(literals)
        for literal in literals:
            variable = literal >> 1
            if literal != pivot and not solver.seen[variable] and solver.levels[variable] > 0:
                solver.seen[variable] = 1
                if solver.levels[variable] == solver.counts[LEVEL]:
                    unresolved += 1
                else:
                    solver.earlier[others] = literal
                    others += 1
        place -= 1
        while not solver.seen[solver.trail[place] >> 1]:
            place -= 1
        pivot = solver.trail[place]
        solver.seen[pivot >> 1] = 0
        unresolved -= 1
        if not unresolved:
            return pivot ^ 1, others
        literals = _reason(solver, pivot)


@kernel
def _is_needed(solver: Solver, false: int) -> bool:
    """A literal of a learnt clause is not, if the others were all that made it false."""
    if solver.reasons[false >> 1] == NONE:
        return True
    for literal in _reason(solver, false ^ 1):
        solver.counts[VISITS] += 2
        if not solver.seen[literal >> 1] and solver.levels[literal >> 1] > 0:
            return True
    return False


@kernel
def learn(solver: Solver, conflict: int) -> None:
    """Learn a clause from a conflict above level 0, jump back, and assign what it forces. It needs :func:`has_room`."""
    forced, others = _resolve(solver, conflict)
    clauses, clause = solver.clauses, solver.counts[END]
    first, length, level = clause + LITERALS, 1, 0
    clauses[first] = forced
    for literal in solver.earlier[:others]:
        if _is_needed(solver, literal):
            clauses[first + length] = literal
            if solver.levels[literal >> 1] > level:  # the second watch must be the first to be undone
                level = solver.levels[literal >> 1]
                clauses[first + length], clauses[first + 1] = clauses[first + 1], literal
            length += 1
    for literal in solver.earlier[:others]:
        solver.seen[literal >> 1] = 0
    backtrack(solver, level)
    if length > 1:
        clauses[clause], solver.counts[END] = length, first + length
        _watch(solver, clause, 0)
        _watch(solver, clause, 1)
    _assign(solver, forced, clause if length > 1 else NONE)


@kernel
def has_room(solver: Solver) -> bool:
    """Whether any further clause could be stored."""
    return solver.counts[END] + LITERALS + len(solver.levels) <= len(solver.clauses)


@kernel
def forget(solver: Solver) -> None:
    """On level 0, drop the longest learnt clauses until half of their room is free."""
    given, longest = solver.counts[GIVEN_END], len(solver.levels)
    while 2 * (solver.counts[END] - given) > len(solver.clauses) - given - LITERALS - len(solver.levels):
        longest = 3 * longest // 4
        _keep_up_to(solver, longest)


@kernel
def _keep_up_to(solver: Solver, longest: int) -> None:
    """Drop the learnt clauses with more literals, and build the watch lists anew."""
    clauses, counts = solver.clauses, solver.counts
    for literal in range(len(solver.watches)):
        solver.watches[literal] = NONE
    source = target = PAIR + LITERALS + 2
    while source < counts[END]:
        length = clauses[source]
        if source < counts[GIVEN_END] or length <= longest:
            for k in range(LITERALS + length):
                clauses[target + k] = clauses[source + k]
            _watch(solver, target, 0)
            _watch(solver, target, 1)
            target += LITERALS + length
        source += LITERALS + length
    counts[VISITS] += target + len(solver.watches)
    counts[END] = target
