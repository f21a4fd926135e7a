"""A clause-learning solver for variables with any number of states.

A literal ``(variable, mask)`` says that the variable's state is one of the bits of ``mask``, and a clause says that
one of its literals holds. The search is the usual one (two watched literals, learning at the first unique implication
point, activities, saved states, restarts), with resolution on sets: the pivot's masks intersect and the others unite.
A learnt clause is a resolvent, so a refutation proves that Z = 0: equation (15) of docs/proofs/exact.md.
"""

import heapq
from collections.abc import Callable

import numpy as np

from ttz.core.proof.checks import check
from ttz.graph.proof.factor_graph import FactorGraph

Clause = list[tuple[int, int]]

_STEP_VISITS = 5
_POLL_VISITS = 2500
_DECAY = 0.95
_RESTART_CONFLICTS = 64


class ClauseSolver:
    """Searches for states at which no table added is zero, trying ``preferred`` states before others."""

    def __init__(self, graph: FactorGraph, preferred: list[int]) -> None:
        self._graph, cardinalities = graph, graph.cardinalities.tolist()
        self._known: dict[tuple[int, bytes], list[Clause]] = {}
        self.domains = [(1 << d) - 1 for d in cardinalities]
        self.saved = list(preferred)
        self.refuted = False
        """Whether the clauses are proved to have no solution."""
        self._watchers: list[list[Clause]] = [[] for _ in cardinalities]
        self._trail: list[tuple[int, int, Clause | None]] = []  # variable, its domain before, the reason
        self._history: list[list[tuple[int, int]]] = [[] for _ in cardinalities]  # domain after, level
        self._level_starts: list[int] = []
        self._propagated = 0
        self._activity = [0.0] * len(cardinalities)
        self._bump = 1.0
        self._queue = [(0.0, v) for v in range(len(cardinalities))]
        self._queued = [True] * len(cardinalities)
        self._visits, self._started = 0, False

    def add_table(self, g: int, k: int) -> int:
        """Rule out the zeros of table ``k`` of group ``g``, before :meth:`solve`. Returns the number of literals."""
        check(not self._started, "all tables must be added before the search starts")
        group = self._graph.groups[g]
        zeros, scope = group.tables[k] == -np.inf, group.scopes[k].tolist()
        if (pattern := (g, zeros.tobytes())) not in self._known:
            self._known[pattern] = clauses_of(zeros)
        for clause in self._known[pattern]:
            self._add([(scope[axis], mask) for axis, mask in clause])
        return sum(map(len, self._known[pattern]))

    def _add(self, clause: Clause) -> None:
        if len(clause) > 1:
            self._watch(clause)
        elif clause and self.domains[clause[0][0]] & clause[0][1]:
            self._narrow(*clause[0], clause)
        else:
            self.refuted = True

    def solve(self, go_on: Callable[[int], bool]) -> list[int] | None:
        """A solution, or None if there is none (see ``refuted``) or ``go_on`` says no.

        That is asked now and then, with the number of visits to clauses since the last time.
        """
        conflicts, run, length, self._started = 0, 1, 1, True
        while not self.refuted:
            if self._visits > _POLL_VISITS:
                visits, self._visits = self._visits, 0
                if not go_on(visits):
                    return None
            conflict = self._propagate()
            if conflict is None:
                if self._propagated == len(self._trail) and not self._decide():
                    return [domain.bit_length() - 1 for domain in self.domains]
            elif not self._level_starts:
                self.refuted = True
            else:
                self._learn(conflict)
                conflicts += 1
                if conflicts >= _RESTART_CONFLICTS * length:
                    self._backtrack(0)
                    conflicts = 0
                    run, length = (run + 1, 1) if run & -run == length else (run, 2 * length)  # Luby's sequence
        return None

    def _watch(self, clause: Clause) -> None:
        self._watchers[clause[0][0]].append(clause)
        self._watchers[clause[1][0]].append(clause)

    def _narrow(self, variable: int, mask: int, reason: Clause | None) -> None:
        self._trail.append((variable, self.domains[variable], reason))
        self.domains[variable] &= mask
        self._history[variable].append((self.domains[variable], len(self._level_starts)))

    def _propagate(self) -> Clause | None:
        """Narrow domains until nothing follows or it is time to ask; returns a false clause, if any."""
        domains, watchers = self.domains, self._watchers
        while self._propagated < len(self._trail) and self._visits <= _POLL_VISITS:
            variable = self._trail[self._propagated][0]
            self._propagated += 1
            kept: list[Clause] = []
            watching = watchers[variable]
            watchers[variable] = kept
            self._visits += _STEP_VISITS + len(watching)
            for position, clause in enumerate(watching):
                if clause[0][0] == variable:
                    clause[0], clause[1] = clause[1], clause[0]
                other, mask = clause[0]
                if domains[variable] & clause[1][1] or not domains[other] & ~mask:
                    kept.append(clause)
                    continue
                for k in range(2, len(clause)):
                    if domains[clause[k][0]] & clause[k][1]:
                        clause[1], clause[k] = clause[k], clause[1]
                        watchers[clause[1][0]].append(clause)
                        break
                else:
                    if not domains[other] & mask:
                        kept.extend(watching[position:])
                        return clause
                    kept.append(clause)
                    self._narrow(other, mask, clause)
        return None

    def _decide(self) -> bool:
        """Fix the most active open variable; False if none is open."""
        while self._queue:
            variable = heapq.heappop(self._queue)[1]
            self._queued[variable] = False
            domain = self.domains[variable]
            if domain & (domain - 1):
                self._level_starts.append(len(self._trail))
                self._narrow(variable, domain & (1 << self.saved[variable]) or domain & -domain, None)
                return True
        return False

    def _undo(self) -> None:
        variable, before, _ = self._trail.pop()
        if not self.domains[variable] >> self.saved[variable] & 1:
            self.saved[variable] = self.domains[variable].bit_length() - 1
        self.domains[variable] = before
        self._history[variable].pop()
        if not self._queued[variable]:
            self._queued[variable] = True
            heapq.heappush(self._queue, (-self._activity[variable], variable))

    def _backtrack(self, level: int) -> None:
        if level < len(self._level_starts):
            while len(self._trail) > self._level_starts[level]:
                self._undo()
            del self._level_starts[level:]
            self._propagated = len(self._trail)

    def _level(self, variable: int, mask: int) -> int:
        """The level at which a false literal became false."""
        return next((level for domain, level in self._history[variable] if not domain & mask), 0)

    def _learn(self, conflict: Clause) -> None:
        """Resolve until one literal is left from the current level, jump back, and assert that literal."""
        level, masks = len(self._level_starts), dict(conflict)
        current = {v for v, mask in conflict if self._level(v, mask) == level}
        met = set(masks)
        while True:
            pivot, before, reason = self._trail[-1]
            if before & masks.get(pivot, 0):
                if len(current) == 1 or reason is None:
                    break
                self._visits += _STEP_VISITS * len(reason)
                for v, mask in reason:
                    masks[v] = masks[v] & mask if v == pivot else masks.get(v, 0) | mask
                    met.add(v)
                    (current.add if masks[v] and self._level(v, masks[v]) == level else current.discard)(v)
            self._undo()
        others = sorted(((self._level(v, m), v, m) for v, m in masks.items() if m and v != pivot), reverse=True)
        learnt = [(pivot, masks[pivot])] + [(v, mask) for at, v, mask in others if at]
        self._raise_activities(met)
        self._backtrack(others[0][0] if others else 0)
        if len(learnt) > 1:
            self._watch(learnt)
        self._narrow(*learnt[0], learnt)

    def _raise_activities(self, variables: set[int]) -> None:
        self._bump /= _DECAY
        for v in variables:
            self._activity[v] += self._bump
            heapq.heappush(self._queue, (-self._activity[v], v))
        if self._bump > 1e100 or len(self._queue) > 8 * len(self.domains):
            self._activity = [activity / self._bump for activity in self._activity]
            self._bump = 1.0
            self._queue = sorted((-activity, v) for v, activity in enumerate(self._activity))
            self._queued = [True] * len(self.domains)


def clauses_of(zeros: np.ndarray) -> list[Clause]:
    """Clauses over a table's axes that rule out exactly its zeros, found by merging them into boxes."""
    rows = zeros.any(axis=-1)
    last = np.packbits(zeros[rows], axis=-1, bitorder="little")
    boxes = [
        (*(1 << s for s in prefix), int.from_bytes(bits.tobytes(), "little"))
        for prefix, bits in zip(np.argwhere(rows).tolist(), last, strict=True)
    ]
    for axis in reversed(range(zeros.ndim - 1)):
        merged: dict[tuple[int, ...], int] = {}
        for box in boxes:
            rest = box[:axis] + box[axis + 1 :]
            merged[rest] = merged.get(rest, 0) | box[axis]
        boxes = [(*rest[:axis], mask, *rest[axis:]) for rest, mask in merged.items()]
    full = [(1 << d) - 1 for d in zeros.shape]
    return [[(axis, full[axis] ^ mask) for axis, mask in enumerate(box) if mask != full[axis]] for box in boxes]
