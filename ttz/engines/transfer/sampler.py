"""Samples drawn block by block, each block's choices weighed by the stored train of all that follows it."""

import math

import numpy as np

from ttz.core import prices
from ttz.core.budget import Budget
from ttz.engines.transfer.layout.sweep_layout import largest_rank
from ttz.engines.transfer.proof.cell import Wiring
from ttz.engines.transfer.proof.layout import CellKind, CellLayout
from ttz.engines.transfer.proof.matrices import Block
from ttz.engines.transfer.proof.train import Train
from ttz.engines.transfer.sweep.blocks import BlockStore
from ttz.engines.transfer.sweep.sweep import Sweep
from ttz.engines.transfer.sweep.trains import cores_over

_BATCH_BYTES = 1e8


def sweep_samples(sweep: Sweep, drawing: "Drawing", unproved: float, budget: Budget) -> tuple[np.ndarray, np.ndarray]:
    """States from a backward sweep that has kept its trains, and the logs of weights whose mean estimates Z.

    Truncation may give an allowed choice no weight, so each choice is made uniformly, among those that its core
    allows, with a small probability. That grows with the truncation error, and with the ``unproved`` share of Z, which
    may be missing from the trains.
    """
    assert sweep.trains is not None
    matrices, layout, rights, count = sweep.gauged.matrices, sweep.gauged.layout, sweep.trains[::-1], drawing.count
    cell_layout = layout.cells
    stray = min(min(12 * math.hypot(*sweep.losses) + unproved + 1e-13, 2.0) / len(cell_layout.shapes), 0.5)
    batch, work = drawing.batch(sweep.rank), drawing.work(sweep.rank)
    states = np.empty((count, layout.network.n_variables), dtype=np.int64)
    log_weights = np.empty(count)
    for start in range(0, count, batch):
        part = slice(start, start + batch)
        walk = _Walk(matrices, stray, budget.rng, states[part])
        for b, block in enumerate(matrices.blocks(forward=True)):
            walk.cross(b, block, rights[b + 1])
            budget.spend(work * len(walk.every) / count / cell_layout.n_blocks)
        log_weights[part] = walk.log_weights + matrices.constant
    return states, log_weights


class Drawing:
    """The size of a batch, and the nominal seconds of drawing ``count`` samples, by the rank of the trains."""

    def __init__(self, cell_layout: CellLayout, count: int, memory: float) -> None:
        self.count, self._memory = count, min(_BATCH_BYTES, memory / 4)
        left, _, after, right = cell_layout.shapes.T
        wirings = [(kind.wiring, len(kind.cells)) for kind in cell_layout.kinds]
        summed = max(wiring.count(labels) for wiring, _ in wirings for labels in [[], *wiring.summed])
        self._held = 6 * max(summed, (left * after * right).max()) + 200
        self._held_by_rank = 4 * (after * right).max() + 2 * np.add.reduceat(right, cell_layout.starts[:-1]).max()
        self._calls = sum(cells * (70 + 12 * len(wiring.tables)) for wiring, cells in wirings)
        filling = sum(cells * (30 + len(wiring.sizes) + 2 * wiring.roundings) for wiring, cells in wirings)
        self._each = (
            filling * prices.GATHER + float((after * right) @ (left + 24)) * prices.ENTRY,
            float(((after + left) * (right + 2)).sum()) * prices.ENTRY,
            2 * float(after @ (right + 1)) * prices.FLOP,
        )

    def batch(self, rank: int) -> int:
        return max(int(self._memory / (8 * (self._held + rank * self._held_by_rank))), 1)

    def work(self, rank: int) -> float:
        each = self._each[0] + rank * (self._each[1] + rank * self._each[2])
        return self.count * each + math.ceil(self.count / self.batch(rank)) * self._calls * prices.CALL

    def rank_within(self, work: float, most: int) -> int:
        return largest_rank(self.work, work, most)


