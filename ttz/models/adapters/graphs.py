"""Ising models from networkx graphs."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ttz.core.arguments import is_truth_value
from ttz.core.errstate import default_errstate
from ttz.models.adapters.quadratic import from_energy
from ttz.models.assembly import SPINS, two_state_model
from ttz.models.couplings import finite_array
from ttz.models.mrf import MRF

_USUAL_ATTRIBUTES = ("weight", "coupling", "J", "field", "h", "bias")
_IDENTIFIERS = ("bipartite", "block", "subset", "id", "key", "label")
"""Attributes that networkx's own generators and readers fill with numbers that are no strengths."""


@default_errstate()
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
    if not hasattr(graph, "is_directed"):
        raise TypeError(f"expected a networkx graph, not a {type(graph).__name__}")
    if graph.is_directed():
        raise ValueError(
            "the graph is directed, but a coupling has no direction. To count every arc, so that opposite ones add "
            "up, pass g after g = networkx.MultiGraph(); g.update(graph.edges(data=True), graph.nodes(data=True))."
        )
    nodes, edges = list(graph.nodes(data=True)), list(graph.edges(data=True))
    exported = hasattr(graph, "vartype") or any("vartype" in data for _, data in nodes)
    if exported:
        if not (hasattr(graph, "offset") and hasattr(graph, "vartype")):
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
        return from_energy(list(numbers), fields, pairs, values, graph.offset, graph.vartype, beta)
    return two_state_model(fields, pairs, values, beta, names=list(numbers), state_labels=[SPINS] * len(numbers))


def _attribute(records: list[Mapping[Any, Any]], option: str, key: str | None, usual: str, absent: float) -> np.ndarray:
    """Each node's or edge's ``key``. Refuses to fill in ``absent`` where the numbers seem to lie under another name."""
    if key is None:
        return np.full(len(records), absent)
    lacking = [record for record in records if key not in record]
    beside = {name for record in records if key in record for name in record} if lacking else set()
    found = (item for record in lacking for item in record.items() if item[0] not in beside)
    others = list(dict.fromkeys(name for name, value in found if _could_be_a_strength(name, value)))
    if others and len(lacking) < len(records):
        raise ValueError(f"some {option}s are stored as {key!r}, and others perhaps as {others[0]!r}. Use one name.")
    if others or (key != usual and records and len(lacking) == len(records)):
        likeliest = [name for name in _USUAL_ATTRIBUTES if name in others] + others
        advice = f"{option}={likeliest[0]!r}" if others else f"{option}= with the attribute's name"
        raise ValueError(f"no {option} is stored as {key!r}. Pass {advice}, or {option}=None for {absent:g}.")
    values = finite_array([record.get(key, absent) for record in records], f"the attribute {key!r}")
    if values.ndim != 1:
        raise ValueError(f"the attribute {key!r} must be a single number wherever it is set")
    return values


def _could_be_a_strength(name: Any, value: Any) -> bool:
    if name in _USUAL_ATTRIBUTES:
        return True
    if name in _IDENTIFIERS or is_truth_value(value) or (isinstance(value, np.ndarray) and value.ndim):
        return False
    try:
        float(value)
    except (TypeError, ValueError, OverflowError):
        return False
    return True
