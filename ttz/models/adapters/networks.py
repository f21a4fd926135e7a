"""pgmpy's networks, factor graphs and junction trees."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from ttz.core.arguments import check_plain_array
from ttz.core.errstate import default_errstate
from ttz.models.mrf import MRF


@default_errstate()
def from_pgmpy(network: Any, evidence: Mapping[Any, Any] | None = None) -> MRF:
    """A pgmpy ``DiscreteMarkovNetwork``, ``DiscreteBayesianNetwork``, ``FactorGraph`` or ``JunctionTree``.

    Names and state labels are kept. Factors keep the network's order and axes, so a CPD has its child on axis 0. CPDs
    are not renormalised; where they sum to one, Z is the probability of the ``evidence``, which is ``{name: label}``.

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


def _pgmpy_parts(network: Any) -> tuple[list[Hashable], list[Any]]:
    """The network's variables and factors."""
    from pgmpy.factors.discrete import DiscreteFactor
    from pgmpy.models import ClusterGraph, DiscreteBayesianNetwork, DiscreteMarkovNetwork, FactorGraph

    if isinstance(network, DiscreteBayesianNetwork):
        factors = list(network.cpds)
        children = {cpd.variable for cpd in factors}
        if missing := [node for node in network.nodes if node not in children]:
            raise ValueError(f"node {missing[0]!r} has no CPD. Add one, or fit the network to data.")
    elif isinstance(network, DiscreteMarkovNetwork | FactorGraph | ClusterGraph):
        factors = list(network.factors)
    else:
        kinds = "DiscreteMarkovNetwork, DiscreteBayesianNetwork, FactorGraph or JunctionTree"
        raise TypeError(f"expected a pgmpy {kinds}, not a {type(network).__name__}")
    if others := [factor for factor in factors if not isinstance(factor, DiscreteFactor)]:
        raise TypeError(f"only tables can be converted, but the network holds a {type(others[0]).__name__}")
    if isinstance(network, ClusterGraph):
        return list(dict.fromkeys(name for clique in network.nodes for name in clique)), factors
    return _variable_nodes(network, factors) if isinstance(network, FactorGraph) else list(network.nodes), factors


def _variable_nodes(graph: Any, factors: list[Any]) -> list[Hashable]:
    """A factor graph's variables. A factor's node is the factor itself or, from ``to_factor_graph()``, a name."""
    scopes = {frozenset(factor.variables) for factor in factors}
    variables = set().union(*scopes)
    for node in graph.nodes:
        if node not in variables and graph[node] and frozenset(graph[node]) not in scopes:
            raise ValueError(f"node {node!r} is neither a factor's variable nor a factor. Add it with add_factors.")
    return [node for node in graph.nodes if node in variables or not (graph[node] or node in factors)]


def _pgmpy_labels(factor: Any) -> list[tuple[Hashable, ...]]:
    counts = zip(factor.variables, factor.cardinality, strict=True)
    return [tuple(factor.state_names.get(name, range(count))) for name, count in counts]


def _unlabelled(labels: tuple[Hashable, ...]) -> bool:
    return labels == tuple(range(len(labels)))


def _aligned(factor: Any, labels: Mapping[Hashable, tuple[Hashable, ...]]) -> np.ndarray:
    """The factor's table with each axis in the order of ``labels``: two factors may list a variable's states apart."""
    check_plain_array(factor.values, f"the factor over {factor.variables}")
    table = np.asarray(factor.values)
    for axis, (name, own) in enumerate(zip(factor.variables, _pgmpy_labels(factor), strict=True)):
        if set(own) == set(labels[name]):
            positions = {label: state for state, label in enumerate(own)}
            table = table.take([positions[label] for label in labels[name]], axis)
        elif not (_unlabelled(own) and len(own) == len(labels[name])):
            raise ValueError(f"variable {name!r} has the states {labels[name]} in one factor and {own} in another")
    return table
