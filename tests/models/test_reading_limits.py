"""Reading keeps to a time and a memory limit, and refuses before the work is done."""

import gzip
import tracemalloc

import pytest

import ttz
from ttz.cli import main
from ttz.core.budget import Budget
from ttz.models import grid

DECLARED = {
    "m.suai": "SPARSEMARKOV 2 9000 9000 1 2 0 1 1 0",
    "m.fg": "1\n2 0 1 9000 9000 1 0 1",
    "m.cnf": "p cnf 30000000 0\n",
}


def peak_of_refusal(path, match, **limits):
    tracemalloc.start()
    try:
        with pytest.raises(ttz.BudgetError, match=f"reading .*{path.name} .*{match}"):
            ttz.read_model(path, **limits)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", DECLARED)
def test_a_small_file_that_declares_large_tables(tmp_path, name):
    (tmp_path / name).write_text(DECLARED[name])
    assert peak_of_refusal(tmp_path / name, "Raise memory_limit", memory_limit=1e8) < 1e7


@pytest.mark.parametrize("suffix", ["uai", "LG", "fg", "erg", "cnf"])
@pytest.mark.parametrize(("limit", "value"), [("time_limit", 1), ("memory_limit", 1e8)])
def test_a_large_file_is_refused_from_its_size(tmp_path, suffix, limit, value):
    with open(path := tmp_path / f"m.{suffix}", "wb") as stream:
        stream.truncate(500_000_000)
    assert peak_of_refusal(path, f"Raise {limit}", **{limit: value}) < 1e6


def test_a_compressed_file_is_refused_as_it_grows(tmp_path):
    (path := tmp_path / "m.uai.gz").write_bytes(gzip.compress(b" " * 10**7) * 50)
    assert peak_of_refusal(path, "Raise memory_limit", memory_limit=1e6) < 1e8


def test_a_slow_reading_is_cut_short(tmp_path, monkeypatch):
    ttz.write_model(grid(3), path := tmp_path / "m.uai")
    monkeypatch.setattr(Budget, "used", 5.0)
    peak_of_refusal(path, "cut short", time_limit=2)


@pytest.mark.usefixtures("work_clock")
def test_a_small_file_needs_no_budget(tmp_path):
    ttz.write_model(grid(3), path := tmp_path / "m.uai")
    assert ttz.read_model(path, memory_limit=1, time_limit=1e-9).n_factors == 21


@pytest.mark.parametrize(
    ("command", "status"), [("logz", 3), ("map", 3), ("marginals", 3), ("info", 3), ("compare", 1)]
)
def test_each_command_holds_reading_to_its_limits(tmp_path, capsys, command, status):
    (path := tmp_path / "m.fg").write_text(DECLARED["m.fg"])
    assert main([command, str(path), "--memory-limit", "100MB"]) == status
    assert f"reading {path} needs about" in capsys.readouterr().err


def test_compare_reads_a_path_within_its_limits(tmp_path):
    (path := tmp_path / "m.fg").write_text(DECLARED["m.fg"])
    assert f"reading {path} needs about" in ttz.compare([path], ["bp"], memory_limit=1e8).cells[-1].failure
