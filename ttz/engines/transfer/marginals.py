"""Marginals from the trains on both sides of each block: the share of Z that passes through each table entry."""

import math
from itertools import islice

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ttz.core.budget import Budget
from ttz.engines.transfer.layout.network import TableNetwork
from ttz.engines.transfer.layout.sweep_layout import Layout, price
from ttz.engines.transfer.proof.cell import Wiring, contract
from ttz.engines.transfer.proof.terms import FIRST_READ, LANES, FlatStacks, Terms, add_product, numbers_of, terms_of
from ttz.engines.transfer.proof.train import Train
from ttz.engines.transfer.sweep.blocks import Halved
from ttz.engines.transfer.sweep.gauged import Gauged
from ttz.engines.transfer.sweep.outsides import outsides_of
from ttz.engines.transfer.sweep.trains import rank_of
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.proof.states import state_offsets, state_rows
from ttz.tt.proof.loops import loop

_SWEEPS, _BUILDS = 0.5, 4
"""The work is that of so many sweeps for the cores' derivatives, and of so many builds for the tables'."""


def marginals_work(layout: Layout, rank: int) -> float:
    """The work of :func:`marginals_between` on trains of this rank."""
    return _SWEEPS * layout.work(rank) + _BUILDS * layout.build_work


def marginals_between(
    gauged: Gauged, lefts: list[Train], rights: list[Train], budget: Budget
) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
    """The variables' and the groups' marginals, as in ``Beliefs``, from the trains before and after every cut."""
    matrices, layout, cell_layout = gauged.matrices, gauged.layout, gauged.layout.cells
    blocks, costs = matrices.blocks(forward=True), layout.costs.tolist()
    stacks, core_starts = matrices.tables.stacks, np.cumsum(np.r_[0, cell_layout.shapes.prod(axis=1)])
    ends = np.cumsum([stack.size for stack in stacks])
    flat = np.empty(ends[-1])
    weights = [part.reshape(stack.shape) for part, stack in zip(np.split(flat, ends), stacks, strict=False)]
    budget.spend(_BUILDS * layout.build_work)
    for chunk in matrices.chunks:
        parts = []
        for b in chunk:
            parts.append(outsides_of(lefts[b], next(blocks), rights[b + 1]))
            budget.spend(_SWEEPS * price(costs[b], rank_of(rights[b + 1])))
        outsides, first = np.concatenate(parts), core_starts[cell_layout.starts[chunk.start]]
        for kind in matrices.kinds(chunk):
            shape = kind.wiring.shape
            outside = sliding_window_view(outsides, math.prod(shape))[core_starts[kind.cells] - first]
            outside = outside.reshape(-1, *shape[::-1]).T
            outside = np.multiply(outside, matrices.gauge_factors(kind), order="C")
            if (terms := terms_of(kind.wiring)) is not None:
                _weights_by_terms(terms, matrices.flat_stacks, kind.rows, outside.reshape(-1, len(kind.cells)), flat)
                continue
            for t, found in enumerate(_table_weights(kind.wiring, matrices.tables_of(kind), outside)):
                weights[kind.wiring.tables[t][0]][..., kind.rows[:, t]] = found
    return _gather(gauged.graph, layout.network, matrices.halved, [_normalised(found) for found in weights])


def _table_weights(wiring: Wiring, tables: list[np.ndarray], outside: np.ndarray) -> list[np.ndarray]:
    """For each table, the part of sum(cores * ``outside``) that passes through each of its entries."""
    products = list(islice(wiring.products(tables, outside.shape[-1]), len(tables)))
    rest = contract([wiring.by_label(outside, wiring.outer)], [wiring.outer], wiring.open[-1])
    weights = []
    for table, product, (before, own, after) in zip(tables[::-1], products[::-1], wiring.steps[::-1], strict=True):
        if set(own) <= {*before, *after}:
            weights.append(table * np.einsum(product, before, rest, after, own))
        else:  # a label lies on this table alone
            weights.append(np.einsum(product, before, table, own, rest, after, own))
        rest = np.einsum(table, own, rest, after, before, order="C")
    return weights[::-1]


@loop()
def _weights_by_terms(
    terms: Terms, stacks: FlatStacks, rows: np.ndarray, outside: np.ndarray, weights: np.ndarray
) -> None:
    """As :func:`_table_weights`, by running the products backwards. ``weights`` is laid out like the ``stacks``."""
    for start in range(0, len(rows), LANES):
        numbers = numbers_of(terms, stacks, rows[start : start + LANES])
        slopes = np.zeros(numbers.shape)
        for entry in range(len(outside)):
            for cell in range(numbers.shape[1]):
                slopes[terms.core[entry], cell] += outside[entry, start + cell]
        for k in range(len(terms.products) - 1, -1, -1):
            a, b, c = terms.products[k, 0], terms.products[k, 1], terms.products[k, 2]
            add_product(slopes, a, slopes, c, numbers, b)
            add_product(slopes, b, slopes, c, numbers, a)
        for k in range(len(terms.reads)):
            t, s, entry = terms.reads[k, 0], terms.reads[k, 1], terms.reads[k, 2]
            for cell in range(numbers.shape[1]):
                place = stacks.starts[s] + entry * stacks.counts[s] + rows[start + cell, t]
                weights[place] = numbers[FIRST_READ + k, cell] * slopes[FIRST_READ + k, cell]


def _normalised(weights: np.ndarray) -> np.ndarray:
    """Probabilities over all axes but the last. Truncation can leave small negative weights, or a negative total."""
    axes = tuple(range(weights.ndim - 1))
    weights = np.maximum(weights * np.where(weights.sum(axis=axes) < 0, -1.0, 1.0), 0.0)
    weights += weights.sum(axis=axes) == 0
    return weights / weights.sum(axis=axes)


def _gather(
    graph: FactorGraph, network: TableNetwork, halved: Halved, marginals: list[np.ndarray]
) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
    """From the marginals of the stacks to those of the graph."""
    for s, pair_marginals in halved.items():
        marginals[s] = _normalised(pair_marginals(marginals[s]))
    offsets = state_offsets(graph.cardinalities)
    variables = np.empty(offsets[-1])
    groups: list[np.ndarray] = [np.empty(group.tables.shape) for group in graph.groups]
    for (scopes, sources, _), found in zip(network.recipes, marginals, strict=False):
        if scopes.shape[1] == 1:
            variables[state_rows(offsets, scopes[:, 0], len(found))] = found
        for g, rows, axes, places in sources:
            groups[g][rows] = found[..., places].transpose(len(axes), *np.argsort(axes))
    return variables, tuple(groups)
