"""Tables for papers: what each entry says, which are in bold, and that LaTeX sets them within a page."""

import csv
import io
import math
import shutil
import subprocess
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

import ttz
from ttz.comparison import Cell, Comparison
from ttz.comparison.figures import QUANTITIES, figure_of
from ttz.models import grid

INF = math.inf
AWKWARD = ["=1+1", "a|b*c*<i>", "[x]_50% & $\\bad{$ --", "\u03b2 = 1e-3, \u039b \u2264 inf", '~^#"`', "caf\xe9\n\x1b"]


def cell(method, value, lower=-INF, upper=INF, *, model="m", converged=True, seconds=1.0, seed=None):
    return Cell(
        model, method, ttz.Result(value, lower, upper, upper - lower, converged, method, seconds, {}), seed=seed
    )


def truth(value, model="m", width=0.0):
    return cell("auto", value, value - width, value + width, model=model)


def entries(pivot):
    """The body of the Markdown table."""
    return [line.strip("| ").split(" | ") for line in pivot.to_markdown().split("\n\n")[0].splitlines()[2:]]


@pytest.fixture
def table():
    cells = [
        truth(37.9),
        cell("wmb", -131.0, -300.0004, 38.0001, converged=False, seconds=0.5),
        cell("mean_field", 25.7326, 25.7326, seconds=0.0123),
        cell("bp", 39.75, converged=False),
        Cell("m", "tap", None, "needs spins"),
    ]
    return Comparison(cells, certifier="auto")


@pytest.mark.parametrize(
    ("quantity", "row"),
    [
        ("error", ["37.900", "[-340, +0.11]", "-12 (a)", "**+1.9** (b)", "failed"]),
        ("log_z", ["37.900", "[-300.001, 38.001]", "\u2265 25.732", "**39.750** (a)", "failed"]),
        ("lower", ["37.900", "-300.001", "**25.732**", "none", "failed"]),
        ("upper", ["37.900", "**38.001**", "none", "none", "failed"]),
        ("seconds", ["0.50", "**0.012**", "1.0", "failed"]),
    ],
)
def test_entries(table, quantity, row):
    assert entries(table.pivot(quantity)) == [["m", *row]]


def test_the_middle_of_two_bounds_is_never_shown(table):
    claimed = ttz.compare([ttz.MRF([1])], {"mine": lambda model: {"lower": -262, "upper": 0}})
    for shown in (table, claimed):
        for text in (shown.to_text(), shown.pivot("log_z").to_latex(), shown.pivot().to_csv(), str(shown.summary())):
            assert "131" not in text and "168" not in text


@given(st.floats(-1e12, 1e12), st.floats(1e-3, 1e9), st.integers(1, 6))
def test_printed_bounds_are_still_bounds(lower, width, digits):
    shown = cell("wmb", lower, lower, lower + width)
    printed = [Decimal(figure_of(shown, side, digits).text) for side in ("lower", "upper")]
    assert printed[0] <= Decimal(lower) and Decimal(lower + width) <= printed[1]


def test_bold_claims_only_what_is_proved():
    methods = [cell("a", 10.5), cell("b", 11.9), cell("c", 20.0)]
    assert entries(Comparison([truth(11, width=1), *methods], "auto").pivot())[0][1:] == [
        "[10.000, 12.000]",
        "**\u00b11.6**",
        "**\u00b12.0**",
        "[+7.9, +11]",
    ]
    assert "**" not in Comparison([truth(11, width=10), *methods], "auto").pivot().to_markdown()
    assert entries(Comparison(methods).pivot()) == [["m", *["unknown"] * 4]]
    false = ttz.compare([ttz.MRF([1])], {"false": lambda model: {"lower": 1e-3}, "far": lambda model: 5}).pivot()
    assert entries(false)[0][2:] == ["+0.0010 (a,b)", "**+5.0**"] and "proved false" in str(false)


def test_a_model_with_no_possible_state():
    table = Comparison([truth(-INF), cell("bp", 3.0), cell("wmb", -INF, -INF, -INF)], "auto")
    assert entries(table.pivot()) == [["m", "-inf", "+inf", "**0**"]]
    assert all(table.pivot(quantity).to_latex() and table.summary(quantity).to_csv() for quantity in QUANTITIES)


