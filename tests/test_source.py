"""Rules for the source that no linter checks."""

import ast
from collections import Counter
from pathlib import Path

from dripgate.config.algorithms import ALGORITHMS

SOURCE = Path(__file__).parents[1] / "proxy" / "dripgate"
TREES = {path: ast.parse(path.read_text()) for path in SOURCE.rglob("*.py")}


def test_no_two_classes_share_a_name():
    nodes = (node for tree in TREES.values() for node in tree.body)
    names = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert len(names) > 100
    assert [name for name, count in names.items() if count > 1] == []


def test_only_its_settings_import_an_algorithm():
    modules = {f"dripgate.limits.{name}" for name in ALGORITHMS}
    importers = {
        path.relative_to(SOURCE).as_posix()
        for path, tree in TREES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom) and node.module in modules
    }
    assert importers == {"config/algorithms.py"}
