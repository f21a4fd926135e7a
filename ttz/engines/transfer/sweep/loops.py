"""The loops over the sites of one block, compiled by numba. No bound rests on them.

At low rank a site takes a few thousand operations, so NumPy's calls cost more than their arithmetic. A list of cores
comes and goes as a pair: all their entries in one array, and their shapes in the rows of another. The sites are in the
order of the train's own cores, which is against the block's if the train is mirrored.
"""

import math

import numba
import numpy as np

_compiled = numba.njit(cache=True, nogil=True, fastmath={"contract", "reassoc"}, error_model="numpy")

_NOISE = 1e-16
"""The share of a density matrix's trace that rounding hides."""


@_compiled
def _cores_of(entries: np.ndarray, shapes: np.ndarray) -> list[np.ndarray]:
    cores, start = [], 0
    for left, states, right in shapes:
        cores.append(entries[start : start + left * states * right].reshape(left, states, right))
        start += left * states * right
    return cores


@_compiled
def _operators_of(entries: np.ndarray, shapes: np.ndarray, forward: bool, mirrored: bool) -> list[np.ndarray]:
    """Views of a block's cores with the axes: bond before, states out, states in, bond after."""
    operators, start = [], 0
    for left, rows, columns, right in shapes:
        core = entries[start : start + left * rows * columns * right].reshape(left, rows, columns, right)
        start += core.size
        out, into = (2, 1) if forward else (1, 2)
        operators.append(core.transpose((3, out, into, 0)) if mirrored else core.transpose((0, out, into, 3)))
    return operators[::-1] if mirrored else operators


@_compiled
def _under(cores: list[np.ndarray], operators: list[np.ndarray]) -> list[np.ndarray]:
    """The train's core under each operator: an identity where that takes in only one state."""
    found, used, rank = [], 0, 1
    for operator in operators:
        if operator.shape[2] > 1:
            found.append(cores[used])
            rank, used = cores[used].shape[2], used + 1
        else:
            found.append(_identity(rank).reshape(rank, 1, rank))
    return found


@_compiled
def _identity(size: int) -> np.ndarray:
    matrix = np.zeros((size, size))
    for i in range(size):
        matrix[i, i] = 1.0
    return matrix


@_compiled
def _products(cores: list[np.ndarray], operators: list[np.ndarray]) -> list[np.ndarray]:
    """The cores of the exact product. A bond pairs the operator's with the train's, which runs faster."""
    products = []
    for k in range(len(cores)):
        core, operator = cores[k], operators[k]
        (left, outs, ins, right), before, after = operator.shape, core.shape[0], core.shape[2]
        product = np.zeros((left, before, outs, right, after))
        for s in range(left):
            for m in range(outs):
                for n in range(ins):
                    for t in range(right):
                        weight = operator[s, m, n, t]
                        if weight != 0:
                            for a in range(before):
                                for b in range(after):
                                    product[s, a, m, t, b] += weight * core[a, n, b]
        products.append(product.reshape(left * before, outs, right * after))
    return products


@_compiled
def _rescale(matrix: np.ndarray) -> int:
    """Take a power of two out of a matrix, so that its sizes add up to about 1. Returns the power."""
    flat, total = matrix.ravel(), 0.0
    for i in range(len(flat)):
        total += abs(flat[i])
    power = max(math.frexp(total)[1], -1000)
    factor = math.ldexp(1.0, -power)
    for i in range(len(flat)):
        flat[i] *= factor
    return power


@_compiled
def _times(core: np.ndarray, carried: np.ndarray) -> np.ndarray:
    """The core times a matrix on its right, with a row for each state of its left bond."""
    return (core.reshape(-1, core.shape[2]) @ carried).reshape(core.shape[0], -1)


@_compiled
def _leading_rows(density: np.ndarray, eps: float, max_rank: int) -> tuple[np.ndarray, float]:
    """Orthonormal rows that hold all but eps**2 of a density matrix's trace, and the share that they leave out.

    They span the columns of a pivoted Cholesky factor. The share is infinite if ``max_rank`` rows are too few.
    """
    size, total, rank = len(density), 0.0, 0
    rows, left_over = np.empty((min(size, max_rank), size)), np.empty(size)
    for i in range(size):
        left_over[i] = density[i, i]
        total += density[i, i]
    if not 1e-250 < total < math.inf:
        return rows, math.inf
    while rank < size:
        pivot, rest = 0, 0.0
        for i in range(size):
            rest += left_over[i]
            pivot = i if left_over[i] > left_over[pivot] else pivot
        if rank and rest <= eps * eps * total:
            break
        if rank == max_rank:
            return rows, math.inf
        row, scale = rows[rank], 1 / math.sqrt(left_over[pivot])
        for i in range(size):
            row[i] = density[pivot, i]
        for j in range(rank):
            _subtract(row, rows[j, pivot], rows[j])
        for i in range(size):
            row[i] *= scale
            left_over[i] -= row[i] * row[i]
        rank += 1
    rows = rows[:rank]
    for k in range(rank):
        for j in range(2 * k):  # Gram and Schmidt's method is accurate if it is run twice
            _subtract(rows[k], _dot(rows[k], rows[j % k]), rows[j % k])
        scale = 1 / math.sqrt(_dot(rows[k], rows[k]))
        for i in range(size):
            rows[k, i] *= scale
    kept = _dot((rows @ density).ravel(), rows.ravel()) / total
    return rows, 0.0 if rank == size else max(1 - kept, _NOISE) if kept < 2 else math.inf


@_compiled
def _dot(first: np.ndarray, second: np.ndarray) -> float:
    total = 0.0
    for i in range(len(first)):
        total += first[i] * second[i]
    return total


