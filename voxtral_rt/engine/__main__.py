"""`python -m voxtral_rt.engine SOCKET`: the engine as a child process.

It reads one packed `EngineConfig` from standard input, and answers on standard output with one `EngineInfo` or
`StartFailed`. It exits when standard input closes, which also happens when its parent is killed.
"""

import gc
import os
import socket
import sys
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from voxtral_rt.children import become_child, read_request
from voxtral_rt.errors import VoxtralError
from voxtral_rt.messages import EngineConfig, Failure, StartFailed, pack

if TYPE_CHECKING:
    from voxtral_rt.engine.core import Engine


def main(start: "Callable[[EngineConfig], Engine] | None" = None) -> None:
    answer = become_child()
    config = read_request(EngineConfig)
    threading.Thread(target=_exit_with_parent, daemon=True).start()

    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # torch then asks for huge pages, which halves loading time
    # These import torch, which takes seconds: the parent may go away meanwhile.
    from voxtral_rt.engine.process import serve
    from voxtral_rt.engine.startup import describe, start_engine

    try:
        engine = (start or start_engine)(config)
    except VoxtralError as error:
        answer.write(pack(StartFailed(Failure(error.code, str(error)))))
        os._exit(1)
    listener = socket.socket(socket.AF_UNIX)
    if os.path.exists(sys.argv[1]):  # left by an engine that crashed
        os.unlink(sys.argv[1])
    listener.bind(sys.argv[1])
    listener.listen()
    gc.freeze()  # a full collection over torch's modules would stall every stream
    info = describe(engine)
    answer.write(pack(info))
    serve(engine, info, listener)


def _exit_with_parent() -> None:
    while os.read(0, 1024):
        pass
    os._exit(0)


if __name__ == "__main__":
    main()
