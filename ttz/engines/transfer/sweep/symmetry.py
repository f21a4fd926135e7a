"""Whether two blocks mirror each other, as those at the two ends of a uniform lattice do. No bound rests on this."""

import numpy as np

from ttz.engines.transfer.proof.matrices import Block


def are_mirror_images(ours: Block, theirs: Block) -> bool:
    """Whether one block is, to rounding, the transpose of the other."""
    flipped = [core.swapaxes(1, 2) for core in theirs.cores]
    if ours.exponent != theirs.exponent or [core.shape for core in ours.cores] != [core.shape for core in flipped]:
        return False
    first, second = (np.concatenate(cores, axis=None) for cores in (ours.cores, flipped))
    return not np.any(np.abs(first - second) > 1e-13 * first)
