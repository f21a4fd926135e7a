import bz2
import csv
import gzip
import lzma
import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ttz
from tests.oracles import true_log_z
from ttz.models import MRF, evidence_beside, read_model, write_model
from ttz.models.files import storage, tokens, uai
from ttz.testing import mrfs

CASES = Path(__file__).parents[1] / "cases"
EXPECTED = list(csv.DictReader((CASES / "expected.csv").read_text().splitlines()))
VALUES = [pytest.param(row, id=row["file"]) for row in EXPECTED if row["ln_z"] != "error"]
PAIR = "MARKOV\n2\n2 3\n1\n2 0 1\n\n6\n1 2 3\n4 5 6\n"


def read_case(row):
    return read_model(CASES / row["file"], CASES / row["evidence"] if row["evidence"] else None)


def contents(model):
    tables = [(scope, table.tolist()) for scope, table in model.factors]
    return model.cardinalities.tolist(), tables, model.log, model.evidence


@pytest.fixture
def save(tmp_path):
    def save(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


@pytest.mark.parametrize("row", VALUES)
def test_cases_read_as_expected(row):
    assert true_log_z(read_case(row)) == pytest.approx(float(row["ln_z"]), rel=1e-15, abs=1e-15)


@pytest.mark.parametrize("method", ["auto", "exact", "tt"])
@pytest.mark.parametrize("row", VALUES)
def test_cases_solve_as_expected(row, method):
    model = read_case(row)
    result = ttz.partition_function(model, method=method)
    assert result.lower <= true_log_z(model) <= result.upper
    if method != "tt":
        assert result.log_z == pytest.approx(float(row["ln_z"]), abs=1e-9)
        assert result.width <= 1e-8


@pytest.mark.parametrize("row", [row for row in EXPECTED if row["ln_z"] == "error"], ids=lambda row: row["file"])
def test_bad_cases_name_the_file_and_line(row):
    with pytest.raises(ValueError, match=rf"{row['evidence'] or row['file']}, line \d+: [^\n]+$"):
        read_case(row)


def test_competition_models_round_trip(uai_dir, tmp_path):
    for name in ("relational_3.uai", "linkage_16.uai", "Promedus_11.uai", "2bitcomp_5.cnf.uai"):
        model = read_model(uai_dir / name, evidence_beside(uai_dir / name))
        write_model(model, tmp_path / name, tmp_path / "e")
        assert contents(read_model(tmp_path / name, tmp_path / "e")) == contents(model)


@pytest.mark.parametrize("name", ["comments.uai", "log_tables.LG", "scope_unsorted.fg"])
@pytest.mark.parametrize(
    "change",
    [
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: data.replace(b"\n", b"\r"),
        lambda data: data.replace(b"\n", b" \n\t\n"),
        lambda data: data.lower().strip(),
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: b"# caf\xe9 1 2\n" + data,
    ],
)
def test_spelling_changes_nothing(save, monkeypatch, name, change):
    expected = contents(read_model(CASES / name))
    monkeypatch.setattr(tokens, "_PIECE", 5)
    assert contents(read_model(save(name.swapcase(), change((CASES / name).read_bytes())))) == expected


@pytest.mark.parametrize(("suffix", "codec"), [(".gz", gzip), (".bz2", bz2), (".XZ", lzma)])
def test_compression(save, monkeypatch, suffix, codec):
    packed = codec.compress(PAIR.encode())
    path = save(f"m.uai{suffix}", packed)
    assert contents(read_model(path)) == contents(read_model(save("m.uai", PAIR)))
    write_model(read_model(path), path)
    assert codec.decompress(path.read_bytes()).startswith(b"MARKOV")
    for damaged in (packed[:-12], PAIR):
        with pytest.raises(ValueError, match=f"m.uai{suffix}: damaged"):
            read_model(save(f"m.uai{suffix}", damaged))
    with pytest.raises(ValueError, match="if it is compressed"):
        read_model(save("m.uai", packed))
    monkeypatch.setattr(storage, "MAX_BYTES", 1000)
    with pytest.raises(ValueError, match="limit of 1,000 bytes"):
        read_model(save(f"m.uai{suffix}", codec.compress(b" " * 2000)))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("m.txt", PAIR, "does not tell the format"),
        ("m.uai", "# nothing\n", "empty"),
        ("m.uai", PAIR[7:], "line 1: expected MARKOV or BAYES, but found '2'"),
        ("m.uai", PAIR.encode("utf-16-le"), "UTF-8"),
        ("m.uai", PAIR.replace("5", "5,5"), "line 9: .*'5,5'.*decimal point"),
        ("m.uai", PAIR.replace("5", "nan"), "line 9: factor 0 has the entry nan"),
        ("m.uai", PAIR.replace("5", "inf"), "line 9: factor 0 has the entry inf"),
        ("m.uai", PAIR.replace("5", "1e-400"), "line 9: 1e-400 is beyond the range"),
        ("m.uai", PAIR.replace("5", "7e-324"), "line 9: 7e-324 is beyond the range"),
        ("m.uai", PAIR.replace("5", "1e400"), "line 9: 1e400 is beyond the range"),
        ("m.LG", PAIR.replace("5", "-1e400"), "line 9: -1e400 is beyond the range"),
        ("m.LG", PAIR.replace("5", "-1e300"), "line 9: .*-inf for a forbidden state"),
        ("m.uai", PAIR + "7\n", "line 10: more numbers follow the last table"),
        ("m.uai", PAIR.replace("\n6\n", "\n4\n"), "line 7: .* its entry count, 6, but found 4"),
        ("m.uai", PAIR.replace("2 0 1", "2 0 2"), "line 5: a scope names variable 2"),
        ("m.uai", PAIR.replace("2 0 1", "2 0 0.5"), "line 5: a variable in a scope must be a whole number"),
        ("m.uai", "MARKOV 1 2\n1\n2 0 0\n4 1 1 1 1", "line 3: factor 0 repeats a variable"),
        ("m.uai", "MARKOV 2\n2 0 0", "line 2: a state count must be a whole number, at least 1"),
        ("m.uai", "MARKOV 1e15 2", "ends before the state counts"),
        ("m.uai", "MARKOV 1e30", "below 2\\*\\*53"),
        ("m.uai", "MARKOV 1 2 1e15 1 0", "ends before the scopes of its"),
        ("m.uai", "MARKOV 1 2 1 1e15 0", "ends before the scope of factor 0"),
        ("m.uai", "MARKOV 1 1e15 0", "the limit is"),
        ("m.uai", "MARKOV 2 1e4 1e4 1 2 0 1 1e8 1", "ends before the table of factor 0"),
        ("m.uai", f"MARKOV 2000 {'2 ' * 2000} 1 2000 {' '.join(map(str, range(2000)))}", "passes the limit"),
        ("m.fg", "1\n2\n0 1\n100000 100000\n0", "line 2: factor 0 passes the limit"),
        ("m.fg", "1\n1\n0\n2\n1e15\n0 1", "ends before the entries of factor 0"),
        ("m.fg", "1\n1\n0\n2\n1\n2 1", "line 6: factor 0 lists entry 2, but has 2"),
        ("m.fg", "1\n1\n0\n2\n2\n1 1\n1 3", "line 7: factor 0 lists entry 1 twice"),
        ("m.fg", "1\n1\n0\n2\n1\n1 -1", "line 6: factor 0 has the entry -1"),
        ("m.fg", "0\n1\n0\n2\n0", "line 2: more numbers follow"),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_bad_files_are_explained(save, name, content, message):
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        read_model(save(name, content))


@pytest.mark.parametrize("name", ["scope_unsorted.uai", "scope_unsorted.fg"])
@pytest.mark.slow
def test_any_missing_or_changed_word_reads_or_is_explained(save, name):
    words = (CASES / name).read_text().split()
    for at in range(len(words)):
        with pytest.raises(ValueError, match=name):
            read_model(save(name, " ".join(words[:at])))
        for word in ("", "0", "40", "-1", "nan"):
            try:
                assert read_model(save(name, " ".join([*words[:at], word, *words[at + 1 :]]))).n_factors == 4
            except ValueError as error:
                assert name in str(error)


def test_a_long_tail_is_refused_without_being_parsed(save):
    with pytest.raises(ValueError, match="line 10: more numbers follow"):
        read_model(save("m.uai.gz", gzip.compress(PAIR.encode() + b"0 " * 2**22 + b"unread")))


def test_extreme_entries_that_float64_holds_are_read(save):
    model = read_model(save("m.uai", "MARKOV 1 5 1 1 0 5 0e-999 0.000 4.94066e-324 1e-310 1.7e308"))
    assert model.factors[0][1].tolist() == [0, 0, 5e-324, 1e-310, 1.7e308]
    assert read_model(save("m.LG", "MARKOV 1 2 1 1 0 2 -inf -Infinity")).factors[0][1].tolist() == [-math.inf] * 2


@pytest.mark.parametrize(
    ("text", "sample", "expected"),
    [
        ("0", None, {}),
        ("1\n0", None, {}),
        ("1 1 2", None, {1: 2}),
        ("1\n1 2", 0, {1: 2}),
        ("1\n1 1 2", None, {1: 2}),
        ("2\n1 2\n0 1\n", None, {1: 2, 0: 1}),
        ("2\n0\n0\n1\n0\n", None, {0: 0, 1: 0}),
        ("1 2 1 2 0 1", None, {1: 2, 0: 1}),
        ("2\n1 0 1\n0", 0, {0: 1}),
        ("2\n1 0 1\n0", 1, {}),
        ("2\n1 0 1\n0", None, "holds 2 samples"),
        ("2\n1 0 1\n0", 2, "no sample 2"),
        ("2\n1 0 1\n0", -1, "no sample -1"),
        ("3\n1 0 1\n1 1 0", None, "neither"),
        ("2 0 1 1", None, "neither"),
        ("2\n0 1\n0 0", None, "line 3: variable 0 is given both"),
        ("2\n0 1\n1 3", None, "line 3: 3 is not among the states of variable 1"),
        ("1 2 0", None, "2 is not among the variables"),
        ("", None, "empty"),
    ],
)
def test_evidence_layouts(save, text, sample, expected):
    paths = save("m.uai", PAIR), save("m.uai.evid", text)
    if isinstance(expected, str):
        with pytest.raises(ValueError, match=f"m.uai.evid.*{expected}"):
            read_model(*paths, sample=sample)
    else:
        assert read_model(*paths, sample=sample).evidence == expected


def test_a_sample_needs_an_evidence_file(save):
    path = save("m.uai", PAIR)
    with pytest.raises(ValueError, match="evidence file"):
        read_model(path, {0: 1}, sample=0)


def test_fg_labels_with_gaps_become_names(save, tmp_path):
    path = save("m.fg", "1\n\n2\n7 1\n2 3\n2\n1 5\n4 0.5\n")
    model = read_model(path, {1: 2})
    assert model.names == (1, 7)
    assert contents(model) == ([3, 2], [((1, 0), [[0, 0, 0.5], [5, 0, 0]])], False, {0: 2})
    write_model(model, path, tmp_path / "e")
    assert (tmp_path / "e").read_text() == "1 1 2\n"
    assert contents(read_model(path, tmp_path / "e")) == contents(model)


@given(mrfs(min_variables=0), st.booleans())
def test_own_format_round_trips_exactly(tmp_path, model, as_fg):
    path = tmp_path / ("m.LG" if model.log else "m.fg" if as_fg else "m.uai")
    write_model(model, path, tmp_path / "e")
    counts, tables, *rest = contents(read_model(path, tmp_path / "e"))
    assert (counts, tables[: model.n_factors], *rest) == contents(model)
    assert all(set(table) == {1} and path.suffix == ".fg" for _, table in tables[model.n_factors :])


@given(mrfs(), st.sampled_from(["m.uai", "m.LG", "m.fg"]))
def test_one_file_in_any_format_has_the_models_z(tmp_path, model, name):
    write_model(model, tmp_path / name)
    assert true_log_z(read_model(tmp_path / name)) == pytest.approx(true_log_z(model), abs=1e-12)


@pytest.mark.parametrize("name", ["m.uai", "m.fg"])
@pytest.mark.parametrize("log_weight", [710.0, -720.0, -1000.0])
def test_weights_beyond_float64_are_not_written(save, name, log_weight):
    path = save(name, "old")
    with pytest.raises(ValueError, match=r"factor 0 .* named \.LG"):
        write_model(MRF([2], [((0,), [0, log_weight])], log=True), path)
    assert path.read_text() == "old"


def test_lost_names_get_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="cannot hold names"):
        write_model(MRF([2], names=["a"]), tmp_path / "m.uai")


def test_a_failed_write_leaves_the_old_file(save, tmp_path, monkeypatch):
    def full_disk(numbers):
        raise OSError("no space left")

    path, model = save("m.uai", "old"), MRF([2], [((0,), np.ones(2))])
    with pytest.raises(FileNotFoundError, match="no folder"):
        write_model(model, path, tmp_path / "missing" / "e")
    with pytest.raises(ValueError, match="different files"):
        write_model(model, path, path)
    monkeypatch.setattr(uai, "line", full_disk)
    with pytest.raises(OSError, match="no space"):
        write_model(model, path)
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("m.uai", "old")]
