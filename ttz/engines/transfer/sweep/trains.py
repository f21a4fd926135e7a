"""Ranks and norms of trains. No bound rests on them."""

import math

import numpy as np

from ttz.engines.transfer.proof.matrices import Block
from ttz.engines.transfer.proof.train import Train
from ttz.tt.proof.arrays import turned
from ttz.tt.proof.loops import compilable

ONE = Train([], np.ones(1))


def rank_of(train: Train) -> int:
    return max(map(len, train.cores), default=1)


def closed(train: Train) -> list[np.ndarray]:
    """Cores in the order of the columns, with the tail multiplied in; a lone number is one core."""
    return closed_cores(train.cores, train.tail, train.mirrored)


@compilable
def closed_cores(cores: list[np.ndarray], tail: np.ndarray, mirrored: bool) -> list[np.ndarray]:
    """As :func:`closed`, from a train's parts."""
    last = cores[-1] if len(cores) else np.ones((1, 1, 1))
    found = cores[:-1]
    found.append(last.reshape(-1, len(tail)).dot(tail).reshape(len(last), -1, 1))
    return [turned(core) for core in found[::-1]] if mirrored else found


def cores_over(train: Train, block: Block, side: int) -> list[np.ndarray | None]:
    """The closed core at each of the block's columns, for a train at the cut before it (1) or after it (2).

    A train with no cores is a plain factor, and is left out.
    """
    cores = iter(closed(train))
    return [next(cores) if core.shape[side] > 1 else None for core in block.cores]


def norms(*trains: Train) -> Train:
    """The product of the norms of trains with orthogonal cores, as a lone number."""
    product = math.prod(float(np.linalg.norm(train.tail)) for train in trains)
    return Train([], np.array([product]), sum(train.exponent for train in trains))


def log_ratio(number: Train, over: Train = ONE) -> float:
    """The log of a ratio of lone numbers, where one that is not positive counts as 0.

    Their powers of two are large, so they are subtracted exactly.
    """
    top, bottom = (math.log(value) if value > 0 else -math.inf for value in (number.tail.item(), over.tail.item()))
    return top - bottom + (number.exponent - over.exponent) * math.log(2)