@_compiled
def _subtract(row: np.ndarray, factor: float, other: np.ndarray) -> None:
    for i in range(len(row)):
        row[i] -= factor * other[i]


@_compiled
def rounded_product(
    train: tuple, tail: np.ndarray, mirrored: bool, block: tuple, forward: bool, eps: float, max_rank: int
) -> tuple[tuple[np.ndarray, np.ndarray], np.ndarray, int, float]:
    """The train times the block, truncated to ``eps`` at each site by the density-matrix method.

    Returns the cores in mirror image, the tail, a power of two, and the sum of the squared relative errors. That sum is
    infinite if the product could not be made so.
    """
    operators = _operators_of(block[0], block[1], forward, mirrored)
    products = _products(_under(_cores_of(train[0], train[1]), operators), operators)
    grams = [_identity(1)]
    for product in products[:-1]:
        weighed = grams[-1] @ product.reshape(product.shape[0], -1)
        grams.append(product.reshape(-1, product.shape[2]).T @ weighed.reshape(-1, product.shape[2]))
        _rescale(grams[-1])
    carried, power, lost, count, used, states = tail.reshape(-1, 1), 0, 0.0, 0, 0, 0
    for product in products:
        states += product.shape[1]
    entries, shapes = np.empty(states * max_rank**2), np.empty((len(products), 3), np.int64)
    for k in range(len(products) - 1, -1, -1):
        width, states = carried.shape[1], products[k].shape[1]
        carried = _times(products[k], carried)
        if states > 1:
            power += _rescale(carried)
            rows, share = _leading_rows(carried.T @ (grams[k] @ carried), eps, max_rank)
            lost += share
            if share == math.inf:
                break
            for p in range(width):
                for m in range(states):
                    for q in range(len(rows)):
                        entries[used] = rows[q, m * width + p]
                        used += 1
            shapes[count, 0], shapes[count, 1], shapes[count, 2] = width, states, len(rows)
            carried, count = carried @ rows.T, count + 1
        power += _rescale(carried)
    return (entries[:used].copy(), shapes[:count]), carried[0], power, lost


@_compiled
def _facing(other: tuple, tail: np.ndarray, opposite: bool, products: list[np.ndarray]) -> list[np.ndarray]:
    """Another train's core for each of ``products``, with the tail multiplied in; identities where it has none."""
    cores = _cores_of(other[0], other[1])
    cores[-1] = _times(cores[-1], tail.reshape(-1, 1)).reshape(cores[-1].shape[0], -1, 1)
    found, used, rank = [], 0, 1
    for product in products:
        if product.shape[1] == 1:
            found.append(_identity(rank).reshape(rank, 1, rank))
        else:
            found.append(_reversed(cores[-1 - used]) if opposite else cores[used])
            rank, used = found[-1].shape[2], used + 1
    return found


@_compiled
def _reversed(core: np.ndarray) -> np.ndarray:
    found = np.empty(core.shape[::-1])
    for a in range(core.shape[0]):
        for n in range(core.shape[1]):
            for b in range(core.shape[2]):
                found[b, n, a] = core[a, n, b]
    return found


@_compiled
def _from_the_right(ours: list[np.ndarray], tail: np.ndarray, theirs: list[np.ndarray]) -> tuple[list[np.ndarray], int]:
    """The scalar products of all to the right of each bond, last bond first; and the power of two of the whole."""
    environments, power = [tail.reshape(-1, 1)], 0
    for k in range(len(ours) - 1, -1, -1):
        environments.append(_times(ours[k], environments[-1]) @ theirs[k].reshape(len(theirs[k]), -1).T)
        power += _rescale(environments[-1])
    return environments, power


@_compiled
def scalar_product(
    left: tuple, tail: np.ndarray, mirrored: bool, block: tuple, right: tuple, right_tail: np.ndarray, opposite: bool
) -> tuple[float, int]:
    """<left @ block, right> as a number and a power of two. A block without cores is the identity."""
    ours = _cores_of(left[0], left[1])
    if len(block[1]):
        operators = _operators_of(block[0], block[1], True, mirrored)
        ours = _products(_under(ours, operators), operators)
    environments, power = _from_the_right(ours, tail, _facing(right, right_tail, opposite, ours))
    return environments[-1][0, 0], power


@_compiled
def derivatives(
    left: tuple, tail: np.ndarray, mirrored: bool, block: tuple, right: tuple, right_tail: np.ndarray, opposite: bool
) -> np.ndarray:
    """The derivatives of <left @ block, right> in the block's entries, each core's up to a factor."""
    found, operators = np.empty(len(block[0])), _operators_of(block[0], block[1], True, mirrored)
    cores, places = _under(_cores_of(left[0], left[1]), operators), _operators_of(found, block[1], True, mirrored)
    ours = _products(cores, operators)
    theirs = _facing(right, right_tail, opposite, ours)
    ahead, behind = _from_the_right(ours, tail, theirs)[0], _identity(1)
    for k in range(len(ours)):
        half = (behind @ theirs[k].reshape(len(theirs[k]), -1)).reshape(-1, theirs[k].shape[2])
        core, place = cores[k], places[k]
        before, after = core.shape[0], core.shape[2]
        outside = (half @ ahead[len(ours) - 1 - k].T).reshape(place.shape[0], before, -1, place.shape[3], after)
        for s in range(place.shape[0]):
            for m in range(place.shape[1]):
                for n in range(place.shape[2]):
                    for t in range(place.shape[3]):
                        total = 0.0
                        for a in range(before):
                            for b in range(after):
                                total += outside[s, a, m, t, b] * core[a, n, b]
                        place[s, m, n, t] = total
        behind = ours[k].reshape(-1, ours[k].shape[2]).T @ half
        _rescale(behind)
    return found
