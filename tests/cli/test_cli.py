import json
import math
import re
import shlex
import shutil
import signal
import subprocess
import sys
from decimal import Decimal
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import ttz
import ttz.cli.logz
from tests.oracles import true_log_z, true_marginal
from tests.platforms import needs_posix
from ttz.api.methods import METHODS, get_method
from ttz.api.solve import Interrupted
from ttz.models import sherrington_kirkpatrick

ROOT = Path(__file__).parents[2]
CASES = ROOT / "tests" / "cases"
GRID, BAYES = ROOT / "examples" / "grid.uai", CASES / "bayes_parents.uai"


def test_printed_bounds_hold_the_truth(run):
    status, out, err = run("logz", GRID)
    lower, upper = (Decimal(re.search(rf"{side} +(\S+)", out)[1]) for side in ("lower", "upper"))
    assert (status, err) == (0, "")
    assert lower < Decimal(str(true_log_z(ttz.read_model(GRID)))) < upper < lower + Decimal("1e-6")


def test_json_has_the_fields_and_flags_reach_the_method(run):
    flags = "--max-rank", 2, "--memory-limit", "1GB", "--gauge", "none"
    found = json.loads(run("logz", GRID, "--method", "tt", *flags, "--json")[1])
    expected = ttz.partition_function(ttz.read_model(GRID), "tt", max_rank=2, memory_limit=1e9, gauge="none")
    assert list(found) == list(vars(expected))
    assert (found["log_z"], found["converged"]) == (expected.log_z, False)
    assert json.loads(run("logz", CASES / "all_zero_table.uai", "--json")[1])["upper"] == "-inf"


def test_explain_shows_the_steps_and_keeps_json_clean(run):
    assert re.search(
        r"^1 +\w+ +(setup|proof).*stopped because.*\nln Z ", run("logz", GRID, "--explain")[1], re.M | re.S
    )
    _, out, err = run("logz", GRID, "--explain", "--json")
    assert json.loads(out)["details"]["steps"][-1]["engine"] in err


def test_every_option_is_a_flag(run):
    flags = set(re.findall(r"--[\w-]+", run("logz", "--help")[1]))
    names = {name for method in METHODS for name in get_method(method).option_names} - {"executor"}
    assert {"--" + name.replace("_", "-") for name in names} | {"--no-certify"} <= flags


@pytest.mark.parametrize("command", ["logz", "info", "marginals", "map", "compare"])
def test_unused_evidence_gets_a_note(run, command):
    status, _, err = run(command, BAYES)
    assert status == 0 and "bayes_parents.uai.evid" in err and err.count("\n") == 1
    given = ["--with-evidence"] if command == "compare" else ["--evidence", f"{BAYES}.evid"]
    for flags in (given, ["--with-evidence"], ["--no-evidence"]):
        assert run(command, BAYES, *flags)[::2] == (0, "")
    assert run(command, BAYES, *given, "--no-evidence")[0] == 2


def test_info(run):
    facts = json.loads(run("info", GRID, "--json")[1])
    assert (facts["variables"], facts["factors"], facts["entries"], facts["zeros"]) == (64, 176, 576, 0)
    assert 8 <= facts["exact_width_bits"] <= 12 and facts["tt_cut_bits"] == 8 and facts["exact_within_limits"]
    assert "within the limits" in run("info", GRID)[1] and "Z = 0" in run("info", CASES / "all_zero_table.uai")[1]
    assert not json.loads(run("info", GRID, "--json", "--effort", "1e-9")[1])["exact_within_limits"]
    assert run("info", GRID, "--effort", "1e-9")[0] == 0


def test_samples_of_evidence(run):
    path = CASES / "evid_two_samples.uai"
    found = json.loads(run("logz", path, "--evidence", f"{path}.evid", "--sample", 1, "--json")[1])
    assert found["lower"] <= true_log_z(ttz.read_model(path, f"{path}.evid", sample=1)) <= found["upper"]


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["logz", CASES / "truncated.uai"], 1, "truncated.uai, line"),
        (["info", "no\nsuch\x1b.uai"], 1, r"no\nsuch\x1b.uai: No such file"),
        (["logz", GRID, "--method", "t"], 1, "Did you mean 'tt'?"),
        (["logz", GRID, "--method", "bp", "--tol", 1], 1, "has no option 'tol'"),
        (["logz", GRID, "--tol", "small"], 1, "tol must be a number"),
        (["logz", GRID, "--tol", "nan"], 1, "tol must be a number"),
        (["logz", GRID, "--method", "exact", "--effort", "1e-12"], 3, "exact summation needs"),
        (["logz", GRID, "--rank", 2], 2, "unrecognized arguments"),
        ([], 2, "COMMAND"),
        (["marginals", CASES / "all_zero_table.uai"], 1, "Z = 0"),
        (["marginals", GRID, "--probability", "0=1,0=0"], 2, "distinct variables"),
        (["marginals", GRID, "--probability", "64=0"], 1, "64 is not among the variables"),
        (["compare", GRID, "--methods", "tt:8"], 2, "tt:max_rank=8"),
        (["compare", GRID, "--plot", "plot.txt"], 1, "must end in"),
        (["compare", GRID, "--output", CASES / "expected.csv"], 1, "not an output file"),
    ],
)
def test_bad_input_is_one_line(run, words, status, message):
    found, out, err = run(*words)
    assert (found, out) == (status, "")
    assert message in err and err.count("\n") == 1


