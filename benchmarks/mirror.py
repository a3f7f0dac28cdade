"""A loopback mirror of the default package index, held to one rate over all its connections."""

import json
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import requests
from pypi_simple import ACCEPT_JSON_ONLY, PYPI_SIMPLE_ENDPOINT

CHUNK = 256 << 10
_PASSED_ON = ("Content-Type", "Content-Length", "Content-Range", "Accept-Ranges")


class _Mirror(ThreadingHTTPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, bytes_a_second: float) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.origins: dict[str, str] = {}
        """Where each file that a page has listed really is."""
        self._rate = bytes_a_second
        self._free_at = 0.0
        self._lock = threading.Lock()

    def wait_for_the_line(self, size: int) -> None:
        with self._lock:
            self._free_at = turn = max(self._free_at, time.monotonic()) + size / self._rate
        time.sleep(max(0, turn - size / self._rate - time.monotonic()))


class _Handler(BaseHTTPRequestHandler):
    server: _Mirror

    def do_GET(self) -> None:
        # A client may cancel its download.
        with suppress(ConnectionError):
            if self.path.startswith("/simple/"):
                self._page(self.path.removeprefix("/simple/"))
            else:
                self._file(*re.split(r"(?=\.metadata$)", self.path))

    do_HEAD = do_GET

    def _page(self, project: str) -> None:
        answer = requests.get(PYPI_SIMPLE_ENDPOINT + project, headers={"Accept": ACCEPT_JSON_ONLY})
        if answer.ok:
            page = answer.json()
            for file in page["files"]:
                path = f"/files/{file['filename']}"
                self.server.origins[path], file["url"] = file["url"], self.server.url + path
            body = json.dumps(page).encode()
            self._send(200, {"Content-Type": "application/vnd.pypi.simple.v1+json"}, iter([body]))
        else:
            self.send_error(answer.status_code)

    def _file(self, path: str, ending: str = "") -> None:
        asked = {name: value for name, value in self.headers.items() if name.lower() == "range"}
        asked["Accept-Encoding"] = "identity"
        origin = self.server.origins[path] + ending
        with requests.request(self.command, origin, headers=asked, stream=True) as answer:
            headers = {name: answer.headers[name] for name in _PASSED_ON if name in answer.headers}
            headers["Cache-Control"] = "max-age=365000000, immutable"
            self._send(answer.status_code, headers, answer.iter_content(CHUNK))

    def _send(self, status: int, headers: dict[str, str], chunks: Iterator[bytes]) -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        for chunk in chunks:
            self.server.wait_for_the_line(len(chunk))
            self.wfile.write(chunk)

    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def mirror(megabytes_a_second: float) -> Iterator[str]:
    """Gives the index's address."""
    with _Mirror(megabytes_a_second * 1e6) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"{server.url}/simple"
        server.shutdown()
