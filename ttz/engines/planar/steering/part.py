"""One embedded part of a model, solved at rising precision."""

import math
from typing import NamedTuple

import numpy as np
from flint import arb

from ttz.core.budget import Budget
from ttz.core.proof.checks import NoProofError
from ttz.core.proof.interval import ZERO_WEIGHT, Interval
from ttz.engines.planar import tuning
from ttz.engines.planar.proof.elimination import Factorisation
from ttz.engines.planar.proof.embedding import Embedding
from ttz.engines.planar.proof.kasteleyn import Pfaffians, dimer_pfaffian, evident_zero, ising_pfaffians
from ttz.engines.planar.proof.networks import Dimers, Ising, Network
from ttz.engines.planar.proof.numbers import LIMB_BITS, MOST_TERMS, FixedPoint, Floats, Numbers, ball_precision
from ttz.engines.planar.steering import costs
from ttz.engines.planar.steering.frustration import Frustration, frustration
from ttz.engines.planar.steering.inverse import inverse_at
from ttz.engines.planar.steering.ordering import Orders
from ttz.engines.planar.steering.orientation import ising_orientations, kasteleyn_orientation, refinement
from ttz.engines.planar.steering.pivots import factor_front


class Layout(NamedTuple):
    """All that a part needs which depends on its graph alone: the proposals for its Pfaffians, and their orders."""

    proposals: tuple[np.ndarray, ...]
    orders: Orders


def lay_out(network: Network, rotation: np.ndarray, budget: Budget) -> tuple[Pfaffians, Layout]:
    costs.charge(budget, costs.orientation(len(network.ends)))
    proposals: tuple[np.ndarray, ...]
    if isinstance(network, Dimers):
        proposals = rotation, kasteleyn_orientation(Embedding(network.ends, rotation))
    else:
        ends, site, rotation = refinement(network.ends, rotation)
        proposals = ends, site, rotation, *ising_orientations(Embedding(ends, rotation))
    pfaffians = pfaffians_of(network, proposals)
    return pfaffians, Layout(proposals, Orders(pfaffians.size, pfaffians.places, budget))


def pfaffians_of(network: Network, proposals: tuple[np.ndarray, ...]) -> Pfaffians:
    if isinstance(network, Dimers):
        return dimer_pfaffian(network, *proposals)
    assert isinstance(network, Ising)
    return ising_pfaffians(network.refined(*proposals[:2]), *proposals[2:])


