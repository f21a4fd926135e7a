"""Whatever a public call returns or raises can be imported from ``ttz``, and shows well in a notebook."""

from decimal import Decimal
from xml.etree import ElementTree

import numpy as np
import pytest

import ttz

MODEL = ttz.MRF([2, 2], [((0, 1), [[3, 1], [1, 3]])], names=["<b>", "$x$"], state_labels=[["<i>", "&"]] * 2)
SPINS = ttz.SpinModel([0.1, 0.2], {(0, 1): 0.5})


def fitted():
    return ttz.fit(ttz.LogLinear([2], {"h": ttz.Term([(0,)], [0, 1])}), [[0], [1], [1]])


ANSWERS = {
    "Result": lambda: ttz.partition_function(MODEL),
    "Marginals": lambda: ttz.marginals(MODEL),
    "Probability": lambda: ttz.probability(MODEL, {"<b>": "&"}),
    "JointMarginal": lambda: ttz.joint_marginal(MODEL, ["<b>"]),
    "Samples": lambda: ttz.sample(MODEL, 500),
    "BestState": lambda: ttz.most_probable(MODEL),
    "Expectation": lambda: ttz.expectation(MODEL, [((0,), [0, 1])]),
    "Thermodynamics": lambda: ttz.thermodynamics(SPINS, [0.5, 1]),
    "Susceptibility": lambda: ttz.susceptibility(SPINS),
    "LogPartitions": lambda: ttz.prepare(MODEL).log_z([np.zeros((30, 1, 2, 2))]),
    "Outcome": lambda: next(ttz.batch({"<b>": MODEL})),
    "Fit": fitted,
    "Comparison": lambda: ttz.compare({"<b>": MODEL}, "bp"),
    "Pivot": lambda: ttz.compare({"<b>": MODEL}, "bp").pivot(),
    "MRF": lambda: MODEL.with_evidence({"<b>": "<i>"}),
    "SpinModel": lambda: SPINS,
}


@pytest.mark.parametrize("name", ANSWERS)
def test_answers_are_exported_and_show_as_short_tables(name):
    answer = ANSWERS[name]()
    assert type(answer) is getattr(ttz, name) and name in ttz.__all__
    page = ElementTree.fromstring(answer._repr_html_())
    assert page.findall(".//td") and not page.findall(".//i") and len("".join(page.itertext())) < 5000


def test_a_notebook_shows_bounds_rounded_outward():
    result = ttz.Result(2 / 3, 2 / 3, 2 / 3, 0.0, True, "exact", 0.0, {})
    rows = {row[0].text: row[1].text for row in ElementTree.fromstring(result._repr_html_()).iter("tr")}
    assert Decimal(rows["lower"]) < Decimal(2 / 3) < Decimal(rows["upper"])


def test_errors_are_exported():
    with pytest.raises(ttz.OptionError):
        ttz.partition_function(MODEL, max_ranks=1)
    with pytest.raises(ttz.FactorError):
        ttz.MRF([2], [((0,), [1, -1])])
    assert issubclass(ttz.ComparisonInterrupted, KeyboardInterrupt) and issubclass(ttz.UnusedEvidenceWarning, Warning)
