"""Markov chains in blocks of 64, whose states are the bit masks that ``terms.py`` describes.

At ``beta`` and ``penalty``, a state has the log weight  base + beta * (log weight - base) - penalty * zeros.
The difference in brackets is the state's *excess*.
"""

from typing import Any, NamedTuple

import numba
import numpy as np

from ttz.graph.montecarlo.compiled.lanes import WIDTH, exp, full, less, load, maximum, store, uniform, where
from ttz.graph.montecarlo.flat import FlatTables
from ttz.graph.montecarlo.terms import Terms

Lanes = Any
_inline: Any = numba.njit(inline="always")
_compiled: Any = numba.njit(cache=True, nogil=True)
_inner: Any = numba.njit(error_model="numpy", no_cpython_wrapper=True, _nrt=False)  # type: ignore[call-overload]
"""For functions that allocate nothing. Counting the references to their arrays would take longer than their work."""
_NONE, _ONE, _ALL = np.uint64(0), np.uint64(1), np.uint64(2**64 - 1)
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


class _Scratch(NamedTuple):
    """Working arrays. The first four have a row of lanes for each state of one variable."""

    excess: np.ndarray
    zeros: np.ndarray
    sums: np.ndarray
    spare: np.ndarray
    positions: np.ndarray
    ratios: np.ndarray
    masks: np.ndarray


@_inline
def _mixed(bits: np.uint64) -> np.uint64:
    """The output function of SplitMix64 (Steele, Lea and Flood 2014), whose state advances by ``_GOLDEN``."""
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ bits >> np.uint64(31)


@_inline
def _sum(terms: Terms, masks: np.ndarray, number: int) -> Lanes:
    """One of the sums of ``terms``, without the tables that are looked up."""
    own, following = np.uint64(number), np.uint64(number + 1)
    total = full(terms.constants[own])
    for k in range(terms.pair_starts[own], terms.pair_starts[following]):
        total = where(masks[terms.pair_rows[k]], total + terms.pair_values[k], total)
    for k in range(terms.wide_starts[own], terms.wide_starts[following]):
        mask = _ALL
        for j in range(terms.row_starts[k], terms.row_starts[k + _ONE]):
            mask &= masks[terms.wide_rows[j]]
        total = where(mask, total + terms.wide_values[k], total)
    return total


@_inner
def _find_entries(flat: FlatTables, masks: np.ndarray, table: int, skipped: int, positions: np.ndarray) -> None:
    """Each chain's position in a table, with the variable of the ``skipped`` link in its first state."""
    positions[:] = flat.table_starts[table]
    for link in range(flat.link_starts[table], flat.link_starts[table + 1]):
        if link != skipped:
            first, last = flat.offsets[flat.link_variables[link]], flat.offsets[flat.link_variables[link] + 1]
            for row in range(first + 1, last):
                mask, step = masks[row], (row - first) * flat.link_strides[link]
                for lane in range(len(positions) if mask else 0):
                    positions[lane] += step if mask >> np.uint64(lane) & _ONE else 0


@_inner
def _add_lookups(terms: Terms, flat: FlatTables, masks: np.ndarray, v: int, scratch: _Scratch) -> None:
    """Add the tables that are looked up to the excess and the zeros of each state of the variable ``v``."""
    entries, excess, zeros, at = flat.entries, scratch.excess, scratch.zeros, scratch.positions
    for k in range(terms.lookup_starts[v], terms.lookup_starts[v + 1]):
        link = terms.lookup_links[k]
        floor, stride = flat.floors[flat.link_tables[link]], flat.link_strides[link]
        _find_entries(flat, masks, flat.link_tables[link], link, at)
        for state in range(flat.offsets[v + 1] - flat.offsets[v]):
            for lane in range(WIDTH):
                entry = entries[np.uint64(at[lane] + state * stride)]
                excess[state, lane] += np.float32(max(entry, floor))
                zeros[state, lane] += np.float32(entry < floor)


@_inline
def _all_sums(terms: Terms, flat: FlatTables, masks: np.ndarray, base: np.ndarray, v: int, scratch: _Scratch) -> None:
    """Each state's excess and zeros into ``scratch``; both up to a constant for each chain."""
    first, excess, zeros = flat.offsets[v], scratch.excess, scratch.zeros
    for row in range(first, flat.offsets[v + 1]):
        own = _sum(terms, masks, 2 * row)
        store(excess, row - first, own - load(base, row) if len(base) else own)
        store(zeros, row - first, _sum(terms, masks, 2 * row + 1))
    if terms.lookup_starts[v] < terms.lookup_starts[v + 1]:
        _add_lookups(terms, flat, masks, v, scratch)


