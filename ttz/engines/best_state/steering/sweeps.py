"""The cold sweep: on a surface, ln Z at a low temperature bounds the best state, and samples come near it."""

import math
from contextlib import suppress

import numpy as np

from ttz.core import prices
from ttz.core.budget import BudgetError
from ttz.engines.best_state.proof.cooling import Cooling
from ttz.engines.best_state.steering.incumbent import Incumbent
from ttz.engines.best_state.steering.local import Neighbourhoods, typical_span
from ttz.engines.scheduler.call import Call
from ttz.engines.transfer.engine import TensorTrain
from ttz.engines.transfer.method import plan_tt
from ttz.engines.transfer.options import TTOptions
from ttz.graph.reduce import prune

_WARMEST_SPAN = 6.0
"""The nats that a typical table spans at the highest temperature."""
_MAX_BITS = 600
_MOST_LINKS = 30
_WIDTH = 0.5
"""Of ln Z. The entropy, which no sweep can take off the bound, is seldom less."""
_SAMPLES = 32
_PLANNING_SHARE, _RUNG_SHARE, _VALUE_SHARE, _POLISH_SHARE = 0.15, 0.6, 0.9, 0.1


def sweep_cold(best: Incumbent) -> None:
    """Cool for as long as the sweep proves its ln Z and the gap narrows. Does nothing on a graph that is no surface."""
    with suppress(BudgetError):
        if not _is_surface(best):
            return
        budget, near = best.budget, Neighbourhoods(best)
        bits = round(math.log2(_WARMEST_SPAN / max(typical_span(best.graph), 1e-300)))
        proved, ceiling = -_MAX_BITS, _MAX_BITS
        while proved < bits < ceiling and not best.finished and not budget.exhausted:
            upper, start, opening = best.upper, budget.used, proved == -_MAX_BITS
            with budget.at_most(_RUNG_SHARE * budget.remaining):
                narrow = _rung(best, bits, near)
            work = budget.used - start
            if best.sources["state_from"] == "cold sweep":
                with budget.at_most(_POLISH_SHARE * budget.remaining):
                    near.improve(best.state)
            if budget.remaining < 2 * work or (opening and not narrow):
                break
            if narrow or best.upper < upper:
                proved, ceiling = bits, ceiling if narrow else bits
                bits += 2 if opening and budget.remaining > 6 * work else 1
            else:
                bits, ceiling = bits - 1, bits


def _is_surface(best: Incumbent) -> bool:
    graph, budget = best.graph, best.budget
    if sum(group.scopes.size for group in graph.groups) > _MOST_LINKS * np.count_nonzero(graph.cardinalities > 1):
        return False
    with budget.at_most(_PLANNING_SHARE * budget.remaining):
        forecast = plan_tt(graph, budget)
    return forecast.is_flat(graph) and budget.affords(3 * forecast.work(8))


def _rung(best: Incumbent, bits: int, near: Neighbourhoods) -> bool:
    """Bound ln Z of the tables times ``2**bits``, and offer samples. Returns whether the interval is narrow."""
    budget, size = best.budget, sum(group.tables.nbytes for group in best.graph.groups)
    budget.require("cooling the tables", size * prices.ENTRY, 3 * size)
    try:
        cooling = Cooling(best.graph, bits)
    except ValueError:
        return False
    with budget.holding(size):
        options, pruned = TTOptions(tol=_WIDTH), prune(cooling.graph, budget)
        call = Call(pruned.graph, {"tt": TensorTrain}, options, budget, by_name=True, split=False)
        engine = call.schedules[0].engines["tt"]
        assert isinstance(engine, TensorTrain)
        engine.note_weight(best.value * 2.0**bits)
        with budget.at_most(_VALUE_SHARE * budget.remaining):
            found = call.run()
        best.prove(cooling.bound(found.upper), "cold sweep")
        offer = engine.samples(_SAMPLES) if "passes" in found.details else None
        with suppress(BudgetError):
            if offer is not None and offer.work <= budget.remaining:
                _take(pruned.original_states(offer.run().states), near)
    return found.width <= 4 * _WIDTH


def _take(samples: np.ndarray, near: Neighbourhoods) -> None:
    """Each sample is excited in a few places of its own. Without fields, its mirror image is as good a sample."""
    counts = near.graph.cardinalities
    for state in samples:
        near.graft(state, "cold sweep")
        if counts.max() == 2:
            near.graft(counts - 1 - state, "cold sweep")
        if near.budget.exhausted:
            return
