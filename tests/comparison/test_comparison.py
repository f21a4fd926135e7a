import csv
import io
import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest

import ttz
from tests.oracles import true_log_z
from ttz.comparison import Cell, Comparison, ComparisonInterrupted
from ttz.core.result import Result
from ttz.models import grid

INF = math.inf
MODELS = {
    "001": grid(3, beta=0.3),
    "=caf\xe9": grid(3, J="uniform", h="uniform"),
    "void": ttz.MRF([2], [((0,), [0, 0])]),
}
METHODS = ["bp", "mean_field"]
AWKWARD = ["=1+1", " @SUM(A1)", "a|b*c*<i>", "[x]_50% & $\\bad{$ --", "_two\nlines\x1b[2J\u202e"]


def cell(value, lower=-INF, upper=INF, model="m", method="x", certified=(-INF, INF)):
    return Cell(model, method, Result(value, lower, upper, INF, True, "tt", 0.5, {}), certified=certified)


def test_errors_are_the_true_ones_and_failures_are_marked(tmp_path):
    model = grid(3, h=0.4, beta=0.3)  # without a field, bp starts at its fixed point
    with ThreadPoolExecutor(1) as executor:
        table = ttz.compare(
            {"grid": model, "zeros": ttz.MRF([2, 2], [((0, 1), [[0, 1], [1, 1]])]), "lost": tmp_path / "lost.uai"},
            ["sum_all", ("bp", {"max_sweeps": 1}), "mean_field"],
            executor=executor,
        )
    for method in ("auto", "sum_all", "bp(max_sweeps=1)", "mean_field"):
        low, high = table["grid", method].error
        assert low <= table["grid", method].result.log_z - true_log_z(model) <= high < low + 1e-10
        assert table["lost", method].failure.startswith("FileNotFoundError")
    assert table["zeros", "sum_all"].result is None and table["zeros", "mean_field"].error_is_sharp
    assert "failed (2)" in str(table) and "\n(2) FileNotFoundError" in str(table) and "not converged" in str(table)


@pytest.mark.parametrize(
    ("value", "certified", "text"),
    [
        (10.5, (10, 10.000001), "+0.5"),
        (10, (9.99, 10.0299), "within 0.030"),
        (15.01, (10, 14), "1.0 to 5.1"),
        (5.05, (10, INF), "at most -4.9"),
        (12.05, (-INF, 10), "at least 2.0"),
        (12, (-INF, INF), "unknown"),
        (-INF, (-INF, -INF), "0"),
        (-INF, (-INF, 3), "at most 0"),
        (-INF, (1, 2), "-inf"),
        (3, (-INF, -INF), "+inf"),
    ],
)
def test_the_error_claims_only_what_is_proved(value, certified, text):
    assert cell(value, certified=certified).error_text == text


def test_bounds_are_intersected_and_contradictions_raise():
    assert Comparison([cell(2, 1, 5), cell(4, 3, 9, method="y")])["m", "x"].certified == (3, 5)
    with pytest.raises(AssertionError, match="bug in ttz"):
        Comparison([cell(2, 1, 2), cell(4, 3, 9, method="y")])


@pytest.fixture
def awkward():
    cells = [cell(1e-20, 0.0, 1.0, model=name, method=name) for name in AWKWARD]
    return Comparison([*cells, Cell("last", "bp", None, "=|\x07$")])


def test_names_stay_text_in_a_terminal_and_a_spreadsheet(awkward):
    assert all(line.isprintable() for line in awkward.to_text().split("\n"))
    assert len(awkward.to_text().splitlines()) == 9
    rows = list(csv.DictReader(io.StringIO(awkward.to_csv())))
    assert [row["model"] for row in rows[:3]] == ["'=1+1", "' @SUM(A1)", AWKWARD[2]]
    assert rows[5]["failure"] == "'=|\\x07$" and float(rows[0]["log_z"]) == 1e-20


def test_names_stay_text_in_markdown(awkward):
    markdown_it = pytest.importorskip("markdown_it")
    tokens = markdown_it.MarkdownIt().enable(["table", "strikethrough"]).parse(awkward.to_markdown())
    inline = [token.children for token in tokens if token.type == "inline"]
    assert {child.type for children in inline for child in children} == {"text"}
    shown = [children[0].content for children in inline[7:42:7]]
    assert shown == ["=1+1", "@SUM(A1)", *AWKWARD[2:4], r"_two\nlines\x1b[2J\u202e"]


def test_names_stay_text_in_latex(awkward):
    lines = awkward.to_latex().splitlines()
    assert lines[7].startswith(r"{[}x{]}\_50\% \& \$\textbackslash{}bad\{\$ -{}- & $0$ to $1$ &")
    assert r"& $1\times 10^{-20}$ &" in lines[7]
    assert lines[6].startswith(r"a\textbar{}b{*}c{*}\textless{}i\textgreater{} &")


def test_names_stay_text_in_the_plot(awkward, tmp_path):
    pytest.importorskip("matplotlib")
    figure = awkward.plot(tmp_path / "plot.png")  # as mathtext, the fourth name would raise
    labels = [text.get_text() for text in figure.legends[0].get_texts()]
    assert labels[:4] == AWKWARD[:4] and labels[4].startswith("_two")
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_a_plot_of_nothing_but_failures(tmp_path):
    pytest.importorskip("matplotlib")
    errors = Comparison([Cell("m", "bp", None, "no")]).plot(tmp_path / "plot.png").axes[0]
    assert [line.get_marker() for line in errors.lines if len(line.get_xdata())] == ["x"]


def test_shared_options_reach_the_methods_that_know_them():
    table = ttz.compare(MODELS["=caf\xe9"], {"short": "bp", "long": ("bp", {"max_sweeps": 3})}, max_sweeps=2)
    assert [table[0, label].result.details["sweeps"] for label in ("short", "long")] == [2, 3]
    with pytest.raises(TypeError, match="none of the methods has the option 'max_rank'"):
        ttz.compare(MODELS, METHODS, max_rank=4)
    with pytest.raises(ValueError, match="the method 'bp' is given twice"):
        ttz.compare(MODELS, ["bp", "bp"])


def test_a_plot_that_fails_keeps_the_old_picture(tmp_path, monkeypatch):
    figure = pytest.importorskip("matplotlib.figure")

    def half_written(self, path):
        path.write_bytes(b"half")
        raise OSError("the disk is full")

    (tmp_path / "plot.svg").write_bytes(b"old")
    table = Comparison([cell(1.0, 0.0, 2.0)])
    table.plot(tmp_path / "plain")
    monkeypatch.setattr(figure.Figure, "savefig", half_written)
    with pytest.raises(OSError, match="disk is full"):
        table.plot(tmp_path / "plot.svg")
    assert (tmp_path / "plot.svg").read_bytes() == b"old"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["plain.png", "plot.svg"]


def test_a_comparison_and_its_interrupt_can_be_pickled():
    table = ttz.compare(MODELS["001"], {"mine": lambda model, seed: seed}, seeds=2)
    back = pickle.loads(pickle.dumps(ComparisonInterrupted(table)))
    assert isinstance(back, ComparisonInterrupted) and back.comparison.cells == table.cells
    assert back.comparison[0, "mine"].spread == math.sqrt(0.5)


def test_a_huge_error_is_not_shown_as_infinite():
    assert ttz.compare([ttz.MRF([2])], {"wild": lambda model: 1e308}).cells[-1].error_text == "+1e+308"
