"""The evidence file beside a model is found under any of its names, and is never passed over in silence."""

import bz2
import gzip
import lzma
import math
from concurrent.futures import ThreadPoolExecutor

import pytest

import ttz
from ttz.models import evidence_beside
from ttz.models.files import UnusedEvidenceWarning

pytestmark = pytest.mark.filterwarnings("error")
TEXTS = {"uai": "MARKOV 1 2 1 1 0 2 0.25 0.75", "erg": "1 2 0 2 0.25 0.75"}


@pytest.fixture
def save(tmp_path):
    def save(name, text=None):
        pack = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress}.get(name.lower().split(".")[-1], bytes)
        (tmp_path / name).write_bytes(pack((text or TEXTS[name.lower().split(".")[1]]).encode()))
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    ("model", "evidence"),
    [
        ("m.erg.gz", "m.erg.evid.gz"),
        ("m.erg", "m.erg.evid.gz"),
        ("m.uai.xz", "m.uai.evid.bz2"),
        ("m.uai.bz2", "m.uai.evid"),
        ("m.uai.gz", "m.uai.gz.evid"),
        ("M.UAI.GZ", "M.UAI.EVID.GZ"),
        ("m.UAI", "m.uai.evid.XZ"),
        ("m.uai", "m.evid"),
    ],
)
def test_evidence_is_found_and_applied_on_request(save, model, evidence):
    path = save(model)
    assert evidence_beside(path) is None and ttz.read_model(path).evidence == {}
    with pytest.raises(FileNotFoundError, match=r"no .*\.evid beside it"):
        ttz.read_model(path, evidence=True)
    assert save(evidence, "1 0 0").samefile(evidence_beside(path))
    assert ttz.read_model(path, evidence=True).evidence == {0: 0}
    assert ttz.read_model(path, evidence=False).evidence == {}
    with pytest.warns(UnusedEvidenceWarning, match=f"(?i){evidence}.*evidence=True") as caught:
        assert ttz.read_model(path).evidence == {}
    assert caught[0].filename == __file__


def test_two_evidence_files_must_agree(save):
    path, _, _ = save("m.uai"), save("m.uai.evid", "1 0 0"), save("m.uai.evid.gz", "1\n1 0 0")
    assert ttz.read_model(path, True).evidence == {0: 0}
    save("m.uai.evid.xz", "1 0 1")
    with pytest.raises(ValueError, match=r"m.uai.evid and .*m.uai.evid.xz hold different evidence"):
        ttz.read_model(path, True)


def test_a_file_that_observes_nothing_needs_no_warning(save):
    save("m.uai.evid", "0\n")
    assert ttz.read_model(save("m.uai")).evidence == {}


def by_batch(paths, **options):
    with ThreadPoolExecutor(1) as executor:
        return [outcome.result.log_z for outcome in ttz.batch(paths, "exact", executor=executor, **options)]


def by_compare(paths, **options):
    return [cell.result.log_z for cell in ttz.compare(paths, "exact", certifier=None, **options).cells]


@pytest.mark.parametrize("solve", [by_batch, by_compare])
def test_each_of_many_models_gets_its_own_evidence(save, solve):
    models, _ = [save("a.erg.gz"), save("b.uai"), ttz.MRF([1])], save("a.erg.evid.gz", "/* Evidence */\n1\n0 0")
    assert solve(models, evidence=True) == pytest.approx([math.log(0.25), 0, 0])
    assert solve(models, evidence=False) == pytest.approx([0, 0, 0])
    with pytest.warns(UnusedEvidenceWarning, match="a.erg.evid.gz"):
        solve(models)
    with pytest.raises((TypeError, ValueError), match="evidence must be True"):
        solve(models, evidence="a.erg.evid.gz")
