"""Imports point down the layers of docs/architecture.md."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "ttz"
LAYERS = [
    {"floats", "result", "options", "budget", "version"},
    {"models", "tt"},
    {"graph"},
    {"transfer"},
    {"methods"},
    {"solve", "inference", "sampling", "response"},
    {"cli", "comparison", "learning", "batches", "worker_pool", "testing", "__init__", "__main__"},
]
HEIGHT = {name: height for height, names in enumerate(LAYERS) for name in names}


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "ttz":
            yield from node.module.split(".")[1:2] or [alias.name for alias in node.names]


@pytest.mark.parametrize("part", sorted({path.stem for path in PACKAGE.glob("[a-z]*") if path.suffix != ".typed"}))
def test_imports_point_down(part):
    paths = [*PACKAGE.glob(f"{part}.py"), *PACKAGE.glob(f"{part}/**/*.py")]
    used = {name for path in paths for name in imported_parts(path)}
    assert [name for name in used if HEIGHT[name] > HEIGHT[part]] == []
    assert not {"models", "tt"} <= used | {part} or part not in ("models", "tt")
