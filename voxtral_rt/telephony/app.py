"""The two routes that Twilio calls."""

import asyncio
import contextlib
import gc
import re
import secrets
import signal
import time
from collections.abc import AsyncIterator, Sequence
from typing import Any
from urllib.parse import parse_qsl
from xml.etree.ElementTree import Element

import anyio
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route, WebSocketRoute
from starlette.websockets import WebSocket

from voxtral_rt.audio.activity import load_model
from voxtral_rt.errors import IdleTimeoutError, InvalidOptionError, OverloadedError, VoxtralError
from voxtral_rt.options import TurnOptions, real_number, require, whole_number
from voxtral_rt.runtime import Runtime
from voxtral_rt.server import listener
from voxtral_rt.server.replies import BodyTooLargeError, read_body
from voxtral_rt.server.settings import ServerSettings
from voxtral_rt.telephony import bridge, line, twiml
from voxtral_rt.telephony.call import CALLED, CALLER, TOKEN, Call, logger
from voxtral_rt.telephony.output import TwilioOutput
from voxtral_rt.telephony.session import CallSession
from voxtral_rt.telephony.signing import CallTokens, is_signed
from voxtral_rt.telephony.stream import Start, Stream

_PUBLIC_URL = re.compile(r"https://([\w.-]+|\[[0-9a-f:]+\])(?::([1-9][0-9]{0,4}))?(/[\w.~%/-]*)?", re.ASCII)
_AFTER_STREAM = "voxtral_after_stream"  # in the query of the request that asks what follows a stream
_MAX_FORM_BYTES = 65_536
_WAIT_SECONDS = 10.0  # for a request's body, a stream's start, a socket's close, and Twilio's request after it
_ENDING_SECONDS = 60.0


