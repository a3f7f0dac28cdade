"""Whether a Python file is for pytest: it defines tests that `python FILE` would not run."""

import ast
import re
from collections.abc import Sequence
from pathlib import Path

from repro.model.header import read_source, statements

TEST_FILE = re.compile(r"test_.*\.py|.*_test\.py|tests\.py")
_Function = ast.FunctionDef | ast.AsyncFunctionDef
_Definition = _Function | ast.ClassDef
_RUNS_UNITTESTS = re.compile(r"\b(\w*test\.main|run_tests|TextTestRunner)\(|from unittest import .*\bmain\b")
_RUNS_PYTEST = re.compile(r"\bpytest\.main\(|from pytest import .*\bmain\b")
_CHOOSES = {"argv", "parse_args", "globals"}


def holds_tests(path: Path) -> bool:
    source, named = read_source(path), bool(TEST_FILE.fullmatch(path.name))
    if not (tree := statements(source) if "test" in source.lower() else []):
        # Its syntax may be newer than our Python.
        return named and bool(re.search(r"(?m)^\s*def test", source)) and "__main__" not in source
    definitions = _definitions(tree)
    tests = [each for each in definitions if _is_test(each)]
    if tests and _RUNS_PYTEST.search(source):
        # Its status is usually thrown away.
        return True
    program = [each for each in tree if not isinstance(each, _Definition | ast.Import | ast.ImportFrom)]
    used, by_unittest = _names_reached(program, definitions), bool(_RUNS_UNITTESTS.search(source))
    unrun = [t for t in tests if t.name not in used and not (by_unittest and isinstance(t, ast.ClassDef))]
    if not unrun or used & _CHOOSES:
        return False
    if not any(isinstance(node, ast.Call) for statement in program for node in ast.walk(statement)):
        return True
    # It is a program too, whose `test_accuracy(model)` may only be left over.
    for_pytest = bool(re.search(r"(?m)^(import|from) pytest\b", source))
    guarded = "__name__" in {
        n.id for s in program if isinstance(s, ast.If) for n in ast.walk(s.test) if isinstance(n, ast.Name)
    }
    if named:
        return for_pytest or not guarded or any(isinstance(t, ast.ClassDef) or not t.args.args for t in unrun)
    return not guarded and (for_pytest or any(map(_is_test_case, unrun)))


def _definitions(body: Sequence[ast.AST]) -> list[_Definition]:
    """Those of the module itself, also under an `if` or a `try`."""
    inner = (
        [node] if isinstance(node, _Definition) else _definitions([*ast.iter_child_nodes(node)])
        for node in body
        if not isinstance(node, ast.expr)
    )
    return [each for found in inner for each in found]


def _is_test_case(definition: _Definition) -> bool:
    return isinstance(definition, ast.ClassDef) and any(
        "TestCase" in ast.unparse(base) for base in definition.bases
    )


def _is_test(definition: _Definition) -> bool:
    if not isinstance(definition, ast.ClassDef):
        return definition.name.startswith("test")
    methods = [each.name for each in definition.body if isinstance(each, _Function)]
    has_tests = bool(definition.bases) or any(name.startswith("test") for name in methods)
    return _is_test_case(definition) or (
        definition.name.startswith("Test") and has_tests and "__init__" not in methods
    )


def _names_reached(program: Sequence[ast.AST], definitions: Sequence[_Definition]) -> set[str]:
    """By the module's own statements, and by whatever those use."""
    pending, names = list(program), set()
    while pending:
        node = pending.pop()
        pending += (child for child in ast.iter_child_nodes(node) if child not in definitions)
        name = node.id if isinstance(node, ast.Name) else getattr(node, "attr", "")
        if name not in names and (isinstance(node, ast.Name) or name in _CHOOSES):
            names.add(name)
            pending += (each for each in definitions if each.name == name)
    return names
