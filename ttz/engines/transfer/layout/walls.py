"""Sweep a planar model without fields on its domain walls.

Such a model is unchanged when all states are shifted at once, so no weight on single modes tells the two sides of a
cut apart. On the differences of neighbours the same weights act on pairs, and match the sides of a cold glass.

A wider table may see several differences, as a qubit of a surface code sees those of two pairs of checks. Variables on
the rim may also be seen directly, as their difference from a *ground* whose state is 0.
"""

from dataclasses import dataclass, replace
from functools import cache
from itertools import accumulate, combinations

import numpy as np
import scipy.sparse as sparse
from scipy.sparse import csgraph

from ttz.core import prices
from ttz.core.budget import Budget, BudgetError
from ttz.engines.transfer.layout.drawing import edge_ends, trace_faces
from ttz.engines.transfer.layout.survey import Survey
from ttz.graph.colouring import neighbours
from ttz.graph.paths import dijkstra
from ttz.graph.proof.factor_graph import Beliefs, FactorGraph
from ttz.graph.recall import with_recall
from ttz.graph.reduce import Pruned, prune, restrict
from ttz.graph.reduce.proof.walls import OnWalls, by_pattern, differences, with_walls

_MAX_STATES, _MAX_ADDED_STATES, _MAX_AXES = 8, 3, 4
_MAX_ASYMMETRY = 1e-13
"""For each table, in nats. It is charged to the interval."""

_RIM = 6
"""Up to this many times the root of the number of variables may be tied to the ground. A square's rim has 4 times."""

_PLANARITY_WORK, _PLANARITY_BYTES = 200 * prices.STEP, 1500
"""For each directed edge."""


@dataclass(frozen=True)
class Faces:
    """A drawing without crossings, in the terms of :class:`OnWalls`.

    ``spokes`` has a row for each edge that was added from the ground: its number, and that of the edge that it meets.
    """

    ends: np.ndarray
    anchors: list[np.ndarray]
    places: list[np.ndarray]
    cycles: sparse.csr_array
    spokes: np.ndarray


