"""Sparse UAI, Ergo and DIMACS files, comments, and numbers that could be misread."""

import itertools
import math
import random
from fractions import Fraction

import numpy as np
import pytest

import ttz
from tests.oracles import log_joint, true_log_z

SPARSE = "SPARSEMARKOV\n3\n2 3 2\n3\n2 1 0\n0\n3 0 2 1\n\n4.7 2\n2 0 3.4\n0 1 0\n\n2 0\n\n1 1\n1 0 2 5\n"
ERGO = """/* Network */
3
2 3 2
/* Parents,
   by number */
0
1 0
2 1 0
/* Probabilities */
2
0.3 0.7
6
0.1 0.2 0.7 0.5 0.25 0.25
12
0.9 0.1 0.8 0.2 0.7 0.3 0.6 0.4 0.5 0.5 0 1
"""
WEIGHTED = "c t wmc\np cnf 8 3\nc p weight 1 0.25 0\nc p weight -1 3/2 0\n1 -2 0\n-1 2 3 4 5 -6 7 8 0\n3 -8 0\n"
BAYES = "BAYES\n2\n2 2\n2\n1 0\n2 0 1\n\n2\n0.7 0.3\n4\n{}\n"


@pytest.fixture
def read(tmp_path):
    def read(name, text, evidence=None):
        (tmp_path / name).write_bytes(text.encode())
        if isinstance(evidence, str):
            (tmp_path / "e").write_text(evidence)
            evidence = tmp_path / "e"
        return ttz.read_model(tmp_path / name, evidence)

    return read


def tables(model):
    return [(scope, table.tolist()) for scope, table in model.factors]


def weights(model):
    """The weight of each state of the file's own variables."""
    joint = np.exp(log_joint(model.cardinalities, model.factors, model.log))
    return joint.sum(axis=tuple(range(model.n_variables - model.n_auxiliary, model.n_variables))).astype(float)


def test_c_lines_are_comments(read):
    plain = BAYES.format("0.9 0.1 0.2 0.8")
    commented = "c\nc 1 2 # /*\n" + plain.replace("\n", "\n  comment 3\n") + "c"
    assert tables(read("m.uai", commented)) == tables(read("m.uai", plain))
    assert read("m.uai", plain, "c seen\n1 1 0\n").evidence == {1: 0}
    with pytest.raises(ValueError, match="line 5: expected a number, but found 'c'"):
        read("m.uai", "c\nc\nMARKOV\nc\n1 c 2")


def test_sparse_tables(read):
    found = tables(read("m.suai", SPARSE))
    assert found[:2] == [((1, 0), [[4.7, 0], [4.7, 4.7], [3.4, 4.7]]), ((), 2)]
    assert found[2] == ((0, 2, 1), [[[1, 1, 1], [1, 1, 1]], [[1, 1, 5], [1, 1, 1]]])
    assert tables(read("m.suai", "SPARSEBAYES 0 1 0 7 1 3")) == [((), 3)]


def test_random_sparse_files_hold_their_tables(read):
    rng = np.random.default_rng(0)
    for _ in range(40):
        counts = rng.integers(1, 4, 4)
        scopes = [tuple(rng.permutation(4)[: rng.integers(5)].tolist()) for _ in range(rng.integers(5))]
        factors = [(scope, rng.integers(3, size=counts[list(scope)])) for scope in scopes]
        words = ["SPARSEMARKOV", 4, *counts, len(scopes), *(word for scope in scopes for word in (len(scope), *scope))]
        for _, table in factors:
            others = rng.permutation(np.argwhere(table != 1))
            words += [1, len(others), *(word for state in others for word in (*state, table[tuple(state)]))]
        assert tables(read("m.suai", " ".join(map(str, words)))) == [(s, table.tolist()) for s, table in factors]


