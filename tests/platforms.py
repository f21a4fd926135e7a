"""Marks that skip a test where the platform lacks something."""

import os

import numpy as np
import pytest

needs_long_double = pytest.mark.skipif(
    np.finfo(np.longdouble).nmant < 63, reason="needs a long double with more digits and range than float64"
)
needs_posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals or links")
