"""Hypothesis strategies for small models, to test an estimator of ln Z. Needs the ``testing`` extra.

Hypothesis chooses and shrinks a model's structure. Its numbers come from a generator with a drawn seed, so tables
are generic rather than mostly 0 and 1.
"""

import math
from typing import Any

import numpy as np
from hypothesis import strategies as st

from ttz.models.builders import grid, torus
from ttz.models.mrf import MRF

_SEEDS = st.integers(0, 2**32 - 1)
_SAFE_FOR_EXP = 700.0


def temperatures(low: float = 0.01, high: float = 100.0) -> st.SearchStrategy[float]:
    """Temperatures from ``low`` to ``high``, in a hundred equal steps of their logarithm, shrinking to ``high``."""
    if not 0 < low <= high < math.inf:
        raise ValueError(f"temperatures need 0 < low <= high < inf, not ({low}, {high})")
    return st.sampled_from(np.geomspace(high, low, 101).clip(low, high).tolist())


@st.composite
def mrfs(
    draw: st.DrawFn,
    *,
    min_variables: int = 1,
    max_variables: int = 6,
    max_states: int = 3,
    max_factors: int = 8,
    max_arity: int = 4,
    temperature: tuple[float, float] = (0.01, 100.0),
    positive: bool = False,
    evidence: bool = True,
    log: bool | None = None,
) -> MRF:
    """Small models of any structure.

    Scopes come in any order and may be empty or repeat. Variables may have one state or be in no factor.

    Parameters
    ----------
    temperature
        The range of T. Log weights are uniform on [-1 / T, 1 / T].
    positive
        Whether to leave out zero weights. With them, Z may be 0.
    evidence
        Whether some variables may be observed.
    log
        Whether the tables hold log weights; either by default. Plain weights stay within exp(-700) to exp(700).

    Examples
    --------
    >>> from hypothesis import given
    >>> @given(mrfs(max_variables=3, evidence=False))
    ... def test_nothing_is_observed(model):
    ...     assert model.n_variables <= 3 and not model.evidence
    >>> test_nothing_is_observed()
    """
    rng = np.random.default_rng(draw(_SEEDS))
    n = draw(_sizes(min_variables, max_variables))
    counts = [draw(st.sampled_from([*range(2, max_states + 1)] * 3 + [1])) for _ in range(n)]
    scale = 1 / draw(temperatures(*temperature))
    as_logs = draw(st.booleans()) if log is None else log
    zero_share = 0.0 if positive else draw(st.sampled_from([0.0, 0.0, 0.1, 0.2, 0.5]))
    arities = [a for a in (2, 2, 2, 1, 1, 3, *range(3, max_arity + 1), 0) if a <= min(n, max_arity)]
    factors = []
    for _ in range(draw(_sizes(0, max_factors))):
        scope = rng.permutation(n)[: draw(st.sampled_from(arities))].tolist()
        shape = [counts[v] for v in scope]
        table = rng.uniform(-1, 1, shape) * (scale if as_logs else min(scale, _SAFE_FOR_EXP))
        table = np.where(rng.random(shape) < zero_share, -np.inf, table)
        factors.append((scope, table if as_logs else np.exp(table)))
    observed_share = draw(st.sampled_from([0.0, 0.0, 0.3])) if evidence else 0.0
    observed = {v: int(rng.integers(counts[v])) for v in range(n) if rng.random() < observed_share}
    return MRF(counts, factors, log=as_logs, evidence=observed)


@st.composite
def ising_grids(
    draw: st.DrawFn,
    *,
    min_side: int = 1,
    max_side: int = 4,
    temperature: tuple[float, float] = (0.01, 100.0),
    fields: bool = True,
    periodic: bool = False,
) -> MRF:
    """Ising models on small grids, with couplings that are all 1, all -1 or uniform on [-1, 1].

    Parameters
    ----------
    temperature
        The range of T.
    fields
        Whether some of the models have fields, uniform on [-1, 1].
    periodic
        Whether to draw tori in place of open grids.

    Examples
    --------
    >>> from hypothesis import given
    >>> @given(ising_grids(max_side=3))
    ... def test_spins_have_two_states(model):
    ...     assert set(model.cardinalities) == {2}
    >>> test_spins_have_two_states()
    """
    rows, cols = draw(_sizes(min_side, max_side)), draw(_sizes(min_side, max_side))
    J: Any = draw(st.sampled_from([1.0, -1.0, "uniform", "uniform"]))
    h: Any = draw(st.sampled_from([0.0, "uniform", "uniform"])) if fields else 0.0
    beta = 1 / draw(temperatures(*temperature))
    return (torus if periodic else grid)(rows, cols, J=J, h=h, beta=beta, rng=draw(_SEEDS))


def _sizes(low: int, high: int) -> st.SearchStrategy[int]:
    """Sizes that lean to ``high``, since tiny models test little, and shrink to ``low``."""
    return st.sampled_from([size for size in range(low, high + 1) for _ in range(size - low + 1)])
