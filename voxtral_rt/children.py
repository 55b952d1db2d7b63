"""The child processes that hold torch. Each reads its standard input, and answers on its standard output."""

import asyncio
import os
import signal
import struct
import sys
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from voxtral_rt.messages import LENGTH


async def launch(*arguments: str) -> asyncio.subprocess.Process:
    pipe = asyncio.subprocess.PIPE
    # -P: a file in the working folder must not stand in for a module. A new session: Ctrl-C is the parent's.
    return await asyncio.create_subprocess_exec(
        sys.executable, "-P", *arguments, stdin=pipe, stdout=pipe, env=_environment(), start_new_session=True
    )


async def read_answer(process: asyncio.subprocess.Process, kind: Any) -> Any:
    """Raises `asyncio.IncompleteReadError` once the child is gone."""
    assert process.stdout
    (length,) = LENGTH.unpack(await process.stdout.readexactly(LENGTH.size))
    return msgspec.msgpack.decode(await process.stdout.readexactly(length), type=kind)


def describe_exit(status: int) -> str:
    if status == -signal.SIGKILL:
        return "was killed (most often for lack of memory)"
    return f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"


def become_child() -> BinaryIO:
    """The child's first call. Returns the stream to its parent."""
    for number in (signal.SIGINT, signal.SIGTERM):  # sent to a whole service, while its server is still draining
        signal.signal(number, signal.SIG_IGN)
    answers = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)  # whatever a library prints must not reach the parent as a message
    return answers


def read_request(kind: Any) -> Any:
    """In the child. It ends the process if the parent has closed the pipe or died."""
    try:
        (length,) = LENGTH.unpack(sys.stdin.buffer.read(LENGTH.size))
        return msgspec.msgpack.decode(sys.stdin.buffer.read(length), type=kind)
    except (struct.error, msgspec.DecodeError):
        os._exit(0)


def _environment() -> dict[str, str]:
    """The child must import this very package, also from a checkout that is not installed."""
    root = Path(__file__).parents[1]
    if root.name in ("site-packages", "dist-packages"):
        return dict(os.environ)
    return os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, [str(root), os.environ.get("PYTHONPATH")]))}
