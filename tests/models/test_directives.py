"""The comment lines that change a formula's count, and those that nearly do."""

import math
from fractions import Fraction

import pytest

import ttz
from tests.oracles import true_log_z


@pytest.fixture
def read(tmp_path):
    """The formula "1 or 2", which has three models, with one more line."""

    def read(line, name="m.cnf"):
        (tmp_path / name).write_text(f"p cnf 2 1\n{line}\n1 2 0\n")
        return ttz.read_model(tmp_path / name)

    return read


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("32 0", 32),
        ("32", 32),
        ("2**5", 32),
        ("2^5 0", 32),
        ("2**0", 1),
        ("2**5000", 2**5000),
        ("1/3 0", Fraction(1, 3)),
        ("2.5e-700 0", Fraction(25, 10**701)),
        ("1" + "0" * 5000 + " 0", 10**5000),
        ("0 0", 0),
        ("0", 0),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_the_multiplier_is_applied(read, written, value):
    model = read(f"c MUST MULTIPLY BY {written}")
    product = math.prod(Fraction(float(table)) for scope, table in model.factors if not scope)
    assert abs(product - value) <= Fraction(model.log_error) * value and model.log_error < 1e-15
    expected = math.log(3 * Fraction(value).numerator) - math.log(Fraction(value).denominator) if value else -math.inf
    assert ttz.partition_function(model).log_z == pytest.approx(expected, rel=1e-13)


@pytest.mark.parametrize(
    ("line", "count"),
    [
        ("c p weight 1 1 0", 2),
        ("c p weight 1 0 0", 1),
        ("c p weight -1 1.0 0", 1),
        ("C P WEIGHT 1 0.25 0", 1.25),
        ("cp\tweight 1 0.25 0", 1.25),
        ("  c must  multiply by 2", 6),
        ("c p show 1 2 0\nc p optshow 1 2 0", 3),
        ("c\xa0MUST MULTIPLY\xa0BY 2 0", 6),
        ("c red 1 2 0", 3),
        ("c p cnf 5 9", 3),
        ("c c p weight 1 0.25 0", 3),
        ("c # weight 1 0.25", 3),
        ("c height 3 4\nc width 3 4\nc weight 100\nc max 7\nc index 1 2 0", 3),
        ("c weight 1 is the heaviest\nc shows 3 things\nc ind 3 is odd\nc p is a prime, 7 or 11", 3),
        ("c # MUST MULTIPLY BY 32 0\nc c MUST MULTIPLY BY 2\nc to shift it, one must multiply by 2 each time", 3),
        ("c", 3),
    ],
)
def test_counts(read, line, count):
    assert math.exp(true_log_z(read(line))) == pytest.approx(count)


@pytest.mark.parametrize(
    "line",
    [
        "c p weights 1 0.25 0",
        "c weight 1 0.25",
        "c weight -1 1/4 0",
        "c Weight: 1, 0.25",
        "c w 1 0.25",
        "c p w 1 0.25 0",
        "c pweight 1 0.25 0",
        "c p_weight 1 0.25 0",
        "c p-weight 1 0.25 0",
        "c p wieght 1 0.25 0",
        "c p weight: 1 0.25 0",
        "c p weight x1 0.25 0",
        "c p weight 1 0.25",
        "c p weights 1 0.25 0 by hand",
        "c q weight 1 0.25 0",
        "c weight p 1 0.25 0",
        "c p exist 1 0",
        "c p shows 1 0",
        "c show 1 0",
        "c p ind 1 0",
        "c ind: 1 0",
        "c p optshow 1 0",
        "c vp 1 0",
        "vp 1 0",
        "c max 1 0",
        "c t wpmc",
        "c MUST MULTIPLY BY",
        "c MUST MULTIPLY BY two",
        "c MUST MULTIPLY BY -2 0",
        "c MUST MULTIPLY BY 2 3",
        "c MUST MULTIPLY BY 1 + 2i 0",
        "c MUST MULTIPLY BY 2**99999999999",
        "c MUST MULTIPLY BY 1/0",
        "c MUST MULTIPLY BY: 32",
        "c MUST MULTIPLY 32 0",
        "c MUST MUTIPLY BY 2**5",
        "c MUST_MULTIPLY_BY 32",
        "c MULTIPLY BY 32",
        "c o MUST MULTIPLY BY 32 0",
        "c MUST DIVIDE BY 2",
        "c [arjun] MUST MULTIPLY BY 32 0",
        "c o preprocessing is done: must multiply by 2**5",
        "c p literal weight 1 0.25 0",
    ],
)
def test_a_line_that_was_meant_to_count_is_never_a_comment(read, line):
    with pytest.raises(ValueError, match=r"m\.cnf, line 2: "):
        read(line)


def test_two_multipliers_are_refused(read):
    with pytest.raises(ValueError, match="line 3: this is a second multiplier"):
        read("c MUST MULTIPLY BY 2\nc MUST MULTIPLY BY 2")


@pytest.mark.parametrize("name", ["m.wcnf", "m.WCNF", "m.dimacs"])
def test_other_names_of_a_formula(read, name):
    assert math.exp(true_log_z(read("c p weight 1 0.25 0", name))) == pytest.approx(1.25)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_byte_order_mark_tells_the_encoding(tmp_path, encoding):
    """Windows PowerShell redirects a program's output as UTF-16."""
    (tmp_path / "m.cnf").write_bytes("\ufeffc MUST MULTIPLY BY 2 0\r\np cnf 2 1\r\n1 2 0\r\n".encode(encoding))
    assert math.exp(true_log_z(ttz.read_model(tmp_path / "m.cnf"))) == pytest.approx(6)