class TwilioApp(Starlette):
    """An ASGI app that runs `handle(call)` for each call. `defaults` are those of each call's session.

    `public_url` is where Twilio reaches this app, with the path that it is mounted at.
    Run by itself, it starts and closes its runtime. A mounted app gets no lifespan, so its owner does that.
    """

    def __init__(
        self,
        runtime: Runtime,
        handle: bridge.Handler,
        *,
        public_url: str,
        auth_token: str | Sequence[str] = (),
        check_signatures: bool = True,
        barge_in: bool = False,
        fallback_text: str = "Sorry, we cannot continue this call.",
        fallback_number: str | None = None,
        max_calls: int | None = None,
        idle_seconds: float = 30,
        **defaults: Any,
    ) -> None:
        require("runtime", runtime, isinstance(runtime, Runtime), "a VoxtralRuntime")
        require("handle", handle, callable(handle), "an async function that takes a call")
        parts = _PUBLIC_URL.fullmatch(public_url) if isinstance(public_url, str) else None
        valid = parts and int(parts[2] or 443) < 2**16
        require("public_url", public_url, bool(valid), "like https://bot.example.com/twilio, with no query")
        for name, value in (("check_signatures", check_signatures), ("barge_in", barge_in)):
            require(name, value, isinstance(value, bool), "True or False")
        require("On a call, format", defaults.get("format"), "format" not in defaults, "left out")
        TurnOptions().replace(**defaults)
        self._runtime, self._handle, self._defaults, self._barge_in = runtime, handle, defaults, barge_in
        self.webhook_url = public_url.rstrip("/") + "/voice"
        self._stream_url = "wss" + public_url.rstrip("/").removeprefix("https") + "/stream"
        self._keys = _keys(auth_token) if check_signatures else [secrets.token_hex()]
        self._check_signatures, self._tokens = check_signatures, CallTokens(self._keys[0])
        self._fallback = [twiml.verb("Say", fallback_text)] if fallback_text else []
        self._fallback.append(twiml.verb("Hangup") if fallback_number is None else twiml.dial(fallback_number))
        if max_calls is None:  # what one core was measured to carry; beyond it every caller hears gaps
            max_calls = 140 if barge_in else 200
        self._max_calls = whole_number("max_calls", max_calls, 1, 1_000_000)
        self._idle_seconds = real_number("idle_seconds", idle_seconds, 0.01, 86_400)
        self.calls: set[Call] = set()  # until their handlers return
        self._endings: dict[str, tuple[float, list[Element]]] = {}  # by call: when, and what Twilio is to do next
        self._draining = False
        self._lifespans, self._starting, self._owned = 0, anyio.Lock(), contextlib.AsyncExitStack()
        if barge_in:
            load_model()
        if not check_signatures:
            logger.warning("Twilio's signatures are not checked: anyone who can reach this app can make calls to it.")
        routes = [Route("/voice", self._webhook, methods=["POST"]), WebSocketRoute("/stream", self._socket)]
        super().__init__(routes=routes, lifespan=self._lifespan)
        self.router.redirect_slashes = False

    @contextlib.asynccontextmanager
    async def listen(self, host: str = "127.0.0.1", port: int = 0) -> AsyncIterator[str]:
        """Serve for the length of the block, which is given the local address. Port 0 takes a free one."""
        settings, prefix = ServerSettings(), re.sub(r"https://[^/]+|/voice$", "", self.webhook_url)

        async def mounted(scope: Any, receive: Any, send: Any) -> None:  # a proxy may have cut the prefix off, or not
            await self(scope | {"root_path": prefix} if scope["path"].count("/") > 1 else scope, receive, send)

        with listener.bind(host, port, settings) as listening:
            async with self._lifespan(self), listener.listen(mounted, listening, settings):
                yield listener.url_of(listening)

    async def serve(self, host: str = "127.0.0.1", port: int = 8000, drain_seconds: float = 25) -> None:
        """Serve until SIGINT or SIGTERM, then drain. A second signal ends the calls at once."""
        async with self.listen(host, port) as address, anyio.create_task_group() as group:
            with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
                gc.freeze()  # a full collection over all that start-up made is long enough to be heard
                logger.info("Listening at %s for the webhook %s", address, self.webhook_url)
                await anext(signals)

                async def drain() -> None:
                    await self.drain(drain_seconds)
                    group.cancel_scope.cancel()

                group.start_soon(drain)
                await anext(signals)
                group.cancel_scope.cancel()

    async def drain(self, seconds: float = 25) -> None:
        """Give new calls the fallback, and wait up to `seconds` for the others. Those left then get it too."""
        self._draining = True
        await self._settle(real_number("seconds", seconds, 0, 86_400))
        for call in self.calls:
            call._end()
        await self._settle(_WAIT_SECONDS / 4)

    async def _settle(self, seconds: float) -> None:
        with anyio.move_on_after(seconds):
            while self.calls or any(at > time.monotonic() - _WAIT_SECONDS for at, _ in self._endings.values()):
                await asyncio.sleep(0.05)

    @contextlib.asynccontextmanager
    async def _lifespan(self, _: Starlette) -> AsyncIterator[None]:
        """These may overlap, as simulated calls do. The first starts the runtime if need be, and the last closes it."""
        self._lifespans += 1
        try:
            async with self._starting:
                if not self._runtime._running:
                    await self._owned.enter_async_context(self._runtime)
            self._runtime.check(TurnOptions().replace(**self._defaults))
            yield
        finally:
            self._lifespans -= 1
            if not self._lifespans:
                with anyio.CancelScope(shield=True):
                    async with self._starting:  # the next must not start it while it closes
                        await self._owned.aclose()

    async def _webhook(self, request: Request) -> Response:
        try:
            body = await read_body(request, _WAIT_SECONDS, _MAX_FORM_BYTES)
        except BodyTooLargeError:
            return PlainTextResponse(f"The form is over {_MAX_FORM_BYTES:,} bytes.", 413)
        except (IdleTimeoutError, ClientDisconnect):
            return PlainTextResponse("The form did not arrive.", 408)
        fields = parse_qsl(body.decode(errors="replace"), keep_blank_values=True)
        query = request.scope["query_string"].decode(errors="replace")
        if not self._is_signed(request, self.webhook_url, query, fields):
            return PlainTextResponse("The request does not have Twilio's signature.", 403)
        form, parameters = dict(fields), dict(parse_qsl(query, keep_blank_values=True))
        if not (sid := form.get("CallSid")):
            return PlainTextResponse("The form has no CallSid.", 400)
        if _AFTER_STREAM in parameters:
            verbs = self._endings.pop(sid, (0, self._fallback))[1]
        else:
            parameters |= {CALLER: form.get("From", ""), CALLED: form.get("To", ""), TOKEN: self._tokens.issue(sid)}
            verbs = self._answer(sid, parameters)
        return Response(twiml.document(*verbs), media_type="text/xml", headers={"Cache-Control": "no-store"})

    def _answer(self, sid: str, parameters: dict[str, str]) -> list[Element]:
        try:
            self._admit()
            # Twilio runs the next verb however the stream ends. An apology there would follow every goodbye, so it
            # is sent back to ask.
            after = twiml.verb("Redirect", f"{self.webhook_url}?{_AFTER_STREAM}=1")
            return [twiml.connect(self._stream_url, parameters), after]
        except VoxtralError as error:
            logger.warning("Call %.64r gets the fallback: %s", sid, error)
            return self._fallback

    def _admit(self) -> None:
        if self._draining:
            raise OverloadedError("The app is stopping.")
        if len(self.calls) >= self._max_calls:
            raise OverloadedError(f"The app already has max_calls ({self._max_calls}) calls.")

    def _is_signed(self, request: Request | WebSocket, url: str, query: str, fields: list[tuple[str, str]]) -> bool:
        if not self._check_signatures or is_signed(
            self._keys, request.headers, f"{url}?{query}" if query else url, fields
        ):
            return True
        logger.warning("Refused a request not signed for %s. If it was Twilio's, check public_url and auth_token.", url)
        return False

    async def _socket(self, socket: WebSocket) -> None:
        if not self._is_signed(socket, self._stream_url, "", []):
            return await socket.close(1008)
        await socket.accept()
        stream = Stream(socket.receive, socket.send, self._idle_seconds)
        async with contextlib.AsyncExitStack() as after_closing:
            code = 1000
            try:
                if start := await stream.start(_WAIT_SECONDS):
                    await self._call(stream, start, after_closing)
            except VoxtralError as error:
                logger.warning("Closed a stream: %s", error)
                code = 1008
            with contextlib.suppress(Exception):  # each ASGI server has its own for a socket that has closed
                await asyncio.wait_for(socket.close(code), _WAIT_SECONDS)

    async def _call(self, stream: Stream, start: Start, after_closing: contextlib.AsyncExitStack) -> None:
        self._tokens.redeem(start.custom_parameters.get(TOKEN, ""), start.call_sid)
        self._admit()
        output = TwilioOutput(start.stream_sid)
        session = CallSession(self._runtime, format=line.FORMAT, output=output, **self._defaults)
        call = Call(session, start.call_sid, start.custom_parameters, self._barge_in)
        self.calls.add(call)
        after_closing.callback(self.calls.remove, call)
        await after_closing.enter_async_context(bridge.handling(self._handle, call))
        try:
            await bridge.carry(stream, start.stream_sid, call, output)
        finally:
            now = time.monotonic()
            self._endings = {sid: end for sid, end in self._endings.items() if end[0] > now - _ENDING_SECONDS}
            if not stream.caller_left:
                self._endings[call.sid] = now, self._fallback if call._next_verb is None else [call._next_verb]


def _keys(auth_token: str | Sequence[str]) -> list[str]:
    given = auth_token if isinstance(auth_token, list | tuple) else [auth_token]
    keys = [key.strip() if isinstance(key, str) else "" for key in given]  # a secrets file ends in a newline
    if not keys or not all(keys):
        raise InvalidOptionError("auth_token must be your Twilio account's Auth Token, or a list of such secrets.")
    return keys
