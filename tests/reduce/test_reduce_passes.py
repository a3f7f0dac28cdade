import ast
import builtins
import random
import textwrap
from pathlib import Path

import libcst as cst
import pytest

from repro.workflows.reduce.batches import Batcher, changes_of
from repro.workflows.reduce.edit import Context, Hints
from repro.workflows.reduce.instrumentation import NOTES, Instrumented
from repro.workflows.reduce.passes import propose
from repro.workflows.reduce.program import Program

TRAINING = sorted((Path(__file__).parents[2] / "benchmarks/training").glob("*.py"))
ODD_SYNTAX = """\
from __future__ import annotations
import os.path, sys as system; from os import (sep,
    linesep as end,)
from math import *

def outer(a, /, b=2, *rest, c, **more):
    global total
    def inner():
        nonlocal b
        b += 1; yield b
    total = [x * y for x in inner() if x for y in (a, *rest)]
    return(total)

async def later(lock):
    async with lock as held, lock:
        async for item in held: await item

class Point(tuple, metaclass=type):
    x: int
    y: int = 0x10
    def __init__(self): self.a = self.b = 1_000
    @property
    def size(self): return (yield)

if (n := len(system.argv)) > 3: pass
elif n:
\tdel n
else: print(f"{sep!r:>{4}} {end}", *[1, 2], sep="")
try:
    first, *others = outer(1, c=-3) or (5,)
except (OSError, KeyError) as error:
    raise SystemExit(2) from error
else:
    table = {**{}, "k": lambda q=8: q if q else not q}
finally:
    os.path.join("a",
                 "b")
match first:
    case [7, y] if y > 100:
        print(y)
    case {"k": os.sep}:
        pass
for i, j in (1, 20), (3, 40):
    while i:
        i -= 1
        continue
else:
    Point()[1:20:2]
"""


def parsed(source):
    return Program(cst.parse_module(textwrap.dedent(source).lstrip("\n"))).plain()


def candidates(source, hints=None):
    program = source if isinstance(source, Program) else parsed(source)
    found = set()
    for edit in propose(Context(program, hints or Hints())):
        try:
            found.add(program.apply(edit.changes).source)
        except cst.CSTValidationError:
            continue
    return found


def reduced(source, wanted):
    """Reduces in this process, keeping a script that runs and prints `wanted`."""
    program, planner = parsed(source), Batcher()
    planner.start(program, propose(Context(program, Hints())))
    while batch := planner.choose([]):
        candidate, printed = program.apply(changes_of(batch)), []
        try:
            exec(candidate.source, {"print": printed.append, "__name__": "__main__"})
        except Exception:
            printed.clear()
        if wanted in printed:
            program = candidate
            planner.start(program, propose(Context(program, Hints())))
        else:
            planner.lost(batch, current=True)
    return program.source


@pytest.mark.parametrize(
    "source", [ODD_SYNTAX, *(path.read_text() for path in TRAINING)], ids=lambda s: s[3:20]
)
def test_any_chain_of_edits_gives_python_that_keeps_getting_lighter(source):
    chooser, program = random.Random(5), parsed(source)
    for _ in range(15):
        context = Context(program, Hints())
        ast.parse(Instrumented(context).source)
        edits = propose(context)
        for edit in chooser.sample(edits, min(8, len(edits))):
            try:
                candidate = program.apply(edit.changes)
            except cst.CSTValidationError:
                continue
            ast.parse(candidate.source)
            assert candidate.weight(candidate.module) < program.weight(program.module)
            assert len(set(candidate.nodes)) == len(candidate.nodes)
        program = candidate


def test_every_edit_of_unusual_syntax_is_python():
    found = candidates(ODD_SYNTAX)
    assert len(found) > 60
    for source in found:
        ast.parse(source)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("a = f()\nb = a.x\ng(b)\nh()\n", "h()\n"),
        ("net = Sequential(\n    A(),\n    B(),\n)\n", "net = Sequential(A())\n"),
        ("f(x, bias=False)\n", "f(x)\n"),
        ("f((x, y))\n", "f((x,))\n"),
        ("f(relu(x + y) * 2)\n", "f((x + y) * 2)\n"),
        ("f(x.to(device))\n", "f(x)\n"),
        ("f(64, 64, 3)\n", "f(32, 32, 3)\n"),
        ("for _ in range(1000):\n    f()\n", "for _ in range(32):\n    f()\n"),
        ("for i, x in enumerate(xs):\n    f(x)\n", "for x in xs:\n    f(x)\n"),
        ("if a:\n    f()\nelif b:\n    g()\n", "if b:\n    g()\n"),
        ("with a() as b:\n    b.c()\n", "b = a()\nb.c()\n"),
        ("from os import a, b\nb()\n", "from os import b\n\nb()\n"),
        (
            "def f(a, b):\n    g(b)\nT(target=f, args=(1, 2))\n",
            "def f(b):\n    g(b)\n\nT(target=f, args=(2,))\n",
        ),
        ("p = P()\nfor p in ps:\n    p.join()\n", "p = P()\np.join()\n"),
        ("N = 8\nf(N, N)\n", "f(8, 8)\n"),
        ("def f(a, b=3):\n    g(a)\n    return b + a\nh(f(x) * 2)\n", "g(x)\nh((3 + x) * 2)\n"),
        ("def f(a, b):\n    g(b)\nf(1, 2)\nf(3, b=4)\n", "def f(b):\n    g(b)\n\nf(2)\nf(b=4)\n"),
        (
            "class T:\n    def __init__(self, n):\n        self.m = M(n)\n"
            "    def go(self):\n        self.m.x()\n"
            "t = T(4)\nt.go()\n",
            "def go():\n    m.x()\n\nm = M(4)\ngo()\n",
        ),
        (
            "class N:\n    def __init__(self):\n        self.a = A()\n        self.b = B()\n"
            "    def forward(self, x):\n        return self.b(self.a(x))\n",
            "class N:\n    def __init__(self):\n        self.b = B()\n"
            "    def forward(self, x):\n        return self.b(x)\n",
        ),
    ],
)
def test_the_step_that_a_person_would_take_is_among_the_edits(before, after):
    assert after in candidates(before)