@dataclass(frozen=True)
class Walls:
    """``pruned.graph`` has the ln Z of ``original``, and a variable for each edge of ``faces``."""

    original: FactorGraph
    faces: Faces
    pruned: Pruned

    def restore(self, beliefs: Beliefs) -> Beliefs:
        """Turn the marginals of the walls into those of the original, if they were found ``for_marginals``."""
        assert _are_pairs(self.faces.anchors)
        sizes = self.original.cardinalities
        states = np.arange(sizes.max())
        walls, groups = self.pruned.restore(beliefs).variables.reshape(-1, len(states)), []
        for group, places in zip(self.original.groups, self.faces.places, strict=True):
            found = np.ones(group.tables.shape)
            if found.ndim == 3:
                place = places[:, 1]
                found = walls[np.maximum(place, ~place)][:, (states - states[:, None]) % len(states)]
                found = np.where(place[:, None, None] < 0, found.transpose(0, 2, 1), found)
            groups.append(found / len(states))
        return Beliefs(beliefs.estimate, np.repeat(1 / sizes, sizes), tuple(groups))

    def original_states(self, walls: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Add up the differences along a spanning forest, from the ground and from a random state at other roots."""
        sizes, (u, v) = np.append(self.original.cardinalities, 1), self.faces.ends.T
        n, walls = len(sizes), self.pruned.original_states(walls)
        edge_of = {pair: e for e, pair in enumerate(zip(u.tolist(), v.tolist(), strict=True))}
        order, parents = _forest(sparse.csr_array((np.ones(len(u)), (u, v)), (n, n)), np.arange(n)[::-1])
        states = np.empty((n, len(walls)), dtype=np.int64)
        for child, parent in zip(order.tolist(), parents[order].tolist(), strict=True):
            if parent == n:
                states[child] = rng.integers(sizes[child], size=len(walls))
            elif (parent, child) in edge_of:
                states[child] = states[parent] + walls[:, edge_of[parent, child]]
            else:
                states[child] = states[parent] - walls[:, edge_of[child, parent]]
        return (states.T % sizes)[:, :-1]


class AddedWalls(Walls):
    """``pruned.graph`` has the original's variables too, before those of the edges."""

    def restore(self, beliefs: Beliefs) -> Beliefs:
        """Sum the differences out of the marginals."""
        whole = self.pruned.restore(beliefs)
        by_arity = {group.ndim - 1: group for group in whole.groups}
        groups = (
            by_arity[1] if group.tables.ndim == 2 else by_arity[3][: len(group.tables)].sum(axis=3)
            for group in self.original.groups
        )
        return Beliefs(beliefs.estimate, whole.variables[: self.original.cardinalities.sum()], tuple(groups))

    def original_states(self, walls: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Leave out the differences."""
        return self.pruned.original_states(walls)[:, : self.original.n_variables]


def add_walls(graph: FactorGraph, budget: Budget) -> AddedWalls | None:
    """For a planar model with pair tables and any fields: its variables and their differences, side by side.

    The differences add nothing to Z. But a gauge can then weigh each pair of neighbours on a cut, and messages see
    each frustrated face. None if the model is of another kind, or the budget does not pay for the drawing.
    """
    arities = sorted(group.scopes.shape[1] for group in graph.groups)
    if arities not in ([2], [1, 2]) or not _has_few_states(graph, _MAX_ADDED_STATES):
        return None
    if (faces := _drawing(graph, [np.zeros(group.scopes.shape, int) for group in graph.groups], budget)) is None:
        return None
    edges = next(np.maximum(own, ~own)[:, 1].max() + 1 for own in faces.places if own.shape[1] == 2)
    is_whole = ~abs(faces.cycles[:, edges:]).sum(axis=1).astype(bool)  # a long face is not worth cutting up
    cycles = faces.cycles[np.flatnonzero(is_whole)][:, :edges].sorted_indices()
    both = with_walls(graph, faces.ends[:edges], faces.places, cycles)
    return AddedWalls(graph, faces, prune(with_recall(graph.plans, [both])[0], budget))


def find_walls(graph: FactorGraph, budget: Budget, for_marginals: bool = True) -> Walls | None:
    """None unless the tables see only differences, those form a planar graph, and the budget pays for the drawing.

    The walls' marginals give the original's only for pair tables with no ground, so ``for_marginals`` allows no others.
    """
    if not _has_few_states(graph, _MAX_STATES) or any(group.scopes.shape[1] > _MAX_AXES for group in graph.groups):
        return None
    anchors = [_anchors(group.tables) for group in graph.groups]
    tied = [group.scopes[own == own.shape[1]] for group, own in zip(graph.groups, anchors, strict=True)]
    most_tied = min(_RIM * graph.n_variables**0.5, graph.n_variables - 1)
    if (for_marginals and not _are_pairs(anchors)) or len(np.unique(np.concatenate(tied))) > most_tied:
        return None
    if (faces := _drawing(graph, anchors, budget)) is None:
        return None
    dual = with_recall(graph.plans, [_rewritten(graph, faces)])[0]
    if any(group.tables.min() == -np.inf for group in graph.groups):
        pruned = prune(dual, budget)
    else:  # the faces alone rule out no state
        pruned = restrict(dual, np.ones(dual.cardinalities.sum(), dtype=bool))
    return Walls(graph, faces, pruned) if pruned.graph.constant > -np.inf and pruned.graph.groups else None


def _rewritten(graph: FactorGraph, faces: Faces) -> FactorGraph:
    """The graph on these walls. Where each entry goes, and the frame, are recalled for as long as the drawing is."""
    known, walls, frame = graph.plans.get("tt walls", (None, None, None))
    if known is not faces:
        walls = OnWalls(graph, faces.ends, faces.anchors, faces.places, faces.cycles)
    dual = walls.rewritten(graph)
    if known is not faces:
        frame = _frame(dual, faces.spokes)
        graph.plans["tt walls"] = faces, walls, frame
    return replace(dual, frame=frame)


def _has_few_states(graph: FactorGraph, most: int) -> bool:
    """Whether all free variables have the same number of states, and at most so many."""
    sizes = np.unique(graph.cardinalities[graph.cardinalities > 1])
    return len(sizes) == 1 and sizes[0] <= most


def _drawing(graph: FactorGraph, anchors: list[np.ndarray], budget: Budget) -> Faces | None:
    """Draw the edges from the anchors, or recall that drawing. The work of rewriting the graph is spent too."""
    try:
        entries = graph.n_factors * int(graph.cardinalities.max()) ** 4 / 2
        work = 500 * prices.CALL + graph.n_factors * 25 * prices.SORT + 10 * entries * prices.ENTRY
        budget.require("sweeping the walls", 20 * work, 200 * entries + 500 * graph.n_factors)
        budget.spend(work)
        known = graph.plans.get("tt faces")
        if known is None or not all(map(np.array_equal, known[0], anchors)):
            graph.plans["tt faces"] = anchors, _draw(graph, anchors, budget)
    except BudgetError:
        return None
    return graph.plans["tt faces"][1]


def _frame(dual: FactorGraph, spokes: np.ndarray) -> tuple[np.ndarray, ...]:
    """The scopes from which the rows are found: each spoke goes wherever its edge is, and its own faces are left out.

    Those faces lie along some sides of a lattice only, and would hide its corners.
    """
    if not len(spokes):
        return ()
    beside, frame = np.full(dual.n_variables, -1), []
    beside[spokes[:, 1]] = spokes[:, 0]
    for group in dual.groups:
        scopes = group.scopes[~np.isin(group.scopes, spokes[:, 0]).any(axis=1)]
        scopes = np.column_stack([scopes, beside[scopes]])
        frame += [scopes[rows][:, held] for held, rows in by_pattern(scopes >= 0)]
    return tuple(frame)


def _anchors(tables: np.ndarray) -> np.ndarray:
    """For each table and axis, the axis from which the table sees only its difference; the ground if there is none.

    A table sees only the differences within a set of axes if shifting all of them at once leaves it unchanged.
    """
    ground = tables.ndim - 1
    anchors = np.full((ground, len(tables)), ground)
    entries = np.maximum(tables.reshape(len(tables), -1).T, -1e300, order="C")
    for axes, stand_ins in _sets_of_axes(tables.shape[1:]):
        fits = (anchors[axes] == ground).all(axis=0)
        if fits.any():
            fits &= np.abs(entries - entries[stand_ins]).max(axis=0) <= _MAX_ASYMMETRY
            anchors[axes] = np.where(fits, axes[0], anchors[axes])
    return anchors.T


@cache
def _sets_of_axes(shape: tuple[int, ...]) -> list[tuple[list[int], np.ndarray]]:
    """The sets that :func:`_anchors` tries in turn, each with the entries that would stand in for a table's."""
    ground, positions = len(shape), np.arange(np.prod(shape)).reshape(1, *shape)
    sets = (list(axes) for size in dict.fromkeys((2, ground, 1)) for axes in combinations(range(ground), size))
    return [
        (axes, differences(positions, [axes[0] if j in axes else ground for j in range(ground)])[1].ravel())
        for axes in sets
    ]


def _are_pairs(anchors: list[np.ndarray]) -> bool:
    """Whether every table is a constant, or sees the difference of its two variables."""
    return all(own.shape[1] <= 2 and not own.any() for own in anchors)


def _edges_of(graph: FactorGraph, anchors: list[np.ndarray]) -> tuple[int, list[np.ndarray]]:
    """The number of vertices, and for each group the two ends of every axis's edge; equal ends where it has none.

    Each connected part is drawn with a ground of its own, numbered after the variables.
    """
    n, found = graph.n_variables, []
    for group, own in zip(graph.groups, anchors, strict=True):
        tails = np.take_along_axis(np.column_stack([group.scopes, np.full(len(own), n)]), own, axis=1)
        found.append(np.stack([tails, group.scopes], axis=2))
    every = np.concatenate([ends.reshape(-1, 2) for ends in found])
    if not (every == n).any():
        return n, found
    inner = every[every[:, 0] < n]
    parts, part = csgraph.connected_components(sparse.csr_array((np.ones(len(inner)), inner.T), (n, n)), False)
    for ends in found:
        ends[..., 0] += np.where(ends[..., 0] == n, part[ends[..., 1]], 0)
    return n + parts, found


def _draw(graph: FactorGraph, anchors: list[np.ndarray], budget: Budget) -> Faces | None:
    ground, (n, by_group) = graph.n_variables, _edges_of(graph, anchors)
    links = neighbours(n, [ends[ends[..., 0] != ends[..., 1]] for ends in by_group])
    links.sort_indices()
    tails, heads = (end.astype(np.int64) for end in edge_ends(links))
    parts, part = csgraph.connected_components(links, directed=False)
    inner = links.nnz // 2 - n + parts
    survey = graph.plans.get(("tt survey", True)) if n == ground else None
    if not 0 < inner <= 2 * n or (following := _following(survey, links, inner, budget)) is None:
        return None
    known = (tails * n + heads)[tails < heads]
    # Edges point away from a corner, so that the rows of a uniform lattice are alike whatever its numbering.
    corner = np.where(np.diff(links.indptr), np.diff(links.indptr), n).argmin()
    height = np.argsort(np.argsort(dijkstra(links, indices=corner, unweighted=True), kind="stable"))

    def edges(u: np.ndarray, v: np.ndarray) -> np.ndarray:
        places = known.searchsorted(np.minimum(u, v).astype(np.int64) * n + np.maximum(u, v))
        return np.where(height[u] < height[v], places, ~places)

    low, high = divmod(known, n)
    pairs = np.where(height[low] < height[high], [low, high], [high, low])
    steps, ends = edges(tails, heads), list(zip(*pairs.tolist(), strict=True))
    turns = sparse.csr_array((np.ones(links.nnz), (np.arange(links.nnz), following)))
    face = csgraph.connected_components(turns, connection="strong")[1]
    _, starts, lengths = np.unique(face, return_index=True, return_counts=True)
    by_length = np.argsort(-lengths, kind="stable")
    lengths[by_length[np.unique(part[tails[starts[by_length]]], return_index=True)[1]]] = 0  # each part's outside
    short = lengths <= (6 if graph.cardinalities.max() == 2 else 4)
    whole = (short & (lengths > 0))[face]
    pieces: list[list[int]] = []
    spokes: list[tuple[int, int]] = []
    for start, length in zip(starts[~short], lengths[~short], strict=True):
        walk = list(accumulate(range(length - 1), lambda step, _: following[step], initial=start))
        if tails[walk].max() < ground:
            pieces += _ladder(tails[walk].tolist(), steps[walk].tolist(), ends)
            continue
        walk = np.roll(walk, -tails[walk].argmax()).tolist()
        fan = _fan(tails[walk].tolist(), steps[walk].tolist(), ends)
        pieces += fan
        spokes += [(~spoke, max(step, ~step)) for _, step, spoke in fan[:-1]]
    rows = np.r_[face[whole], np.repeat(len(starts) + np.arange(len(pieces)), list(map(len, pieces)))]
    cycles = _inside_out(np.unique(rows, return_inverse=True)[1], np.concatenate([steps[whole], *pieces]), len(ends))
    places = [edges(own[..., 0], own[..., 1]) for own in by_group]
    return Faces(np.minimum(ends, ground), anchors, places, cycles, np.array(spokes))


def _following(survey: Survey | None, links: sparse.csr_array, inner: int, budget: Budget) -> np.ndarray | None:
    """For each directed edge, the next one round its face. The rows of a lattice are a drawing of it already."""
    if survey is not None and survey.directions and survey.lattice.all():
        following, faces = trace_faces(links, survey.directions[0].rows.first + 1j * survey.directions[0].rows.low)
        if faces.max() == inner:
            return following
    work = _PLANARITY_WORK * links.nnz
    budget.require("drawing the graph", 10 * work, _PLANARITY_BYTES * links.nnz)
    budget.spend(work)
    import networkx  # slow to load, and most models never come here

    directed = {pair: place for place, pair in enumerate(zip(*(end.tolist() for end in edge_ends(links)), strict=True))}
    planar, embedding = networkx.check_planarity(networkx.Graph(list(directed)))
    return np.array([directed[embedding.next_face_half_edge(*pair)] for pair in directed]) if planar else None


def _ladder(walk: list[int], steps: list[int], ends: list[tuple[int, int]]) -> list[list[int]]:
    """Cut a long face into short ones by new edges with no table, which are added to ``ends``."""
    pieces, rung, low, high = [], steps[-1], 0, len(walk) - 1
    while high - low > 3:
        pieces.append([rung, steps[low], len(ends), steps[high - 1]])
        rung, low, high = ~len(ends), low + 1, high - 1
        ends.append((walk[low], walk[high]))
    return [*pieces, [rung, *steps[low:high]]]


def _fan(walk: list[int], steps: list[int], ends: list[tuple[int, int]]) -> list[list[int]]:
    """As :func:`_ladder`, for a face that starts at the ground. A ladder would join far ends of the model's rim."""
    pieces, spoke = [], steps[0]
    for place in range(2, len(walk) - 1):
        pieces.append([spoke, steps[place - 1], ~len(ends)])
        spoke = len(ends)
        ends.append((walk[0], walk[place]))
    return [*pieces, [spoke, *steps[-2:]]]


def _inside_out(faces: np.ndarray, steps: np.ndarray, edges: int) -> sparse.csr_array:
    """The faces as rows, each before the neighbour through which it is reached from the outside."""
    signs = np.where(steps < 0, -1, 1)
    cycles = sparse.csr_array((signs, (faces, np.maximum(steps, ~steps))), (faces.max() + 1, edges))
    cycles.eliminate_zeros()
    uses = abs(cycles)
    on_rim = np.flatnonzero(uses @ (uses.sum(axis=0) == 1))
    cycles = cycles[_forest(uses @ uses.T, on_rim)[0][::-1]]
    cycles.sum_duplicates()
    return cycles


def _forest(links: sparse.csr_array, candidates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The nodes in breadth-first order from one candidate of each component, and their parents; ``n`` for a root."""
    n = links.shape[0]
    part = csgraph.connected_components(links, directed=False)[1]
    roots = candidates[np.unique(part[candidates], return_index=True)[1]]
    u, v = links.nonzero()
    u, v = np.r_[u, np.full(len(roots), n)], np.r_[v, roots]
    order, parents = csgraph.breadth_first_order(sparse.csr_array((np.ones(len(u)), (u, v)), (n + 1, n + 1)), n, False)
    return order[1:], parents
