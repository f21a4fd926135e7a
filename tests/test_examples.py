"""The examples run in their quick mode, and what they print makes sense."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.oracles import true_log_z
from ttz.api.methods import METHODS
from ttz.models import grid

EXAMPLES = Path(__file__).parents[1] / "examples"
pytestmark = pytest.mark.slow


@pytest.fixture
def quick(tmp_path, monkeypatch, capsys):
    """Run an example, and return the rows of its tables by their first cell."""
    pytest.importorskip("matplotlib")
    monkeypatch.syspath_prepend(EXAMPLES)

    def run(name):
        monkeypatch.setattr(sys, "argv", [name, "--quick", "--figure", str(tmp_path / "figure.png")])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        assert (tmp_path / "figure.png").read_bytes().startswith(b"\x89PNG")
        rows = [line.split(" | ") for line in re.findall(r"^\| (.*) \|$", capsys.readouterr().out, re.MULTILINE)]
        return {row[0]: row[1:] for row in rows}

    return run


def test_digits(quick):
    pytest.importorskip("sklearn")
    rows = quick("digits.py")
    training = {name: float(rows[name][0]) for name in ("ttz", "mean field", "independent pixels")}
    assert training["ttz"] > max(training["mean field"], training["independent pixels"])


def test_segmentation(quick):
    pytest.importorskip("skimage")
    rows = quick("segmentation.py")
    assert float(rows["brightness"][0]) > 0 and float(rows["smoothness"][0]) > 0


def test_temperature(quick):
    rows = quick("temperature.py")
    assert all(rows[method][:2] == ["4", "4"] for method in METHODS if method != "planar")
    assert float(rows["Worst error at T >= 1"][0]) < 1e-8
    assert rows["One batch"][:2] == ["4", "4"]


def test_crf(quick):
    pytest.importorskip("torch", reason="the torch extra is not installed")
    rows = quick("crf.py")
    assert float(rows["Network and grid CRF"][0]) < 0.9 * float(rows["Network alone"][0])


@pytest.mark.parametrize("beta", [0.01, 1, 10])
def test_the_truth_of_the_temperature_experiment(quick, beta):
    fields = np.random.default_rng(0).uniform(-1, 1, (2, 5, 5))
    found = runpy.run_path(str(EXAMPLES / "temperature.py"))["true_log_z"](fields, beta)
    assert found == pytest.approx([true_log_z(grid(5, h=h.ravel(), beta=beta)) for h in fields], rel=1e-14)


def test_coupling(quick):
    rows = quick("coupling.py")
    for family in ("Sherrington-Kirkpatrick", "Hopfield", "Three states", "Three-spin terms"):
        naive, tap, adaptive = map(float, rows[f"{family}, 0.4"][:3])
        assert max(tap, adaptive) < naive / 2


def test_heat_capacity(quick):
    rows = quick("heat_capacity.py")
    heights, errors = zip(*((float(rows[side][1]), float(rows[side][2])) for side in "346"), strict=True)
    assert heights[0] < heights[1] < heights[2] and max(errors) < 1e-6


def test_surface_code(quick):
    rows = quick("surface_code.py")
    (small_low, small_high, _), (large_low, large_high, proved) = (map(float, rows[distance]) for distance in "24")
    assert large_low < small_low / 2 and large_high > small_high and proved > 0.9


def test_the_surface_code_decoder_is_that_of_an_enumeration(quick):
    code = runpy.run_path(str(EXAMPLES / "surface_code.py"))["SurfaceCode"](2)
    errors, prior = np.zeros((4**5, 3, 3), dtype=int), np.array([0.8, 0.09, 0.07, 0.04])
    errors[:, code.is_qubit] = np.indices([4] * 5).reshape(5, -1).T
    syndromes, weights = code.syndromes(errors), prior[errors[:, code.is_qubit]].prod(axis=1)
    kinds, classes = np.unique(syndromes.reshape(-1, 9), axis=0, return_inverse=True)[1].ravel(), code.class_of(errors)
    totals = np.zeros((16, 4))
    np.add.at(totals, (kinds, classes), weights)
    decisions, proved = code.decode(syndromes, prior)
    assert totals[kinds, decisions] == pytest.approx(totals.max(axis=1)[kinds])
    assert np.array_equal(proved, np.diff(np.sort(totals))[kinds, -1] > 1e-12)


def test_domain_walls(quick):
    rows = quick("domain_walls.py")
    ordered, disordered = ([float(cell.split()[0]) for cell in rows[share]] for share in ("0.030", "0.190"))
    assert disordered[1] < 1 < ordered[0] < ordered[1]
