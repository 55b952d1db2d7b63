"""A real pipeline: the service, an output transport that plays in real time, and the context aggregator."""

import asyncio
import contextlib

from pipecat.frames import frames
from pipecat.observers.base_observer import BaseObserver
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineParams, PipelineWorker
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import LLMAssistantAggregator
from pipecat.transports.base_output import BaseOutputTransport
from pipecat.transports.base_transport import TransportParams
from pipecat.workers.runner import WorkerRunner

from tests.integrations.support import Loudspeaker, tokens, until


class Output(BaseOutputTransport):
    def __init__(self, sample_rate=24_000):
        super().__init__(TransportParams(audio_out_enabled=True, audio_out_end_silence_secs=0))
        self.speaker = Loudspeaker(sample_rate)

    async def start(self, frame):
        await super().start(frame)
        await self.set_transport_ready(frame)

    async def write_audio_frame(self, frame):
        self.speaker.write(frame.audio)
        await asyncio.sleep(self.speaker.queued_seconds - 0.06)
        return True


class Bot(BaseObserver):
    def __init__(self, tts, sample_rate):
        super().__init__()
        self.tts, self.output, self.context = tts, Output(sample_rate), LLMContext()
        self.speaker, self.errors, self._played = self.output.speaker, [], []
        self.worker = PipelineWorker(
            Pipeline([tts, self.output, LLMAssistantAggregator(self.context)]),
            params=PipelineParams(audio_out_sample_rate=sample_rate, enable_metrics=True, enable_usage_metrics=True),
            observers=[self],
        )
        self.worker.add_event_handler("on_pipeline_error", lambda _, frame: self.errors.append(frame))

    async def on_push_frame(self, data):
        if data.source is self.output:
            self._played.append(data.frame)

    def played(self, kind):
        """The frames that have left the transport."""
        return [frame for frame in self._played if isinstance(frame, kind)]

    @property
    def history(self):
        return [message["content"] for message in self.context.get_messages()]

    async def send(self, *sent):
        await self.worker.queue_frames(sent)

    async def reply(self, text, start=True, end=True):
        await self.send(*[frames.LLMFullResponseStartFrame()] * start, *map(frames.LLMTextFrame, tokens(text)))
        await self.send(*[frames.LLMFullResponseEndFrame()] * end)

    async def interrupt(self):
        count = len(self.played(frames.InterruptionFrame))
        await self.send(frames.InterruptionFrame())
        await until(lambda: len(self.played(frames.InterruptionFrame)) > count)


@contextlib.asynccontextmanager
async def running(tts, sample_rate=24_000):
    """Leaving it ends the pipeline gracefully: what was sent is played first."""
    bot, runner = Bot(tts, sample_rate), WorkerRunner(handle_sigint=False)
    await runner.add_workers(bot.worker)
    task = asyncio.create_task(runner.run())
    try:
        await until(lambda: bot.played(frames.StartFrame))
        yield bot
        await bot.send(frames.EndFrame())
        await until(task.done)
    finally:
        await bot.worker.cancel()
        await task