@pytest.mark.parametrize(
    "tail", ["", "/* Names */\na b c\n/* Labels */\n1 2\nx y z\nn y\n/* Centers */\n1 1 2 2 3 3\n"]
)
def test_ergo_with_its_evidence(read, tail):
    model = read("m.erg", ERGO + tail, "/* Evidence */\n2\n2 1\n1 0\n")
    assert [scope for scope, _ in model.factors] == [(0,), (0, 1), (1, 0, 2)]
    assert math.exp(true_log_z(model)) == pytest.approx(0.3 * 0.1 * 0.1 + 0.7 * 0.5 * 0.2)


def test_random_formulas_agree_with_enumeration(read):
    rng, longest = random.Random(0), 0
    for _ in range(60):
        n = rng.randint(1, 11)
        clauses = []
        for _ in range(rng.randint(0, 3)):
            clause = [v * rng.choice([-1, 1]) for v in rng.sample(range(1, n + 1), rng.choice([n, rng.randint(0, n)]))]
            clauses.append(clause + [v * rng.choice([-1, 1, 1]) for v in clause[: rng.randint(0, 1)]])
        given = {s * v: rng.choice([0, 0.25, 3]) for v in range(1, n + 1) if rng.random() < 0.3 for s in (-1, 1)}
        lines = [" ".join(map(str, [*clause, 0])) for clause in clauses]
        lines += [f"c p weight {literal} {weight} 0" for literal, weight in given.items()]
        model = read("m.cnf", "\n".join([f"p cnf {n} {len(clauses)}", *rng.sample(lines, len(lines))]))
        expected = [
            all(set(clause) & set(state) for clause in clauses) * math.prod(given.get(v, 1) for v in state)
            for state in itertools.product(*[(-v, v) for v in range(1, n + 1)])
        ]
        np.testing.assert_allclose(weights(model).ravel(), expected, rtol=1e-14)
        longest = max(longest, model.n_auxiliary)
    assert longest >= 4


@pytest.mark.parametrize("length", [6, 7, 10, 11, 60])
def test_a_long_clause_forbids_one_state(read, length):
    literals = [v if v % 3 else -v for v in range(1, length + 1)]
    lines = [f"c p weight {literal} 1e-3 0" for literal in literals]
    model = read("m.cnf", "\n".join([f"p cnf {length} 1", *lines, *map(str, literals), "0"]))
    assert sum(group.tables.size for group in model.groups) < 20 * length
    result = ttz.partition_function(model)
    assert result.lower <= math.log(1 - Fraction(999, 1000) ** length) <= result.upper < result.lower + 1e-9


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("p cnf 0 0", 1),
        ("p cnf 3 1\n0\n", 0),
        ("c x\n\np  cnf\t3 2 \r\n 1 -2\nc y\n3 0 2 0\n%\n0\n\n", 3),
        ("p cnf 2 1\nc p show 2 0\nc p show 1 0\n1 2 0", 3),
        ("c independent of\nc t mc\nc weights are absent\np cnf 2 0", 4),
        ("c p weight -1 0.3 0\np cnf 2 1\n1 0", 1.4),
        ("p cnf 1 1\nc p weight 1 0.99999999999999999999 0\n-1 0", 1e-20),
    ],
)
def test_counts(read, text, count):
    assert weights(read("m.cnf", text)).sum() == pytest.approx(count, rel=1e-14, abs=0)


def test_log_error_covers_the_rounding_of_weights(read):
    model = read("m.cnf", "p cnf 3 0\n" + "".join(f"c p weight {v} 1/3 0\n" for v in (1, 2, 3)))
    moved = sum(abs(3 * Fraction(table[1]) - 1) for _, table in model.factors)
    assert 0 < moved <= model.log_error < 4e-16


