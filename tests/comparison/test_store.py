import csv
import io
import math
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import ttz
from tests.comparison.test_comparison import METHODS, MODELS
from tests.platforms import needs_posix
from ttz.comparison import ComparisonInterrupted
from ttz.comparison.store import _unpack, open_store
from ttz.models import grid, potts

ROOT = Path(__file__).parents[2]
STORED = ROOT / "tests" / "cases" / "stored"


def run(path, models=MODELS, methods=METHODS, **options):
    return ttz.compare(models, methods, certifier="exact", output=path, **options)


def rows_of(path):
    return list(csv.DictReader(io.StringIO(path.read_text(encoding="utf-8", errors="replace"))))


def test_resuming_after_a_write_cut_at_any_point(tmp_path, solved):
    path, models = tmp_path / "out.csv", {'a,"b': grid(2)}
    first = run(path, models, ["bp"])
    whole = path.read_bytes()
    last_row = whole.rindex(b"\n", 0, -1) + 1
    for cut in [*range(last_row, last_row + 12), *range(last_row + 12, len(whole) - 9, 37)]:
        path.write_bytes(whole[:cut])
        solved.clear()
        again = run(path, models, ["bp"])
        assert solved == ["bp"] and again.cells[0].result.seconds == first.cells[0].result.seconds
        assert [row["method"] for row in rows_of(path)] == ["exact", "bp"]


def test_resuming_after_a_spreadsheet_saved_the_file(tmp_path, solved):
    path = tmp_path / "out.csv"
    first = run(path)
    rows = rows_of(path)[::-1]
    for row in rows:
        row |= {
            "model": row["model"].lstrip("0'"),
            "log_z": row["log_z"][:4],
            "lower": "#NAME?",
            "mine": "d\xe9j\xe0\nvu",
        }
    stream = io.StringIO()
    writer = csv.DictWriter(stream, ["mine", *list(rows[0])[:-1]])
    writer.writeheader()
    writer.writerows([*rows, {"mine": "my total"}])
    path.write_bytes(b"\xef\xbb\xbf" + stream.getvalue().rstrip().encode("cp1252"))
    run(path, {"001": MODELS["001"]})
    assert rows_of(path)[3]["model"] == "'=caf\xe9"
    assert run(path).to_csv() == first.to_csv() and len(solved) == 9
    assert path.read_bytes().count(b"d\xe9j\xe0\nvu") == 9 and rows_of(path)[-1]["mine"] == "my total"


def test_other_options_or_a_changed_model_are_run_anew_and_old_rows_stay(tmp_path, solved):
    path, model = tmp_path / "out.csv", grid(2)
    changes = [
        (model, {}, ["exact", "bp"]),
        (model, {"max_sweeps": 3}, ["bp"]),
        (model, {"progress": True, "effort": 1}, []),
        (model.with_evidence({0: 1}), {}, ["exact", "bp"]),
        (grid(2, beta=math.nextafter(1, 2)), {}, ["exact", "bp"]),
        (ttz.SpinModel([0.1], {}), {}, ["exact", "bp"]),
        (ttz.SpinModel([0.1], {}, values=(0, 1)), {}, ["exact", "bp"]),
        (model, {}, []),
    ]
    for changed, options, expected in changes:
        solved.clear()
        run(path, {"m": changed}, ["bp"], **options)
        assert solved == expected
    assert len(rows_of(path)) == 11


def test_failures_are_tried_again_and_replaced(tmp_path):
    path, file = tmp_path / "out.csv", tmp_path / "m.uai"
    assert all(found.failure for found in run(path, [file]).cells)
    ttz.write_model(grid(2), file)
    assert all(found.result for found in run(path, [file]).cells)
    assert [row["failure"] for row in rows_of(path)] == [""] * 3


def test_an_interrupt_keeps_what_is_finished(tmp_path, solved):
    def interrupt():
        assert len(rows_of(tmp_path / "out.csv")) == 3
        raise KeyboardInterrupt

    with pytest.raises(ComparisonInterrupted) as caught:
        run(tmp_path / "out.csv", {"a": grid(2), "b": interrupt})
    assert len(caught.value.comparison.cells) == 3
    run(tmp_path / "out.csv", {"a": grid(2), "b": grid(3)})
    assert len(solved) == 6


