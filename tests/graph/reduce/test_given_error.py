"""Every reduction passes on the constant and the error that its graph came with."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from tests.oracles import eliminate
from ttz import MRF, models
from ttz.core.budget import Budget
from ttz.engines.transfer.layout.walls import find_walls
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.reduce import harden, prune, restrict, simplify
from ttz.graph.reduce.proof.ledger import Purpose
from ttz.graph.reduce.proof.parities import ParitySystem
from ttz.graph.reduce.proof.symmetry import with_one_fixed
from ttz.graph.reduce.proof.trimming import without_states
from ttz.graph.reduce.steering.bulk import reduce_in_bulk
from ttz.graph.reduce.steering.local import reduce_locally
from ttz.graph.reduce.steering.probing import probe

CONSTANT, ERROR = 1000.0, 0.25
GLASS = models.grid(3, J="uniform")
XOR = 1.0 - np.indices((2, 2, 2)).sum(axis=0) % 2
CHECKS = MRF([2] * 5, [((0, 1, 2), XOR), ((2, 3, 4), XOR), ((0,), [1, 2])])
RULED_OUT = MRF([3, 2], [((0, 1), [[0, 0], [1, 2], [3, 4]])])
SOFT_ZERO = MRF([2, 2], [((0, 1), [[0, -1e30], [1, 2]])], log=True)
RARE_STATE = MRF([3, 2], [((0, 1), [[0, 1], [1, 0], [-90, -90]])], log=True)
# State 1 of the first variable forces both others to 1, which they may not be together.
FAILED_STATE = MRF([2] * 3, [((0, 1), [[1, 1], [0, 1]]), ((0, 2), [[1, 1], [0, 1]]), ((1, 2), [[1, 1], [1, 0]])])
COMPLETE = MRF([2] * 5, [(pair, [[2, 1], [1, 2]]) for pair in itertools.combinations(range(5), 2)])


def drop_light_states(graph):
    unpruned = restrict(graph, np.ones(5, dtype=bool))
    return without_states(unpruned, np.arange(5) != 2, np.zeros(2, dtype=np.int64)).graph


REDUCTIONS = {
    "pruning": (RULED_OUT, lambda graph: prune(graph).graph),
    "soft_zeros": (SOFT_ZERO, lambda graph: harden(graph, Budget())),
    "probing": (FAILED_STATE, lambda graph: probe(graph, Budget())),
    "stacks": (models.grid(3, h=0.3), lambda graph: reduce_in_bulk(graph, Budget(), Purpose())),
    "scopes": (GLASS, lambda graph: reduce_locally(graph, Budget(), Purpose())),
    "simplify": (FAILED_STATE, lambda graph: simplify(graph, Budget())),
    "trimming": (RARE_STATE, drop_light_states),
    "walls": (GLASS, lambda graph: find_walls(graph, Budget()).pruned.graph),
    "parities": (CHECKS, lambda graph: ParitySystem(graph).chained(range(5))),
    "symmetry": (COMPLETE, lambda graph: with_one_fixed(graph, 0)),
}


def log_z(graph):
    return float(eliminate(graph.cardinalities, list(graph.factors()), log=True)) + graph.constant


@pytest.mark.parametrize("name", REDUCTIONS)
def test_constant_and_error_are_passed_on(name):
    model, reduction = REDUCTIONS[name]
    graph = replace(FactorGraph.from_model(model), constant=CONSTANT, error=ERROR)
    reduced = reduction(graph)
    assert reduced is not graph
    assert log_z(reduced) == pytest.approx(log_z(graph), abs=1e-9)
    assert ERROR <= reduced.error < 2.1 * ERROR
