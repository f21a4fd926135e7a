"""quimb's boundary contraction of an atlas row, on the lattice that the model was built from."""

import itertools
import math
from collections import defaultdict

import numpy as np
import quimb.tensor as qtn

from benchmarks.atlas.families import kagome
from benchmarks.atlas.rows import build
from benchmarks.common import cpu_timed
from ttz.graph.proof.factor_graph import FactorGraph

BONDS = (4, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256)


def places(name, count):
    """The lattice site of each of ``count`` variables or factors."""
    if name == "kagome":
        return list(map(tuple, kagome(48)[1].astype(int).tolist()))
    return [divmod(k, 64 if name == "honeycomb" else math.isqrt(count)) for k in range(count)]


def operands(name):
    """For each site its (array, wires) pairs, and the log of what was divided out. Pair tables are split evenly."""
    model, found = build(name), defaultdict(list)
    graph = FactorGraph.from_model(model)
    on_factors = max(group.scopes.shape[1] for group in model.groups) > 2
    sites, shift = places(name, model.n_factors if on_factors else model.n_variables), graph.constant
    for group in graph.groups:
        for scope, logs, k in zip(group.scopes.tolist(), group.tables, group.index.tolist(), strict=True):
            table, shift = np.exp(logs - logs.max()), shift + logs.max()
            if on_factors or len(scope) == 1:
                found[sites[k if on_factors else scope[0]]].append((table, scope))
            else:
                left, values, right = np.linalg.svd(table)
                for variable, half in zip(scope, (left, right.T), strict=True):
                    found[sites[variable]].append((half[:, : len(values)] * np.sqrt(values), [variable, -1 - k]))
    return found, shift


def route(start, end):
    """The lattice edges from one site to another: along the column, then along the row."""
    (i, j), (a, b) = start, end
    down = [((x, j), (x + 1, j)) for x in range(min(i, a), max(i, a))]
    return down + [((a, y), (a, y + 1)) for y in range(min(j, b), max(j, b))]


def network(name):
    """The row as quimb's two-dimensional network, and the log of what was divided out."""
    found, shift = operands(name)
    anchors, sizes, wires = {}, {}, defaultdict(set)
    for site in sorted(found):
        for array, labels in found[site]:
            for wire, size in zip(labels, array.shape, strict=True):
                sizes[wire] = size
                for edge in route(anchors.setdefault(wire, site), site):
                    wires[edge].add(wire)
    rows, cols = (max(site[axis] for site in found) + 1 for axis in (0, 1))
    tensors = []
    for i, j in itertools.product(range(rows), range(cols)):
        around = [
            (a, b) for a, b in ((i - 1, j), (i, j - 1), (i, j + 1), (i + 1, j)) if 0 <= a < rows and 0 <= b < cols
        ]
        edges = [tuple(sorted([(i, j), other])) for other in around]
        legs = [(edge, wire) for edge in edges for wire in sorted(wires[edge])]
        parts = [(np.ones(()), []), *found.get((i, j), []), *((np.eye(sizes[leg[1]]), [leg[1], leg]) for leg in legs)]
        numbers = defaultdict(itertools.count().__next__)
        arguments = [x for array, labels in parts for x in (array, [numbers[label] for label in labels])]
        data = np.einsum(*arguments, [numbers[leg] for leg in legs], optimize=True)
        data = data.reshape([math.prod(sizes[wire] for wire in wires[edge]) for edge in edges])
        tensors.append(qtn.Tensor(data, list(map(str, edges)), [f"I{i},{j}", f"X{i}", f"Y{j}"]))
    ids = {"site_tag_id": "I{},{}", "x_tag_id": "X{}", "y_tag_id": "Y{}"}
    return qtn.TensorNetwork(tensors).view_as(qtn.TensorNetwork2D, Lx=rows, Ly=cols, **ids), shift


def contract(lattice, bond, method="mps"):
    """ln of the network's value, with the boundary's bonds cut to ``bond``."""
    mantissa, exponent = lattice.contract_boundary(max_bond=bond, cutoff=0.0, method=method, strip_exponent=True)
    with np.errstate(divide="ignore"):
        return float(np.log(abs(mantissa)) + exponent * math.log(10))


def runs(name, patience, method="mps"):
    """(bond, ln Z, CPU seconds) for growing bonds, until the value rests or the next run would outlast ``patience``.

    Building the network is not timed.
    """
    contract(qtn.TN2D_classical_ising_partition_function(6, 6, 0.4), 4, method)  # compiles what it needs
    (lattice, shift), last = network(name), math.nan
    for bond in BONDS:
        value, seconds = cpu_timed(contract, lattice, bond, method)
        yield bond, value + shift, seconds
        if 2.5 * seconds > patience or abs(value - last) < 1e-9:
            return
        last = value