def test_scaffolding_melts_away():
    source = """
        '''A trainer.'''
        import math
        SCALE = 3

        class Trainer:
            def __init__(self, text: str, steps: int) -> None:
                self.text = text
                self.steps = steps

            def fit(self):
                for step in range(self.steps):
                    print(math.sqrt(step * SCALE))
                print(self.text.upper())

        def main():
            trainer = Trainer("boom", 100)  # a comment
            trainer.fit()

        if __name__ == "__main__":
            main()
    """
    assert reduced(source, "BOOM") == 'print("boom".upper())\n'


def test_an_instance_keeps_its_name_so_that_its_class_can_be_dissolved():
    found = candidates("class T:\n    def go(self):\n        f()\nt = T()\nt.go()\n")
    assert "def go():\n    f()\n\ngo()\n" in found
    assert not any("T().go()" in source for source in found)


def test_the_header_stays_and_other_comments_go():
    header = '#!/usr/bin/env python\n# /// script\n# dependencies = ["numpy"]\n# ///\n'
    assert parsed(f"{header}# stale\nimport a; f()  # also\n").source == f"{header}import a\n\nf()\n"


def test_a_process_number_is_never_changed():
    for source in candidates("import os\nos.kill(os.getpid() + 0, 11)\n"):
        assert "kill" not in source or "os.kill(os.getpid() + 0, 11)" in source


def watched(source, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    program, hints = parsed(source), Hints()
    watch = Instrumented(Context(program, hints))
    exec(watch.source, {"__builtins__": builtins})
    watch.read((tmp_path / NOTES).read_text(), hints, source, faithful=True)
    return program, hints


def test_values_from_a_watched_run_replace_what_computed_them(tmp_path, monkeypatch):
    source = "import types\nargs = types.SimpleNamespace(size=6 * 7)\n"
    source += "len([0] * args.size)\nif not args:\n    exit()\n"
    program, hints = watched(source, tmp_path, monkeypatch)
    assert any("[0] * 42" in each for each in candidates(program, hints))
    assert hints.unreached == {program.ids[program.statements[-1]]}


def test_a_secret_from_the_environment_never_enters_a_candidate(tmp_path, monkeypatch):
    monkeypatch.setenv("HUB_TOKEN", "hunter2")
    program, hints = watched(
        "import os\ntoken = os.environ['HUB_TOKEN']\nlen((token, 1))\n", tmp_path, monkeypatch
    )
    found = candidates(program, hints)
    assert found
    assert not any("hunter2" in each for each in found)


def test_two_needed_lines_among_a_hundred_are_found_in_far_fewer_runs_than_lines():
    program, planner, runs = parsed("".join(f"step_{n}()\n" for n in range(100))), Batcher(), 0
    planner.start(program, propose(Context(program, Hints())))
    while batch := planner.choose([]):
        candidate, runs = program.apply(changes_of(batch)), runs + 1
        if "step_17()" in candidate.source and "step_71()" in candidate.source:
            program = candidate
            planner.start(program, propose(Context(program, Hints())))
        else:
            planner.lost(batch, current=True)
    assert program.source == "step_17()\nstep_71()\n"
    assert runs < 45


def test_parentheses_that_stand_in_for_a_space_do_not_stop_an_edit():
    assert "g((1))\n" in candidates("def f(a):\n    return(a)\ng(f(1))\n")
    assert "def f(a):\n    return(a)\n" in candidates("def f(a):\n    return(a + b)\n")


def test_a_header_that_is_only_quoted_does_not_become_the_header():
    source = 'template = """\n# /// script\n# dependencies = ["numpy"]\n# ///\n"""\n'
    assert parsed(source).source == source


def test_an_edit_that_would_not_be_python_does_not_end_the_search():
    assert candidates("def f():\n    return a\ng(f()if b else c)\n")
