"""The index helpers agree with plain loops and with NumPy's slower forms."""

import numpy as np
import pytest

from ttz.core.arrays import distinct_rows, expand_ranges, extremes, inverse_permutation, positions_of_each


@pytest.mark.parametrize(("count", "width", "scale"), [(0, 2, 1), (40, 1, 1), (40, 3, 1), (200, 5, 2**30)])
def test_distinct_rows_are_numbered_as_numpy_does(count, width, scale):
    rows = scale * np.random.default_rng(0).integers(3, size=(count, width))
    _, firsts, numbers = np.unique(rows, axis=0, return_index=True, return_inverse=True)
    assert [found.tolist() for found in distinct_rows(rows)] == [firsts.tolist(), numbers.ravel().tolist()]


def test_a_number_that_does_not_occur_has_no_positions():
    assert [found.tolist() for found in positions_of_each(np.array([2, 0, 2]), 4)] == [[1], [], [0, 2], []]
    assert positions_of_each(np.zeros(0, dtype=int), 0) == []


def test_empty_ranges_are_skipped():
    which, values = expand_ranges(np.array([5, 2, 0]), np.array([7, 2, 1]))
    assert (which.tolist(), values.tolist()) == ([0, 0, 2], [5, 6, 0])


def test_extremes_of_no_values_are_in_the_wrong_order():
    least, greatest = extremes(3, np.array([0, 2, 0]), np.array([4, 0, 1]))
    assert (least[[0, 2]].tolist(), greatest.tolist()) == ([1, 0], [4, -1, 0])
    assert least[1] > greatest[1]


def test_a_permutation_is_undone_by_its_inverse():
    order = np.random.default_rng(0).permutation(20)
    assert order[inverse_permutation(order)].tolist() == list(range(20))
