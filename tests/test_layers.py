"""Imports point one way, in the order that docs/contributing.md gives."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_each_folder_imports_only_from_those_above_it():
    table = (ROOT / "docs/contributing.md").read_text().partition("Its folders follow")[2]
    order = re.findall(r"`(\w+)/`", table.partition("`tests/`")[0])
    folders = {path.parent.name for path in ROOT.glob("avoid_ext/*/__init__.py")}
    assert set(order) == folders - {"example"}
    upwards = []
    for place, folder in enumerate(order):
        for file in (ROOT / "avoid_ext" / folder).rglob("*.py"):
            depth = len(file.relative_to(ROOT / "avoid_ext").parts)
            for node in ast.walk(ast.parse(file.read_text())):
                if isinstance(node, ast.ImportFrom) and node.level == depth:
                    target = (node.module or "").partition(".")[0]
                    upwards += [(file.name, target)] * (target in order[place + 1 :])
    assert upwards == []
