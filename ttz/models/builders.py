"""Builders of common models: on any graph, on lattices, and fully connected.

Every builder orders its factors alike: factor i is the field on site i, even where that is zero, and factor n + e is
the coupling on edge e. Lattice sites are numbered row by row.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ttz.core.arguments import check_plain_array, flag, in_given_order, whole_number
from ttz.core.errstate import default_errstate
from ttz.models.assembly import COSINE_ERROR, SPINS, cosines, pattern_model, site_and_edge_groups, two_state_model
from ttz.models.checks import check_entries, check_whole_logs, real_array
from ttz.models.couplings import finite_array, finite_number, parse_couplings
from ttz.models.disorder import Seed, Strengths, is_drawn, seeded, strengths
from ttz.models.lattices import Periodic, count_edges, lattice_edges, site_shape
from ttz.models.mrf import MRF


@default_errstate()
def ising(h: ArrayLike, J: Any, beta: float = 1.0) -> MRF:
    """The Ising model with weight ``exp(beta * (h.s + sum over i < j of J_ij s_i s_j))``.

    Spins -1 and +1 are states 0 and 1, and positive ``J`` aligns them. Factor i is the field on spin i. The couplings
    follow, in a dict's own order, or row by row over a matrix's non-zero entries with i < j.

    Parameters
    ----------
    h
        One field for each spin, or one number for all.
    J
        A dict ``{(i, j): value}`` with each pair once, or a symmetric dense or sparse matrix with a zero diagonal.
    beta
        The inverse temperature. The rounding of ``beta * h`` and ``beta * J`` is covered by ``log_error``.

    Examples
    --------
    >>> ising([0.0, 0.5, 0.0], {(0, 1): 1.0, (1, 2): -1.0}, beta=2.0).factors[3]
    ((0, 1), array([[ 2., -2.],
           [-2.,  2.]]))
    """
    return two_state_model(*parse_couplings(h, J), beta)


@default_errstate()
def grid(
    rows: int, cols: int | None = None, *, J: Strengths = 1.0, h: Strengths = 0.0, beta: float = 1.0, rng: Seed = 0
) -> MRF:
    """The Ising model on an open ``rows`` x ``cols`` grid, square by default.

    Parameters
    ----------
    J
        A number, one number for each edge of :func:`lattice_edges`, or random draws: ``"uniform"`` on [-1, 1],
        ``"gaussian"``, ``"plus_minus"``, or a function of a Generator and a count, as from :func:`plus_minus`.
    h
        A number, one number for each site (flat, or in the lattice's shape), or such draws.
    beta
        The inverse temperature.
    rng
        A seed or Generator. ``J`` is drawn before ``h``.

    Examples
    --------
    >>> grid(3, 4, J="uniform", beta=0.5)
    MRF(12 variables, 29 factors, log weights)
    """
    return _lattice(_plane(rows, cols), False, J, h, beta, rng)


@default_errstate()
def torus(
    rows: int, cols: int | None = None, *, J: Strengths = 1.0, h: Strengths = 0.0, beta: float = 1.0, rng: Seed = 0
) -> MRF:
    """As :func:`grid`, with each side of at least three sites wrapped round.

    Examples
    --------
    >>> torus(4)
    MRF(16 variables, 48 factors, log weights)
    """
    return _lattice(_plane(rows, cols), True, J, h, beta, rng)


@default_errstate()
def cylinder(
    rows: int, cols: int | None = None, *, J: Strengths = 1.0, h: Strengths = 0.0, beta: float = 1.0, rng: Seed = 0
) -> MRF:
    """As :func:`grid`, with each row closed into a ring if it has at least three sites.

    Examples
    --------
    >>> cylinder(2, 5)
    MRF(10 variables, 25 factors, log weights)
    """
    return _lattice(_plane(rows, cols), (False, True), J, h, beta, rng)


@default_errstate()
def triangular(
    rows: int,
    cols: int | None = None,
    *,
    J: Strengths = 1.0,
    h: Strengths = 0.0,
    beta: float = 1.0,
    periodic: Periodic = False,
    rng: Seed = 0,
) -> MRF:
    """As :func:`grid`, with site (i, j) also joined to (i + 1, j + 1).

    Examples
    --------
    >>> triangular(3, J=-1)
    MRF(9 variables, 25 factors, log weights)
    """
    return _lattice(_plane(rows, cols), periodic, J, h, beta, rng, "triangular")


@default_errstate()
def honeycomb(
    rows: int,
    cols: int | None = None,
    *,
    J: Strengths = 1.0,
    h: Strengths = 0.0,
    beta: float = 1.0,
    periodic: Periodic = False,
    rng: Seed = 0,
) -> MRF:
    """As :func:`grid`, on a rhombus of ``rows`` x ``cols`` cells of two sites.

    Examples
    --------
    >>> honeycomb(3, periodic=True)
    MRF(18 variables, 45 factors, log weights)
    """
    return _lattice(_plane(rows, cols), periodic, J, h, beta, rng, "honeycomb")


@default_errstate()
def kagome(
    rows: int,
    cols: int | None = None,
    *,
    J: Strengths = 1.0,
    h: Strengths = 0.0,
    beta: float = 1.0,
    periodic: Periodic = False,
    rng: Seed = 0,
) -> MRF:
    """As :func:`grid`, on a rhombus of ``rows`` x ``cols`` triangles of three sites.

    Examples
    --------
    >>> kagome(2, periodic=True)
    MRF(12 variables, 36 factors, log weights)
    """
    return _lattice(_plane(rows, cols), periodic, J, h, beta, rng, "kagome")


@default_errstate()
def cube(
    side: int, *, J: Strengths = 1.0, h: Strengths = 0.0, beta: float = 1.0, periodic: Periodic = False, rng: Seed = 0
) -> MRF:
    """As :func:`grid`, on a cubic lattice.

    Examples
    --------
    >>> cube(2)
    MRF(8 variables, 20 factors, log weights)
    """
    return _lattice((side, side, side), periodic, J, h, beta, rng)


@default_errstate()
def sherrington_kirkpatrick(
    n: int, *, coupling: float = 1.0, h: Strengths = 0.0, beta: float = 1.0, rng: Seed = 0
) -> MRF:
    """``n`` spins, every pair coupled by a normal draw with mean 0 and variance ``coupling**2 / n``.

    The pairs i < j come row by row. The other parameters are those of :func:`grid`.

    Examples
    --------
    >>> sherrington_kirkpatrick(5)
    MRF(5 variables, 15 factors, log weights)
    """
    n, generator = whole_number(n, "n"), seeded(rng)
    check_entries(2 * n * n)
    edges = np.column_stack(np.triu_indices(n, 1))
    with np.errstate(over="ignore", under="ignore"):
        values = generator.standard_normal(len(edges)) * (finite_number(coupling, "coupling") / math.sqrt(n))
    return two_state_model(strengths(h, "h", (n,), generator), edges, finite_array(values, "coupling"), beta)


@default_errstate()
def potts(
    rows: int,
    cols: int | None = None,
    *,
    states: int = 3,
    J: Strengths = 1.0,
    h: Strengths = 0.0,
    beta: float = 1.0,
    periodic: Periodic = False,
    rng: Seed = 0,
) -> MRF:
    """The Potts model on a grid, with weight ``exp(beta * (sum of h_i[x_i] + sum of J_ij [x_i == x_j]))``.

    ``h`` is random draws or an array of shape (sites, states) or (rows, cols, states), which give every state a
    field; or a number or a flat array with one for each site, which act on state 0. The other parameters are those
    of :func:`grid`.

    Examples
    --------
    >>> potts(2, states=4).cardinalities.tolist()
    [4, 4, 4, 4]
    """
    shape, states, edges = _many_state_grid(rows, cols, states, periodic)
    n, generator = math.prod(shape), seeded(rng)
    values = strengths(J, "J", (len(edges),), generator)
    axes = len(shape) + 1 if is_drawn(h) else finite_array(h, "h").ndim
    if axes > 1:
        fields = strengths(h, "h", (n, states) if axes == 2 else (*shape, states), generator).reshape(n, states)
    else:
        fields = np.outer(strengths(h, "h", (n,), generator), np.arange(states) == 0)
    return pattern_model(fields, edges, values, np.eye(states), beta)


@default_errstate()
def clock(
    rows: int,
    cols: int | None = None,
    *,
    states: int = 6,
    J: Strengths = 1.0,
    h: Strengths = 0.0,
    beta: float = 1.0,
    periodic: Periodic = False,
    rng: Seed = 0,
) -> MRF:
    """The clock model on a grid, with weight ``exp(beta * (sum of h_i cos(a_i) + sum of J_ij cos(a_i - a_j)))``.

    State k is the angle ``a = 2 pi k / states``. The rounding of the cosines is covered by ``log_error``. The other
    parameters are those of :func:`grid`.

    Examples
    --------
    >>> clock(3, states=5, beta=1.1)
    MRF(9 variables, 21 factors, log weights)
    """
    shape, states, edges = _many_state_grid(rows, cols, states, periodic)
    generator, steps = seeded(rng), np.arange(states)
    values, fields = strengths(J, "J", (len(edges),), generator), strengths(h, "h", shape, generator)
    pattern = cosines(states)[steps[:, None] - steps]
    return pattern_model(fields[:, None], edges, values, pattern, beta, pattern_error=COSINE_ERROR)


@default_errstate()
def rbm(
    weights: ArrayLike,
    visible_bias: ArrayLike = 0.0,
    hidden_bias: ArrayLike = 0.0,
    *,
    beta: float = 1.0,
    spins: bool = False,
) -> MRF:
    """The restricted Boltzmann machine with weight ``exp(beta * (a.v + b.h + v.W.h))``.

    The visible units are numbered before the hidden ones, and the couplings follow ``weights`` row by row.

    Parameters
    ----------
    weights
        W, of shape (visible, hidden). For scikit-learn's ``BernoulliRBM`` that is ``components_.T``.
    visible_bias, hidden_bias
        a and b: one number for each unit, or one for all.
    spins
        Whether the units are -1 and +1, and not 0 and 1.

    Examples
    --------
    >>> rbm(np.ones((4, 2)), hidden_bias=[0.5, -0.5])
    MRF(6 variables, 14 factors, log weights)
    """
    values, matrix = SPINS if flag(spins, "spins") else (0, 1), finite_array(weights, "weights")
    if matrix.ndim != 2:
        raise ValueError(f"weights must be a matrix of shape (visible, hidden), but has shape {matrix.shape}")
    check_entries(4 * matrix.size + 2 * sum(matrix.shape))
    fields = []
    for what, bias, count in zip(("visible", "hidden"), (visible_bias, hidden_bias), matrix.shape, strict=True):
        given = finite_array(bias, f"{what}_bias")
        if given.shape not in ((), (count,)):
            raise ValueError(
                f"{what}_bias has shape {given.shape}, but weights of shape {matrix.shape} have {count} {what} units. "
                "If the weights have a row for each hidden unit, pass their transpose."
            )
        fields.append(np.broadcast_to(given, count))
    edges = np.indices(matrix.shape, np.int64).reshape(2, -1).T + np.array([0, len(matrix)])
    return two_state_model(np.concatenate(fields), edges, matrix.ravel(), beta, values)


@default_errstate()
def pairwise(
    edges: ArrayLike,
    table: ArrayLike,
    *,
    unary: ArrayLike | None = None,
    log: bool = False,
    n_variables: int | None = None,
) -> MRF:
    """The model with one table on all edges.

    Parameters
    ----------
    edges
        Pairs (i, j) of variable numbers, as from :func:`lattice_edges`. A repeated pair counts each time.
    table
        Of shape (states, states), with a row for each state of i; or (edges, states, states), with one for each edge.
    unary
        The table on each variable, of shape (states,) or (variables, states). By default it favours no state.
    log
        Whether ``table`` and ``unary`` hold natural logs of weights.
    n_variables
        By default the length of a ``unary`` with two axes, or else one more than the largest number in ``edges``.

    Examples
    --------
    >>> pairwise(lattice_edges((8, 8)), [[1, 1], [1, 0]])  # hard squares
    MRF(64 variables, 176 factors)
    """
    pairs, tables = _pairs(edges), real_array(table, "table")
    m, states = len(pairs), tables.shape[-1] if tables.ndim else 0
    if tables.shape not in ((states, states), (m, states, states)) or not states:
        raise ValueError(f"table has shape {tables.shape}, but needs (states, states) or ({m}, states, states)")
    own = np.full(states, 0.0 if flag(log, "log") else 1.0) if unary is None else real_array(unary, "unary")
    if log:
        check_whole_logs(table, tables, "table")
        check_whole_logs(unary, own, "unary")
    n = len(own) if own.ndim == 2 else int(pairs.max(initial=-1)) + 1
    n = n if n_variables is None else whole_number(n_variables, "n_variables", least=0)
    if own.shape not in ((states,), (n, states)):
        raise ValueError(f"unary has shape {own.shape}, but needs ({states},) or ({n}, {states})")
    check_entries(n * states + m * states**2)
    groups = site_and_edge_groups(
        np.broadcast_to(own, (n, states)), pairs, np.broadcast_to(tables, (m, states, states))
    )
    return MRF.from_groups(np.full(n, states), groups, log=log)


def _pairs(edges: Any) -> np.ndarray:
    edges = edges if isinstance(edges, np.ndarray) or hasattr(edges, "iloc") else in_given_order(edges, "edges")
    check_plain_array(edges, "edges")
    rule = "edges must be pairs of variable numbers, such as [(0, 1), (1, 2)]"
    try:
        pairs = np.asarray(edges) if len(edges) else np.zeros((0, 2), np.int64)
    except (TypeError, ValueError):
        raise ValueError(rule) from None
    if pairs.dtype.kind not in "iu" or pairs.shape[1:] != (2,):
        raise ValueError(rule)
    return pairs.astype(np.int64, copy=False)


def _plane(rows: int, cols: int | None) -> tuple[int, ...]:
    return site_shape((rows, rows if cols is None else cols))[:-1]


def _many_state_grid(
    rows: int, cols: int | None, states: int, periodic: Periodic
) -> tuple[tuple[int, ...], int, np.ndarray]:
    """The checked shape and number of states, and the edges."""
    shape, states = _plane(rows, cols), whole_number(states, "states")
    check_entries(math.prod(shape) * states + max(count_edges(shape, periodic), 1) * states**2)
    return shape, states, lattice_edges(shape, periodic)


def _lattice(
    shape: tuple[int, ...], periodic: Periodic, J: Strengths, h: Strengths, beta: float, rng: Seed, kind: str = "square"
) -> MRF:
    *sides, cell = site_shape(shape, kind)
    check_entries(2 * math.prod(sides) * cell + 4 * count_edges(sides, periodic, kind))
    edges, generator = lattice_edges(sides, periodic, kind=kind), seeded(rng)
    values = strengths(J, "J", (len(edges),), generator)
    fields = strengths(h, "h", (*sides, cell) if cell > 1 else tuple(sides), generator)
    return two_state_model(fields, edges, values, beta)