@_inline
def _at_states(values: np.ndarray, masks: np.ndarray, first: int, last: int) -> Lanes:
    """Each chain's entry in the row of its own state."""
    chosen = load(values, 0)
    for row in range(first + 1, last):
        chosen = where(masks[row], load(values, row - first), chosen)
    return chosen


@_inline
def _weigh(scratch: _Scratch, base: np.ndarray, first: int, last: int, beta: float, penalty: float) -> tuple:
    """The running sums of the states' weights into ``scratch``. Returns their total and the log of their unit."""
    excess, zeros, sums = scratch.excess, scratch.zeros, scratch.sums
    peak, total = full(-np.inf), full(0.0)
    for row in range(first, last):
        logs = load(excess, row - first) * beta - load(zeros, row - first) * penalty
        logs = logs + load(base, row) if len(base) else logs
        store(sums, row - first, logs)
        peak = maximum(peak, logs)
    for state in range(last - first):
        total = total + exp(load(sums, state) - peak)
        store(sums, state, total)
    return total, peak


@_inline
def _add_to(totals: np.ndarray, lanes: Lanes, spare: np.ndarray) -> None:
    store(spare, 0, lanes)
    for lane in range(WIDTH):
        totals[lane] += spare[0, lane]


@_inner
def _tally(
    terms: Terms, flat: FlatTables, masks: np.ndarray, base: np.ndarray, scratch: _Scratch, totals: np.ndarray
) -> None:
    """Add each chain's excess and zeros to ``totals``, by moving one variable at a time from its first state."""
    moved = scratch.masks
    moved[:] = _NONE
    for v in range(len(flat.offsets) - 1):
        moved[flat.offsets[v]] = _ALL
    for v in terms.order:
        first, last = flat.offsets[v], flat.offsets[v + _ONE]
        _all_sums(terms, flat, moved, base, np.int64(v), scratch)
        _add_to(totals[0], _at_states(scratch.excess, masks, first, last) - load(scratch.excess, 0), scratch.spare)
        _add_to(totals[1], _at_states(scratch.zeros, masks, first, last) - load(scratch.zeros, 0), scratch.spare)
        for row in range(first, last):
            moved[row] = masks[row]


@_inner
def _draw_states(
    terms: Terms,
    flat: FlatTables,
    masks: np.ndarray,
    base: np.ndarray,
    variables: np.ndarray,
    summed: bool,
    before: np.ndarray,
    point: np.ndarray,
    seed: np.uint64,
    scratch: _Scratch,
    totals: np.ndarray,
) -> None:
    """Gibbs updates at ``point``. The step from ``before`` is weighed over all states of ``summed`` variables."""
    ratios, spare = scratch.ratios, scratch.spare
    excess_gain, zeros_gain, weight_gain = full(0.0), full(0.0), full(0.0)
    for k in range(len(variables)):
        v = np.int64(variables[k])
        first, last = flat.offsets[v], flat.offsets[v + 1]
        _all_sums(terms, flat, masks, base, v, scratch)
        excess, zeros = _at_states(scratch.excess, masks, first, last), _at_states(scratch.zeros, masks, first, last)
        old_total, old_peak = full(1.0), full(0.0)
        if summed:
            old_total, old_peak = _weigh(scratch, base, first, last, before[0], before[1])
        total, peak = _weigh(scratch, base, first, last, point[0], point[1])
        if summed:
            counted = excess * (point[0] - before[0]) - zeros * (point[1] - before[1])
            weight_gain = weight_gain + (peak - old_peak - counted)
            store(spare, 0, total)
            store(spare, 1, old_total)
            for lane in range(WIDTH):
                ratios[lane] *= np.float64(spare[0, lane]) / spare[1, lane]
            if k % 32 == 31 or k == len(variables) - 1:  # before the product could overflow
                for lane in range(WIDTH):
                    totals[2, lane] += np.log(ratios[lane])
                    ratios[lane] = 1.0
        seed += _GOLDEN
        target, placed = uniform(_mixed(seed)) * total, _NONE
        for row in range(first, last):
            reached = less(target, load(scratch.sums, row - first)) if row < last - 1 else _ALL
            masks[row], placed = reached & ~placed, reached
        excess_gain = excess_gain + (_at_states(scratch.excess, masks, first, last) - excess)
        zeros_gain = zeros_gain + (_at_states(scratch.zeros, masks, first, last) - zeros)
    _add_to(totals[0], excess_gain, spare)
    _add_to(totals[1], zeros_gain, spare)
    _add_to(totals[2], weight_gain, spare)


