"""Models from networkx, dimod and pgmpy, and back to dimod. None of the three is needed to import this module."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from ttz.models.builders import SPINS, pairwise_model
from ttz.models.couplings import finite_array
from ttz.models.mrf import MRF

_USUAL_ATTRIBUTES = ("weight", "coupling", "J", "field", "h", "bias")


def from_networkx(
    graph: Any, *, coupling: str | None = "weight", field: str | None = "field", beta: float = 1.0
) -> MRF:
    """The Ising model on an undirected networkx graph, with the signs of :func:`ising`.

    The nodes become the names, in the graph's order, and the states are labelled -1 and +1. Factor i is the field on
    node i, and the couplings follow in the order of ``graph.edges``. Parallel edges each count. A graph exported by
    ``dimod.to_networkx_graph`` gives the same model as :func:`from_dimod`.

    Parameters
    ----------
    coupling
        The edge attribute that holds J. With None, or a graph without weights, every J is 1.
    field
        The node attribute that holds h, which is 0 on nodes that lack it. With None, every h is 0.
    beta
        The inverse temperature.

    Examples
    --------
    >>> import networkx
    >>> from_networkx(networkx.Graph([("a", "b", {"weight": -0.5})])).names
    ('a', 'b')
    """
    if graph.is_directed():
        raise ValueError("the graph is directed, but a coupling has no direction. Pass graph.to_undirected().")
    nodes, edges = list(graph.nodes(data=True)), list(graph.edges(data=True))
    exported = hasattr(graph, "vartype") or any("vartype" in data and "bias" in data for _, data in nodes)
    if exported:
        if not hasattr(graph, "offset"):
            raise ValueError("the graph comes from dimod, but a copy has lost its offset. Use from_dimod on the model.")
        coupling, field = "bias" if coupling == "weight" else coupling, "bias" if field == "field" else field
    numbers = {node: i for i, (node, _) in enumerate(nodes)}
    pairs = np.array([(numbers[u], numbers[v]) for u, v, _ in edges], np.int64).reshape(-1, 2)
    if (loops := pairs[:, 0] == pairs[:, 1]).any():
        raise ValueError(
            f"node {edges[loops.argmax()][0]!r} has an edge to itself. "
            "Remove such edges with graph.remove_edges_from(list(networkx.selfloop_edges(graph)))."
        )
    unweighted = [(u, v) for u, v, data in edges if coupling not in data]
    if 0 < len(unweighted) < len(edges):
        raise ValueError(f"edge {unweighted[0]!r} has no {coupling!r}, though others do. Give every edge one.")
    fields = _attribute([data for _, data in nodes], "field", field, "field", 0.0)
    values = _attribute([data for *_, data in edges], "coupling", coupling, "weight", 1.0)
    if exported:
        return _from_energy(list(numbers), fields, pairs, values, graph.offset, graph.vartype, beta)
    return _quadratic(list(numbers), (-1, 1), fields, pairs, values, 0.0, beta)


def from_dimod(bqm: Any, beta: float = 1.0) -> MRF:
    """The Boltzmann distribution of a dimod ``BinaryQuadraticModel``: a state has weight ``exp(-beta * energy)``.

    The offset counts. The variables become the names, and the states are labelled -1 and +1 (SPIN) or 0 and 1 (BINARY).

    Examples
    --------
    >>> import dimod
    >>> model = from_dimod(dimod.BinaryQuadraticModel({"a": 1.0}, {("a", "b"): -2.0}, 0.5, "SPIN"))
    >>> model.factors[0], model.state_labels[0]
    (((0,), array([ 1., -1.])), (-1, 1))
    """
    if not hasattr(bqm, "to_numpy_vectors"):
        raise TypeError(f"expected a dimod BinaryQuadraticModel, not a {type(bqm).__name__}")
    names = list(bqm.variables)
    linear, (rows, columns, quadratic), offset = bqm.to_numpy_vectors(variable_order=names)
    pairs = np.column_stack([rows, columns]).astype(np.int64)
    linear, quadratic = finite_array(linear, "the linear biases"), finite_array(quadratic, "the quadratic biases")
    return _from_energy(names, linear, pairs, quadratic, offset, bqm.vartype, beta)


def to_dimod(model: MRF, vartype: Any = None) -> Any:
    """The dimod ``BinaryQuadraticModel`` whose energy is minus the model's log weight, up to rounding.

    Every variable needs two states, every factor at most two variables, and no weight may be zero. Observed variables
    are fixed and so left out. State 0 becomes -1 or 0, unless its label is 1.

    Parameters
    ----------
    vartype
        ``"SPIN"`` or ``"BINARY"``. By default BINARY where every variable is labelled 0 and 1, and otherwise SPIN.

    Examples
    --------
    >>> from ttz.models import ising
    >>> float(to_dimod(ising([0.0, 0.0], {(0, 1): 1.5})).quadratic[0, 1])
    -1.5
    """
    import dimod

    names = model.names or range(model.n_variables)
    if (wrong := model.cardinalities != 2).any():
        v = wrong.argmax()
        raise ValueError(f"variable {names[v]!r} has {model.cardinalities[v]} states, but dimod needs 2")
    linear, pairs, quadratic, offset = _spin_energy(model)
    bqm = dimod.BinaryQuadraticModel.from_numpy_vectors(
        linear, (*pairs.T, quadratic), offset, dimod.SPIN, variable_order=list(names)
    )
    bqm.fix_variables({names[v]: SPINS[state] for v, state in model.evidence.items()})
    for v, labels in enumerate(model.state_labels or ()):
        if labels[0] == 1 and labels[1] in (0, -1) and v not in model.evidence:
            bqm.flip_variable(names[v])
    binary = model.state_labels and all(set(labels) == {0, 1} for labels in model.state_labels)
    return bqm.change_vartype(vartype or (dimod.BINARY if binary else dimod.SPIN))


def from_pgmpy(network: Any, evidence: Mapping[Any, Any] | None = None) -> MRF:
    """A pgmpy ``DiscreteMarkovNetwork``, ``DiscreteBayesianNetwork`` or ``FactorGraph``, with names and state labels.

    Factors keep the network's order and axes, so a CPD has its child on axis 0. CPDs are not renormalised; where they
    sum to one, Z is the probability of the ``evidence``, which is ``{name: label}``.

    Examples
    --------
    >>> from pgmpy.factors.discrete import TabularCPD
    >>> from pgmpy.models import DiscreteBayesianNetwork
    >>> network = DiscreteBayesianNetwork()
    >>> network.add_node("sky")
    >>> network.add_cpds(TabularCPD("sky", 2, [[0.7], [0.3]], state_names={"sky": ["clear", "grey"]}))
    >>> from_pgmpy(network, {"sky": "grey"}).evidence
    {0: 1}
    """
    names, factors = _pgmpy_parts(network)
    labels: dict[Hashable, tuple[Hashable, ...]] = {}
    for factor in factors:
        for name, own in zip(factor.variables, _pgmpy_labels(factor), strict=True):
            known = labels.setdefault(name, own)
            if len(known) == len(own) and _unlabelled(known):
                labels[name] = own
    if missing := [name for name in names if name not in labels]:
        raise ValueError(f"node {missing[0]!r} is in no factor, so its number of states is unknown. Give it one.")
    numbers = {name: v for v, name in enumerate(names)}
    pairs = [([numbers[name] for name in factor.variables], _aligned(factor, labels)) for factor in factors]
    state_labels = [labels[name] for name in names]
    model = MRF([len(own) for own in state_labels], pairs, names=names, state_labels=state_labels)
    return model if evidence is None else model.with_evidence(evidence)


def _attribute(records: list[Mapping[Any, Any]], option: str, key: str | None, usual: str, absent: float) -> np.ndarray:
    """Each node's or edge's ``key``. Refuses to fill in ``absent`` everywhere if the numbers seem to lie elsewhere."""
    if key is not None and records and not any(key in record for record in records):
        others = [name for name in _USUAL_ATTRIBUTES if any(name in record for record in records)]
        if others or key != usual:
            advice = f"{option}={others[0]!r}" if others else f"{option}= with the attribute's name"
            raise ValueError(f"no {option} is stored as {key!r}. Pass {advice}, or {option}=None for {absent:g}.")
    values = finite_array([record.get(key, absent) for record in records], f"the attribute {key!r}")
    if values.ndim != 1:
        raise ValueError(f"the attribute {key!r} must be a single number wherever it is set")
    return values


def _from_energy(
    names: Sequence[Hashable],
    linear: np.ndarray,
    pairs: np.ndarray,
    quadratic: np.ndarray,
    offset: float,
    vartype: Any,
    beta: float,
) -> MRF:
    constant = float(finite_array(offset, "the offset"))
    return _quadratic(names, tuple(sorted(vartype.value)), -linear, pairs, -quadratic, -constant, beta)


def _quadratic(
    names: Sequence[Hashable],
    labels: tuple[int, ...],
    fields: np.ndarray,
    pairs: np.ndarray,
    values: np.ndarray,
    offset: float,
    beta: float,
) -> MRF:
    tables, pattern = np.outer(fields, labels), np.outer(labels, labels)
    return pairwise_model(tables, pairs, values, pattern, beta, offset, names=names, state_labels=[labels] * len(names))


def _spin_energy(model: MRF) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """Minus the log weight as a polynomial in spins: linear terms, pairs, their terms, and the constant."""
    linear, offset = np.zeros(model.n_variables), 0.0
    pairs, quadratic = [np.zeros((0, 2), np.int64)], [np.zeros(0)]
    for group in model.groups:
        arity = group.scopes.shape[1]
        if arity > 2:
            raise ValueError(f"factor {group.index[0]} has {arity} variables, but dimod takes at most 2")
        with np.errstate(divide="ignore"):
            shares = -(group.tables if model.log else np.log(group.tables)) / 2**arity
        if len(zeros := np.argwhere(np.isinf(shares))):
            raise ValueError(f"factor {group.index[zeros[0, 0]]} has a zero weight, but dimod needs finite energies")
        offset += shares.sum()
        for axis in range(arity):
            slopes = np.moveaxis(shares, axis + 1, -1) @ SPINS
            np.add.at(linear, group.scopes[:, axis], slopes.reshape(len(slopes), -1).sum(axis=1))
        if arity == 2:
            pairs.append(group.scopes)
            quadratic.append(shares @ SPINS @ SPINS)
    return linear, np.concatenate(pairs), np.concatenate(quadratic), offset


def _pgmpy_parts(network: Any) -> tuple[list[Hashable], list[Any]]:
    """The network's variables and factors."""
    from pgmpy.factors.discrete import DiscreteFactor
    from pgmpy.models import DiscreteBayesianNetwork, DiscreteMarkovNetwork, FactorGraph

    if isinstance(network, DiscreteBayesianNetwork):
        factors = list(network.cpds)
        children = {cpd.variable for cpd in factors}
        if missing := [node for node in network.nodes if node not in children]:
            raise ValueError(f"node {missing[0]!r} has no CPD. Add one, or fit the network to data.")
    elif isinstance(network, DiscreteMarkovNetwork | FactorGraph):
        factors = list(network.factors)
    else:
        kinds = "DiscreteMarkovNetwork, DiscreteBayesianNetwork or FactorGraph"
        raise TypeError(f"expected a pgmpy {kinds}, not a {type(network).__name__}")
    if others := [factor for factor in factors if not isinstance(factor, DiscreteFactor)]:
        raise TypeError(f"only tables can be converted, but the network holds a {type(others[0]).__name__}")
    return [node for node in network.nodes if not isinstance(node, DiscreteFactor)], factors


def _pgmpy_labels(factor: Any) -> list[tuple[Hashable, ...]]:
    counts = zip(factor.variables, factor.cardinality, strict=True)
    return [tuple(factor.state_names.get(name, range(count))) for name, count in counts]


def _unlabelled(labels: tuple[Hashable, ...]) -> bool:
    return labels == tuple(range(len(labels)))


def _aligned(factor: Any, labels: Mapping[Hashable, tuple[Hashable, ...]]) -> np.ndarray:
    """The factor's table with each axis in the order of ``labels``: two factors may list a variable's states apart."""
    table = np.asarray(factor.values)
    for axis, (name, own) in enumerate(zip(factor.variables, _pgmpy_labels(factor), strict=True)):
        if set(own) == set(labels[name]):
            positions = {label: state for state, label in enumerate(own)}
            table = table.take([positions[label] for label in labels[name]], axis)
        elif not (_unlabelled(own) and len(own) == len(labels[name])):
            raise ValueError(f"variable {name!r} has the states {labels[name]} in one factor and {own} in another")
    return table
