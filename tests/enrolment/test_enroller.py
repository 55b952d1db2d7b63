"""The enrolment process."""

import asyncio
import os
import signal
import sys

import psutil
import pytest

from tests.engine.harness import FIXTURE, GOLDEN
from voxtral_rt.enrolment import Enroller
from voxtral_rt.enrolment import enroller as module
from voxtral_rt.errors import DeviceError, EnrolmentError, UsageError
from voxtral_rt.model.checkpoint import Checkpoint

pytestmark = pytest.mark.anyio
CLIP = GOLDEN["encoder.waveform"].ravel()


@pytest.fixture
async def enroller():
    yield (enroller := Enroller(Checkpoint.open(FIXTURE), "cpu"))
    await enroller.aclose()


async def started(enroller):
    while not enroller.pid:
        await asyncio.sleep(0.01)
    return enroller.pid


async def ended(pid):
    try:
        while psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
            await asyncio.sleep(0.02)
    except psutil.NoSuchProcess:
        pass


async def test_one_process_of_low_priority_encodes_every_clip_until_it_is_idle(enroller, monkeypatch):
    abandoned = asyncio.create_task(enroller.enrol(CLIP[:2000]))
    pid = await started(enroller)
    abandoned.cancel()
    whole, part = await asyncio.gather(enroller.enrol(CLIP), enroller.enrol(CLIP[:3840]))
    assert whole.route == "encoder" and whole.codes.tolist() == GOLDEN["encoder.codes"][: len(whole.codes)].tolist()
    assert part.codes.tolist() == whole.codes[:2].tolist()
    assert enroller.pid == pid and psutil.Process(pid).nice() > psutil.Process().nice()
    monkeypatch.setattr(module, "IDLE_SECONDS", 0.01)
    await enroller.enrol(CLIP)
    await ended(pid)
    assert enroller.pid is None


async def test_a_process_that_dies_fails_one_call_and_closing_fails_the_rest(enroller):
    first, second, third = (asyncio.create_task(enroller.enrol(CLIP)) for _ in range(3))
    os.kill(pid := await started(enroller), signal.SIGKILL)
    with pytest.raises(EnrolmentError, match="killed"):
        await first
    assert (replacement := await started(enroller)) != pid
    await enroller.aclose()
    for call in (second, third):
        with pytest.raises(UsageError, match="closed"):
            await call
    assert not psutil.pid_exists(replacement)


async def test_the_process_ends_with_a_parent_that_is_killed():
    program = f"""
import asyncio, os, sys, numpy
from voxtral_rt.enrolment import Enroller
from voxtral_rt.model.checkpoint import Checkpoint
async def main():
    enroller = Enroller(Checkpoint.open({str(FIXTURE)!r}))
    job = asyncio.create_task(enroller.enrol(numpy.zeros(480_000)))
    while not enroller.pid:
        await asyncio.sleep(0.01)
    print(enroller.pid, "torch" in sys.modules, flush=True)
    os.kill(os.getpid(), 9)
asyncio.run(main())
"""
    parent = await asyncio.create_subprocess_exec(sys.executable, "-c", program, stdout=asyncio.subprocess.PIPE)
    pid, imported_torch = (await parent.stdout.read()).split()
    await parent.wait()
    await asyncio.wait_for(ended(int(pid)), 120)
    assert imported_torch == b"False"


@pytest.mark.slow
async def test_an_error_of_the_process_keeps_its_kind():
    with pytest.raises(DeviceError, match="Unknown device"):
        await Enroller(Checkpoint.open(FIXTURE), "abacus").enrol(CLIP)


@pytest.mark.slow
async def test_optimisation_can_be_cancelled_and_reports_its_progress(copy_of):
    enroller, shares = Enroller(Checkpoint.open(copy_of()), "cpu"), []
    job = asyncio.create_task(enroller.enrol(CLIP, lambda share: job.cancel()))
    pid = await started(enroller)
    with pytest.raises(asyncio.CancelledError):
        await job
    assert not psutil.pid_exists(pid)
    enrolled = await enroller.enrol(CLIP[: 4 * 1920], shares.append)
    await enroller.aclose()
    assert enrolled.route == "optimisation" and enrolled.codes.shape == (4, 37) and enrolled.codes.min() >= 2
    assert shares == sorted(shares) and len(shares) > 20 and shares[-1] == 1
