"""Reading the fields h and couplings J of a spin model."""

import itertools
import operator
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ttz.core.arguments import is_truth_value, labelled_axes
from ttz.models.checks import MAX_STATES, check_whole_logs, real_array


class Couplings(NamedTuple):
    """``fields`` (n,), the coupled pairs ``edges`` (m, 2), each pair once, and their ``values`` (m,)."""

    fields: np.ndarray
    edges: np.ndarray
    values: np.ndarray


def parse_couplings(h: ArrayLike, J: Any) -> Couplings:
    """Check and copy fields and couplings.

    ``h`` is one number for each spin, or one for all. ``J`` is a dict ``{(i, j): value}``, whose pairs keep their
    order, or a symmetric dense or sparse matrix with a zero diagonal, whose non-zero pairs i < j come row by row.
    """
    if isinstance(h, Mapping):
        raise ValueError("h must be a list with one field for each spin. For named spins, see ttz.models.from_dimod.")
    axes = [axis.tolist() for axis in (*labelled_axes(h), *labelled_axes(J))]
    if any(labels != axes[0] and set(labels) == set(axes[0]) for labels in axes):
        raise ValueError("h and J are read by position, but list their labels in different orders. Use reindex().")
    fields = finite_array(h, "h")
    if fields.ndim > 1:
        raise ValueError(f"h has shape {fields.shape}, but needs one number for each spin. Flatten it with h.ravel().")
    is_dict = isinstance(J, Mapping) and not hasattr(J, "tocoo")  # SciPy's DOK matrices are dicts too.
    n, edges, values = _from_dict(J) if is_dict else _from_matrix(J)
    if fields.ndim == 0:
        fields = np.full(n, fields)
    elif n > len(fields) or (n < len(fields) and not is_dict):
        raise ValueError(f"h has {len(fields)} entries, but J is over {n} spins, numbered from 0")
    return Couplings(fields, edges, values)


def finite_array(values: Any, what: str) -> np.ndarray:
    """A float64 copy of ``values``, all of which must be finite. No integer is rounded."""
    if is_truth_value(values):
        raise ValueError(f"{what} must be a number, not {values!r}")
    array = real_array(values, what)
    if not np.isfinite(array).all():
        raise ValueError(f"{what} must be finite, but holds {array[~np.isfinite(array)][0]}")
    check_whole_logs(values, array, what)
    return array


def finite_number(value: Any, what: str) -> float:
    """``value``, which must be one finite number."""
    array = finite_array(value, what)
    if array.ndim:
        raise ValueError(f"{what} must be one number, but has shape {array.shape}")
    return float(array)


def _from_dict(J: Mapping[Any, Any]) -> tuple[int, np.ndarray, np.ndarray]:
    if not J:
        return 0, np.zeros((0, 2), np.int64), np.zeros(0)
    rule = "J's keys must be pairs of spin numbers, such as (0, 1), and its values single numbers"
    try:
        spins = np.fromiter(map(operator.index, itertools.chain.from_iterable(J)), np.int64)
    except (TypeError, OverflowError):
        raise ValueError(f"{rule}. For named spins, see ttz.models.from_networkx.") from None
    values = finite_array(list(J.values()), "J")
    if set(map(len, J)) != {2} or values.ndim != 1 or bool in set(map(type, itertools.chain.from_iterable(J))):
        raise ValueError(rule)
    edges = spins.reshape(-1, 2)
    low, high = np.minimum(*edges.T), np.maximum(*edges.T)
    for wrong, fault in (
        ((low < 0) | (high >= MAX_STATES), f", but spins are numbered from 0 to below {MAX_STATES:,}"),
        (low == high, ", which couples a spin to itself. Remove it."),
    ):
        if wrong.any():
            raise ValueError(f"J has the key {tuple(edges[wrong.argmax()].tolist())}{fault}")
    codes = np.sort(low * MAX_STATES + high)
    twice = codes[1:][codes[1:] == codes[:-1]]
    if len(twice):
        i, j = divmod(int(twice[0]), MAX_STATES)
        raise ValueError(f"J has both ({i}, {j}) and ({j}, {i}). Each pair counts once, so keep one of them.")
    return int(high.max()) + 1, edges, values


def _from_matrix(J: Any) -> tuple[int, np.ndarray, np.ndarray]:
    import scipy.sparse

    given: Any = J if scipy.sparse.issparse(J) else finite_array(J, "J")
    if given.ndim != 2 or given.shape[0] != given.shape[1]:
        raise ValueError(f"J must be a dict {{(i, j): value}} or a square matrix, but has shape {given.shape}")
    if given.shape[0] > MAX_STATES:
        raise ValueError(f"J is over {given.shape[0]:,} spins; the limit is {MAX_STATES:,}")
    if scipy.sparse.issparse(given):  # repeated entries add up, and would overflow in a small type
        listed = given.tocoo()
        given = scipy.sparse.coo_array((finite_array(listed.data, "J"), (listed.row, listed.col)), listed.shape)
    matrix = scipy.sparse.csr_array(given)
    matrix.sum_duplicates()
    matrix.data = finite_array(matrix.data, "J")
    matrix.eliminate_zeros()
    if matrix.diagonal().any():
        i = np.flatnonzero(matrix.diagonal())[0]
        raise ValueError(
            f"J[{i}, {i}] is {matrix[i, i]}, but the diagonal must be zero. "
            "Clear it with numpy.fill_diagonal(J, 0), or J.setdiag(0) if J is sparse."
        )
    rows, columns = (matrix != matrix.T).nonzero()
    if len(rows):
        i, j = rows[0], columns[0]
        raise ValueError(
            f"J is not symmetric: J[{i}, {j}] is {matrix[i, j]} and J[{j}, {i}] is {matrix[j, i]}. "
            "Pass J + J.T if it holds each pair once, or (J + J.T) / 2 if it holds each pair twice."
        )
    entries = matrix.tocoo()
    upper = entries.row < entries.col
    edges = np.column_stack([entries.row[upper], entries.col[upper]]).astype(np.int64)
    return given.shape[0], edges, entries.data[upper]
