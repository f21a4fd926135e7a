"""Several methods on several models, judged against a certified interval."""

from ttz.comparison.cells import Cell
from ttz.comparison.pivot import Pivot
from ttz.comparison.run import ComparisonInterrupted, compare
from ttz.comparison.table import Comparison

__all__ = ["Cell", "Comparison", "ComparisonInterrupted", "Pivot", "compare"]
