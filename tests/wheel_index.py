"""Tiny wheels and a local package index for them."""

import base64
import hashlib
import html
import io
import os
import re
import sys
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from packaging.tags import platform_tags

PLATFORM = next(iter(platform_tags()))
OWN_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


def build_wheel(
    name, version, source="", *, requires=(), files=None, tag="py3-none-any", metadata="", scripts=""
):
    module = name.replace("-", "_")
    info = f"{module}-{version}.dist-info"
    members = files or {f"{module}/__init__.py": f"__version__ = {version!r}\n{source}\n"}
    needs = "".join(f"Requires-Dist: {requirement}\n" for requirement in requires)
    members = members | {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}{metadata}",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nGenerator: tests\nRoot-Is-Purelib: true\nTag: {tag}\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{scripts}\n",
    }
    members[f"{info}/RECORD"] = "".join(f"{path},,{len(text)}\n" for path, text in members.items())
    members[f"{info}/RECORD"] += f"{info}/RECORD,,\n"
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for path, content in members.items():
            archive.writestr(path, content)
    return f"{module}-{version}-{tag}.whl", data.getvalue()


class Index(ThreadingHTTPServer):
    daemon_threads = True
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/simple"
        self.projects, self.files, self.yanked = {}, {}, {}
        self.downloads = []
        """The wheels that were asked for whole."""
        self.login = None
        self.ranges = True
        self.lists_projects = False
        self.missing = 404
        """The status for a project or file that is not here."""
        self.intercept = lambda path, whole: None
        """May wait, or return a status to answer with."""
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """A cancelled download resets its connection."""

    def add(self, name, version, source="", *, yanked=None, **options):
        filename, data = build_wheel(name, version, source, **options)
        self.projects.setdefault(name, []).append(filename)
        self.files[filename] = data
        if yanked is not None:
            self.yanked[filename] = yanked
        return filename

    def page(self, name):
        links = []
        for filename in self.projects[name]:
            digest = hashlib.sha256(self.files[filename]).hexdigest()
            yanked = f' data-yanked="{html.escape(self.yanked[filename])}"' if filename in self.yanked else ""
            links.append(f'<a href="/files/{filename}#sha256={digest}"{yanked}>{filename}</a>')
        return f"<!DOCTYPE html><html><body>{''.join(links)}</body></html>".encode()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        index = self.server
        name = self.path.partition("?")[0].rstrip("/").rpartition("/")[2].replace("%2B", "+")
        span = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")) if index.ranges else None
        whole = self.command == "GET" and not span
        login = index.login and "Basic " + base64.b64encode(index.login.encode()).decode()
        if login and self.headers.get("Authorization") != login:
            return self.answer(401)
        if status := index.intercept(self.path, whole):
            return self.answer(status)
        if self.path.startswith("/simple/") and name in index.projects:
            return self.answer(
                200, index.page(name), {"Content-Type": "text/html", "Cache-Control": "no-store"}
            )
        if self.path == "/simple/" and index.lists_projects:
            links = "".join(f'<a href="{project}/">{project}</a>' for project in index.projects)
            return self.answer(200, links.encode(), {"Content-Type": "text/html"})
        if name not in index.files:
            return self.answer(index.missing)
        data = index.files[name]
        if span:
            start, end = int(span[1]), min(int(span[2]), len(data) - 1)
            return self.answer(
                206, data[start : end + 1], {"Content-Range": f"bytes {start}-{end}/{len(data)}"}
            )
        index.downloads += [name] * whole
        return self.answer(200, data, {"Accept-Ranges": "bytes"} if index.ranges else {})

    do_HEAD = do_GET

    def answer(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def no_settings(monkeypatch, tmp_path):
    """Nothing of the machine's reaches uv, so no test can leave the loopback interface."""
    for name in os.environ:
        if name.startswith(("UV_", "PIP_", "REPRO_CACHE")):
            monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("UV_NO_CONFIG", "1")
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    monkeypatch.setenv("REPRO_CACHE_DIR", str(tmp_path / "cache"))
    # Asking each of pyenv's shims for its version takes seconds.
    monkeypatch.setenv("PATH", os.defpath)
    monkeypatch.setenv("PYENV_ROOT", str(tmp_path / "pyenv"))


@pytest.fixture
def index(no_settings, monkeypatch):
    with Index() as server:
        monkeypatch.setenv("UV_DEFAULT_INDEX", server.url)
        yield server


def add_torch_family(index):
    """The real releases' habits: IPEX declares no torch and is yanked; torchvision pins its torch."""
    for version in ("1.26.4", "2.2.0"):
        index.add("numpy", version)
    for version in ("69.5.1", "84.0.0"):
        index.add("setuptools", version)
    pairs = {"1.11.0": "0.12.0", "1.12.0": "0.13.0", "1.12.1": "0.13.1", "2.8.0": "0.23.0", "3.4.0": "0.40.0"}
    for torch, vision in pairs.items():
        index.add("torch", torch)
        index.add("torchvision", vision, requires=[f"torch=={torch}", "numpy"])
    index.add("torchvision", "0.2.2", requires=["torch"])
    for version in ("1.11.0", "1.11.200", "1.12.0", "1.12.100", "1.12.300"):
        index.add("intel-extension-for-pytorch", version, requires=["numpy"], yanked="for security.")
    index.add("intel-extension-for-pytorch", "2.8.0", requires=["numpy"])
