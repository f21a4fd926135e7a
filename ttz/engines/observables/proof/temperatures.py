"""The intervals that ``thermodynamics`` reports, from those of a model whose tables each have the largest entry 0.

Taking the largest entries out keeps ln Z small, so that its differences and the entropy lose no digits to them.
"""

import math
from fractions import Fraction

import numpy as np

from ttz.core.proof.floats import SLACK, UNIT, up
from ttz.core.proof.interval import Interval
from ttz.engines.observables.proof.means import Triple, energy_interval, log_weight_range
from ttz.engines.observables.proof.slopes import CurvePoint, entropy, outward
from ttz.engines.observables.proof.tilts import value_range
from ttz.graph.proof.bounds import log_counts, table_tops
from ttz.graph.proof.factor_graph import FactorGraph, largest_magnitudes


class Centred:
    """(E23): ``graph`` is the model with a number in ``offset`` taken from every state's log weight.

    Each table of the model must have a finite entry, and its constant must be finite.
    """

    def __init__(self, model: FactorGraph) -> None:
        tops = [table_tops(group.tables) for group in model.groups]
        stacks = [
            group.tables - np.expand_dims(top, tuple(range(1, group.tables.ndim)))
            for group, top in zip(model.groups, tops, strict=True)
        ]
        rounding = UNIT * sum(float(largest_magnitudes(stack).sum()) for stack in stacks)
        self.graph = model.with_tables(stacks, 0.0, up(model.error + SLACK * rounding))
        self.offset = value_range([top[:, None] for top in tops], model.constant)
        self.log_weights = log_weight_range(self.graph)
        self._energies = energy_interval(log_weight_range(model), 0.0, [])
        self._entropies = Interval(0.0, log_counts(model.cardinalities).upper)

    def log_z(self, centre: CurvePoint) -> Interval:
        """The model's ln Z, given that of ``scaled(self.graph, centre.t)``."""
        if centre.log_z.upper == -math.inf:
            return centre.log_z
        shift = outward(*sorted(Fraction(centre.t) * Fraction(end) for end in self.offset))
        return Interval.sum([centre.log_z, shift])

    def energy_and_entropy(self, centre: CurvePoint, triples: list[Triple]) -> tuple[Interval, Interval]:
        """(E17), (E18): those of the model at ``centre.t``. Each point encloses ln Z of ``scaled(self.graph, t)``."""
        own = energy_interval(self.log_weights, centre.t, triples)
        energy = Interval.sum([own, Interval(-self.offset.upper, -self.offset.lower)])
        return energy & self._energies, entropy(centre, own) & self._entropies
