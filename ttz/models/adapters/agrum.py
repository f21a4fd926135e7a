"""pyAgrum's Bayesian networks and Markov random fields."""

from collections.abc import Mapping
from typing import Any

from ttz.core.errstate import default_errstate
from ttz.models.mrf import MRF


@default_errstate()
def from_pyagrum(network: Any, evidence: Mapping[Any, Any] | None = None) -> MRF:
    """A pyAgrum ``BayesNet`` or ``MarkovRandomField``.

    Variables come in the order of their node ids, with their names and their labels, which pyAgrum keeps as text. A
    table has its axes in the order of its ``names``, so a CPT has its child on axis 0. CPTs are not renormalised;
    where they sum to one, Z is the probability of the ``evidence``, which is ``{name: label}``.

    Examples
    --------
    >>> import pyagrum
    >>> from_pyagrum(pyagrum.fastBN("sky{clear|grey}->lawn{dry|wet}"), {"lawn": "wet"}).evidence
    {1: 1}
    """
    if hasattr(network, "cpt") and hasattr(network, "dag") and not hasattr(network, "utility"):
        tables = [network.cpt(node) for node in sorted(network.nodes())]
    elif hasattr(network, "factor") and hasattr(network, "nodeId"):
        tables = [network.factor(nodes) for nodes in sorted(network.factors(), key=sorted)]
    else:
        raise TypeError(f"expected a pyAgrum BayesNet or MarkovRandomField, not a {type(network).__name__}")
    variables = [network.variable(node) for node in sorted(network.nodes())]
    model = MRF(
        [variable.domainSize() for variable in variables],
        [(table.names, table.toarray().T) for table in tables],  # toarray() has its axes in reverse order
        names=[variable.name() for variable in variables],
        state_labels=[variable.labels() for variable in variables],
    )
    return model if evidence is None else model.with_evidence(evidence)