@_inner
def _flip_bits(
    terms: Terms,
    offsets: np.ndarray,
    masks: np.ndarray,
    base: np.ndarray,
    variables: np.ndarray,
    has_zeros: bool,
    point: np.ndarray,
    seed: np.uint64,
    spare: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Update binary variables that have no tables to look up.

    A flip that multiplies the weight by r is made with probability r / (max(1, r) + caution * min(1, r)). A caution of
    1 is Gibbs sampling. One of 0 is the Metropolis rule, which mixes faster but for flipping free variables in turn.
    """
    beta, penalty, caution = np.float32(point[0]), np.float32(point[1]), np.float32(point[2])
    excess_gain, zeros_gain, zeros = full(0.0), full(0.0), full(0.0)
    for v in variables:
        row = np.uint64(offsets[v] + 1)
        excess = _sum(terms, masks, 2 * np.int64(row))
        if len(base):
            excess = excess - load(base, row)
        logs = excess * beta + load(base, row) if len(base) else excess * beta
        if has_zeros:
            zeros = _sum(terms, masks, 2 * np.int64(row) + 1)
            logs = logs - zeros * penalty
        old, seed = masks[row], seed + _GOLDEN
        lighter_is_set = less(logs, 0.0)
        ratio = exp(where(lighter_is_set, logs, logs * -1.0))
        chance = where(old ^ lighter_is_set, ratio, 1.0)
        flips = less(uniform(_mixed(seed)) * (ratio * caution + 1.0), chance)
        masks[row], masks[row - _ONE] = old ^ flips, ~(old ^ flips)
        signs = where(flips, where(old, -1.0, 1.0), 0.0)
        excess_gain = excess_gain + excess * signs
        if has_zeros:
            zeros_gain = zeros_gain + zeros * signs
    _add_to(totals[0], excess_gain, spare)
    _add_to(totals[1], zeros_gain, spare)


@_compiled
def advance(
    terms: Terms,
    flat: FlatTables,
    classes: tuple[np.ndarray, np.ndarray, np.ndarray],
    has_zeros: bool,
    bases: np.ndarray,
    points: np.ndarray,
    masks: np.ndarray,
    origins: np.ndarray,
    seeds: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Take each block of chains from the first of ``points`` through the others, with a sweep at each.

    A point is a beta, a penalty and a caution. ``classes`` has the variables that are summed out of the weights, those
    that are flipped, and the rest. A chain's base is the column of ``bases`` that ``origins`` names, measured from each
    variable's first state; there are no rows if it is uniform. For each block, ``totals`` comes with the excess and
    the zeros of the first states. It leaves with those of the last states, and with the gain in log weight.
    """
    most_states = 2
    for v in range(len(flat.offsets) - 1):
        most_states = max(most_states, flat.offsets[v + 1] - flat.offsets[v])
    rows, base = np.empty((4, most_states, WIDTH), np.float32), np.empty((len(bases), WIDTH), np.float32)
    positions, moved = np.empty(WIDTH, np.int64), np.empty(masks.shape[1], np.uint64)
    scratch = _Scratch(rows[0], rows[1], rows[2], rows[3], positions, np.ones(WIDTH), moved)
    stride = np.uint64(len(flat.offsets)) * _GOLDEN
    for block in range(len(masks)):
        own, sums, seed = masks[block], totals[block], seeds[block]
        for row in range(len(bases)):
            for lane in range(WIDTH):
                base[row, lane] = bases[row, origins[block, lane]]
        _tally(terms, flat, own, base, scratch, sums)
        for step in range(1, len(points)):
            before, point = points[step - 1], points[step]
            for lane in range(WIDTH):
                sums[2, lane] += (point[0] - before[0]) * sums[0, lane] - (point[1] - before[1]) * sums[1, lane]
            for kind in range(3):
                seed += stride
                if kind == 1:
                    _flip_bits(
                        terms, flat.offsets, own, base, classes[kind], has_zeros, point, seed, scratch.spare, sums
                    )
                elif len(classes[kind]):
                    _draw_states(terms, flat, own, base, classes[kind], kind == 0, before, point, seed, scratch, sums)


@_compiled
def copy_chains(masks: np.ndarray, sources: np.ndarray, targets: np.ndarray) -> None:
    """Give each of the chains ``targets`` the state of its source, which must be no target itself."""
    for k in range(len(sources)):
        source, source_lane = masks[sources[k] // WIDTH], np.uint64(sources[k] % WIDTH)
        target, lane = masks[targets[k] // WIDTH], np.uint64(targets[k] % WIDTH)
        for row in range(len(target)):
            target[row] = target[row] & ~(_ONE << lane) | (source[row] >> source_lane & _ONE) << lane


@_compiled
def count_entries(flat: FlatTables, masks: np.ndarray, weights: np.ndarray, counts: np.ndarray) -> None:
    """Add each chain's weight to the count of its entry in each table."""
    positions = np.empty(WIDTH, np.int64)
    for block in range(len(masks)):
        for table in range(len(flat.table_starts) - 1):
            _find_entries(flat, masks[block], table, np.int64(-1), positions)
            for lane in range(WIDTH):
                counts[positions[lane]] += weights[block, lane]
