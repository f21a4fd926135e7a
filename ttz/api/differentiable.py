"""What ``ttz.torch`` and ``ttz.jax`` share: batch axes of any depth, masks, and what is done about a poor answer."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ttz.api.members import LogPartitions
from ttz.api.plans import Plan
from ttz.api.structure import BadEntryError, without_repeats
from ttz.core.budget import BudgetError, work_per_effort
from ttz.core.errstate import default_errstate
from ttz.core.options import check_flag
from ttz.models.checks import MAX_LOG_WEIGHT

NO_SECOND_DERIVATIVE = (
    "ln Z from ttz can be differentiated only once: its gradient is the marginals, which come without derivatives. "
    "For a product with the Hessian, take the difference of two gradients."
)
_ROUNDING = 1e-13
"""A width of this share of ln Z is that of float64 itself."""

_STEP_WORK, _STEP_WORK_PER_ENTRY = 1.0, 1e-6
"""Nominal seconds for each member under ``strict=False``, whichever is more, if the plan was given no limit. They trade
accuracy against the time of a training step. The second buys some dozens of sweeps of belief propagation."""

_FALLBACK_SWEEPS = 10
"""Sweeps of belief propagation for a member on which the plan's method has failed under ``strict=False``."""


class Accuracy(NamedTuple):
    """How good each ln Z is. The arrays are shaped like it, and carry no gradient.

    Attributes
    ----------
    lower, upper
        Proved bounds, rounded outward to the type of the result.
    error_estimate
        The likely error, without a guarantee; infinite where nothing is known. The gradient comes from the same pass.
    converged
        Whether the plan's ``tol`` is proved; for a method without bounds, whether it settled.
    """

    lower: Any
    upper: Any
    error_estimate: Any
    converged: Any


def check_call(plan: object, strict: object, full_output: object) -> None:
    """Refuse anything but a plan and two flags."""
    if not isinstance(plan, Plan):
        raise TypeError(f"log_z takes a plan from ttz.prepare(model), not {type(plan).__name__}")
    check_flag("strict", strict)
    check_flag("full_output", full_output)


def batch_shape(plan: Plan, shapes: Sequence[Sequence[int]]) -> tuple[int, ...]:
    """The leading axes of arrays with these shapes, broadcast together."""
    pairs = zip(shapes, plan.model.groups, strict=True)
    return np.broadcast_shapes(*(tuple(shape[: -group.tables.ndim]) for shape, group in pairs))


@default_errstate()
def evaluate(
    plan: Plan, log_tables: Sequence[np.ndarray], gradient: bool, strict: bool, dtype: Any
) -> list[np.ndarray]:
    """ln Z; the four fields of :class:`Accuracy` along a last axis; and, if wanted, the gradient in each array.

    The arrays' leading axes broadcast together. All results are new arrays of type ``dtype``.
    """
    batch = batch_shape(plan, [array.shape for array in log_tables])
    given = [without_repeats(array) for array in log_tables]
    masks = [(array < np.float64(-MAX_LOG_WEIGHT)) & (array > -np.inf) for array in given]
    flat = []
    for array, mask, group in zip(given, masks, plan.model.groups, strict=True):
        array = np.broadcast_to(np.where(mask, -np.inf, array) if mask.any() else array, batch + group.tables.shape)
        flat.append(array.reshape(math.prod(batch), *group.tables.shape))
    found = plan.log_z(flat, gradient) if strict else _within_step_budget(plan, flat, gradient)
    if not flat:  # with no tables there was no batch axis
        figures: dict[str, Any] = {name: np.atleast_1d(getattr(found, name)) for name in ("log_z", *Accuracy._fields)}
        found = replace(found, **figures)
    if strict:
        _require_accuracy(plan, found)
    _warn_of_bad_members(found)
    upper = _with_masked_states(plan, given, found.upper) if any(mask.any() for mask in masks) else found.upper
    with np.errstate(over="ignore"):
        bounds = _rounded(found.lower, dtype, -np.inf), _rounded(upper, dtype, np.inf)
        accuracy = np.stack([*bounds, found.error_estimate, found.converged], axis=-1)
        results = [found.log_z, accuracy, *(found.gradient or ())]
        return [array.reshape(batch + array.shape[1:]).astype(dtype, order="C") for array in results]


