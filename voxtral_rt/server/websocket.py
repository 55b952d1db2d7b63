"""Carries a `Conversation` over an ASGI WebSocket."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable

from starlette.types import Receive, Scope, Send

from voxtral_rt.protocol import Error, ErrorDetail, to_text
from voxtral_rt.server.access import SUBPROTOCOL
from voxtral_rt.server.conversation import GONE, Closing, Conversation
from voxtral_rt.server.service import Service

ON_PING = "voxtral_rt.on_ping"  # ASGI hides pings. A server that sees one may call the function under this scope key
_CLOSE_SECONDS = 5.0
_MAX_REASON_BYTES = 123


class RealtimeEndpoint:
    def __init__(self, service: Service) -> None:
        self._service = service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        def transmit(message: str | bytes) -> Awaitable[None]:
            return send({"type": "websocket.send", "text" if isinstance(message, str) else "bytes": message})

        await receive()
        with contextlib.suppress(OSError):  # the client has gone
            subprotocol = SUBPROTOCOL if SUBPROTOCOL in scope.get("subprotocols", ()) else None
            await send({"type": "websocket.accept", "subprotocol": subprotocol})
            conversation = Conversation(self._service, transmit, "websocket")
            scope[ON_PING] = conversation.note_activity
            try:
                closing = await conversation.run(_messages(receive))
            finally:
                del scope[ON_PING]
            if closing is not GONE:
                await _close(send, closing)


async def _messages(receive: Receive) -> AsyncIterator[str | bytes]:
    while (message := await receive())["type"] == "websocket.receive":
        yield text if (text := message.get("text")) is not None else message["bytes"]


async def _close(send: Send, closing: Closing) -> None:
    reason = ""
    async with asyncio.timeout(_CLOSE_SECONDS):
        if closing.error:
            await send({"type": "websocket.send", "text": to_text(Error(ErrorDetail.of(closing.error)))})
            reason = str(closing.error).encode()[:_MAX_REASON_BYTES].decode(errors="ignore")
        await send({"type": "websocket.close", "code": closing.code, "reason": reason})
