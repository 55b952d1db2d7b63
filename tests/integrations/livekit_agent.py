"""A real `AgentSession`, with a scripted LLM and an output that plays in real time, wired as a room wires them."""

import asyncio
import contextlib
import time

from livekit.agents import DEFAULT_API_CONNECT_OPTIONS, Agent, AgentSession, llm
from livekit.agents.voice import io
from livekit.agents.voice.transcription import TranscriptSynchronizer

from tests.integrations.support import Loudspeaker, tokens

# By default a session would use LiveKit's cloud to find the end of the caller's turn.
OFFLINE = {"vad": None, "turn_handling": {"turn_detection": "manual"}}


class Output(io.AudioOutput):
    def __init__(self):
        super().__init__(label="test", capabilities=io.AudioOutputCapabilities(pause=False), sample_rate=24_000)
        self.speaker = Loudspeaker()
        self._began = self._timer = None

    async def capture_frame(self, frame):
        await super().capture_frame(frame)
        if self._began is None:
            self._began = self.speaker.seconds
            self.on_playback_started(created_at=time.time())
        self.speaker.write(frame.data.tobytes())

    def flush(self):
        super().flush()
        if self._began is not None and not self._timer:
            self._timer = asyncio.get_running_loop().call_later(self.speaker.queued_seconds, self._finish, False)

    def clear_buffer(self):
        self.speaker.clear()
        if self._began is not None:
            self._finish(True)

    def _finish(self, interrupted):
        if self._timer:
            self._timer.cancel()
        position, self._began, self._timer = self.speaker.seconds - self._began, None, None
        self.on_playback_finished(playback_position=position, interrupted=interrupted)


class ScriptedLLM(llm.LLM):
    """A reply is a list of texts, tool calls and events to wait for."""

    def __init__(self):
        super().__init__()
        self.replies = []

    def chat(self, *, chat_ctx, tools=None, conn_options=DEFAULT_API_CONNECT_OPTIONS, **_):
        return ScriptedReply(self, chat_ctx=chat_ctx, tools=tools or [], conn_options=conn_options)


class ScriptedReply(llm.LLMStream):
    async def _run(self):
        for step in self._llm.replies.pop(0):
            if isinstance(step, asyncio.Event):
                await step.wait()
                continue
            deltas = (
                [{"content": token} for token in tokens(step)] if isinstance(step, str) else [{"tool_calls": [step]}]
            )
            for delta in deltas:
                self._event_ch.send_nowait(llm.ChatChunk(id="reply", delta=llm.ChoiceDelta(role="assistant", **delta)))


class Call:
    def __init__(self, session):
        self.session, self.output, self.errors, self.metrics = session, Output(), [], []
        self.speaker = self.output.speaker
        session.on("error", lambda event: self.errors.append(event.error))
        session.tts.on("metrics_collected", self.metrics.append)

    def reply(self, *steps):
        self.session.llm.replies.append(steps)
        return self.session.generate_reply(user_input="Hello?")

    @property
    def history(self):
        return [item.text_content for item in self.session.history.messages() if item.role == "assistant"]


def new_session(tts, **options):
    return AgentSession(llm=ScriptedLLM(), tts=tts, **{"use_tts_aligned_transcript": True} | OFFLINE | options)


@contextlib.asynccontextmanager
async def running(session, tools=()):
    call = Call(session)
    synchronizer = TranscriptSynchronizer(next_in_chain_audio=call.output, next_in_chain_text=None)
    session.output.audio, session.output.transcription = synchronizer.audio_output, synchronizer.text_output
    try:
        await session.start(Agent(instructions="Be brief.", tools=list(tools)), record=False)
        async with asyncio.timeout(60):
            yield call
    finally:
        await session.aclose()
        await synchronizer.aclose()
