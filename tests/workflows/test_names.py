"""One word, one meaning."""

import ast
from collections import Counter
from pathlib import Path

import repro


def test_no_two_classes_have_one_name():
    trees = (ast.parse(file.read_text()) for file in Path(repro.__file__).parent.rglob("*.py"))
    names = Counter(node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef))
    assert len(names) > 100
    assert [name for name, count in names.items() if count > 1] == []