class _Walk:
    """A batch of samples on their way through the blocks. ``modes`` has their state in each column of the cut."""

    def __init__(self, matrices: BlockStore, stray: float, rng: np.random.Generator, states: np.ndarray) -> None:
        self.matrices, self.stray, self.rng, self.states = matrices, stray, rng, states
        self.every = np.arange(len(states))
        self.log_weights = np.zeros(len(states))
        self.modes: list[np.ndarray] = []
        self._cells = {
            cell: CellKind(kind.wiring, *(part[row : row + 1] for part in kind[1:]))
            for kind in matrices.layout.kinds
            for row, cell in enumerate(kind.cells.tolist())
        }

    def cross(self, b: int, block: Block, right: Train) -> None:
        count, nothing = len(self.every), np.zeros_like(self.every)
        known = iter(self.modes)
        entering = [next(known) if core.shape[1] > 1 else nothing for core in block.cores]
        trains = cores_over(right, block, 2)
        rests = [np.ones((count, 1, 1))]  # for each sample: bond of the block, bond of the train
        for core, state, train in reversed(list(zip(block.cores[1:], entering[1:], trains[1:], strict=True))):
            rest = rests[-1] if train is None else rests[-1].reshape(-1, train.shape[2]) @ _by_bond(train.T)
            own = core.transpose(1, 0, 3, 2).reshape(core.shape[1], len(core), -1)[state]
            rests.append(_levelled(own @ rest.reshape(count, own.shape[2], -1)))

        self.modes, bond, so_far = [], nothing, np.ones((count, 1))
        self.log_weights += block.exponent * math.log(2)
        for k, (core, state, train) in enumerate(zip(block.cores, entering, trains, strict=True)):
            onward = (so_far if train is None else so_far @ _by_bond(train)).reshape(count, core.shape[2], -1)
            own = core[bond, state].reshape(count, -1)
            choice = self._choose(own, np.abs(onward @ rests.pop().transpose(0, 2, 1)).reshape(count, -1))
            leaving, next_bond = np.divmod(choice, core.shape[3])
            self._fill(self._cells[self.matrices.layout.starts[b] + k], (bond, state, leaving, next_bond))
            self.modes += [leaving] * (core.shape[2] > 1)
            bond, so_far = next_bond, _levelled(onward[self.every, leaving])

    def _choose(self, own: np.ndarray, rest: np.ndarray) -> np.ndarray:
        """Draw an entry of ``own`` for each sample, about in proportion to ``own * rest``, and note its weight."""
        allowed = own > 0
        chances = _shares(_shares(own * rest) * (1 - self.stray) + _shares(allowed) * self.stray)
        choice = self._draw(chances)
        with np.errstate(divide="ignore"):  # a sample that has no allowed choice left gets weight 0
            self.log_weights += np.log(own[self.every, choice]) - np.log(chances[self.every, choice] + 1e-300)
        return choice

    def _draw(self, weights: np.ndarray) -> np.ndarray:
        totals = weights.cumsum(axis=1)
        return (totals < (1 - self.rng.random((len(totals), 1))) * totals[:, -1:]).sum(axis=1)

    def _fill(self, cell: CellKind, sides: tuple[np.ndarray, ...]) -> None:
        """Given the states on a cell's four sides, draw the variables inside it, exactly, and record them all."""
        wiring, tables = cell.wiring, self.matrices.tables_of(cell)
        values: dict[int, np.ndarray] = {}
        for labels, joint in zip(wiring.sides, sides, strict=True):
            values |= _unravel(wiring, labels, joint)
        products = list(wiring.products(tables, 1))
        for t in reversed(range(len(tables))):
            labels = wiring.tables[t][1]
            if summed := wiring.summed[t]:
                options = _unravel(wiring, summed, np.arange(wiring.count(summed))[None])
                grid = {label: value[:, None] for label, value in values.items()} | options
                weights = np.ones((len(self.every), 1))
                for array, axes in ((products[t], wiring.open[t]), (tables[t], labels)):
                    weights = weights * array[..., 0][tuple(grid[label] for label in axes)]
                values |= _unravel(wiring, summed, self._draw(weights))
            if len(labels) == 1:
                self.states[:, cell.names[0, labels[0]]] = values[labels[0]]


def _unravel(wiring: Wiring, labels: list[int], joint: np.ndarray) -> dict[int, np.ndarray]:
    found = {}
    for label in reversed(labels):
        joint, found[label] = np.divmod(joint, wiring.sizes[label])
    return found


def _by_bond(core: np.ndarray) -> np.ndarray:
    return core.reshape(len(core), -1)


def _shares(weights: np.ndarray) -> np.ndarray:
    totals = weights.sum(axis=1, keepdims=True)
    return weights / np.where(totals > 0, totals, 1)


def _levelled(values: np.ndarray) -> np.ndarray:
    flat = values.reshape(len(values), -1)
    return (flat / (np.sqrt(np.einsum("ij,ij->i", flat, flat))[:, None] + 1e-150)).reshape(values.shape)