def test_evidence_cannot_name_an_added_variable(read):
    assert read("m.cnf", WEIGHTED, "1 7 1").evidence == {7: 1}
    for evidence in ("1 8 1", {8: 1}):
        with pytest.raises(ValueError, match="8 is not among the variables: there are 8"):
            read("m.cnf", WEIGHTED, evidence)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("m.LG", "MARKOV 1 2 1 1 0 2 0\n-1.#INF\n", "line 2: .*'-1.#INF'.*Write -inf"),
        ("m.uai", "MARKOV 1 2 1 1 0 2 1 1.#QNAN0", "1.#QNAN0"),
        ("m.uai", "MARKOV 1 2 1 1 0 2 1 1_5", "found '1_5'"),
        ("m.uai", "MARKOV 1 2 1 1 0 2 1 \u0661", "expected a number"),
        ("m.fg", "1 1 0 2 1 1 1_5", "found '1_5'"),
        ("m.uai", BAYES.format("0.9 0.2 0.1 0.8"), "line 6: factor 1 .*pgmpy.*from_pgmpy.*MARKOV"),
        ("m.uai", BAYES.format("0.9 0.102 0.1 0.898"), "pgmpy"),
        ("m.uai", BAYES.format("0.667 0.2 0.334 0.8"), "pgmpy"),
        ("m.suai", SPARSE.replace("2 0 3.4", "3 0 3.4"), "line 10: variable 1 has no state 3"),
        ("m.suai", SPARSE.replace("2 0 3.4", "0 1 3.4"), "line 11: factor 0 lists entry 1 twice"),
        ("m.suai", SPARSE.replace("4.7", "-4.7"), "line 9: factor 0 has the entry -4.7"),
        ("m.suai", SPARSE.replace("4.7 2", "4.7 1e15"), "ends before the table of factor 0"),
        ("m.suai", "SPARSEMARKOV 2 1e5 1e5 1 2 0 1 1 0", "passes the limit"),
        ("m.erg", ERGO.replace("\n1 0\n", "\n1 1\n"), "line 12: the table of factor 1"),
        ("m.erg", ERGO + "/* more */ 1", "line 16: more numbers follow"),
        ("m.cnf", WEIGHTED + "c p show 1 2 0", "line 8: .*projected count.*no partition function"),
        ("m.cnf", WEIGHTED + "c p show 0", "projected"),
        ("m.cnf", WEIGHTED + "c ind 1 2 0", "projected"),
        ("m.cnf", WEIGHTED.replace("wmc", "pwmc"), "line 1: .*projected"),
        ("m.cnf", WEIGHTED.replace("wmc", "mc"), "line 1: .*plain count"),
        ("m.cnf", WEIGHTED + "w 2 0.5", "another dialect"),
        ("m.cnf", "p cnf 1 0\nc weights 0.3 0.7", "another dialect"),
        ("m.cnf", WEIGHTED + "x1 2 0", "XOR"),
        ("m.cnf", WEIGHTED + "c p weight 2 2 0", "line 8: literal -2 needs a weight"),
        ("m.cnf", WEIGHTED + "c p weight 1 0.5 0", "two different weights"),
        ("m.cnf", WEIGHTED + "c p weight 9 0.5 0", "variables are 1 to 8"),
        ("m.cnf", WEIGHTED.replace("0.25", "-0.25"), "line 3: .*negative"),
        ("m.cnf", WEIGHTED.replace("0.25", "0.2+1i"), "real weight"),
        ("m.cnf", WEIGHTED.replace("0.25", "1_5"), "real weight"),
        ("m.cnf", WEIGHTED.replace("0.25", "1/0"), "divides by zero"),
        ("m.cnf", WEIGHTED.replace("0.25", "1e-400"), "beyond the range"),
        ("m.cnf", WEIGHTED.replace("cnf", "wcnf"), "line 2: expected the line: p cnf"),
        ("m.cnf", WEIGHTED.replace("-8", "-9"), "line 7: -9 is no literal"),
        ("m.cnf", WEIGHTED[:-2], "does not end in 0"),
        ("m.cnf", WEIGHTED + "1 0", "line 8: the header declares 3 clauses, but the file holds 4"),
        ("m.cnf", "p cnf 999999999999 0", "limit"),
    ],
    ids=lambda value: repr(value)[-30:],
)
def test_bad_files_are_explained(read, name, text, message):
    with pytest.raises(ValueError, match=message):
        read(name, text)


