"""Every ``python`` block of the README and the docs runs: page by page, in one namespace and a scratch folder."""

import doctest
import re
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_code_runs(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    run_blocks(page.read_text(encoding="utf-8"), str(page))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\(([^):#\s]+)(?:#[^)]*)?\)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_a_wrong_block_fails():
    with pytest.raises(AssertionError, match="Expected"):
        run_blocks("```python\nx = 1\n```\n```python\n>>> y = x + 1\n```\n```python\n>>> y\n3\n```\n", "page")
