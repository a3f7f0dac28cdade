"""A Jupyter notebook's code, cell by cell."""

import re
import warnings
from functools import lru_cache
from pathlib import Path

import msgspec
from msgspec import Struct

from repro.disk import decode, read_limited, reading
from repro.errors import ReproError
from repro.model.header import read_source, statements

SUFFIX = ".ipynb"
LARGEST_NOTEBOOK, MOST_CODE = 1 << 30, 2 << 20
_CELL_FILE = re.compile(r"(.*\.ipynb)#(\d+)", re.DOTALL)
# These change only what Jupyter shows or reloads.
_INERT = re.compile(
    r"(?m)^([ \t]*)(?:%(?:(?:re)?load_ext +(?:autoreload|watermark|tensorboard)|autoreload|aimport|matplotlib"
    r"|config|tensorboard)\b.*|%%(?:time|capture) *(?!\n+%%))$"
)
_INSTALLS = re.compile(
    r"(?m)^([ \t]*)[%!] *(?:\S+ -m |uv )?(?:pip3?|conda|mamba|micromamba) (?:.* )?(?:un)?install\b"
    r"(?:.*\\\n)*.*"
)
_MAGIC = re.compile(r"(?m)^([ \t]*)(?:[\w, ]+= *)?[%!?].*|^[\w.]+\?\??$")
_OF_IPYTHON = re.compile(r"\bget_ipython\(|\b(?:In|Out)\[")
_NO_OP = re.compile(r"^(\s*)pass  # (?=.*[%!?])")


class _Tags(Struct):
    tags: list[str] = []


class _Cell(Struct):
    cell_type: str
    source: str | list[str] = ""
    metadata: _Tags = msgspec.field(default_factory=_Tags)


class _Kernel(Struct):
    language: str = ""


class _Language(Struct):
    name: str = "python"


class _About(Struct):
    kernelspec: _Kernel = msgspec.field(default_factory=_Kernel)
    language_info: _Language = msgspec.field(default_factory=_Language)


class _Notebook(Struct):
    cells: list[_Cell]
    metadata: _About = msgspec.field(default_factory=_About)


class CodeCell(Struct):
    number: int
    """Its place among all the cells, from 1."""
    source: str
    may_raise: bool

    @property
    def installs(self) -> bool:
        return self._has_magics and bool(_INSTALLS.search(self.source))

    @property
    def _has_magics(self) -> bool:
        """In Python code. Under a magic such as %%writefile, the cell is that magic's data."""
        return not (statements(self.source) or _INERT.sub(_no_op, self.source).lstrip().startswith("%%"))

    @property
    def code(self) -> str:
        """What is run, line for line. Installing a package would change the environment under test."""
        code = _INSTALLS.sub(_no_op, _INERT.sub(_no_op, self.source)) if self._has_magics else self.source
        # IPython drops blank lines from the top, and would count the rest from there.
        blank = len(code) - len(code.lstrip("\n"))
        return code if code.lstrip().startswith("%%") else "#\n" * blank + code[blank:]

    @property
    def needs_ipython(self) -> bool:
        code = self.code
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                compile(code, "", "exec", dont_inherit=True)
        except (SyntaxError, ValueError, RecursionError):
            return bool(_MAGIC.search(code) or re.search(r"\b(await|async)\b|\A(#\n)*[ \t]", code))
        return bool(_OF_IPYTHON.search(code))

    @property
    def python(self) -> str:
        """As much of it as Python can parse, line for line."""
        if statements(self.code):
            return self.code
        plain = _MAGIC.sub(_no_op, self.code)
        return plain if statements(plain) else re.sub(r"(?m)^", "# ", self.code)


def _no_op(magic: re.Match[str]) -> str:
    return f"{magic[1] or ''}pass  # " + magic[0].lstrip().replace("\n", "\n# ")


def as_typed(line: str) -> str:
    """A line of a cell's `python`."""
    return _NO_OP.sub(r"\1", line)


def read_cells(path: Path) -> list[CodeCell]:
    """Those that `jupyter execute` would run."""
    with reading(path):
        return _cells(path, path.stat().st_ino, path.stat().st_mtime_ns)


@lru_cache(maxsize=4)
def _cells(path: Path, *version: int) -> list[CodeCell]:
    try:
        text = decode(read_limited(path, LARGEST_NOTEBOOK, "a notebook"))
        notebook = msgspec.json.decode(text, type=_Notebook)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise ReproError(
            f"{path} is not a notebook in format 4: {error}; open and save it in Jupyter"
        ) from None
    language = notebook.metadata.kernelspec.language or notebook.metadata.language_info.name
    if not language.lower().startswith("python"):
        raise ReproError(f"{path} is in {language}; run it with --command 'jupyter execute NOTEBOOK'")
    cells = [
        CodeCell(
            number, re.sub(r"\r\n?", "\n", "".join(cell.source)), "raises-exception" in cell.metadata.tags
        )
        for number, cell in enumerate(notebook.cells, 1)
        if cell.cell_type == "code" and "".join(cell.source).strip()
        if "skip-execution" not in cell.metadata.tags
    ]
    if not cells:
        raise ReproError(f"{path} has no code to run")
    if sum(len(cell.source.encode(errors="replace")) for cell in cells) > MOST_CODE:
        raise ReproError(f"{path} has more than {MOST_CODE >> 20} MB of code; move its data to a file")
    return cells


def split_cell(file: str) -> tuple[str, int | None]:
    """In a backtrace, a cell's file is `NOTEBOOK#NUMBER`. Any other file has no number."""
    found = _CELL_FILE.fullmatch(file)
    return (found[1], int(found[2])) if found else (file, None)


def read_code(file: Path) -> str:
    """A Python file, one cell, or all the cells of a notebook as a script."""
    path, number = split_cell(str(file))
    if not path.endswith(SUFFIX):
        return read_source(file)
    cells = read_cells(Path(path))
    if number:
        return "".join(cell.python for cell in cells if cell.number == number)
    return "\n".join(f"# %% cell {cell.number}\n{cell.python}\n" for cell in cells)