def _with_masked_states(plan: Plan, tables: list[np.ndarray], upper: np.ndarray) -> np.ndarray:
    """An upper bound that also covers the states whose entries below -1e150 were read as ``-inf``.

    If the other entries of a state add up to at most 1e149, those states together weigh less than exp(-5e149). That is
    less than one step of float64 adds to any bound above -4e149.
    """
    largest = max(float(np.fmax.reduce(array, axis=None, initial=0.0)) for array in tables)
    ceiling = -0.4 * MAX_LOG_WEIGHT if largest * plan.model.n_factors <= 0.1 * MAX_LOG_WEIGHT else np.inf
    return np.nextafter(np.maximum(upper, ceiling), np.inf)


def _rounded(bounds: np.ndarray, dtype: Any, direction: float) -> np.ndarray:
    """The nearest numbers of a narrower type in that direction."""
    nearest = bounds.astype(dtype)
    inside = nearest < bounds if direction > 0 else nearest > bounds
    return np.where(inside, np.nextafter(nearest, direction), nearest)


def _within_step_budget(plan: Plan, tables: list[np.ndarray], gradient: bool) -> LogPartitions:
    """What the plan's budget buys. Where its method fails, a few sweeps of belief propagation stand in."""
    limit = {}
    if "effort" not in plan.options and plan.options.get("time_limit") is None:
        work = max(_STEP_WORK, _STEP_WORK_PER_ENTRY * sum(group.tables.size for group in plan.model.groups))
        limit["effort"] = work / work_per_effort(plan.model.n_variables)
    try:
        found = plan.log_z(tables, gradient, **limit)
    except BudgetError:
        return _by_belief_propagation(plan, tables, gradient)
    invalid = _invalid_members(found)
    if failed := sorted(found.exceptions.keys() - invalid):
        rough = _by_belief_propagation(plan, [array[failed] for array in tables], gradient)
        found.log_z[failed] = rough.log_z
        for own, theirs in zip(found.gradient or (), rough.gradient or (), strict=True):
            own[failed] = theirs
    return found


def _by_belief_propagation(plan: Plan, tables: list[np.ndarray], gradient: bool) -> LogPartitions:
    """A few sweeps. A member for which even they fail gets a gradient of 0."""
    shared = {name: value for name, value in plan.options.items() if name in ("memory_limit", "threads", "progress")}
    found = Plan(plan.model, "bp", shared | {"max_sweeps": _FALLBACK_SWEEPS}).log_z(tables, gradient)
    for own in found.gradient or ():
        own[sorted(found.exceptions.keys() - _invalid_members(found))] = 0.0
    return replace(found, converged=np.zeros_like(found.converged))


def _invalid_members(found: LogPartitions) -> list[int]:
    return [k for k, error in found.exceptions.items() if isinstance(error, BadEntryError)]


def _require_accuracy(plan: Plan, found: LogPartitions) -> None:
    """Say nothing only if ``tol`` is proved for every member. Warn of a settled estimate; else raise."""
    valid, tol = np.ones(len(found.log_z), dtype=bool), plan.tol
    valid[_invalid_members(found)] = False
    if tol is None:
        settled = found.converged
    else:
        settled = (found.error_estimate <= tol) | (found.width <= _ROUNDING * np.abs(found.log_z))
        settled &= np.isfinite(found.error_estimate)
    for k in np.flatnonzero(valid & ~settled)[:1].tolist():
        if k in found.errors:
            raise BudgetError(f"ln Z of member {k} was not found: {found.errors[k]}")
        state = "did not settle" if tol is None else f"has the width {found.width[k]:.2g}, and tol is {tol:g}"
        remedy = "max_sweeps or effort" if tol is None else "effort, or a larger tol,"
        raise BudgetError(
            f"ln Z of member {k} by method {plan.method!r} {state}, so its value and gradient may be poor. "
            f"Give ttz.prepare more {remedy} or pass strict=False to take what there is."
        )
    if (valid & (~found.converged | (tol is None))).any():
        _warn(f"ln Z and its gradient by method {plan.method!r} are estimates here, with no proof of their accuracy")


def _warn_of_bad_members(found: LogPartitions) -> None:
    count = len(found.log_z)
    if invalid := _invalid_members(found):
        k = invalid[0]
        _warn(f"ln Z and its gradient are NaN for {len(invalid)} of {count} members. {k}: {found.errors[k]}")
    if (impossible := found.upper == -np.inf).any():
        _warn(f"Z is 0 for {impossible.sum()} of {count} members, whose gradient is taken as 0")


def _warn(message: str) -> None:
    warnings.warn(f"ttz: {message}", UserWarning, stacklevel=1)
