"""The simulator's requests to a bot, and its reading of the TwiML that comes back."""

import asyncio
import contextlib
import http.client
from urllib.parse import urlencode, urlsplit
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from voxtral_rt.errors import SimulatedCallError
from voxtral_rt.options import require
from voxtral_rt.telephony.signing import SIGNATURE_HEADER, signature
from voxtral_rt.telephony.twiml import MAX_PARAMETER_CHARS

TIMEOUT_SECONDS = 15
_MAX_TWIML_BYTES = 65_536
_VERBS = "Connect Dial Enqueue Gather Hangup Leave Pause Pay Play Record Redirect Refer Reject Say Sms Start Stop"
_STREAM_ATTRIBUTES = {"url", "name", "track", "statusCallback", "statusCallbackMethod"}


class WebhookClient:
    """Signs for the bot's public URLs, and connects to `via`, as a proxy would. It reaches no other host."""

    def __init__(self, url: str, auth_token: str, via: str | None) -> None:
        for name, value in (("url", url), ("via", via or url)):
            valid = isinstance(value, str) and value.startswith(("http://", "https://")) and urlsplit(value).hostname
            require(name, value, bool(valid), "an http or https URL")
        require("auth_token", type(auth_token), isinstance(auth_token, str), "a string")
        self._host, self._auth_token, self._via = urlsplit(url).hostname, auth_token, urlsplit(via or url)

    def headers(self, url: str, form: dict[str, str]) -> dict[str, str]:
        return {SIGNATURE_HEADER: signature(self._auth_token, url, form.items())}

    def socket_url(self, url: str) -> str:
        return f"{self._via.scheme.replace('http', 'ws')}://{self._via.netloc}{self._path(url)}"

    async def fetch(self, url: str, form: dict[str, str]) -> list[Element]:
        """The verbs of the TwiML at `url`."""
        try:
            status, media_type, body = await asyncio.to_thread(self._post, url, form)
        except (OSError, http.client.HTTPException) as error:
            raise SimulatedCallError(f"Twilio error 11200: cannot get {url} from {self._via.netloc}: {error}") from None
        if status != 200:
            raise SimulatedCallError(f"Twilio error 11200: {url} answered {status}: {body[:200]!r}")
        if media_type not in ("text/xml", "application/xml", "text/html") or len(body) > _MAX_TWIML_BYTES:
            raise SimulatedCallError(f"The reply of {url} must be XML of at most 64 KiB, and is {media_type}.")
        try:
            response = ElementTree.fromstring(body)
        except ElementTree.ParseError as error:
            raise SimulatedCallError(f"The reply of {url} is not XML: {error}.") from None
        if response.tag != "Response" or any(verb.tag not in _VERBS.split() for verb in response):
            raise SimulatedCallError(f"The reply of {url} is not a <Response> of TwiML verbs: {body[:200]!r}")
        return list(response)

    def _post(self, url: str, form: dict[str, str]) -> tuple[int, str, bytes]:
        kind = http.client.HTTPSConnection if self._via.scheme == "https" else http.client.HTTPConnection
        headers = self.headers(url, form) | {"Content-Type": "application/x-www-form-urlencoded"}
        with contextlib.closing(kind(self._via.netloc, timeout=TIMEOUT_SECONDS)) as connection:
            connection.request("POST", self._path(url), urlencode(form), headers)
            reply = connection.getresponse()
            return reply.status, reply.headers.get_content_type(), reply.read(_MAX_TWIML_BYTES + 1)

    def _path(self, url: str) -> str:
        parts = urlsplit(url)
        if parts.hostname != self._host:
            raise SimulatedCallError(f"The simulator calls only {self._host}, and the TwiML names {url!r:.200}.")
        return (parts.path or "/") + (parts.query and f"?{parts.query}")


def read_stream(connect: Element) -> tuple[str, dict[str, str]]:
    """The URL and the custom parameters in a <Connect>."""
    if [child.tag for child in connect] != ["Stream"] or connect[0].attrib.keys() - _STREAM_ATTRIBUTES:
        raise SimulatedCallError(
            f"<Connect> must hold one <Stream>, with only {', '.join(sorted(_STREAM_ATTRIBUTES))}."
        )
    stream = connect[0]
    url = stream.get("url", "")
    if not url.startswith("wss://") or "?" in url:
        raise SimulatedCallError(f"A stream's URL must begin with wss:// and have no query, unlike {url!r:.200}.")
    if stream.get("track", "inbound_track") != "inbound_track":
        raise SimulatedCallError("Twilio error 31941: the track of a two-way stream must be inbound_track.")
    parameters = {child.get("name", ""): child.get("value", "") for child in stream}
    if any(child.tag != "Parameter" for child in stream) or "" in parameters:
        raise SimulatedCallError("<Stream> can hold only <Parameter>s, each with a name.")
    if any(len(name + value) > MAX_PARAMETER_CHARS for name, value in parameters.items()):
        raise SimulatedCallError(f"A parameter's name and value can have {MAX_PARAMETER_CHARS} characters together.")
    return url, parameters