class Part:
    """``interval`` encloses the part's ln Z. Its next run is with ``numbers``, and aims at the width ``goal``.

    ``for_marginals``, the runs also find the ``frustration`` of its edges.
    """

    def __init__(
        self, network: Network, pfaffians: Pfaffians, orders: Orders, goal: float, budget: Budget, for_marginals: bool
    ) -> None:
        self.pfaffians, self._orders, self._goal, self._budget = pfaffians, orders, goal, budget
        self._network, self._for_marginals = network, for_marginals
        self.frustration = Frustration(np.full(len(network.ends), 0.5), math.inf)
        self._unknowns = pfaffians.size * len(pfaffians.signs)
        self.interval, self._has_given_up = Interval(), False
        gaps = np.abs(network.values[np.isfinite(network.values)])
        gap = float(gaps.mean()) if len(gaps) else 0.0
        self._first_bits = min(tuning.FIRST_BITS + tuning.BITS_PER_GAP * gap, tuning.MOST_FIRST_BITS)
        is_cold_glass = gap > tuning.COLD_GAP and isinstance(network, Ising) and _is_frustrated(network)
        self._prepare(_fixed_point(self._first_bits) if is_cold_glass else Floats())

    def _prepare(self, numbers: Numbers) -> None:
        self.numbers, limbs, size = numbers, numbers.limbs, self.pfaffians.size
        prices, repeats = costs.front_prices(limbs), len(self.pfaffians.signs)
        self._front_of, pivots, sizes = self._orders.fronts(self.pfaffians.places, prices, repeats, self._budget)
        each = prices.of(sizes, pivots).sum() + size * costs.per_unknown(self._unknowns, limbs)
        each += self._for_marginals * (1 + (limbs > 1)) * costs.INVERSE.of(sizes, pivots).sum()
        delays = tuning.DELAY_FACTOR
        self.work = float(repeats * delays * each + self._weights_work)
        self.memory = delays * costs.memory(sizes, pivots, limbs)

    @property
    def _weights_work(self) -> float:
        return costs.weights(len(self.pfaffians.arguments), self.numbers.limbs)

    @property
    def is_done(self) -> bool:
        """Whether the interval is narrow enough, or more precision cannot narrow it."""
        floor = 4 * self.pfaffians.error + 32 * math.ulp(abs(self.interval.upper) + abs(self.pfaffians.constant))
        width = self.interval.width
        return self._has_given_up or width == 0 or width <= max(self._goal, floor) < math.inf

    @property
    def expected_width(self) -> float:
        """A run in fixed point is given the bits that its goal seems to need."""
        return tuning.FLOAT_WIDTH * self.pfaffians.size if isinstance(self.numbers, Floats) else self._goal

    def solve(self) -> None:
        """One run. If the budget ends on the way, the part stays as it was."""
        numbers = self.numbers
        costs.charge(self._budget, self._weights_work)
        try:
            found = self._run()
        except NoProofError:
            found = Interval()
        if found.lower == -math.inf and self.pfaffians.is_structurally_zero():
            found = ZERO_WEIGHT
        self.interval &= found
        self._has_given_up = numbers.limbs == MOST_TERMS
        if self.is_done:
            return
        if found.width < 1:
            more = math.log2(found.width / max(self._goal, 2.0**-53)) + tuning.SPARE_BITS
            self._prepare(_fixed_point(more + (tuning.BITS_LIKE_FLOATS if numbers.limbs == 1 else numbers.bits)))
        else:
            self._prepare(_fixed_point(self._first_bits if numbers.limbs == 1 else tuning.GROWTH * numbers.bits))

    def _run(self) -> Interval:
        pfaffians, entries = self.pfaffians, self.pfaffians.entries(self.numbers)
        balls, inverses = zip(*(self._solved(entries * signs) for signs in pfaffians.signs), strict=True)
        found = pfaffians.interval(balls, self.numbers.bits)
        if self._for_marginals and found.width < 1:
            with ball_precision(self.numbers.bits):
                own, *others = (
                    frustration(self._network.values, pfaffians, balls, each) for each in zip(*inverses, strict=True)
                )
            moves = [np.nan_to_num(np.abs(other.chances - own.chances), nan=np.inf).max() for other in others]
            self.frustration = own._replace(error=float(max(own.error, found.width, *moves)))
        return found

    def _solved(self, entries: np.ndarray) -> tuple[arb, list[np.ndarray]]:
        """A ball around the Pfaffian of one matrix; and for marginals, its inverse at the places of its entries.

        A ball with more bits than the inverse says nothing of what that loses. So the inverse is then found once more,
        from factors with noise in their last digits.
        """
        size, limbs, budget = self._unknowns, self.numbers.limbs, self._budget
        prices, per_unknown = costs.front_prices(limbs), costs.per_unknown(size, limbs)

        def propose(front: np.ndarray, ready: int) -> tuple[np.ndarray, np.ndarray]:
            count = front.shape[1]
            costs.charge(budget, prices.of(count, ready) - costs.INVERSE.of(count, ready) + ready * per_unknown)
            return factor_front(front, ready, costs.pivot_loop_size(size, limbs))

        def before_front(count: int, pivots: int) -> None:
            costs.charge(budget, costs.INVERSE.of(count, pivots))

        found = Factorisation(self.numbers, self.pfaffians.places, entries, self._front_of, propose)
        ball = found.enclose(self._raised(found.pivots), before_front)[0]
        noises = [] if not self._for_marginals else [0.0] if limbs == 1 else [0.0, tuning.INVERSE_NOISE]
        return ball, [inverse_at(found, self.pfaffians.places, before_front, noise) for noise in noises]

    def _raised(self, pivots: list) -> int:
        """At a critical point one of the torus's Pfaffians vanishes, and only its size beside the others matters."""
        if len(self.pfaffians.signs) == 1 or len(pivots) == 1:
            return 0
        shortfall = math.log2(min(map(abs, pivots[:-1]))) - math.log2(abs(pivots[-1]))
        return max(math.ceil(shortfall + math.log2(tuning.NEARLY_SINGULAR)), 0)


def _fixed_point(bits: float) -> FixedPoint:
    return FixedPoint(min(math.ceil(bits / LIMB_BITS) + 1, MOST_TERMS))


def _is_frustrated(network: Ising) -> bool:
    """Whether no state satisfies all couplings."""
    return evident_zero(Ising(network.ends, np.copysign(np.inf, network.values))).upper == -math.inf
