"""The WebRTC endpoint, shaped like WHEP: post an offer, get the answer and an address to hang up at."""

import asyncio
import contextlib
import secrets

from aiortc.sdp import SessionDescription
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from voxtral_rt.audio.activity import load_model
from voxtral_rt.errors import ForbiddenError, InvalidMessageError, OverloadedError, UsageError, VoxtralError
from voxtral_rt.server.replies import read_body
from voxtral_rt.server.service import Service
from voxtral_rt.server.webrtc_peer import Peer
from voxtral_rt.server.webrtc_servers import IceServer, parse_ice_servers

WEBRTC_PATH = "/v1/audio/speech/webrtc"
_SDP = "application/sdp"
_MAX_OFFER_BYTES = 2**15
_MAX_CANDIDATES = 32


class WebRTCEndpoint:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._peers: dict[str, Peer] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._listens = False
        with contextlib.suppress(UsageError):  # without the extra, answers decline the microphone
            self._listens = bool(load_model())
        self._servers = parse_ice_servers(service.settings.ice_servers)
        links = ", ".join(map(_link, self._servers))
        self._headers = {"Cache-Control": "no-store"} | ({"Link": links} if links else {})
        service.after_drain.append(self.aclose)
        self.routes = [
            Route(WEBRTC_PATH, self._offer, methods=["POST"]),
            Route(WEBRTC_PATH, self._describe, methods=["GET", "OPTIONS"]),
            Route(WEBRTC_PATH + "/{peer}", self._hang_up, methods=["DELETE"]),
        ]

    async def aclose(self) -> None:
        """Hang up on every peer. Unlike sockets, they are unknown to the ASGI server."""
        for peer in self._peers.values():
            peer.hang_up()
        if self._tasks:
            await asyncio.wait(self._tasks.values())

    async def _describe(self, _: Request) -> Response:
        return Response(status_code=204, headers=self._headers | {"Accept-Post": _SDP})

    async def _offer(self, request: Request) -> Response:
        settings = self._service.settings
        if request.headers.get("content-type", "").partition(";")[0].strip().lower() != _SDP:
            raise InvalidMessageError(f"The body must be an SDP offer, with Content-Type: {_SDP}.")
        body = await read_body(request, settings.send_seconds, _MAX_OFFER_BYTES)
        offer = _checked(body, keep_candidates=bool(self._servers))
        self._admit()
        name = secrets.token_urlsafe(16)
        peer = self._peers[name] = Peer(self._service, self._servers, listens=self._listens)
        try:
            answer = await peer.answer(offer)
        except BaseException:
            del self._peers[name]
            await peer.close()
            raise
        self._tasks[name] = asyncio.create_task(self._serve(name, peer))
        # Relative, so that it holds behind a proxy and under any prefix.
        return Response(answer, 201, self._headers | {"Location": f"webrtc/{name}"}, _SDP)

    def _admit(self) -> None:
        try:
            if not self._service.settings.max_peers:
                raise ForbiddenError("WebRTC is turned off on this server. Use the WebSocket.")
            self._service.check_room()
            if len(self._peers) >= (limit := self._service.settings.max_peers):
                raise OverloadedError(f"This worker has its {limit:,} WebRTC peers. Retry, or use the WebSocket.")
        except VoxtralError as error:
            self._service.note_refusal(error)
            raise

    async def _serve(self, name: str, peer: Peer) -> None:
        try:
            await peer.run()
        finally:
            del self._peers[name]
            await peer.close()
            del self._tasks[name]

    async def _hang_up(self, request: Request) -> Response:
        if not (peer := self._peers.get(name := request.path_params["peer"])):
            raise HTTPException(404, "This worker has no such peer. Closing the peer connection hangs up too.")
        peer.hang_up()
        await asyncio.wait([self._tasks[name]])
        return Response()


def _checked(body: bytes, *, keep_candidates: bool) -> str:
    """The offer, without the addresses that we should not send to.

    A client that can reach us is found by its own checks, so its candidates are needed only to get through a NAT or a
    relay of ours. Otherwise they would let it aim our packets at any host. Names would be looked up by multicast.
    """
    try:
        text = body.decode()
        offer = SessionDescription.parse(text)
    except Exception:  # the parser raises whatever it runs into
        raise InvalidMessageError("The body is not an SDP offer.") from None
    media = {section.kind: section for section in offer.media if section.port or section.bundle_only}
    if len(offer.media) != 2 or media.keys() != {"audio", "application"}:
        raise InvalidMessageError("The offer must have one audio section and one for a data channel, and no other.")
    if media["audio"].direction not in ("recvonly", "sendrecv"):
        raise InvalidMessageError("The offer's audio must be recvonly or sendrecv.")
    if not any(codec.mimeType.lower() == "audio/opus" for codec in media["audio"].rtp.codecs):
        raise InvalidMessageError("The offer's audio must include Opus.")
    mids = {section.rtp.muxId for section in offer.media}
    if len(mids) != 2 or not any(group.semantic == "BUNDLE" and set(group.items) == mids for group in offer.group):
        raise InvalidMessageError("The offer must bundle its two sections.")
    for section in offer.media:
        if not (section.dtls and section.dtls.fingerprints):
            raise InvalidMessageError("The offer must have a DTLS fingerprint and role.")
        addressed = [candidate for candidate in section.ice_candidates if not candidate.ip.endswith(".local")]
        section.ice_candidates = addressed[: _MAX_CANDIDATES if keep_candidates else 0]
        section.ice_candidates_complete = False  # or ICE would fail before the client's first check
    try:
        return str(offer)
    except Exception:
        raise InvalidMessageError("The offer is incomplete.") from None


def _link(server: IceServer) -> str:
    fields = {"rel": "ice-server", "username": server.username, "credential": server.credential}
    return "; ".join([f"<{server.url}>", *(f'{name}="{value}"' for name, value in fields.items() if value)])
