"""The front end's side of enrolment: a queue before one child process."""

import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from voxtral_rt import children
from voxtral_rt.audio.samples import Samples
from voxtral_rt.enrolment.jobs import Done, Failed, Job, Progress
from voxtral_rt.errors import CheckpointError, EnrolmentError, UsageError, error_from_code
from voxtral_rt.messages import pack
from voxtral_rt.model.checkpoint import WEIGHTS_FILE, Checkpoint
from voxtral_rt.model.fingerprint import ENCODER_TENSORS

IDLE_SECONDS = 600.0


@dataclass(frozen=True)
class Enrolled:
    codes: NDArray[np.int16]  # [frames, 37], as they are stored, without END
    route: Literal["encoder", "optimisation"]


def has_encoder(checkpoint: Checkpoint) -> bool:
    path = checkpoint.folder / WEIGHTS_FILE
    try:
        with safe_open(path, "numpy") as file:
            return any(name.startswith(ENCODER_TENSORS) for name in file.keys())  # noqa: SIM118 (not a dict)
    except (SafetensorError, OSError) as error:
        raise CheckpointError(f"{path} is truncated or is not a safetensors file: {error}") from None


class Enroller:
    """Its process starts with the first clip, and ends after `IDLE_SECONDS` without one, or with its parent."""

    def __init__(self, checkpoint: Checkpoint, device: str = "auto") -> None:
        self._checkpoint, self._device = checkpoint, device
        self._turn = asyncio.Lock()
        self._process: asyncio.subprocess.Process | None = None
        self._killed: asyncio.subprocess.Process | None = None
        self._resting: asyncio.Task[None] | None = None
        self._closed = False

    @cached_property
    def has_encoder(self) -> bool:
        return has_encoder(self._checkpoint)

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    async def enrol(self, samples: Samples, on_progress: Callable[[float], object] | None = None) -> Enrolled:
        """`samples` come from `clips.prepare`. Calls take turns, and cancelling one ends its work.

        `on_progress` gets shares that rise to 1. Raises `EnrolmentError`, `CheckpointError` or `DeviceError`.
        """
        request = Job(samples.astype(np.float32).tobytes(), encode=self.has_encoder)
        report = on_progress or (lambda share: None)
        await self._turn.acquire()
        resting, self._resting = self._resting, None
        if resting:
            resting.cancel()
        job = asyncio.create_task(self._run(request, report))
        job.add_done_callback(self._rest)
        # Encoding ends sooner than a new process could start, so it goes on if its caller leaves.
        done = await (asyncio.shield(job) if self.has_encoder else job)
        report(1.0)
        width = 1 + self._checkpoint.params.multimodal.codec.acoustic_dim
        return Enrolled(
            np.frombuffer(done.codes, np.int16).reshape(-1, width), "encoder" if request.encode else "optimisation"
        )

    async def aclose(self) -> None:
        """Calls in progress raise `UsageError`."""
        self._closed = True
        await self._stop()
        async with self._turn:
            if self._resting:
                self._resting.cancel()

    async def _run(self, job: Job, report: Callable[[float], object]) -> Done:
        try:
            self._check_open()
            if not self._process or self._process.returncode is not None:
                folder = str(self._checkpoint.folder)
                self._process = await children.launch("-m", __package__, folder, self._device)
                self._check_open()
            process = self._process
            assert process.stdin
            process.stdin.write(pack(job))
            try:
                while isinstance(answer := await children.read_answer(process, Progress | Done | Failed), Progress):
                    report(answer.share)
            except asyncio.IncompleteReadError:
                self._check_open()
                raise EnrolmentError(f"The enrolment process {children.describe_exit(await process.wait())}.") from None
            if isinstance(answer, Failed):
                raise error_from_code(answer.failure.code, answer.failure.message)
            return answer
        except BaseException:
            await self._stop()
            raise

    def _check_open(self) -> None:
        if self._closed:
            raise UsageError("The voice was not made, because the runtime is closed.")

    def _rest(self, job: asyncio.Task[Done]) -> None:
        if not job.cancelled():
            job.exception()  # its caller may have left
        if self._process:
            self._resting = asyncio.create_task(self._stop_when_idle())
        self._turn.release()

    async def _stop_when_idle(self) -> None:
        """Also when the event loop ends, as after `asyncio.run`: another loop could not use the process's pipes."""
        try:
            await asyncio.sleep(IDLE_SECONDS)
        finally:
            if self._resting is asyncio.current_task():  # not if a job has taken the process
                await self._stop()

    async def _stop(self) -> None:
        process, self._process = self._process, None
        if process:
            assert process.stdin
            process.stdin.close()
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            self._killed = process
        if self._killed:  # also one that an idle timer has just killed: the loop may end as soon as this returns
            await self._killed.wait()
