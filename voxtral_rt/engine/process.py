"""The engine's I/O: a Unix socket that any number of front ends connect to."""

import contextlib
import itertools
import queue
import selectors
import socket
import threading
import time
from typing import NoReturn

import msgspec

from voxtral_rt.engine.core import Engine
from voxtral_rt.messages import LENGTH, Command, EngineInfo, Report, pack

_READ_BYTES = 1 << 18
_decode_commands = msgspec.msgpack.Decoder(list[Command]).decode


class _Connection:
    """Sends from a thread of its own, so a front end that stalls never blocks a step. `Allow` bounds its backlog."""

    def __init__(self, peer: socket.socket) -> None:
        self.socket, self._received = peer, bytearray()
        self.outbox: queue.SimpleQueue[EngineInfo | Report | None] = queue.SimpleQueue()  # None closes the socket
        threading.Thread(target=self._send_all, daemon=True).start()

    def receive(self) -> list[Command] | None:
        """The commands that have arrived whole, or None once the peer is gone or has sent something else."""
        try:
            if not (data := self.socket.recv(_READ_BYTES)):
                return None
            self._received += data
            commands: list[Command] = []
            while len(self._received) >= LENGTH.size:
                end = LENGTH.size + LENGTH.unpack_from(self._received)[0]
                if end > len(self._received):
                    break
                commands += _decode_commands(self._received[LENGTH.size : end])
                del self._received[:end]
            return commands
        except (OSError, msgspec.DecodeError):
            return None

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)  # ends a send that is blocked
        self.outbox.put(None)

    def _send_all(self) -> None:
        with self.socket:
            while (message := self.outbox.get()) is not None:
                with contextlib.suppress(OSError):  # the reading side sees the same failure and closes
                    self.socket.sendall(pack(message))


def serve(engine: Engine, info: EngineInfo, listener: socket.socket) -> NoReturn:
    selector, clients = selectors.DefaultSelector(), itertools.count(1)
    connections: dict[int, _Connection] = {}
    selector.register(listener, selectors.EVENT_READ)
    while True:
        for key, _ in selector.select(None if engine.idle else 0):
            if key.fileobj is listener:
                client = next(clients)
                connections[client] = _Connection(listener.accept()[0])
                connections[client].outbox.put(info)
                selector.register(connections[client].socket, selectors.EVENT_READ, client)
            elif (commands := connections[key.data].receive()) is not None:
                engine.submit(key.data, commands, time.monotonic())
            else:
                selector.unregister(key.fileobj)
                connections.pop(key.data).close()
                engine.disconnect(key.data, time.monotonic())
        for client, report in engine.step(time.monotonic()).items():
            connections[client].outbox.put(report)
