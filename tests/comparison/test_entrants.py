import csv
import io
import math
import statistics
import sys
from fractions import Fraction
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import ttz
from tests.oracles import true_log_z
from ttz.api.methods import METHODS, get_method
from ttz.cli import main
from ttz.comparison.entrants import RANDOM_METHODS
from ttz.models import grid

MODELS = {"warm": grid(2, beta=0.3), "cold": grid(2, 3, J="uniform", h="uniform", beta=2)}
TRUTH = {name: float(true_log_z(model)) for name, model in MODELS.items()}
WARM = {"warm": MODELS["warm"]}


def noisy(model, rng, scale=1.0):
    return 3 + scale * rng.normal()


def one(answer):
    return ttz.compare(WARM, {"mine": lambda model: answer})["warm", "mine"]


@pytest.mark.parametrize(
    "answer",
    [
        *(3, Fraction(3), np.float32(3), np.array(3.0), {"log_z": 3}, {"lower": 2, "upper": 4}),
        *(SimpleNamespace(log_z=3), SimpleNamespace(log_z=3, lower=None, upper=9), SimpleNamespace(upper=3)),
    ],
    ids=repr,
)
def test_a_function_is_judged_against_the_proved_interval(answer):
    cell = one(answer)
    assert cell.result.log_z == 3 and cell.error == pytest.approx((3 - TRUTH["warm"],) * 2, abs=1e-12)
    assert cell.contradiction is None and (cell.result.lower, cell.result.upper) == (-math.inf, math.inf)


@pytest.mark.parametrize(
    "answer",
    [None, "3", True, np.True_, (2, 4), np.ones(2), 3j, np.complex64(3), math.nan, math.inf, np.ma.masked, {"z": 3}],
    ids=repr,
)
def test_what_is_no_answer_fails_its_cell_alone(answer):
    cell = one(answer)
    assert cell.result is None and cell.failure.startswith(("TypeError", "ValueError"))
    assert cell.certified[0] <= TRUTH["warm"] <= cell.certified[1] < TRUTH["warm"] + 1e-10


def test_functions_in_a_list_go_by_their_names():
    table = ttz.compare(WARM, [noisy, (noisy, {"scale": 0}), sys.exit, "bp"], certifier=None)
    assert [cell.method for cell in table.cells] == ["noisy", "noisy(scale=0)", "exit", "bp"]
    assert table["warm", "noisy"].result.log_z == noisy(None, np.random.default_rng(0))
    assert table["warm", "noisy(scale=0)"].result.log_z == 3 and table["warm", "exit"].failure.startswith("SystemExit")


@pytest.mark.parametrize(
    ("lower", "upper", "words"),
    [(3.5, 9, "lower bound 3.5 is 0.54 above"), (0, 2.5, "upper bound 2.5 is 0.46 below"), (-math.inf,) * 2 + ("inf",)],
)
def test_a_false_bound_is_flagged_and_changes_nothing_else(lower, upper, words):
    table = ttz.compare(WARM, {"mine": lambda model: SimpleNamespace(log_z=3, lower=lower, upper=upper), "bp": "bp"})
    [cell] = table.contradicted
    assert cell.method == "mine" and cell.claimed == (lower, upper) and words in cell.contradiction
    assert cell.certified == ttz.compare(WARM, "bp").cells[0].certified
    assert all("FALSE BOUND (1)" in text for text in (table.to_text(), table.to_markdown(), table.to_latex()))
    assert [words in row["contradiction"] for row in csv.DictReader(io.StringIO(table.to_csv()))] == [0, 1, 0]


def test_claims_certify_nothing_even_when_resumed(tmp_path, solved):
    methods = {"a": lambda model: {"lower": 5, "upper": 6}, "b": lambda model: {"log_z": 1, "lower": 2, "upper": 1}}
    methods["a"].ttz_version = methods["b"].ttz_version = 1
    for _ in range(2):
        table = ttz.compare(WARM, methods, certifier=None, output=tmp_path / "out.csv")
        assert table["warm", "a"].error_text == "unknown" and table["warm", "a"].claimed == (5, 6)
        assert [cell.method for cell in table.contradicted] == ["b"] and len(solved) == 2


def test_seeds_give_the_mean_and_spread(tmp_path, solved, monkeypatch):
    monkeypatch.setattr(noisy, "ttz_version", 1, raising=False)
    methods = {"mine": noisy, "ais": ("ais", {"chains": 9, "steps": 4}), "bp": "bp", "fixed": partial(noisy, rng=None)}
    ttz.compare(WARM, methods, seeds=2, output=tmp_path / "out.csv")
    solved.clear()
    table = ttz.compare(WARM, methods, seeds=3, output=tmp_path / "out.csv")
    assert solved == ["function", "ais", "function"]  # the third seed, and the failure
    alone = {
        "mine": [noisy(None, np.random.default_rng(seed)) for seed in range(3)],
        "ais": [ttz.partition_function(WARM["warm"], "ais", chains=9, steps=4, rng=s).log_z for s in range(3)],
    }
    for label, values in alone.items():
        cell = table["warm", label]
        assert [(run.seed, run.result.log_z) for run in cell.runs] == list(enumerate(values))
        assert cell.result.log_z == pytest.approx(np.mean(values)) and cell.spread == statistics.stdev(values) > 0
        assert f"{cell.spread:.2g}" in table.to_text() and repr(cell.spread) in table.to_csv()
    assert table["warm", "bp"].runs == table["warm", "fixed"].runs == () and "mean of 3 seeds" in table.to_latex()


