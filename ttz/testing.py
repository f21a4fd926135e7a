"""Test your own solver of ln Z: Hypothesis strategies for small models, and an assertion. Needs the ``testing`` extra.

Hypothesis chooses and shrinks a model's structure. Its numbers come from generators with drawn seeds, so tables
are generic rather than mostly 0 and 1. A drawn model prints as the code that builds it.
"""

import math
from typing import Any

import numpy as np
from hypothesis import strategies as st

from ttz.api.methods import get_method
from ttz.api.solve import check_model, partition_function
from ttz.core.arguments import flag, whole_number
from ttz.core.budget import BudgetError
from ttz.core.claims import Claim, read_claim
from ttz.core.errstate import default_errstate
from ttz.core.options import check_number
from ttz.core.proof.interval import Interval
from ttz.models.as_code import as_code
from ttz.models.builders import grid, torus
from ttz.models.mrf import MRF
from ttz.models.spin import SpinModel

__all__ = ["as_code", "assert_log_z", "ising_grids", "mrfs", "temperatures"]

_SEEDS = st.integers(0, 2**32 - 1)
_SAFE_FOR_EXP = 700.0
_MOST_PRINTED = 2000
"""The most numbers of a model that the message of a failed assertion spells out."""
_ROUNDING = 1e-12
"""An interval this narrow, for the size of ln Z, counts as a point: a tolerance of 0 is then still of use."""


class DrawnMRF(MRF):
    """An :class:`MRF` that prints as the code that builds it."""

    def __repr__(self) -> str:
        return as_code(self)


def assert_log_z(
    model: MRF | SpinModel, answer: Any, *, atol: float = 1e-9, rtol: float = 1e-9, method: str = "auto", **options: Any
) -> None:
    """Assert that ``answer`` is right about ln Z of ``model``, by the interval that ttz proves.

    Parameters
    ----------
    answer
        A value; a pair ``(lower, upper)`` of bounds, where None leaves a side out; or an object or dict with some of
        ``log_z``, ``lower`` and ``upper``, all of which are checked.
    atol, rtol
        The value may be off, and a bound on the wrong side, by ``atol + rtol * abs(ln Z)``.
    method, **options
        As for :func:`ttz.partition_function`. ``tol`` is a quarter of ``atol`` by default.

    Raises
    ------
    AssertionError
        If the answer is proved wrong, or is NaN. The message has the model as code, if that is short.
    BudgetError
        If ttz's interval is too wide to tell, so that a test never passes for lack of a proof.

    Examples
    --------
    >>> assert_log_z(MRF([2, 3]), math.log(6))
    >>> assert_log_z(MRF([2, 3]), (2.0, None))  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    AssertionError: the lower bound 2.0 is 0.21 too high: ln Z is proved in [1.79175946922..., 1.79175946922...] for
    ttz.MRF([2, 3], [])
    """
    __tracebackhide__ = True
    check_model(model)
    check_number("atol", atol, zero=True)
    check_number("rtol", rtol, zero=True)
    try:
        claim = _claim(answer)
    except ValueError as error:
        raise AssertionError(f"{error}{_naming(model)}") from None
    aim = {"tol": atol / 4} if "tol" in get_method(method).option_names else {}
    result = partition_function(model, method, **aim | options)
    proved = Interval(result.lower, result.upper)
    size = abs(proved.clamp(0.0))
    slack, undecided = atol + rtol * size if size < math.inf else 0.0, False
    for what, number, sides in zip(("value", "lower bound", "upper bound"), claim, ((1, -1), (1,), (-1,)), strict=True):
        if number is None:
            continue
        for side in sides:
            least, most = sorted(0.0 if number == end else side * (number - end) for end in proved)
            if least > slack:
                fault = f"the {what} {number!r} is {least:.2g} too {'high' if side > 0 else 'low'}"
                raise AssertionError(f"{fault}: ln Z is proved in {list(proved)}{_naming(model)}")
            undecided |= most > slack + min(proved.width, _ROUNDING * (1 + size) if size < math.inf else 0.0)
    if undecided:
        raise BudgetError(
            f"cannot tell whether {answer!r} is right to {slack:.2g}: ttz proved only {list(proved)}. "
            "Raise atol, or give ttz more effort."
        )


