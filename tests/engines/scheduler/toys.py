"""Engines that only pretend to work, so that a test can say what the scheduler should do with them."""

import itertools
import math

from ttz.core.budget import Budget
from ttz.core.options import IntervalOptions
from ttz.core.proof.estimate import Estimate
from ttz.engines.protocol import Engine, Step
from ttz.engines.scheduler.questions import Scheduler
from ttz.graph.proof.factor_graph import FactorGraph
from ttz.models import grid

TRUTH = 300.0
GRAPH = FactorGraph.from_model(grid(10, J="plus_minus", beta=2.0))
"""Its crude bounds are about 69 and 429, so they hold the made-up truth."""


def toy(purpose, works, finding, **forecasts):
    """An engine whose steps cost ``works``. ``finding`` and each forecast are functions of its work after a step."""

    class Toy(Engine):
        def __init__(self, problem):
            super().__init__(problem)
            self.works, self.done = iter(works()), 0.0
            self.next = next(self.works, None)

        def steps(self):
            if self.next is not None:
                expected = {name: forecast(self.done + self.next) for name, forecast in forecasts.items()}
                yield Step(purpose, "pretend", self.next, self.run, **expected)

        def run(self):
            self.problem.budget.spend(self.next)
            self.done, self.next = self.done + self.next, next(self.works, None)
            return finding(self.done)

    return Toy


def doubling():
    return (0.01 * 2**k for k in itertools.count())


def around(width):
    return Estimate(TRUTH, TRUTH - width / 2, TRUTH + width / 2)


def sampler(scale=0.1):
    """Its error falls with the root of its work."""
    return toy("value", doubling, lambda work: Estimate(TRUTH + scale / work**0.5, error_estimate=scale / work**0.5))


def truncation(scale=1.0):
    """Its error starts large and falls with the third power of its work."""
    return toy("value", doubling, lambda work: Estimate(TRUTH - scale / work**3, error_estimate=scale / work**3))


def loose_bounds():
    return toy("proof", doubling, lambda work: around(50 - 2 * math.log(work)))


def exact(work):
    return toy("proof", lambda: [work], lambda _: around(1e-12), exact=lambda _: True)


def solve(effort=1.0, **engines):
    options = IntervalOptions(effort=effort)
    return Scheduler(engines).solve(GRAPH, options, Budget(options))


def work_of(found, engine):
    return sum(step["work"] for step in found.details["steps"] if step["engine"] == engine)