def test_marginals_in_each_form(run):
    model, words = ttz.read_model(BAYES, f"{BAYES}.evid"), ("marginals", BAYES, "--evidence", f"{BAYES}.evid")
    truth = [true_marginal(model, [v]) for v in range(model.n_variables)]
    title, numbers = run(*words, "--mar")[1].splitlines()
    assert title == "MAR"
    expected = np.concatenate([[len(truth)], *([len(table), *table] for table in truth)])
    np.testing.assert_allclose(np.array(numbers.split(), float), expected, atol=1e-12)
    found = json.loads(run(*words, "--json", "--factors")[1])
    np.testing.assert_allclose(found["factors"][-1], true_marginal(model, model.factors[-1][0]), atol=1e-12)
    assert run(*words, "--factors")[1].startswith(f"variable 0: {truth[0][0]:.6g} ")
    found = json.loads(run(*words, "--probability", "0=1", "--json")[1])
    assert found["lower"] <= truth[0][1] <= found["upper"] < found["lower"] + 1e-9


def test_compare_goes_on_past_a_bad_file(run):
    status, out, err = run("compare", CASES / "truncated.uai", GRID, "--methods", "bp:max_sweeps=2", "--format", "csv")
    assert status == 1 and "no result for" in err
    assert ["ValueError" in line for line in out.splitlines()[1:]] == [True, True, False, False]


def test_an_interrupt_prints_the_interval_so_far(run, monkeypatch):
    def interrupted(model, method, **options):
        raise Interrupted(ttz.partition_function(model, "mean_field"))

    monkeypatch.setattr(ttz.cli.logz, "partition_function", interrupted)
    status, out, err = run("logz", GRID, "--json")
    assert (status, err, json.loads(out)["upper"]) == (130, "ttz: interrupted\n", "inf")


def test_the_bar_is_on_only_on_a_terminal(run, monkeypatch):
    words = ("compare", GRID, "--methods", "bp", "--certifier", "none")
    assert run(*words)[2] == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "0/1" in run(*words)[2] and run(*words, "--no-progress")[2] == ""


@pytest.mark.slow
def test_the_commands_of_the_docs_run(run, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    commands = re.findall(r"^ttz (.*)", (ROOT / "docs" / "reference" / "cli.md").read_text(), re.MULTILINE)
    assert len(commands) > 5 and [run(*shlex.split(command))[0] for command in commands] == [0] * len(commands)


@pytest.mark.slow
def test_workers_give_the_same_values(run):
    def values(*more):
        out = run("compare", GRID, BAYES, "--methods", "bp,tt", "--format", "csv", *more)[1]
        return [line.split(",")[:5] for line in out.splitlines()]

    assert values("--workers", 2) == values()


TELLING_OF_ITS_FIRST_BOUND = """
import math, sys
from ttz.cli import main
from ttz.core.budget import Budget

report = Budget.report

def tell(budget, best):
    report(budget, best)
    if math.isfinite(best.upper - best.lower):
        Budget.report = report
        print("bounded", file=sys.stderr, flush=True)

Budget.report = tell
sys.exit(main())
"""


@pytest.mark.slow
@needs_posix
def test_a_real_ctrl_c(tmp_path):
    path = tmp_path / "hard.uai"
    ttz.write_model(sherrington_kirkpatrick(70).with_evidence({0: 1}), path, evidence=f"{path}.evid")
    command = [sys.executable, "-c", TELLING_OF_ITS_FIRST_BOUND, "logz", path, "--json"]
    listen = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background job inherits "ignore"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=ROOT, preexec_fn=listen, **pipes) as process:
        assert "note" in process.stderr.readline()
        assert process.stderr.readline() == "bounded\n"
        process.send_signal(signal.SIGINT)
        out, err = process.communicate(timeout=60)
    found = json.loads(out)
    assert (process.returncode, err) == (130, "ttz: interrupted\n")
    assert -math.inf < found["lower"] <= found["log_z"] <= found["upper"] < math.inf
