"""Carries a `Conversation` over one peer connection: messages on a data channel, audio on a track."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence

import av
from aiortc import (
    MediaStreamError,
    MediaStreamTrack,
    RTCBundlePolicy,
    RTCConfiguration,
    RTCDataChannel,
    RTCIceServer,
    RTCPeerConnection,
    RTCRtpSender,
    RTCSessionDescription,
)

from voxtral_rt.audio.activity import SpeechDetector
from voxtral_rt.errors import InvalidMessageError, UsageError
from voxtral_rt.protocol import Error, ErrorDetail, to_text
from voxtral_rt.server.conversation import GONE, Closing, Conversation
from voxtral_rt.server.service import Service
from voxtral_rt.server.webrtc_servers import IceServer
from voxtral_rt.server.webrtc_track import SpeechTrack

MAX_TEXT_CHARS = 40_000  # `turn.cancelled` repeats the text, at up to 6 bytes each, and a message can have 256 KiB
_MAX_UNSENT_BYTES = 2**18
_MAX_UNREAD_CHARS = 2**22
_MESSAGE_OVERHEAD_CHARS = 64  # so that empty messages count too
_LINGER_SECONDS = 0.5  # for the last message, and for the audio in the client's jitter buffer
_DETECTOR_RATE = 16_000


class Peer:
    def __init__(self, service: Service, ice_servers: Sequence[IceServer], *, listens: bool) -> None:
        self._service = service
        # Always a list: given None, aiortc would ask a public STUN server.
        servers = [RTCIceServer(*server) for server in ice_servers]
        self._connection = RTCPeerConnection(RTCConfiguration(servers, bundlePolicy=RTCBundlePolicy.MAX_BUNDLE))
        self._connection.on("datachannel", self._on_channel)
        self._connection.on("connectionstatechange", self._on_state)
        self._track = SpeechTrack(self._notify)
        self._audio = self._connection.addTransceiver(self._track, "sendrecv" if listens else "sendonly")
        codecs = RTCRtpSender.getCapabilities("audio").codecs
        self._audio.setCodecPreferences([codec for codec in codecs if codec.mimeType == "audio/opus"])
        self._channel: RTCDataChannel | None = None
        self._writable = asyncio.Event()
        self._inbox: asyncio.Queue[str | bytes] = asyncio.Queue()
        self._unread_chars = 0
        self._ended: asyncio.Future[Closing] = asyncio.get_running_loop().create_future()

    async def answer(self, offer: str) -> str:
        try:
            await self._connection.setRemoteDescription(RTCSessionDescription(offer, "offer"))
            answer = await self._connection.createAnswer()
        except Exception as error:  # aiortc has no one class for a description that it cannot use
            raise InvalidMessageError(f"The offer cannot be answered: {error!s:.200}") from None
        await self._connection.setLocalDescription(answer)
        return self._connection.localDescription.sdp

    def hang_up(self, closing: Closing = GONE) -> None:
        if not self._ended.done():
            self._ended.set_result(closing)

    async def run(self) -> None:
        """Serve until either side ends. The greeting waits for the channel, so `send_seconds` bounds connecting."""
        conversation = Conversation(self._service, self._send, "webrtc", self._track, MAX_TEXT_CHARS)
        talking = asyncio.create_task(conversation.run(self._messages()))
        listening = asyncio.create_task(self._listen(self._audio.receiver.track))
        try:
            await asyncio.wait([talking, self._ended], return_when=asyncio.FIRST_COMPLETED)
            closing = (self._ended if self._ended.done() else talking).result()
            talking.cancel()
            if closing is not GONE:
                if closing.error:
                    self._notify(Error(ErrorDetail.of(closing.error)))
                await asyncio.sleep(_LINGER_SECONDS)
        finally:
            for task in (talking, listening):
                task.cancel()
            await asyncio.wait([talking, listening])

    async def close(self) -> None:
        await self._connection.close()

    def _on_state(self) -> None:
        """A peer that has vanished ends up here too, once it has missed ICE's consent checks."""
        if self._connection.connectionState in ("failed", "closed"):
            self.hang_up()

    def _on_channel(self, channel: RTCDataChannel) -> None:
        if self._channel:
            return channel.close()
        self._channel = channel
        if not channel.ordered or channel.maxRetransmits is not None or channel.maxPacketLifeTime is not None:
            return self.hang_up(Closing(1008, InvalidMessageError("The data channel must be ordered and reliable.")))
        channel.bufferedAmountLowThreshold = _MAX_UNSENT_BYTES
        channel.on("bufferedamountlow", self._writable.set)
        channel.on("message", self._on_message)
        channel.on("close", self.hang_up)
        self._writable.set()

    def _on_message(self, message: str | bytes) -> None:
        """aiortc reads whether or not we do, so the bound is ours to keep."""
        self._unread_chars += len(message) + _MESSAGE_OVERHEAD_CHARS
        if self._unread_chars > _MAX_UNREAD_CHARS:
            self.hang_up()
        else:
            self._inbox.put_nowait(message)

    async def _messages(self) -> AsyncIterator[str | bytes]:
        while True:
            message = await self._inbox.get()
            self._unread_chars -= len(message) + _MESSAGE_OVERHEAD_CHARS
            yield message

    async def _send(self, message: str | bytes) -> None:
        await self._writable.wait()
        self._transmit(message)

    def _notify(self, event: object) -> None:
        self._transmit(to_text(event))

    def _transmit(self, message: str | bytes) -> None:
        if not self._channel or self._channel.readyState != "open":
            return
        try:
            self._channel.send(message)
        except ValueError:
            error = InvalidMessageError("A reply is larger than the max-message-size of the offer.")
            self._writable.clear()  # nothing may follow the hole but the error
            self.hang_up(Closing(1009, error))
        if self._channel.bufferedAmount > _MAX_UNSENT_BYTES:
            self._writable.clear()

    async def _listen(self, microphone: MediaStreamTrack | None) -> None:
        """The client does the interrupting: only it can silence its jitter buffer, and it knows what was heard."""
        if not microphone or self._audio.currentDirection != "sendrecv":
            return
        resampler = av.AudioResampler("s16", "mono", _DETECTOR_RATE)
        detector = SpeechDetector(
            _DETECTOR_RATE,
            on_start=lambda: self._notify({"type": "input_audio.speech_started"}),
            on_end=lambda _: self._notify({"type": "input_audio.speech_stopped"}),
        )
        try:
            with contextlib.closing(detector):
                while isinstance(frame := await microphone.recv(), av.AudioFrame):
                    frame.pts = None  # lost packets leave holes, which mean nothing here
                    for piece in resampler.resample(frame):
                        detector.push(piece.to_ndarray().tobytes())
        except MediaStreamError:
            pass
        except UsageError:  # audio far faster than real time. Left unread, it would pile up inside aiortc
            self.hang_up()
