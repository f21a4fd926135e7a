"""ln Z as a differentiable function of JAX arrays. Needs the ``jax`` extra."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

try:
    import jax
    import jax.numpy as jnp
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("ttz.jax needs JAX: pip install 'ttz[jax]'", name=error.name) from error

from ttz.api.differentiable import NO_SECOND_DERIVATIVE, Accuracy, batch_shape, check_call, evaluate
from ttz.api.plans import Plan
from ttz.api.structure import batch_size, listed
from ttz.models.checks import check_plain_array

__all__ = ["Accuracy", "log_z"]


def log_z(plan: Plan, log_tables: Iterable[jax.Array], strict: bool = True, *, full_output: bool = False) -> Any:
    """ln Z of the plan's model with these log tables. Its gradient is the factors' marginals.

    The work is done on the host in float64. It works under ``vmap``, and under ``jit`` with the plan static.

    Parameters
    ----------
    plan : ttz.Plan
    log_tables : list of arrays
        As for :meth:`ttz.Plan.log_z`: one for each of the model's groups, with or without a leading batch axis.
        An entry below -1e150, such as a mask of ``finfo(float64).min``, is read as ``-inf``.
    strict : bool
        If False, a hard member raises nothing, and gets the best value and gradient that the plan's ``effort`` or
        ``time_limit`` buys. If the plan was given neither, each member gets about a second for each million entries,
        and at least one.
    full_output : bool
        Also return an :class:`Accuracy`, which says how good each value is. It suits ``has_aux=True``.

    Returns
    -------
    jax.Array, or (jax.Array, Accuracy)
        A scalar, or a vector over the batch. It is float64 if a table is, and else float32.

    Raises
    ------
    BudgetError
        With ``strict``, if a member is neither proved nor estimated to be within the plan's ``tol``. Under ``jit`` and
        ``vmap``, JAX raises an error of its own that quotes it.
    NotImplementedError
        For a second derivative.
    """
    check_call(plan, strict, full_output)
    tables = listed(log_tables)
    for g, table in enumerate(tables):
        if not isinstance(table, jax.Array):
            check_plain_array(table, f"log_tables[{g}]")
        with np.errstate(over="ignore", under="ignore"):  # in JAX's 32-bit mode, a float64 mask becomes -inf
            tables[g] = jnp.asarray(table)
        if not jnp.issubdtype(tables[g].dtype, jnp.floating):
            raise TypeError(f"log_tables[{g}] must be an array of real floating-point numbers, not {tables[g].dtype}")
    batch_axes = int(batch_size(plan.model, [table.shape for table in tables]) is not None)
    dtype = np.float64 if any(table.dtype == np.float64 for table in tables) else np.float32
    for g, group in enumerate(plan.model.groups):  # a shared table gets a batch axis of length 1
        tables[g] = jnp.array(tables[g], dtype, copy=False, ndmin=batch_axes + group.tables.ndim)
    value, accuracy = _value(plan, bool(strict), tables)
    if not full_output:
        return value
    return value, Accuracy(accuracy[..., 0], accuracy[..., 1], accuracy[..., 2], accuracy[..., 3] > 0)


def _on_host(plan: Plan, strict: bool, tables: list[jax.Array], gradient: bool) -> list[jax.Array]:
    """:func:`evaluate`, at once or as a callback.

    A callback's arrays travel as 32-bit words. It may run on another thread, where ``with jax.enable_x64(True)`` does
    not hold and JAX would round them to float32.
    """
    dtype = tables[0].dtype if tables else jnp.result_type(float)
    if not any(isinstance(table, jax.core.Tracer) for table in tables):
        return [jnp.asarray(array) for array in evaluate(plan, list(map(np.asarray, tables)), gradient, strict, dtype)]

    def call(*words: Any) -> list[np.ndarray]:
        arrays = [np.ascontiguousarray(own).view(dtype)[..., 0] for own in words]
        return [array[..., None].view(np.uint32) for array in evaluate(plan, arrays, gradient, strict, dtype)]

    batch, width = batch_shape(plan, [table.shape for table in tables]), dtype.itemsize // 4
    shapes = [batch, (*batch, len(Accuracy._fields))]
    shapes += [batch + group.tables.shape for group in plan.model.groups if gradient]
    found = jax.pure_callback(
        call,
        [jax.ShapeDtypeStruct((*shape, width), np.uint32) for shape in shapes],
        *(table[..., None].view(np.uint32) for table in tables),
        vmap_method="expand_dims",
    )
    return [words.view(dtype)[..., 0] for words in found]


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _value(plan: Plan, strict: bool, tables: list[jax.Array]) -> list[jax.Array]:
    return _on_host(plan, strict, tables, False)


@_value.defjvp
def _value_and_change(plan: Plan, strict: bool, primals: Any, tangents: Any) -> Any:
    """A forbidden state adds nothing, even if its tangent is infinite."""
    value, accuracy, *marginals = _value_and_marginals(plan, strict, *primals)
    changes = [
        (own * jnp.where(own == 0, 0, tangent)).sum(axis=tuple(range(value.ndim, own.ndim)))
        for own, tangent in zip(marginals, *tangents, strict=True)
    ]
    return [value, accuracy], [sum(changes[1:], changes[0]), jnp.zeros_like(accuracy)]


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _value_and_marginals(plan: Plan, strict: bool, tables: list[jax.Array]) -> list[jax.Array]:
    return _on_host(plan, strict, tables, True)


@_value_and_marginals.defjvp
def _refuse(*_: Any) -> Any:
    raise NotImplementedError(NO_SECOND_DERIVATIVE)
