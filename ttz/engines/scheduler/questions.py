"""ln Z, marginals and samples from a set of engines."""

import math
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np

from ttz.core.budget import Budget
from ttz.core.options import Options
from ttz.core.proof.estimate import Estimate
from ttz.engines.method import Method
from ttz.engines.protocol import Draws, Engine
from ttz.engines.scheduler import tuning
from ttz.engines.scheduler.answering import Answering
from ttz.engines.scheduler.call import Call
from ttz.engines.scheduler.schedule import Engines, Request, is_trivial
from ttz.graph.proof.factor_graph import Beliefs, FactorGraph
from ttz.graph.recall import HINT
from ttz.graph.reduce import prune


@dataclass(frozen=True)
class Scheduler:
    """Answers each question from its ``engines``. With ``by_name`` there is one, which the user has asked for."""

    engines: Engines
    by_name: bool = False

    def solve(self, graph: FactorGraph, options: Options, budget: Budget) -> Estimate:
        """The best interval and value that the budget allows."""
        graph = prune(graph, budget).graph
        with closing(Call(graph, Request("ln Z", self.engines, self.by_name), options, budget)) as call:
            return call.run()

    def marginals(self, graph: FactorGraph, options: Options, budget: Budget) -> Beliefs:
        """Graphs that share ``graph.plans`` keep the choice of engine, so that a fit follows one objective.

        They also skip a proof that has failed before.
        """
        key, pruned = (HINT, "marginals", *self.engines, budget.memory, budget.total), prune(graph, budget)
        pinned, proves = graph.plans.get(key, (None, True))
        call = Call(pruned.graph, Request("marginals", self._answering("marginals"), self.by_name), options, budget)
        if is_trivial(pruned.graph):
            estimate, sizes = call.run(), pruned.graph.cardinalities
            beliefs, source = Beliefs(estimate, np.repeat(1 / sizes, sizes), ()), "exact"
        else:
            source, beliefs = Answering(call, "marginals", lambda engine: engine.marginals(), pinned).find()
            estimate = _proved(call, source if proves else None, beliefs.estimate)
            graph.plans[key] = source, estimate.width < tuning.USEFUL_WIDTH
        beliefs = replace(beliefs, estimate=self._credited(estimate, marginals_from=source))
        return beliefs if estimate.upper == -math.inf else pruned.restore(beliefs)

    def samples(self, graph: FactorGraph, count: int, options: Options, budget: Budget) -> Draws:
        """ln Z, ``count`` states of the graph, and the logs of weights whose mean estimates Z."""
        pruned = prune(graph, budget)
        call = Call(pruned.graph, Request("samples", self._answering("samples"), self.by_name), options, budget)
        if is_trivial(pruned.graph):
            estimate, source = call.run(), "exact"
            states = budget.rng.integers(pruned.graph.cardinalities, size=(count, graph.n_variables))
            draws = Draws(estimate, states, np.full(count, estimate.log_z))
        else:
            source, draws = Answering(call, "samples", lambda engine: engine.samples(count)).find()
            estimate = _proved(call, source, draws.estimate)
        unchanged = pruned.graph is graph or estimate.upper == -math.inf
        states = draws.states if unchanged else pruned.original_states(draws.states)
        return Draws(self._credited(estimate, samples_from=source), states, draws.log_weights)

    def as_method(self, name: str, options: type[Options]) -> Method:
        """The method of that name. It answers the questions that one of its engines does."""
        marginals = self.marginals if self._answering("marginals") else None
        return Method(
            name, options, self.solve, marginals, samples=self.samples if self._answering("samples") else None
        )

    def _answering(self, question: str) -> Engines:
        """The engines that define the method of that name."""
        unanswered = getattr(Engine, question)
        return {name: engine for name, engine in self.engines.items() if getattr(engine, question) is not unanswered}

    def _credited(self, estimate: Estimate, **source: str) -> Estimate:
        return estimate if self.by_name else replace(estimate, details=source | estimate.details)


def method_of(name: str, engine: type[Engine]) -> Method:
    """The method that runs one engine by itself."""
    return Scheduler({name: engine}, by_name=True).as_method(name, engine.options)


def _proved(call: Call, engine: str | None, own: Estimate) -> Estimate:
    """The interval that ``engine`` can prove with what its answer has left of the budget."""
    found = call.run(lambda choice: choice.engine == engine and choice.step.purpose != "value")
    settled = {} if own.converged is None else {"settled": own.converged}
    return replace(found, converged=own.converged, details=own.details | settled | found.details)