def test_frames_hold_numbers(table):
    pytest.importorskip("pandas")
    frame = table.to_dataframe().set_index("method")
    assert list(frame.index) == ["auto", "wmb", "mean_field", "bp", "tap"]
    assert frame.loc["bp", "error"] == pytest.approx(1.85) and frame.loc["bp", "lower"] == -INF
    assert math.isnan(frame.loc["tap", "log_z"]) and frame.loc["tap", "failure"] == "needs spins"
    assert set(frame.select_dtypes(exclude=["number", "bool"])) == {"model", "contradiction", "failure"}
    wide = table.pivot("log_z").to_dataframe()
    assert wide.loc["m"].dropna().to_dict() == {
        "wmb lower": -300.0004,
        "wmb upper": 38.0001,
        "mean_field": 25.7326,
        "bp": 39.75,
    }
    assert Comparison([cell("=x", 1.0, model="=y")]).to_dataframe().loc[0, "model"] == "=y"
    assert len(Comparison([]).to_dataframe()) == 0


def test_a_summary_by_family():
    errors = {"d/Grids_11.uai": 1, "d/Grids_12.uai.gz": -3, "d/Grids_13.uai": 8, "d/2bit_5.cnf.uai": 0.5}
    cells = [one for name, e in errors.items() for one in (truth(0, name), cell("a", e, model=name))]
    cells += [cell("b", 2, model=name) if e != 8 else Cell(name, "b", None, "no") for name, e in errors.items()]
    table = Comparison(cells, "auto")
    assert [row[0] for row in entries(table.pivot())] == ["Grids\\_11", "Grids\\_12", "Grids\\_13", "2bit\\_5.cnf"]
    assert entries(table.summary()) == [["Grids", "3", "3.0", "**2.0** (a)"], ["2bit", "1", "**0.50**", "2.0"]]
    assert entries(table.summary(statistic="mean"))[0] == ["Grids", "3", "**4.0**", "inf (a)"]
    for families in (lambda name: "all", dict.fromkeys(errors, "all")):
        assert entries(table.summary(families=families, statistic="max"))[0][:3] == ["all", "4", "**8.0**"]
    with pytest.raises(ValueError, match="is given no family"):
        table.summary(families={})
    with pytest.raises(ValueError, match="one of error, log_z, lower, upper, seconds"):
        table.pivot("time")


def test_one_seed_at_minus_infinity_does_not_spoil_the_log_of_the_mean():
    values = [-INF, 1000 + math.log(2), 1000]
    table = ttz.compare([ttz.MRF([1])], {"is": lambda model, seed: values[seed], "other": {"0": values}}, seeds=3)
    assert table[0, "is"].result.log_z == -INF and table[0, "is"].log_mean == pytest.approx(1000)
    combined = table.with_log_mean("is")
    assert entries(combined.pivot("log_z"))[0][2:] == ["**1000.000**", "-inf"]
    assert "log of the mean of 3 seeds" in str(combined)
    assert table.with_log_mean()[0, "other"].result.log_z == pytest.approx(1000)
    with pytest.raises(ValueError, match="no method 'ais'"):
        table.with_log_mean("ais")


@pytest.fixture
def awkward():
    return Comparison(cell(method, 1.0, 0.0, 2.0, model=name) for name in AWKWARD for method in AWKWARD[:4])


def test_names_stay_text(awkward):
    pivot = awkward.pivot("log_z")
    assert "<i>" not in pivot._repr_html_() + awkward._repr_html_() and "&lt;i&gt;" in pivot._repr_html_()
    assert r"\ensuremath{\beta} = 1e-3, \ensuremath{\Lambda} \ensuremath{\leq} inf &" in pivot.to_latex()
    header, first, *_ = csv.reader(io.StringIO(pivot.to_csv()))
    assert header[1] == first[0] == "'=1+1" and float(first[1]) == 1


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_with_no_package_and_stays_within_the_page(table, awkward, tmp_path):
    real = ttz.compare({f"Segmentation_{n}": grid(n, h="uniform", beta=30) for n in range(3, 7)}, effort=1e-4)
    large = Comparison(cell(f"method {m}", -1234.5 * m, model=f"Model_{n}") for n in range(80) for m in range(12))
    pivots = [one.pivot(quantity) for one in (table, awkward, real) for quantity in QUANTITIES]
    body = "\n\n".join(pivot.to_latex() for pivot in [*pivots, real.summary(), large.pivot("log_z")])
    (tmp_path / "t.tex").write_text(
        f"\\documentclass{{article}}\\begin{{document}}\n{body}\n\\end{{document}}", "utf-8"
    )
    done = subprocess.run(["pdflatex", "-interaction=nonstopmode", "t.tex"], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0 and b"Overfull" not in done.stdout, done.stdout.decode(errors="replace")[-2000:]
