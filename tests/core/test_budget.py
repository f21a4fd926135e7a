"""The shared mechanism of the limits, the options that set them, and the progress bar."""

import io
import math
import sys
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import pytest

import ttz
from ttz.core import progress
from ttz.core.budget import Budget, BudgetError
from ttz.core.options import IntervalOptions, OptionError, Options
from ttz.models import grid


def test_a_unit_of_effort_grows_with_very_large_models():
    totals = [Budget(Options(effort=2), variables=n).total for n in (0, 200_000, 1_000_000)]
    assert totals == pytest.approx([120, 120, 600])
    assert Budget(Options(time_limit=3), variables=10**6).total == 3


def test_a_step_is_priced_before_it_starts():
    budget = Budget(Options(effort=0.1, memory_limit=1e9))
    assert budget.affords(6, 1e9) and not budget.affords(6.1) and not budget.affords(0, 1.2e9)
    with pytest.raises(BudgetError, match=r"a sort takes about 7 s, and 6 s are left. Raise effort"):
        budget.require("a sort", 7)
    with pytest.raises(BudgetError, match=r"a sort needs about 2e\+09 bytes.*Raise memory_limit"):
        budget.require("a sort", 0, 2e9)
    with budget.holding(6e8):
        assert not budget.affords(0, 6e8)
    assert budget.affords(0, 1e9) and budget.used == 0


def test_what_is_kept_adds_up():
    budget = Budget(Options(effort=0.1, memory_limit=1e9))
    budget.keep("a table", 3e8)
    assert budget.can_keep(2e8) and not budget.can_keep(3e8)
    budget.keep("a table", 7e8)
    with pytest.raises(BudgetError, match=r"a third table needs .*Raise memory_limit"):
        budget.keep("a third table", 2e8)
    budget.spend(6.2)
    budget.check_time("a sort")
    budget.spend(0.2)
    with pytest.raises(BudgetError, match=r"a sort takes more than 6 s\. Raise effort"):
        budget.check_time("a sort")


def test_pieces_cover_every_item_and_spend_its_work():
    budget = Budget()
    pieces = list(budget.pieces(1001, 1e-3, 1e6))
    assert np.array_equal(np.concatenate([np.arange(1001)[piece] for piece in pieces]), np.arange(1001))
    assert max(piece.stop - piece.start for piece in pieces) == 50
    assert budget.used == pytest.approx(1.001)


@pytest.mark.parametrize("name", ["tol", "effort", "time_limit", "memory_limit", "threads"])
@pytest.mark.parametrize("value", [10**400, -(10**5000)], ids=["huge", "too long to print"])
def test_numbers_beyond_the_machine_are_refused_with_the_cause(name, value):
    with pytest.raises(OptionError, match=f"{name} is beyond the range of"):
        ttz.partition_function(grid(2), **{name: value})


@pytest.mark.parametrize("value", [np.timedelta64(5, "m"), "5", True, math.nan, 1j, np.array([5.0])], ids=repr)
def test_a_time_limit_must_be_a_plain_number(value):
    with pytest.raises(OptionError, match="time_limit must be a number above 0"):
        Options(time_limit=value)


@pytest.mark.parametrize("value", ["False", 0, 1])
def test_progress_must_be_a_flag(value):
    with pytest.raises(OptionError, match="progress must be True or False"):
        Options(progress=value)


def test_narrow_number_types_are_read_at_their_value():
    options = IntervalOptions(effort=np.float16(2000), threads=np.int8(1), tol=Fraction(1, 4), rng=10**400)
    assert Budget(options).total == 120_000
    assert (type(options.threads), type(options.tol)) == (int, float)


@pytest.mark.parametrize("method", ["auto", "exact", "tt", "wmb"])
@pytest.mark.parametrize(
    "options",
    [{"tol": math.inf}, {"tol": 1e308}, {"tol": 0}, {"effort": 1e308}, {"memory_limit": math.inf}, {"threads": 10**9}],
    ids=str,
)
def test_extreme_options_work(method, options):
    result = ttz.partition_function(grid(1, 4), method, **options)
    assert result.lower <= math.log(2 * (2 * math.cosh(1)) ** 3) <= result.upper < math.inf


class Stream(io.StringIO):
    def __init__(self, terminal):
        super().__init__()
        self.isatty = lambda: terminal


@pytest.mark.parametrize(
    ("terminal", "options", "shown"),
    [(True, {}, True), (False, {}, False), (True, {"progress": False}, False), (False, {"progress": True}, True)],
)
def test_progress_shows_by_default_only_on_a_terminal(monkeypatch, terminal, options, shown):
    monkeypatch.setattr(progress, "DELAY", 0.0)
    monkeypatch.setattr(sys, "stderr", Stream(terminal))
    ttz.partition_function(grid(3), **options)
    assert ("of budget" in sys.stderr.getvalue()) == shown


def test_short_calls_and_workers_show_no_bar(monkeypatch):
    monkeypatch.setattr(sys, "stderr", Stream(True))
    monkeypatch.setattr(progress, "DELAY", 1e3)
    ttz.partition_function(grid(3))
    monkeypatch.setattr(progress, "DELAY", 0.0)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(ttz.partition_function, grid(3)).result()
    assert sys.stderr.getvalue() == ""
