"""The files that describe the package agree with it and with each other."""

import re
import tomllib
from pathlib import Path

import ttz

ROOT = Path(__file__).parents[1]


def test_the_citation_is_of_this_version():
    assert f"\nversion: {ttz.__version__}\n" in (ROOT / "CITATION.cff").read_text("utf-8")


def test_every_python_that_is_claimed_is_tested():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    claimed = re.findall(r"Python :: (3\.\d+)", "\n".join(project["classifiers"]))
    tested = re.search(r"python: \[(.*)\]", (ROOT / ".github" / "workflows" / "tests.yml").read_text("utf-8"))[1]
    assert claimed == re.findall(r"3\.\d+", tested) and project["requires-python"] == f">={claimed[0]}"
