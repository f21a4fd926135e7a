"""Which variables to probe, and for how long."""

from ttz.core import prices
from ttz.core.budget import Budget
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.graph.reduce.proof.probing import Prober

SECONDS_PER_VISIT = 7 * prices.STEP
SECONDS_PER_TABLE = 40 * prices.STEP
PATIENCE_PER_TABLE = 30
"""Probing stops once it has gone this many visits for each table without a finding."""
MOST_PER_VARIABLE = 140_000
SHARE = 0.1


def probe(graph: FactorGraph, budget: Budget) -> FactorGraph:
    """The graph with further tables of zeros and ones that the present ones imply; itself if none was found.

    They rule out the states that lead to a contradiction, and match variables that determine each other.
    """

    def on_scan(coordinates: int) -> None:
        prober.visits += (7 * prices.CALL + prices.GATHER * coordinates) / SECONDS_PER_VISIT

    prober = Prober(graph, on_scan)
    budget.spend(SECONDS_PER_TABLE * prober.n_tables)
    last_finding, allowance = 0.0, SHARE * budget.remaining / SECONDS_PER_VISIT
    for variable in sorted(prober.tables_of, key=lambda v: -len(prober.tables_of[v])):
        before = prober.visits
        if budget.exhausted or before >= min(last_finding + PATIENCE_PER_TABLE * prober.n_tables, allowance):
            break
        prober.limit = min(before + MOST_PER_VARIABLE, allowance)
        if prober.try_states(variable):
            last_finding = prober.visits
        budget.spend(SECONDS_PER_VISIT * (prober.visits - before))
    return prober.close()
