"""How a graph finds what was planned for an earlier one of the same structure.

``graph.plans`` holds what depends on scopes and shapes alone, so recalling an entry changes no answer. Two kinds of
entry come from earlier tables: those whose key is a tuple that starts with :data:`HINT`, and the sweep's precedents,
which only the members of a batch read. All entries can be pickled.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ttz.graph.proof.factor_graph import FactorGraph

HINT = "hint"
_DERIVED = "derived"
_KEPT_STRUCTURES = 8


def structure_key(graphs: Sequence[FactorGraph]) -> bytes:
    """A digest of state counts, scopes and their grouping."""
    digest = hashlib.sha256()
    for graph in graphs:
        for array in (graph.cardinalities, *(group.scopes for group in graph.groups)):
            digest.update(repr(array.shape).encode())
            digest.update(np.ascontiguousarray(array, dtype=np.int64).data)
    return digest.digest()


def with_recall(plans: dict[Any, Any], graphs: Sequence[FactorGraph]) -> list[FactorGraph]:
    """The ``graphs``, with the plans that ``plans`` has kept for the last ones of their structure.

    Whoever derives graphs from another passes that one's ``plans``. Only the latest few structures are kept.
    """
    kept, key = plans.setdefault(_DERIVED, {}), structure_key(graphs)
    kept[key] = found = kept.pop(key, None) or [{} for _ in graphs]
    for old in list(kept)[:-_KEPT_STRUCTURES]:
        kept.pop(old, None)
    return [replace(graph, plans=own) for graph, own in zip(graphs, found, strict=True)]


def copy_plans(plans: dict[Any, Any]) -> dict[Any, Any]:
    """A copy to which a run can add, here and in the derived graphs. The entries themselves are shared."""
    derived = {key: [copy_plans(own) for own in kept] for key, kept in plans.get(_DERIVED, {}).items()}
    return plans | ({_DERIVED: derived} if derived else {})


def forget_hints(plans: dict[Any, Any]) -> None:
    """Drop all that earlier tables have taught, here and in the derived graphs."""
    for key in [key for key in plans if isinstance(key, tuple) and key[0] == HINT]:
        del plans[key]
    for derived in plans.get(_DERIVED, {}).values():
        for own in derived:
            forget_hints(own)
