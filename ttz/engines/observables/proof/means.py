"""The intervals that ``expectation`` and ``thermodynamics`` report."""

from ttz.core.proof.interval import Interval
from ttz.engines.observables.proof.slopes import CurvePoint, slope
from ttz.engines.observables.proof.tilts import Observable, value_range
from ttz.graph.proof.factor_graph import FactorGraph

Triple = tuple[CurvePoint, CurvePoint, CurvePoint]


def mean_interval(observable: Observable, triples: list[Triple]) -> Interval:
    """(E18): the observable's mean. Each point encloses ln Z of ``tilted(observable, t)``; each middle t is 0."""
    stacks, offset = list(observable.stacks.values()), (observable.constant, observable.error)
    found = _within(value_range(stacks), [triple for triple in triples if triple[1].t == 0])
    return found.shifted(*offset) & value_range(stacks, *offset)


def log_weight_range(graph: FactorGraph) -> Interval:
    """(E14): encloses the model's log weight at every state of positive weight."""
    return value_range([group.tables for group in graph.groups], graph.constant, graph.error)


def energy_interval(log_weights: Interval, beta: float, triples: list[Triple]) -> Interval:
    """(E18): minus the mean log weight at ``beta``. Each point encloses ln Z of ``scaled(graph, t)``."""
    lower, upper = _within(log_weights, [triple for triple in triples if triple[1].t == beta])
    return Interval(-upper, -lower)


def _within(values: Interval, triples: list[Triple]) -> Interval:
    found = values
    for triple in triples:
        found &= slope(*triple, values.width)
    return found
