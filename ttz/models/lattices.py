"""Which sites of a lattice are neighbours."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ttz.core.arguments import flag, in_given_order, whole_number
from ttz.models.checks import check_entries

Periodic = bool | Sequence[bool]
Bond = tuple[int, int, tuple[int, ...]]
"""From this site of every cell to that site of the cell so many steps away."""

_PLANE_BONDS: dict[str, list[Bond]] = {
    "triangular": [(0, 0, (1, 0)), (0, 0, (0, 1)), (0, 0, (1, 1))],
    "honeycomb": [(0, 1, (0, 0)), (1, 0, (1, 0)), (1, 0, (0, 1))],
    "kagome": [(0, 1, (0, 0)), (0, 2, (0, 0)), (1, 2, (0, 0)), (2, 0, (1, 0)), (1, 0, (0, 1)), (2, 1, (1, -1))],
}
_CELL_SITES = {"square": 1, "triangular": 1, "honeycomb": 2, "kagome": 3}


def lattice_edges(shape: Sequence[int], periodic: Periodic = False, *, kind: str = "square") -> np.ndarray:
    """The (m, 2) array of neighbouring sites of a lattice, in the order of the builders' couplings.

    Edges of one direction come together, in the order of the sites that they leave. On a square lattice those along
    axis 0 come before those along axis 1, and so on.

    Parameters
    ----------
    shape
        The number of cells along each axis. Sites are numbered cell by cell, and cells row by row.
    periodic
        True or False, for all axes or for each. An axis is wrapped only where no pair would then come twice: from
        three cells on, or from two for the honeycomb and the kagome.
    kind
        ``"square"``, with any number of axes; or, with two, ``"triangular"``, ``"honeycomb"`` (two sites to a cell) or
        ``"kagome"`` (three).

    Examples
    --------
    >>> lattice_edges((2, 2)).tolist()
    [[0, 2], [1, 3], [0, 1], [2, 3]]
    >>> len(lattice_edges((4, 4), periodic=(False, True))), len(lattice_edges((4, 4), True, kind="kagome"))
    (28, 96)
    """
    *sides, cell = site_shape(shape, kind)
    check_entries(2 * count_edges(sides, periodic, kind))
    sites = np.arange(math.prod(sides) * cell, dtype=np.int64).reshape(*sides, cell)
    edges = [np.zeros((0, 2), np.int64)]
    for (source, target, steps), ranges in _directions(sides, periodic, kind):
        inside = tuple(slice(cells.start, cells.stop) for cells in ranges)
        reached = np.roll(sites[..., target], [-step for step in steps], range(len(sides)))
        edges.append(np.column_stack([sites[..., source][inside].ravel(), reached[inside].ravel()]))
    return np.concatenate(edges)


def count_edges(sides: Sequence[int], periodic: Periodic, kind: str = "square") -> int:
    """The length of :func:`lattice_edges`, so that a model over the limits is refused before they are made."""
    return sum(
        math.prod(cells.stop - cells.start for cells in ranges) for _, ranges in _directions(sides, periodic, kind)
    )


def _directions(sides: Sequence[int], periodic: Periodic, kind: str) -> Iterator[tuple[Bond, list[range]]]:
    """Each bond, with the cells along each axis that it leaves."""
    least = 3 if _CELL_SITES[kind] == 1 else 2
    wraps = [wrap and side >= least for wrap, side in zip(_axis_flags(periodic, len(sides)), sides, strict=True)]
    for bond in _PLANE_BONDS.get(kind) or [(0, 0, tuple(step)) for step in np.eye(len(sides), dtype=int).tolist()]:
        axes = zip(sides, bond[2], wraps, strict=True)
        yield bond, [range(side) if wrap else range(max(-step, 0), side - max(step, 0)) for side, step, wrap in axes]


def site_shape(shape: Sequence[Any], kind: str = "square") -> tuple[int, ...]:
    """The checked sides of a lattice, and then the number of sites in each of its cells."""
    if not isinstance(kind, str) or kind not in _CELL_SITES:
        raise ValueError(f"kind must be one of {', '.join(map(repr, _CELL_SITES))}, not {kind!r}")
    sides = [whole_number(side, "a lattice's side") for side in in_given_order(shape, "a lattice's shape")]
    if kind != "square" and len(sides) != 2:
        raise ValueError(f"a {kind} lattice has two axes, not {len(sides)}")
    return *sides, _CELL_SITES[kind]


def _axis_flags(periodic: Any, axes: int) -> list[bool]:
    if not (isinstance(periodic, list | tuple) or (isinstance(periodic, np.ndarray) and periodic.ndim)):
        return [flag(periodic, "periodic")] * axes
    if len(periodic) != axes:
        raise ValueError(f"periodic must be True or False, or one of them for each of the {axes} axes")
    return [flag(wrap, "each entry of periodic") for wrap in periodic]
