"""pyAgrum's networks, and the files that it saves against the UAI format."""

import itertools
import math
import re
from pathlib import Path

import numpy as np
import pytest

import ttz
from tests.oracles import true_log_z
from ttz.models import from_pyagrum

CASES = Path(__file__).parents[1] / "cases" / "pyagrum"


@pytest.fixture
def gum():
    module = pytest.importorskip("pyagrum")
    module.initRandom(1)
    return module


@pytest.mark.parametrize("name", ["markov.uai", "bayes.uai"])
@pytest.mark.parametrize(
    "change", [str, lambda text: text.replace("\n", "\r\n"), lambda text: re.sub(" +", "\t", text)], ids=range(3)
)
def test_files_saved_by_pyagrum_are_refused(tmp_path, name, change):
    (tmp_path / name).write_bytes(change((CASES / name).read_text()).encode())
    with pytest.raises(ValueError, match=r"line \d+: .*saved by pyAgrum.*against the format.*from_pyagrum"):
        ttz.read_model(tmp_path / name)


def test_other_comments_are_only_comments(tmp_path):
    text = (CASES / "bayes.uai").read_text()
    for comment in ("", r" # P(\1 | its parents)"):
        (tmp_path / "m.uai").write_text(re.sub(r"   # (\w)", comment, text))
        assert math.exp(true_log_z(ttz.read_model(tmp_path / "m.uai", {1: 1}))) == pytest.approx(0.615)


@pytest.mark.parametrize(
    ("kind", "structure", "read"),
    [
        ("BN", "a->b[3]->c;b->d[4]", True),
        ("BN", "a->c<-b", False),
        ("BN", "a[3]->c[2]<-b[4];c->d", False),
        ("MRF", "a--b", False),
        ("MRF", "a[3]--b[2]--c[4]", False),
        ("MRF", "a[3];b", True),
    ],
)
def test_what_pyagrum_saves_is_read_right_or_refused(gum, tmp_path, kind, structure, read):
    network = getattr(gum, f"fast{kind}")(structure)
    getattr(gum, f"save{kind}")(network, str(tmp_path / "m.uai"))
    if not read:
        with pytest.raises(ValueError, match="pyAgrum"):
            ttz.read_model(tmp_path / "m.uai")
        return
    saved, converted = ttz.read_model(tmp_path / "m.uai"), from_pyagrum(network)
    states = list(itertools.product(*map(range, saved.cardinalities)))
    np.testing.assert_allclose(saved.log_weight(states), converted.log_weight(states), atol=1e-4)


def test_a_bayesian_network_gives_the_probability_of_its_evidence(gum):
    network = gum.fastBN("gone->a{x|y}->c[2]<-b[1,3];c->d{lo|mid|hi}<-a")
    network.erase("gone")
    network.generateCPTs()
    evidence = {"d": "hi", "b": "2"}
    inference = gum.LazyPropagation(network)
    inference.setEvidence(evidence)
    model = from_pyagrum(network, evidence)
    assert model.names == ("a", "c", "b", "d") and model.state_labels[3] == ("lo", "mid", "hi")
    assert math.exp(true_log_z(model)) == pytest.approx(inference.evidenceProbability())


def test_a_markov_field_keeps_the_weight_of_every_state(gum):
    field = gum.fastMRF("a--b[3];b--c--d[4];d--a")
    field.add("alone", 3)
    model = from_pyagrum(field)
    tables = [field.factor(nodes) for nodes in field.factors()]
    for state in itertools.product(*map(range, model.cardinalities)):
        named = dict(zip(model.names, state, strict=True))
        weight = math.prod(table[{name: named[name] for name in table.names}] for table in tables)
        assert math.exp(model.log_weight(state)) == pytest.approx(weight)
    assert model.n_variables == 5


def test_other_objects_are_refused(gum):
    for other in ("m.uai", gum.fastID("a->*d->$u")):
        with pytest.raises(TypeError, match="expected a pyAgrum BayesNet or MarkovRandomField"):
            from_pyagrum(other)
