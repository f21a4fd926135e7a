"""Passes of the chain certificate: a Markov chain bounds the norms, and one sweep with residuals gives the value."""

import math
from functools import partial

import numpy as np

from ttz.core import prices
from ttz.engines.transfer import tuning
from ttz.engines.transfer.certificates.first_order import Facing, plain_passes, plain_size
from ttz.engines.transfer.context import Context
from ttz.engines.transfer.proof.cell import AFTER, BEFORE, LEFT, RIGHT
from ttz.engines.transfer.proof.chain import Chain
from ttz.engines.transfer.sweep.gauged import Gauged
from ttz.engines.transfer.sweep.trend import FINEST
from ttz.engines.transfer.tasks import Task, Tasks

_WINDOWS = (16, 64, 256)
"""The most states of a window, in the order in which they are tried."""

_COPIES = 4
"""So many arrays of a column's full size are held at once."""

_FIRST_BLOCKS, _PATIENCE = 3, 1.5
"""After so many blocks, a chain is given up if its slack is heading for this multiple of what is allowed."""


def chain_passes(context: Context, gauged: Gauged) -> Tasks[None]:
    """Longer windows are tried for as long as one of them is likely to leave little enough slack."""
    is_forced, shapes = context.options.certificate != "auto", gauged.layout.cells.shapes
    if not is_forced and (context.is_small or not context.has_narrow_cuts):
        return
    allowed, all_bits = _allowed_slack(context, gauged), max(float(np.log2(shapes[:, AFTER]).sum()), 1.0)
    risk, last_bits, slack = 1.0 if context.is_warm_lattice else tuning.CHAIN_RISK, 0.0, 0.0
    windows = [states for states in _WINDOWS if _bytes(shapes, states) <= context.budget.memory / 4]
    for states in windows:
        bits, is_last_resort = float(np.log2(_window_sizes(shapes, states)).mean()), is_forced and states == windows[-1]
        # The slack for each bit falls with a power of the window's length. The root was fitted on the atlases.
        expected = all_bits * min(slack / all_bits, 1.0) ** math.sqrt(bits / last_bits) if last_bits else 0.0
        if not is_last_resort and (bits <= last_bits or expected > allowed):
            continue
        work, plain = float(_block_works(gauged, states).sum()), plain_size(context, gauged, expected / 2)
        run = partial(_sweep, context, gauged, states, math.inf if is_last_resort else allowed)
        finish = None if plain.work_to_finish is None else work + plain.work
        error = context.goal if context.is_warm_lattice else None
        action = f"a chain with windows of {states} states"
        found = yield Task("proof", action, work, run, None, work + plain.work / 2, None, error, finish, risk)
        if isinstance(found, Facing):
            yield from plain_passes("chain", context, found, found.guess())
            return
        last_bits, slack = bits, found


def _sweep(context: Context, gauged: Gauged, states: int, allowed: float, _: float) -> Facing | float:
    """The chain's norms; or the slack that it is heading for, if that is more than ``allowed``.

    Exact conditional probabilities would add up to 1, so the log of the tables' total is about a block's slack.
    """
    chain, works, slacks = Chain(gauged.matrices, states), _block_works(gauged, states), [0.0]
    for block, work, share in zip(gauged.matrices.blocks(True), works, works.cumsum() / works.sum(), strict=True):
        chain.advance(block)
        context.budget.spend(work)
        slacks.append(slacks[-1] + max(math.log(2) * chain.log2_total, 0.0))
        if slacks[-1] > allowed or (len(slacks) > _FIRST_BLOCKS and slacks[-1] / share > _PATIENCE * allowed):
            return float(slacks[-1] / share)
    return Facing(gauged, chain, np.array(slacks[1:]), 0.0, gauged.trend, float(works.sum()))


def _allowed_slack(context: Context, gauged: Gauged) -> float:
    """Each nat of slack must be made up by a finer truncation, and floating point sets a limit to that."""
    eps = tuning.WIDTH_AIM * context.tol / gauged.matrices.n_blocks
    return float(np.clip(math.log(eps / (10 * FINEST)) - gauged.log_mismatch, 1.0, tuning.CHAIN_SLACK))


def _window_sizes(shapes: np.ndarray, states: int) -> np.ndarray:
    """For each cell, the states of a window of columns like its own."""
    sizes = np.maximum(shapes[:, [BEFORE, AFTER]].max(axis=1), 2).astype(float)
    return sizes ** np.maximum(np.floor(math.log(states + 0.5) / np.log(sizes)), 1)


def _entries(shapes: np.ndarray, states: int) -> np.ndarray:
    """Of each cell's product: for two windows, the wider bond and a column."""
    return (
        _window_sizes(shapes, states) ** 2
        * shapes[:, [LEFT, RIGHT]].max(axis=1)
        * shapes[:, [BEFORE, AFTER]].max(axis=1)
    )


def _bytes(shapes: np.ndarray, states: int) -> float:
    """At most. Where a wide column has pushed narrow ones out of a window, their tables keep it in theirs."""
    widest, bond = float(shapes[:, [BEFORE, AFTER]].max()), float(shapes[:, [LEFT, RIGHT]].max())
    return 8 * _COPIES * (states * max(widest / 2, 1)) * max(states, widest) * bond * widest


def _block_works(gauged: Gauged, states: int) -> np.ndarray:
    layout, shapes = gauged.layout, gauged.layout.cells.shapes
    each_entry = 3 * prices.ENTRY + 2 * shapes[:, BEFORE] * shapes[:, RIGHT] * prices.FLOP
    works = np.add.reduceat(18 * prices.CALL + _entries(shapes, states) * each_entry, layout.cells.starts[:-1])
    return works + (0.0 if gauged.matrices.kept else layout.build_work / len(works))
