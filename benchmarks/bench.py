"""What the side-by-side benchmarks share: environments that differ only in their plugins, and a stopwatch."""

import os
import subprocess
import sys
import time
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from statistics import median

from uv import find_uv_bin

CHECKOUT = Path(__file__).resolve().parent.parent
# The newest on which both peers work.
PYTEST = "pytest==9.1.1"
PLUGINS = {
    "repro": [str(CHECKOUT)],
    "pytest-forked": ["pytest-forked==1.7.5", "pytest-timeout"],
    "pytest-isolate": ["pytest-isolate==0.0.17"],
    "py-spy": ["py-spy"],
    "pytest": ["pytest-forked==1.7.5", "pytest-timeout"],
}
FORKING = {"repro": ["--repro", "--forked"], "pytest-forked": ["--forked"], "pytest-isolate": ["--isolate"]}
AS_FOR_USERS = {
    k: v for k, v in os.environ.items() if k not in ("PYTHONDONTWRITEBYTECODE", "PYTHONUNBUFFERED")
}
Command = Sequence[str | Path]


class Bench:
    def __init__(self, folder: Path, python: str) -> None:
        self.folder = folder
        self.python = python
        """Has torch, torchvision and IPEX."""

    @cached_property
    def _torch_site(self) -> str:
        code = "import sysconfig; print(sysconfig.get_path('purelib'))"
        return subprocess.check_output([self.python, "-c", code], text=True).strip()

    def program(self, tool: str, name: str = "pytest") -> Path:
        """A program of the tool's own environment, which borrows torch."""
        home = self.folder / "environments" / tool
        if not home.exists():
            uv = [find_uv_bin(), "--quiet"]
            subprocess.run([*uv, "venv", "--python", self.python, home], check=True)
            install = ["pip", "install", "--compile-bytecode", "--refresh-package=repro"]
            subprocess.run([*uv, *install, "--python", home, PYTEST, *PLUGINS[tool]], check=True)
            # Only the libraries: that environment's own pytest plugins must stay out.
            site = next(home.glob("lib/*/site-packages"))
            for entry in Path(self._torch_site).iterdir():
                if not (site / entry.name).exists() and _may_borrow(entry):
                    (site / entry.name).symlink_to(entry)
        return home / "bin" / name

    def write(self, name: str, source: str) -> Path:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source)
        return path

    def run(self, command: Command, status: int | None = 0) -> float:
        started = time.perf_counter()
        done = subprocess.run(command, cwd=self.folder, env=AS_FOR_USERS, capture_output=True, text=True)
        seconds = time.perf_counter() - started
        if status not in (None, done.returncode):
            sys.exit(f"{command} exited with {done.returncode}:\n{done.stdout[-3000:]}{done.stderr[-3000:]}")
        return seconds

    def race(self, commands: Sequence[Command], rounds: int, status: int | None = 0) -> list[float]:
        """Median times. The commands take turns, so that they meet the same machine."""
        times = [[self.run(command, status) for command in commands] for _ in range(rounds)]
        return [median(column) for column in zip(*times, strict=True)]


def _may_borrow(entry: Path) -> bool:
    points = entry / "entry_points.txt"
    return entry.suffix != ".pth" and not (points.is_file() and "[pytest11]" in points.read_text())


def report(work: str, ours: float, peer: str = "", theirs: float = 0, unit: str = "s") -> None:
    scale = 1000 if unit == "ms" else 1
    against = f"; {peer} {theirs * scale:.2f} {unit}; ratio {theirs / ours:.2f}" if peer else ""
    print(f"{work}: {ours * scale:.2f} {unit}{against} (load {os.getloadavg()[0]:.1f})", flush=True)