@pytest.mark.parametrize("content", [b"model,method\nmine,1\n", b"MARKOV 1 2 0", b"\x00\xff" * 10**5, b"\n"], ids=len)
def test_a_foreign_file_is_left_alone(tmp_path, solved, content):
    (tmp_path / "out.csv").write_bytes(content)
    with pytest.raises(ValueError, match="is not an output file of ttz compare"):
        run(tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_bytes() == content and not solved


@pytest.mark.parametrize("ending", ["", "\n", "\r\n"])
@pytest.mark.parametrize(
    "line",
    ["my note", '"my, note"', '"m","bp",12.5', "m,by hand,3,,,,,,,,,,my options,,", '"m"', '"open quote', ",,3"],
)
def test_a_last_row_that_the_user_added_is_kept(tmp_path, line, ending):
    path = tmp_path / "out.csv"
    ttz.compare({"m": grid(2)}, {"given": [1.0]}, certifier=None, output=path)
    path.write_bytes(path.read_bytes() + (line + ending).encode())
    [expected] = csv.reader(io.StringIO(line + ending, newline=""))
    for _ in range(2):
        ttz.compare({"m": grid(2)}, {"given": [1.0], "bp": "bp"}, certifier=None, output=path)
        with path.open(newline="") as stream:
            rows = list(csv.reader(stream))
        assert rows[2][: len(expected)] == expected and rows[-1][1] == "bp"
        assert len(rows) == 4 or line + ending == '"m"'  # which is also how bp's row would look after a crash


def test_what_the_user_adds_during_a_run_is_kept(tmp_path):
    path = tmp_path / "out.csv"

    def edit():
        path.write_bytes(path.read_bytes() + b"my note")
        return grid(2)

    run(path, {"a": grid(2), "b": edit}, ["bp"])
    assert [row["model"] for row in rows_of(path)] == ["a", "a", "my note", "b", "b"]


@pytest.mark.parametrize("name", ["compare_ttz1.csv", "compare_ttz1_seeds.csv"])
def test_released_files_resume_with_no_record_lost(tmp_path, name):
    path = tmp_path / "out.csv"
    path.write_bytes((STORED / name).read_bytes())
    before = rows_of(path)
    with open_store(path) as store:
        for row in before:
            stored = store.find(_unpack(row["record"])[0])
            assert row["failure"] or [stored.log_z, stored.upper, stored.seconds] == [
                float(row[k]) for k in ("log_z", "upper", "seconds")
            ]
    assert rows_of(path) == before
    known = {"grid": grid(5, h="uniform"), '\'=potts, "3"': potts(3)}
    models = {row["model"].lstrip("'"): known[row["model"]] for row in before}
    table = ttz.compare(models, {"bp": "bp", "tap": "tap", "mine": lambda model, seed: seed}, seeds=2, output=path)
    after = rows_of(path)
    assert [_unpack(row["record"]) for row in after[: len(before)]] == [_unpack(row["record"]) for row in before]
    assert {row["digest"] for row in after} == {row["digest"] for row in before}
    assert table["grid", "auto"].result.log_z == pytest.approx(float(before[0]["log_z"]))


def test_new_columns_leave_the_users_values_alone(tmp_path):
    path = tmp_path / "out.csv"
    run(path, {"m": grid(2)}, ["bp"])
    header, *lines = path.read_text().splitlines()
    path.write_text("\n".join([header + ",seed,column 18,", *(line + ",mine,a,b" for line in lines)]))
    run(path, {"m": grid(2)}, {"bp": "bp", "f": lambda model: {"lower": 99.0}}, seeds=[7])
    rows = rows_of(path)
    assert [row["seed"] for row in rows] == ["mine", "mine", "7"]
    assert (rows[0]["column 18"], rows[0]["column 18'"]) == ("a", "b")
    assert rows[2]["claimed_lower"] == "99.0" and "lower bound 99.0 is" in rows[2]["contradiction"]


@needs_posix
def test_a_second_run_is_refused_under_any_name(tmp_path):
    path, link = tmp_path / "out.csv", tmp_path / "link.csv"
    link.symlink_to(path)

    def second():
        content = path.read_bytes()
        for name in (path, link):
            with pytest.raises(BlockingIOError, match="another run of ttz compare"):
                run(name)
        assert path.read_bytes() == content
        return grid(2)

    assert all(cell.result for cell in run(path, {"m": second}).cells)
    assert all(cell.result for cell in run(link, {"m": grid(2)}).cells)


SOLVER = """
import os, time

def wait(model):
    print(os.getpid(), flush=True)
    time.sleep(100)
"""


@pytest.mark.slow
@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL"])
@needs_posix
def test_a_stopped_run_leaves_its_results_and_no_lock_or_worker(tmp_path, name):
    ttz.write_model(grid(2), tmp_path / "m.uai")
    (tmp_path / "solver.py").write_text(SOLVER)
    words = "compare m.uai --methods bp --certifier none --function solver:wait --workers 1 --output out.csv"
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    command = [sys.executable, "-m", "ttz", *words.split()]
    with subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert int(process.stdout.readline()) != process.pid
            with pytest.raises(BlockingIOError):
                run(tmp_path / "out.csv")
        finally:
            process.send_signal(getattr(signal, name))
        printed = process.communicate(timeout=30)[0]  # the worker holds the pipe open for as long as it lives
    assert name == "SIGKILL" or ("certified ln Z" in printed and process.returncode in (130, 143))
    assert run(tmp_path / "out.csv", {"m": grid(2)}).cells[0].result.converged