@pytest.mark.parametrize("table", ["0.9 0.1 0.2 0.8", "0.9 0.1 0.1 0.9", "0.9 0.2 0.3 0.8", "1 0 0 0"])
def test_other_bayes_tables_are_read_as_they_stand(read, table):
    assert read("m.uai", BAYES.format(table)).factors[1][1].ravel().tolist() == list(map(float, table.split()))


def test_a_hash_after_a_number_still_begins_a_comment(read):
    assert tables(read("m.uai", "MARKOV 1 2 1 1 0 2 1.# one\n3#three")) == [((0,), [1, 3])]


@pytest.mark.parametrize("name", ["m.cnf", "m.suai", "m.erg"])
def test_formats_that_are_only_read_are_not_written(tmp_path, name):
    with pytest.raises(ValueError, match="a format that can be written"):
        ttz.write_model(ttz.MRF([2]), tmp_path / name)


def plain_reading(name, text):
    """The weight of every state, by a reader that takes one word at a time."""
    lines = [line.split() for line in text.splitlines()]
    if name == "m.cnf":
        given = {int(line[3]): Fraction(line[4]) for line in lines if line[:3] == ["c", "p", "weight"]}
        given = {-literal: 1 - weight for literal, weight in given.items()} | given
        header, *rest = (line for line in lines if line and line[0][0] != "c")
        literals = [float(word) for line in rest for word in line]
        ends = [-1, *(at for at, literal in enumerate(literals) if literal == 0)]
        clauses = [set(literals[a + 1 : b]) for a, b in itertools.pairwise(ends)]
        states = itertools.product(*[(-v, v) for v in range(1, int(header[2]) + 1)])
        return [all(c & set(s) for c in clauses) * float(math.prod(given.get(v, 1) for v in s)) for s in states]
    numbers = map(float, [word for line in lines if line[:1] != ["c"] for word in line][name == "m.suai" :])

    def some(count=None):
        return [int(next(numbers)) for _ in range(int(next(numbers)) if count is None else count)]

    counts, factors = some(), []
    scopes = [some() for _ in range(some(1)[0])] if name == "m.suai" else [[*some(), v] for v in range(len(counts))]
    for scope in scopes:
        table = np.full([counts[v] for v in scope], next(numbers))
        for state in range(some(1)[0]) if name == "m.suai" else np.ndindex(table.shape):
            state = tuple(some(len(scope))) if name == "m.suai" else state
            table[state] = next(numbers)
        factors.append((scope, table))
    assert next(numbers, None) is None
    return np.exp(log_joint(counts, factors)).astype(float).ravel()


@pytest.mark.parametrize(
    ("name", "text"),
    [("m.suai", SPARSE), ("m.erg", "3\n2 3 2\n0\n1 0\n2 1 0" + ERGO.split("*/")[-1]), ("m.cnf", WEIGHTED)],
    ids=["suai", "erg", "cnf"],
)
@pytest.mark.slow
def test_damaged_files_are_read_right_or_refused(read, name, text):
    rng, accepted = random.Random(1), 0
    junk = ["", "\n", "0", "1", "2", "3", "-1", "-2", "9", "0.5", "1e30", "nan", "inf", "1_0", "x", "1/2", "\0", "0 0"]
    for _ in range(400):
        words = text.replace("\n", " \n ").split(" ")
        for _ in range(rng.randint(1, 2)):
            at = rng.randrange(len(words))
            words[at : at + rng.choice([0, 1, 1, 1, 3])] = [rng.choice(junk)]
        try:
            model = read(name, " ".join(words))
        except ValueError as error:
            assert name in str(error) and "\n" not in str(error)
        else:
            accepted += 1
            np.testing.assert_allclose(weights(model).ravel(), plain_reading(name, " ".join(words)), rtol=1e-13)
    assert accepted > 20
