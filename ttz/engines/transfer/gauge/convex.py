"""The gauge from convex (tree-reweighted) messages, which are run in rounds and give a good state on the way."""

import math

import numpy as np

from ttz.core.proof.estimate import Estimate
from ttz.core.proof.interval import Interval
from ttz.engines.transfer import tuning
from ttz.engines.transfer.context import Context
from ttz.engines.transfer.gauge.fill import split_tables
from ttz.engines.transfer.gauge.weights import fill_matrices, message_gauge
from ttz.engines.transfer.layout.sweep_layout import Layout
from ttz.engines.transfer.sweep.gauged import Gauged
from ttz.engines.transfer.tasks import Task
from ttz.graph.local.convex import ConvexMessages, convex_setup
from ttz.graph.proof.bounds import state_lower

_PAIR_TEMPERATURE, _WIDE_TABLE_TEMPERATURE = 0.25, 0.5
"""At which the messages sum their chains: about one over the number of chains through a variable."""

_LEAST_SWEEPS = 20
_SETUPS_IN_A_ROUND = 8
"""The first round is priced at this many times the work of setting the messages up."""

_MAX_PRODUCT_GAP = 1.0
"""Nats that the bound of max-product messages may have left to fall."""

_LEAST_CAP, _CAP_FOR_EACH_NAT, _LARGEST_SPAN = 1e3, 100.0, 1e6
"""The log mode weights are capped only against messages that diverge, far above the span of any table."""


class ConvexGauge:
    """The messages of one context. They start as sum-product messages, and may go on as max-product ones."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self.is_sum_product = True
        self._messages: ConvexMessages | None = None
        self._last_sweep = 0
        """The sweep at which the messages are stopped."""

    @property
    def sweeps(self) -> int:
        return 0 if self._messages is None else self._messages.sweeps

    @property
    def has_ended(self) -> bool:
        """Whether the last round has converged, or has had all its sweeps. On a frustrated model they only creep."""
        return self.sweeps >= self._last_sweep

    def use_max_product(self) -> None:
        self.is_sum_product = False

    def task(self, limit: float) -> Task:
        """One round of at most so much work. Its result is the lower bound that the messages' best state proves."""
        setup = convex_setup(self._context.graph)[0]
        work = _SETUPS_IN_A_ROUND * setup if self._messages is None else _LEAST_SWEEPS * self._messages.work
        return Task("setup", "convex messages", min(work, limit), self._run, limit, least_work=2 * setup)

    def matrices(self, layout: Layout, restart_id: int) -> tuple[Gauged, np.ndarray | None]:
        """The matrices in the messages' gauge, and its log mode weights; in the even gauge if none were run."""
        context, weights = self._context, None
        split = split_tables(context.graph, layout)
        if self._messages is not None and layout.cut_bits:
            cap = _LEAST_CAP + _CAP_FOR_EACH_NAT * min(context.coupling.span, _LARGEST_SPAN)
            weights = message_gauge(split, layout, self._messages.messages(), cap)
        matrices = fill_matrices(split, layout, context.budget, weights)
        return context.gauged(layout, matrices, "even" if weights is None else "convex", restart_id), weights

    def _run(self, limit: float) -> Estimate | None:
        graph, budget = self._context.graph, self._context.budget
        if self._messages is None:
            self._messages = ConvexMessages(graph)
            budget.spend(convex_setup(graph)[0])
        messages, is_wide = self._messages, self._context.has_wide_tables
        if self.has_ended:
            self._last_sweep = messages.sweeps + self._most_sweeps()
        temperature = self.is_sum_product * (_WIDE_TABLE_TEMPERATURE if is_wide else _PAIR_TEMPERATURE)
        with budget.at_most(min(max(limit, 4 * messages.work), budget.remaining / 2)):  # a pass must follow
            if messages.run(budget, self._last_sweep - messages.sweeps, temperature, self._gap()):
                self._last_sweep = messages.sweeps
        if not messages.sweeps:
            return None
        budget.spend(messages.work)
        proved = Interval(state_lower(graph, messages.state())).shifted(graph.constant, graph.error)
        return Estimate(proved.lower, *proved)

    def _most_sweeps(self) -> int:
        """In proportion to the lattice's side. A very cold model gets more for each halving beyond the fourth."""
        context, is_slow = self._context, self.is_sum_product and not self._context.has_wide_tables
        sweeps = (tuning.PAIR_SWEEPS if is_slow else tuning.OTHER_SWEEPS) * math.sqrt(context.graph.n_variables)
        return max(context.coupling.halvings - 3, 1) * math.ceil(sweeps) + _LEAST_SWEEPS

    def _gap(self) -> float:
        """The nats that the messages' bound may have left to fall when they stop."""
        each = tuning.COLD_GAP_EACH if self._context.coupling.halvings else tuning.GAP_EACH
        return tuning.CONVEX_GAP + each * self._context.graph.n_variables if self.is_sum_product else _MAX_PRODUCT_GAP
