"""What all commands share: the values of flags, the competitions' files, terminals and signals."""

import io
import json
import math
import signal
import sys

import numpy as np
import pytest

import ttz
import ttz.api.reading
import ttz.cli.logz
from tests.cli.test_cli import CASES, GRID
from tests.oracles import true_log_z
from ttz.cli import main


@pytest.fixture
def options_of(run, monkeypatch):
    def call(*flags):
        seen = {}

        def spy(model, method, **options):
            seen.update(options)
            return ttz.partition_function(ttz.MRF([2]))

        monkeypatch.setattr(ttz.cli.logz, "partition_function", spy)
        assert run("logz", CASES / "comments.uai", *flags)[0] == 0
        return seen

    return call


@pytest.mark.parametrize(
    ("word", "seconds"), [("5m", 300), ("5M", 300), ("90s", 90), ("1.5h", 5400), ("1h 30min", 5400), ("9000ms", 9)]
)
@pytest.mark.usefixtures("work_clock")
def test_durations(options_of, word, seconds):
    assert seconds - 1 < options_of("--time-limit", word)["time_limit"] <= seconds


@pytest.mark.parametrize(("word", "size"), [("500MB", 5e8), ("8g", 8e9), ("2GiB", 2**31), ("1e9", 1e9)])
def test_sizes(options_of, word, size):
    assert options_of("--memory-limit", word)["memory_limit"] == size


@pytest.mark.parametrize(
    "flags",
    [
        "--time-limit 5GB",
        "--time-limit 5k",
        "--time-limit 1m30",
        "--time-limit 1s1m",
        "--time-limit 1:30",
        "--memory-limit 5min",
        "--memory-limit 1,000",
        "--tol 1m",
        "--tol 1_0",
        "--effort 2k",
        "--effort true",
        f"--tol {10**400}",
    ],
    ids=lambda flags: flags[:30],
)
def test_a_unit_belongs_to_its_option(run, flags):
    status, out, err = run("logz", GRID, *flags.split())
    assert (status, out, err.count("\n")) == (1, "", 1) and flags.split()[0][2:].replace("-", "_") in err


def test_a_second_flag_does_not_drop_the_other(run):
    status, _, err = run("marginals", GRID, "--probability", "0=1", "--probability", "1=1")
    assert status == 2 and "given twice" in err


@pytest.mark.parametrize(("reading", "left"), [(3, 7), (30, 1)])
def test_reading_counts_against_the_time_limit(options_of, monkeypatch, reading, left):
    clock = type("Clock", (), {"perf_counter": iter([0, reading]).__next__})
    monkeypatch.setattr(ttz.api.reading, "time", clock)
    assert options_of("--time-limit", 10)["time_limit"] == left


def test_pr_is_log10(run):
    status, out, err = run("logz", CASES / "comments.uai", "--pr")
    title, value = out.splitlines()
    assert (status, title, err) == (0, "PR", "")
    assert float(value) == pytest.approx(true_log_z(ttz.read_model(CASES / "comments.uai")) / math.log(10), abs=1e-12)
    assert run("logz", CASES / "all_zero_table.uai", "--pr")[1] == "PR\n-inf\n"
    assert "not converged" in run("logz", GRID, "--pr", "--method", "tt", "--max-rank", 1)[2]


def test_added_variables_are_not_printed(run, tmp_path):
    path = tmp_path / "m.cnf"
    path.write_text("p cnf 8 2\n1 2 3 4 5 6 7 8 0\n-1 0\n")
    title, *numbers = run("marginals", path, "--mar")[1].split()
    assert title == "MAR"
    np.testing.assert_allclose(np.array(numbers, float), [8, 2, 1, 0, *[2, 63 / 127, 64 / 127] * 7], atol=1e-12)
    found = json.loads(run("marginals", path, "--json", "--factors")[1])
    assert (len(found["variables"]), len(found["factors"])) == (8, 1)
    assert run("marginals", path)[1].count("variable ") == 8
    assert run("marginals", path, "--probability", "8=1")[0] == 1


def test_a_cp1252_terminal_gets_the_result(tmp_path, monkeypatch):
    path = tmp_path / "\u03b2 \u6a21\u578b.uai"
    path.write_text("MARKOV 1 2 0")
    for name in ("stdout", "stderr"):
        monkeypatch.setattr(sys, name, io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
    assert main(["compare", str(path), "--methods", "exact"]) == 0
    assert main(["logz", f"{path}.gz"]) == 1
    assert b"0.693147" in sys.stdout.buffer.getvalue()
    assert all(rb"\u03b2" in stream.buffer.getvalue() for stream in (sys.stdout, sys.stderr))


def test_sigterm_is_an_interrupt(run, monkeypatch):
    def terminated(*_, **__):
        assert signal.getsignal(signal.SIGTERM) != signal.SIG_DFL
        signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(ttz.cli.logz, "partition_function", terminated)
    assert run("logz", GRID) == (130, "", "ttz: interrupted\n")
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
