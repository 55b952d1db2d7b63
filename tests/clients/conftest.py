import functools
import http.server
import queue
import shutil
import threading
from pathlib import Path

import pytest

from tests.server.serving import serve_process

ROOT = Path(__file__).parents[2]
API_KEY = "test-key"


class Site(http.server.SimpleHTTPRequestHandler):
    """The backend of a page: it serves the repository's scripts and `pages`, and collects what is posted."""

    def do_GET(self):
        path = self.path.partition("?")[0]
        if path.endswith((".js", ".mjs")):
            return super().do_GET()
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(self.server.pages.get(path, "").encode())

    def do_POST(self):
        self.server.posted.put(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(204)
        self.end_headers()

    def log_message(self, *details):
        pass


@pytest.fixture(scope="package")
def site():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Site, directory=ROOT)) as site:
        site.pages, site.posted, site.url = {}, queue.Queue(), f"http://127.0.0.1:{site.server_port}"
        threading.Thread(target=site.serve_forever, daemon=True).start()
        yield site
        site.shutdown()


@pytest.fixture(scope="package")
def server(site):
    options = ["--model", "mini", "--max-streams", "8", "--api-key", API_KEY, "--allow-origin", site.url]
    with serve_process(*options) as server:
        yield server


@pytest.fixture(scope="session")
def node():
    """The command that runs a script with a global WebSocket."""
    if not (program := shutil.which("node")):
        pytest.skip("needs Node.js 20.10 or later")
    return [program, "--experimental-websocket", "--no-warnings"]
