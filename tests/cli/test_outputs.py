"""The files and tables that the commands write. No output replaces another, or an input."""

import os
import sys
from pathlib import Path

import pytest

import ttz
from tests.platforms import needs_posix

MODEL = "MARKOV 2  2 3  1  2 0 1  6 1 2 3 4 9 6"
COMPARE = ("compare", "m.uai", "--methods", "bp", "--no-evidence")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("m.uai").write_text(MODEL)
    Path("m.uai.evid").write_text("1 0 0")
    Path("paper.svg").write_text("model,log_z\nm.uai,3\n")
    Path("own_solver.py").write_text("def f(model): return 3")
    yield
    sys.modules.pop("own_solver", None)


def contents():
    return {path.name: path.read_bytes() for path in Path().iterdir() if path.is_file()}


@pytest.mark.parametrize(
    "flags",
    [
        "--output r.svg --plot r.svg",
        "--output r.svg --plot ./sub/../r.svg",
        "--output r.csv --plot link.svg",
        "--plot old.svg",
        "--plot paper.svg --column paper.svg",
        "--plot model.svg",
        "--output m.uai",
        "--output m.uai.evid",
        "--output old.svg --column old.svg",
        "--output own_solver.py --function own_solver:f",
        "missing.uai --output missing.uai",
    ],
)
@needs_posix
def test_no_output_replaces_another_file_in_use(run, flags):
    pytest.importorskip("matplotlib")
    Path("sub").mkdir()
    Path("link.svg").symlink_to("r.csv")
    os.link("m.uai", "model.svg")
    assert run(*COMPARE, "--output", "old.svg")[0] == 0
    before = contents()
    status, out, err = run(*COMPARE[:2], *flags.split(), *COMPARE[2:])
    assert (status, out) == (1, "") and "overwrite" in err and contents() == before


@pytest.mark.parametrize(
    ("words", "target"),
    [((*COMPARE, "--output", "r.csv"), "r.csv"), (("logz", "m.uai"), "m.uai"), (("map", "m.uai"), "m.uai.evid")],
)
def test_standard_output_is_an_output_too(run, monkeypatch, words, target):
    with open(target, "a") as stream, monkeypatch.context() as patch:
        before = contents()
        patch.setattr(sys, "stdout", stream)
        status, _, err = run(*words)
    assert status == 1 and "standard output" in err and contents() == before


def test_a_plot_from_python_keeps_the_results():
    pytest.importorskip("matplotlib")
    table, before = ttz.compare(ttz.MRF([2]), "bp", output="r.png"), contents()
    for name in ("r.png", "r"):
        with pytest.raises(ValueError, match="holds the results of a comparison"):
            table.plot(name)
    assert contents() == before


def test_the_mpe_file(run):
    assert run("map", "m.uai", "--mpe", "--no-evidence") == (0, "MPE\n2 1 1\n", "")
    assert run("map", "m.uai", "--mpe", "--with-evidence") == (0, "MPE\n2 0 2\n", "")


def test_tables_for_papers(run):
    assert run(*COMPARE, "--pivot", "log_z", "--digits", 2)[1].split() == [
        "model",
        "ln",
        "Z",
        "bp",
        "m",
        "3.22",
        "3.22",
    ]
    assert r"\begin{tabular}{lrr}" in run(*COMPARE, "--summary", "seconds", "--format", "latex")[1]
    assert (
        "log of the mean" in run(*COMPARE, "--function", "own_solver:f", "--seeds", 2, "--log-mean", "own_solver:f")[1]
    )
    for flags in (["--log-mean", "ais"], ["--digits", 2], ["--pivot", "error", "--digits", 0]):
        assert run(*COMPARE, *flags)[:2] == (1, "")


def test_a_column_as_a_spreadsheet_saves_it(run):
    Path("paper.csv").write_text("\n Model ,Log Z,Lower bound,log10 Z\n,,,\nm.uai,\u22121.5,-2.5,7\n  \n", "utf-8-sig")
    row = run(*COMPARE, "--column", "paper.csv")[1].splitlines()[3].split()
    assert row[:3] == ["m.uai", "paper", "-1.5"] and "-2.5" in row
