"""The arithmetic of simplification, with the constants that it takes out and the rounding error that it runs up.

Changing every entry of one log table by at most e changes the log weight of every state, and so ln Z, by at most e.
The errors of all steps therefore add. The equations are those of docs/proofs/exact.md.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ttz.core.proof.floats import FUNCTION_ERROR, SLACK, UNIT
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.proof.states import in_tables
from ttz.models.mrf import FactorGroup

STEEP = 1e4
"""A table whose finite entries span more takes part in no arithmetic, where it would cost ``UNIT`` times its span."""


class Removal(NamedTuple):
    """Variables that were taken out together, and for each the log weights that decide its state.

    Each of ``parts`` is a pair of (k, arity) other variables and (k, *their states, the variable's states) tables.
    ``scopes`` are those of the tables that held a variable which was replaced by another.
    """

    variables: np.ndarray
    parts: Sequence[tuple[np.ndarray, np.ndarray]]
    scopes: Sequence[tuple[int, ...]] = ()


@dataclass
class Purpose:
    """What a simplification must keep: ln Z, or with ``maximise`` the largest log weight of a state.

    With ``keep_scopes`` no table loses an axis for being flat. ``removals``, if it is a list, gets each removal.
    """

    maximise: bool = False
    keep_scopes: bool = False
    removals: list[Removal] | None = field(default=None, repr=False)


class Ledger:
    """Tables are shifted to a maximum of 0. A table's span is then the magnitude of its lowest finite entry."""

    def __init__(self, graph: FactorGraph, purpose: Purpose) -> None:
        self.constants, self.purpose = [graph.constant], purpose
        self._given_error = graph.error
        self.error = 0.0

    def charge_additions(self, count: int, span: float) -> None:
        """Each entry went through ``count`` additions, with results no larger than ``span``. Equation (9)."""
        self.error += count * UNIT * span

    def eliminate(self, joint: np.ndarray, axis: int, span: float, tables: int = 1) -> np.ndarray:
        """Sum or maximise an axis out of ``tables`` tables, none above 0, whose spans add up to ``span``."""
        self.charge_sum(joint.shape[axis], span, tables)
        return self.combine.reduce(joint, axis=axis)

    @property
    def combine(self) -> np.ufunc:
        return np.maximum if self.purpose.maximise else np.logaddexp

    def charge_sum(self, states: int, span: float, tables: int) -> None:
        """Each entry of ``tables`` tables went through ``states - 1`` calls of :attr:`combine`. Equation (10)."""
        if not self.purpose.maximise:
            each = 2 * FUNCTION_ERROR + UNIT * (1 + math.log(states))
            self.error += (states - 1) * (tables * each + UNIT * span)

    def add_constants(self, values: np.ndarray) -> None:
        """Take a sum of numbers into the constant, with one rounding."""
        total = math.fsum(values.tolist())
        self.constants.append(total)
        if math.isfinite(total):
            self.charge_additions(1, abs(total))

    def close(self, cardinalities: np.ndarray, groups: tuple[FactorGroup, ...]) -> FactorGraph:
        """The graph of these tables, where each variable that is in none of them has been taken out. Equation (12)."""
        used = in_tables(FactorGraph(cardinalities, groups))
        free = 0.0 if self.purpose.maximise else math.fsum(np.log(cardinalities[~used & (cardinalities > 1)]).tolist())
        constant = math.fsum([*self.constants, free])
        error = self.error + (FUNCTION_ERROR + UNIT) * free + UNIT * abs(constant)
        error = SLACK * (self._given_error + error) if math.isfinite(constant) else 0.0
        return FactorGraph(np.where(used, cardinalities, 1), groups, constant, error)
