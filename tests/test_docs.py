"""The manual is short and complete, and its code runs: page by page, in one namespace and a scratch folder."""

import doctest
import re
import shutil
from pathlib import Path

import pytest

import ttz
import ttz.testing
from ttz.engines.table import TABLE

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
QUICK_PAGES = {"README.md", "docs/guide/models.md", "docs/guide/marginals.md", "docs/reference/formats.md"}
MOST_WORDS_IN_THE_GUIDE = 12_000


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def text_of(*pages):
    return "\n".join(page.read_text(encoding="utf-8") for page in pages)


def pages_in(*folders):
    return [page for page in PAGES if page.parent.name in folders]


PAGES_WITH_CODE = [
    pytest.param(page, id=name_of(page), marks=[] if name_of(page) in QUICK_PAGES else pytest.mark.slow)
    for page in PAGES
    if "```python" in text_of(page)
]


def run_blocks(text, name):
    namespace = {"__name__": "__docs__"}
    for block in re.finditer(r"^( *)```python\n(.*?)^\1```", text, re.MULTILINE | re.DOTALL):
        code, line = re.sub(f"(?m)^{block[1]}", "", block[2]), text.count("\n", 0, block.start(2))
        if code.startswith(">>>"):
            report = []
            runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
            test = doctest.DocTestParser().get_doctest(code, namespace, name, name, line)
            assert not runner.run(test, out=report.append, clear_globs=False).failed, "".join(report)
            namespace.update(test.globs)
        else:
            exec(compile("\n" * line + code, name, "exec"), namespace)


@pytest.mark.parametrize("page", PAGES_WITH_CODE)
def test_code_runs(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    run_blocks(text_of(page), str(page))


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`|\$\$.*?\$\$|\$[^$\n]*\$", "", text_of(page), flags=re.DOTALL)
    targets = re.findall(r"\]\(([^):#\s]+)(?:#[^)]*)?\)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_a_wrong_block_fails():
    with pytest.raises(AssertionError, match="Expected"):
        run_blocks("```python\nx = 1\n```\n```python\n>>> y = x + 1\n```\n```python\n>>> y\n3\n```\n", "page")


def test_the_guide_is_short():
    assert 0 < len(text_of(*pages_in("guide")).split()) < MOST_WORDS_IN_THE_GUIDE


def test_only_the_proofs_name_tests_of_ttz():
    text = text_of(*pages_in("tutorial", "guide", "reference"))
    assert re.findall(r"tests/\S*|`test_\w+", text) == []


def test_the_reference_has_every_public_name():
    listed = set(re.findall(r"(?:\.\. auto\w+::|\{py:data\}) ttz[\w.]*\.(\w+)", text_of(*pages_in("reference"))))
    public = {name for module in (ttz, ttz.models, ttz.learning, ttz.testing, ttz.tt) for name in module.__all__}
    assert public - listed == {"__version__", "models", "tt"}


def test_every_method_and_engine_is_listed():
    guide, auto = text_of(ROOT / "docs/guide/methods.md"), text_of(ROOT / "docs/reference/auto.md")
    assert [name for name, entry in TABLE.items() if entry.method and f"`{name}`" not in guide] == []
    assert [name for name, entry in TABLE.items() if entry.engine and f"`{name}`" not in auto] == []


def test_numbered_equations_break_their_lines_with_cr():
    """Sphinx puts an equation with a double backslash into a ``split``, where MathJax refuses its number."""
    equations = re.findall(r"\$\$(.*?)\$\$", text_of(*PAGES), re.DOTALL)
    assert equations and [equation for equation in equations if "\\\\" in equation and r"\tag" in equation] == []