def test_a_seed_that_fails_or_lies_is_not_averaged_away():
    table = ttz.compare(WARM, {"mine": lambda model, seed: {"lower": 4 / seed}}, seeds=[0, 1, 8])
    cell = table["warm", "mine"]
    assert cell.result.log_z == 2.25 and cell.failure.startswith("seed 0: ZeroDivisionError") and cell.contradiction
    assert "FALSE BOUND (1), mean of 2 seeds, 1 of 3 seeds failed (2)" in str(table)


def test_the_plot_shows_seeds_spread_and_false_bounds(tmp_path):
    pytest.importorskip("matplotlib")
    with np.errstate(all="raise"):
        table = ttz.compare(WARM, {"$mine{": lambda model, seed: {"lower": 4 + seed}, "given": [3.0]}, seeds=3)
        lines = table.plot(tmp_path / "plot.png").axes[0].lines
    heights = {line.get_marker(): line.get_ydata() + np.zeros(1) for line in lines if len(line.get_ydata())}
    assert heights["."] + TRUTH["warm"] == pytest.approx([4, 5, 6])
    assert heights["None"] + TRUTH["warm"] == pytest.approx([4, 6]) and len(heights["X"]) == 1


@pytest.mark.parametrize("method", [name for name in METHODS if name not in RANDOM_METHODS])
def test_the_methods_that_run_once_prove_their_value_or_ignore_the_seed(method):
    first, second = (ttz.partition_function(grid(3, J="uniform", beta=0.4), method, rng=seed) for seed in (1, 2))
    assert abs(first.log_z - second.log_z) <= (1e-6 if "tol" in get_method(method).option_names else 0)


def test_a_column_of_results_from_elsewhere(tmp_path):
    columns = {
        "by name": {"cold": 1.0, "warm": {"log_z": 2.0, "upper": 2.5, "seconds": 7}, "not compared": 0},
        "in order": np.ma.array([2.0, 9.0], mask=[False, True]),
        "repeats": [[1, 3], None],
    }
    table = ttz.compare(MODELS, columns, output=tmp_path / "out.csv")
    assert [table["warm", label].result.log_z for label in columns] == [2, 2, 2]
    assert table["cold", "by name"].error == pytest.approx((1 - TRUTH["cold"],) * 2)
    assert table["warm", "by name"].result.seconds == 7 and table.contradicted == (table["warm", "by name"],)
    assert table["cold", "in order"].failure == "no result was given" and table["warm", "repeats"].spread == 2**0.5
    assert "nan" not in str(table) + table.to_csv()
    again = ttz.compare(MODELS, {"by name": [5.0, 1.0]}, output=tmp_path / "out.csv")
    assert again["warm", "by name"].result.log_z == 5 and again["cold", "by name"].result.log_z == 1


def test_pandas_columns_go_by_their_index():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"log_z": [1.0, 2.0], "lower": [math.nan, 0.0]}, index=["cold", "warm"])
    table = ttz.compare(MODELS, {"frame": frame, "series": frame["log_z"]}, certifier=None)
    assert [cell.result.log_z for cell in table.cells] == [2, 2, 1, 1] and table.cells[0].claimed == (0, math.inf)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"methods": {"c": [1.0]}}, "lists 1 results, but there are 2 models"),
        ({"methods": {"c": {0: 1.0, 1: 2.0}}}, "the models are named"),
        ({"methods": {"c": {"warm": "1.0"}}}, "of 'c', for the model 'warm'"),
        ({"methods": {"c": {1.0, 2.0}}}, "results in a list or a dict"),
        ({"methods": [[1.0, 2.0]]}, "need a label"),
        ({"models": set(MODELS.values())}, "cannot be a set"),
        ({"certifier": noisy}, "one of ttz's own methods"),
        ({"seeds": True}, "seeds, unless"),
        ({"seeds": [1, 1]}, "distinct integers"),
        ({"progress": "False"}, "True or False"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ttz.compare(**{"models": MODELS} | arguments)


def test_the_command_takes_functions_columns_and_seeds(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    ttz.write_model(WARM["warm"], "m.uai")
    (tmp_path / "my_estimator.py").write_text("def guess(model, seed):\n    return seed\n")
    (tmp_path / "paper.csv").write_text("model,log_z,upper\nm.uai,2,2.5")
    words = ["compare", "m.uai", "--methods", "bp", "--column", "paper.csv", "--format", "csv"]
    assert main([*words, "--function", "my_estimator:guess", "--seeds", "3"]) == 0
    out, err = capsys.readouterr()
    rows = {row["method"]: row for row in csv.DictReader(io.StringIO(out))}
    assert (rows["my_estimator:guess"]["spread"], rows["paper"]["log_z"]) == ("1.0", "2.0") and "2.5 is 0.46" in err
    for row in ("m.uai,2,5,3", "m.uai,1_5,", "m.uai,two,", "m.uai,2"):
        (tmp_path / "paper.csv").write_text(f"model,log_z,upper\n{row}\n")
        assert main(words) == 1 and "paper.csv, line 2" in capsys.readouterr().err