def _claim(answer: Any) -> Claim:
    if not isinstance(answer, tuple | list) or any(hasattr(answer, name) for name in Claim._fields):
        return read_claim(answer)
    if len(answer) != 2:
        raise TypeError(f"bounds are a pair (lower, upper), not {len(answer)} numbers")
    return read_claim(dict(zip(("lower", "upper"), answer, strict=True)))


def _naming(model: MRF | SpinModel) -> str:
    arrays = [g.tables for g in model.groups] if isinstance(model, MRF) else [g.scopes for g in model.products]
    small = model.n_variables + sum(array.size for array in arrays) <= _MOST_PRINTED
    return f" for\n{as_code(model) if small else repr(model)}"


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
    positive, evidence = flag(positive, "positive"), flag(evidence, "evidence")
    max_states, max_arity = whole_number(max_states, "max_states"), whole_number(max_arity, "max_arity", least=0)
    n = draw(_sizes(min_variables, max_variables))
    counts = [draw(st.sampled_from([*range(2, max_states + 1)] * 3 + [1])) for _ in range(n)]
    scale = 1 / draw(temperatures(*temperature))
    as_logs = draw(st.booleans()) if log is None else flag(log, "log")
    digits = draw(st.sampled_from([2, *[None] * 7]))
    zero_share = 0.0 if positive else draw(st.sampled_from([0.0, 0.0, 0.1, 0.2, 0.5]))
    arities = sorted(a for a in (2, 2, 2, 1, 1, 3, *range(3, max_arity + 1), 0) if a <= min(n, max_arity))
    factors = []
    for _ in range(whole_number(max_factors, "max_factors", least=0)):
        if draw(st.sampled_from([False, True, True])):  # a choice for each factor, so that shrinking can drop any
            scope = _scope(draw, n, draw(st.sampled_from(arities)))
            rng, shape = np.random.default_rng(draw(_SEEDS)), [counts[v] for v in scope]
            factors.append((scope, _table(rng, shape, scale, zero_share, as_logs, digits)))
    observed = {}
    if evidence and draw(st.sampled_from([False, False, True])):
        watched = [v for v in range(n) if draw(st.sampled_from([False, False, True]))]
        observed = {v: draw(st.integers(0, counts[v] - 1)) for v in watched}
    return DrawnMRF(counts, factors, log=as_logs, evidence=observed)


def _scope(draw: st.DrawFn, n: int, arity: int) -> list[int]:
    left = list(range(n))
    return [left.pop(draw(st.integers(0, len(left) - 1))) for _ in range(arity)]


@default_errstate()
def _table(
    rng: np.random.Generator, shape: list[int], scale: float, zero_share: float, as_logs: bool, digits: int | None
) -> np.ndarray:
    """With ``digits``, entries are cut to so many where that keeps them in range, to make a shrunk model short."""
    top = scale if as_logs else min(scale, _SAFE_FOR_EXP)
    logs = np.where(rng.random(shape) < zero_share, -np.inf, rng.uniform(-1, 1, shape) * top)
    table, (low, high) = (logs, (-top, top)) if as_logs else (np.exp(logs), (math.exp(-top), math.exp(top)))
    if digits is None:
        return table
    shift = max(round(-math.log10(top)), 0) * (not as_logs)  # weights near 1 differ only in their later digits
    short = np.reshape([float(f"{entry:.{digits + shift}g}") for entry in table.ravel()], shape)
    return np.where((low <= short) & (short <= high), short, table)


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
    fields, periodic = flag(fields, "fields"), flag(periodic, "periodic")
    rows, cols = draw(_sizes(min_side, max_side)), draw(_sizes(min_side, max_side))
    J: Any = draw(st.sampled_from([1.0, -1.0, "uniform", "uniform"]))
    h: Any = draw(st.sampled_from([0.0, "uniform", "uniform"])) if fields else 0.0
    beta = 1 / draw(temperatures(*temperature))
    model = (torus if periodic else grid)(rows, cols, J=J, h=h, beta=beta, rng=draw(_SEEDS))
    return DrawnMRF(model.cardinalities, model.factors, log=model.log, state_labels=model.state_labels)


def _sizes(low: int, high: int) -> st.SearchStrategy[int]:
    """Sizes that lean to ``high``, since tiny models test little, and shrink to ``low``."""
    low = whole_number(low, "the least size", least=0)
    high = whole_number(high, "the largest size", least=low)
    return st.sampled_from([size for size in range(low, high + 1) for _ in range(size - low + 1)])
