"""Real servers on loopback, for any test: one on the test's own loop, and the `serve` command in a process."""

import contextlib
import json
import os
import queue
import signal
import subprocess
import sys
import threading

from voxtral_rt.protocol import REALTIME_PATH
from voxtral_rt.server import create_app
from voxtral_rt.server.listener import bind, listen, url_of
from voxtral_rt.server.settings import ServerSettings


class Server:
    def __init__(self, url, app=None):
        self.url, self.app = url, app

    @property
    def ws_url(self):
        return self.url.replace("http", "ws", 1) + REALTIME_PATH

    @property
    def port(self):
        return int(self.url.rpartition(":")[2])


@contextlib.asynccontextmanager
async def serving(runtime, port=0, **settings):
    """`runtime` has been started, and stays so."""
    app, checked = create_app(runtime, **settings), ServerSettings(**settings)
    listening = bind("127.0.0.1", port, checked)
    async with listen(app, listening, checked):
        yield Server(url_of(listening), app)


class ServerProcess(Server):
    def __init__(self, process):
        super().__init__(None)
        self.process, self.lines = process, []
        self._unread = queue.Queue()
        self.reader = threading.Thread(target=self._read, daemon=True)
        self.reader.start()

    def _read(self):
        for line in self.process.stderr:
            self.lines.append(line)
            self._unread.put(line)
        self._unread.put(None)

    def wait_for(self, event):
        """The next line of the log with this event."""
        while line := self._unread.get(timeout=180):
            if line.startswith("{") and (record := json.loads(line))["event"] == event:
                return record
        raise AssertionError(f"The server ended before {event}: {''.join(self.lines)}")


@contextlib.contextmanager
def serve_process(*arguments, until="ready", command=("-m", "voxtral_rt", "serve"), env=None):
    line = [sys.executable, *command, "--port", "0", *map(str, arguments)]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True, env=os.environ | (env or {})) as process:
        server = ServerProcess(process)
        try:
            server.url = server.wait_for(until)["url"]
            yield server
        finally:
            process.send_signal(signal.SIGTERM)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(40)
            process.kill()
            server.reader.join(10)
