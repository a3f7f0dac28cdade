"""What runs. Whatever differs between kinds of workload is a method here, or a branch in the engine."""

import os
import re
import shlex
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace
from typing_extensions import Self

from repro.model.notebook import read_cells, read_code


class Workload(Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="kind", tag=str.lower):
    args: tuple[str, ...] = ()
    env: dict[str, str | None] = {}
    """Changes to the harness's environment variables; None unsets one."""
    cwd: str | None = None
    """None is the harness's working folder."""
    dependencies: tuple[str, ...] = ()
    requires_python: str | None = None

    @property
    def script(self) -> Path | None:
        """The Python file that it starts with, if we know of one."""
        return None

    def source(self) -> str | None:
        return read_code(self.script) if self.script else None

    def tools(self) -> tuple[str, ...]:
        """The modules with which it is run."""
        return ()

    def loaded_with(self) -> list[Path]:
        """The user's files that Python or those tools load along with its script."""
        return []

    def at(self, path: str) -> Self:
        """The same, if its file lay there."""
        return replace(self, path=path) if hasattr(self, "path") else self

    def variable(self, name: str) -> str:
        return self.env.get(name, os.environ.get(name)) or ""

    def variables(self) -> dict[str, str]:
        return {name: value for name, value in (os.environ | self.env).items() if value is not None}

    def import_folders(self) -> list[Path]:
        """Those that come before site-packages."""
        return [*([self.script.resolve().parent] if self.script else []), *self._python_path()]

    def _python_path(self) -> list[Path]:
        return [Path(folder) for folder in self.variable("PYTHONPATH").split(os.pathsep) if folder]

    def named_files(self) -> list[str]:
        """The words in it that may be files which it reads."""
        return [part for argument in self.args for part in (argument, argument.partition("=")[2])]

    def plain_words(self, python: str) -> list[str]:
        """The program and arguments that run it without the harness."""
        raise NotImplementedError

    def harness_words(self, variant: str | None = None) -> list[str]:
        """How our own commands are told to run it."""
        raise NotImplementedError

    def activated(self, programs: str, variables: Mapping[str, str]) -> Self:
        """As it must run to find the programs of an environment. One that we start in Python needs none."""
        return self

    def filled(self, mark: str, value: str) -> Self:
        env = {name: text and text.replace(mark, value) for name, text in self.env.items()}
        return replace(self, args=tuple(word.replace(mark, value) for word in self.args), env=env)


class Script(Workload, frozen=True):
    path: str
    """As given to `python`, so it may be relative to `cwd`."""

    @property
    def script(self) -> Path:
        return Path(self.cwd or "", self.path)

    def plain_words(self, python: str) -> list[str]:
        return [python, self.path, *self.args]

    def harness_words(self, variant: str | None = None) -> list[str]:
        return [f"{self.path}[{variant}]" if variant else self.path]


class Module(Workload, frozen=True):
    name: str

    @property
    def script(self) -> Path | None:
        """None for one that is installed."""
        stems = (folder.joinpath(*self.name.split(".")) for folder in self.import_folders())
        files = (file for stem in stems for file in (stem / "__main__.py", stem.with_suffix(".py")))
        return next(filter(os.path.isfile, files), None)

    def import_folders(self) -> list[Path]:
        return [Path(self.cwd or ".").resolve(), *self._python_path()]

    def tools(self) -> tuple[str, ...]:
        return (self.name.partition(".")[0],)

    def plain_words(self, python: str) -> list[str]:
        return [python, "-m", self.name, *self.args]

    def harness_words(self, variant: str | None = None) -> list[str]:
        return ["-m", self.name]


class Notebook(Workload, frozen=True):
    path: str

    @property
    def script(self) -> Path:
        return Path(self.cwd or "", self.path)

    def tools(self) -> tuple[str, ...]:
        return ("IPython",) if any(cell.needs_ipython for cell in read_cells(self.script)) else ()

    def plain_words(self, python: str) -> list[str]:
        return ["jupyter", "execute", self.path]

    def harness_words(self, variant: str | None = None) -> list[str]:
        return [self.path]


class Command(Workload, frozen=True):
    line: str
    """For `/bin/sh`."""

    def named_files(self) -> list[str]:
        """Only programs: a command's other files are as likely to be its output."""
        words = re.split(r"[\s'\";&|()<>]+", self.line)
        lexer = shlex.shlex(self.line, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        with suppress(ValueError):
            words += lexer
        return [word for word in words if word.endswith((".py", ".sh")) or os.access(word, os.X_OK)]

    def plain_words(self, python: str) -> list[str]:
        return ["sh", "-c", self.line]

    def harness_words(self, variant: str | None = None) -> list[str]:
        return ["--command", self.line]

    def activated(self, programs: str, variables: Mapping[str, str]) -> Self:
        path = self.variable("PATH") or os.defpath
        return replace(self, env={**self.env, "PATH": f"{programs}{os.pathsep}{path}", **variables})

    def filled(self, mark: str, value: str) -> Self:
        """The value stays one word of text, also where the mark stands between quotes."""
        line, quote, escaped = "", "", False
        for index, part in enumerate(self.line.split(mark)):
            if index:
                word = shlex.quote(value)
                line += word if word == value else f"{quote}{word}{quote}"
            for character in part:
                if not escaped and character in (quote or "'\""):
                    quote = "" if quote else character
                escaped = not escaped and character == "\\" and quote != "'"
            line += part
        return replace(super().filled(mark, value), line=line)


class PytestTest(Workload, frozen=True, tag="test"):
    path: str
    node: str = ""
    """What follows the file in its id. Without it, all the file's tests run."""

    @property
    def script(self) -> Path:
        return Path(self.cwd or "", self.path)

    @property
    def id(self) -> str:
        return f"{self.path}::{self.node}" if self.node else self.path

    def source(self) -> str | None:
        """Plugins find tests in other files too."""
        return super().source() if self.path.endswith(".py") else None

    def import_folders(self) -> list[Path]:
        """pytest adds the first folder above a test that is no package."""
        above = (folder for folder in self.script.resolve().parents if not (folder / "__init__.py").exists())
        project = Path(self.cwd or ".").resolve()
        return [next(above), project, project / "src", *self._python_path()]

    def tools(self) -> tuple[str, ...]:
        return ("pytest",)

    def loaded_with(self) -> list[Path]:
        files = (folder / "conftest.py" for folder in self.script.resolve().parents)
        return list(filter(os.path.isfile, files))

    def plain_words(self, python: str) -> list[str]:
        return [python, "-m", "pytest", self.id, *self.args]

    def harness_words(self, variant: str | None = None) -> list[str]:
        return [self.id]


AnyWorkload = Script | Module | Notebook | Command | PytestTest
