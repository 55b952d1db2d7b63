"""The life of one call: its handler beside its stream."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable

from voxtral_rt.errors import UsageError, VoxtralError
from voxtral_rt.telephony.call import Call, logger
from voxtral_rt.telephony.output import TwilioOutput
from voxtral_rt.telephony.stream import Stream

Handler = Callable[[Call], Awaitable[object]]
GRACE_SECONDS = 30.0  # for a handler to save its work after the call


async def carry(stream: Stream, sid: str, call: Call, output: TwilioOutput) -> None:
    """Move messages until the call ends, for whatever reason, and close its session."""
    jobs = stream.read(sid, call, output), stream.write(output), stream.watch(output), call.wait_ended()
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        await asyncio.gather(*done)
    finally:
        for task in tasks:
            task.cancel()
        call._end()
        await call.session.aclose()


@contextlib.asynccontextmanager
async def handling(handle: Handler, call: Call) -> AsyncIterator[None]:
    """Run the handler during the block, and for a grace period after it."""
    handler = asyncio.create_task(_answer(handle, call))
    try:
        yield
        if not (await asyncio.wait([handler], timeout=GRACE_SECONDS))[0]:
            logger.warning("Call %s: its handler is cancelled, %g s after the call ended.", call.sid, GRACE_SECONDS)
    finally:
        handler.cancel()


async def _answer(handle: Handler, call: Call) -> None:
    try:
        await handle(call)
        await call.hang_up()
    except* UsageError as errors:  # listening or speaking after the end is how many handlers learn of it
        if not call.ended:
            logger.error("Call %s: its handler failed.", call.sid, exc_info=errors.exceptions[0])
    except* Exception as errors:
        cause = errors.exceptions[0] if len(errors.exceptions) == 1 else errors
        brief = isinstance(cause, VoxtralError) and cause.retryable
        logger.error("Call %s: its handler failed: %r", call.sid, cause, exc_info=None if brief else cause)
    finally:
        call._end()
