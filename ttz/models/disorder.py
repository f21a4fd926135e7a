"""The fields and couplings of a builder: given, or drawn at random."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from ttz.core.arguments import is_truth_value
from ttz.models.couplings import finite_array, finite_number

Seed = int | np.random.Generator | None
Draw = Callable[[np.random.Generator, int], ArrayLike]
Strengths = ArrayLike | Draw


def plus_minus(negative: float = 0.5) -> Draw:
    """Draws of +-1 for a builder's ``J`` or ``h``, each -1 with probability ``negative``.

    Examples
    --------
    >>> from ttz.models import grid
    >>> grid(8, J=plus_minus(0.11))
    MRF(64 variables, 176 factors, log weights)
    """
    share = finite_number(negative, "negative")
    if not 0 <= share <= 1:
        raise ValueError(f"negative is a probability, from 0 to 1, not {negative!r}")
    return partial(_signs, negative=share)


def gaussian(mean: float = 0.0, std: float = 1.0) -> Draw:
    """Normal draws for a builder's ``J`` or ``h``, with standard deviation ``std``.

    Examples
    --------
    >>> from ttz.models import grid
    >>> grid(8, h=gaussian(std=0.5))
    MRF(64 variables, 176 factors, log weights)
    """
    centre, spread = finite_number(mean, "mean"), finite_number(std, "std")
    if spread < 0:
        raise ValueError(f"std must not be negative, but is {std!r}")
    return partial(_normals, mean=centre, std=spread)


def _signs(generator: np.random.Generator, size: int, negative: float) -> np.ndarray:
    return np.where(generator.random(size) < negative, -1.0, 1.0)


def _normals(generator: np.random.Generator, size: int, mean: float, std: float) -> np.ndarray:
    return generator.normal(mean, std, size)


_NAMED: dict[str, Draw] = {
    "uniform": lambda generator, size: generator.uniform(-1.0, 1.0, size),
    "gaussian": gaussian(),
    "plus_minus": plus_minus(),
}


def seeded(rng: Seed) -> np.random.Generator:
    """The generator for a builder's ``rng``."""
    try:
        if not is_truth_value(rng):
            return np.random.default_rng(rng)
    except (TypeError, ValueError):
        pass
    raise ValueError(f"rng must be a whole number from 0 on, or a numpy.random.Generator, not {rng!r}")


def is_drawn(values: Strengths) -> bool:
    return isinstance(values, str) or callable(values)


def strengths(values: Strengths, what: str, shape: tuple[int, ...], generator: np.random.Generator) -> np.ndarray:
    """A flat array from a number, from a draw or its name, or from an array that is flat or has this shape."""
    size = math.prod(shape)
    rule = f"{what} must be a number, an array of shape {shape} or one of {', '.join(map(repr, _NAMED))}"
    if isinstance(values, str):
        if values not in _NAMED:
            raise ValueError(f"{rule}, not {values!r}")
        values = _NAMED[values]
    array = finite_array(values(generator, size) if callable(values) else values, what)
    if array.shape not in ((size,), shape) and (array.ndim or callable(values)):
        raise ValueError(f"{rule}, but has shape {array.shape}")
    return np.broadcast_to(array.ravel(), size)
