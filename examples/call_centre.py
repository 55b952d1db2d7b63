"""A shop's telephone line. `python examples/call_centre.py` puts a simulated call through it; see docs/telephony.md."""

import argparse
import asyncio
import logging
import os
import secrets
from concurrent.futures import ThreadPoolExecutor

import uvloop
from openai import AsyncOpenAI, OpenAIError
from scripted_caller import place_call
from transformers import logging as transformers_logging
from transformers import pipeline

from voxtral_rt import VoxtralError, VoxtralRuntime
from voxtral_rt.telephony import Key, TwilioApp

GREETING = "Thank you for calling. Press one for our hours, press zero to leave, or ask me a question."
GOODBYE, PARDON = "Have a wonderful day, and goodbye.", "I am sorry, I did not catch that."
MENU = {"1": "We are open from Monday to Friday."}
SCRIPT = {
    "order": "Your order has been shipped and will arrive soon. I have sent a message to your phone. "
    "Is there anything else I can do for you?",
    "card": "Your new card should arrive next week.",
}
PROMPT = "You answer a shop's telephone. Reply in one or two short, plain English sentences. You know this: "
PROMPT += " ".join([*MENU.values(), *SCRIPT.values()])


class Bot:
    def __init__(self, llm_model, show):
        self.show = show
        self.llm_model, self.llm = llm_model, llm_model and AsyncOpenAI(timeout=10)
        self.whisper = pipeline("automatic-speech-recognition", "openai/whisper-base")
        self.whisper_thread = ThreadPoolExecutor(1)  # off the event loop, which every call's audio needs

    async def handle(self, call):
        history, reply, silences = [{"role": "system", "content": PROMPT}], GREETING, 0
        while reply is not GOODBYE:
            result = await call.session.say(reply)  # the caller's voice, or a key, ends it early
            self.show(f"bot ({result.status}): {result.text_heard}")
            if result.text_heard:  # the LLM must not believe that it said the rest
                history.append({"role": "assistant", "content": result.text_heard})

            heard = await call.listen(timeout=8)
            silences = 0 if heard else silences + 1
            if heard is None:
                reply = "Are you still there?" if silences < 2 else GOODBYE
            elif isinstance(heard, Key):
                self.show(f"caller pressed {heard.digit}")
                history.append({"role": "user", "content": f"(presses {heard.digit})"})
                reply = GOODBYE if heard.digit == "0" else MENU.get(heard.digit, GREETING)
            else:
                text = await asyncio.get_running_loop().run_in_executor(self.whisper_thread, self.transcribe, heard)
                self.show(f"caller: {text}")
                history.append({"role": "user", "content": text})
                reply = GOODBYE if "bye" in text.lower() else self.answer(list(history))
        result = await call.session.say(GOODBYE, interruptible=False)
        self.show(f"bot ({result.status}): {result.text_heard}")  # returning hangs up

    def transcribe(self, utterance):
        return self.whisper(utterance.samples(16_000), language="en", num_beams=1)["text"].strip()

    async def answer(self, history):
        """The reply as tokens. It is spoken while it is written, and a barge-in closes the LLM's stream."""
        if self.llm:
            stream = await self.llm.chat.completions.create(model=self.llm_model, messages=history, stream=True)
            async with stream:
                async for chunk in stream:
                    yield chunk.choices[0].delta.content if chunk.choices else None
        else:
            question = history[-1]["content"].lower()
            for word in next((text for topic, text in SCRIPT.items() if topic in question), PARDON).split():
                yield f"{word} "


async def main(model, server, llm, public_url, port, record):
    token = os.environ.get("TWILIO_AUTH_TOKEN", "") if public_url else secrets.token_hex()
    runtime = (
        VoxtralRuntime.connect(server, api_key=os.getenv("VOXTRAL_RT_API_KEY")) if server else VoxtralRuntime(model)
    )
    url = public_url or "https://bot.example.com"
    bot = Bot(llm, show=logging.debug if public_url else print)  # real callers' words and keys stay out of the log
    app = TwilioApp(runtime, bot.handle, public_url=url, auth_token=token, barge_in=True, language="en")
    async with runtime:
        await (app.serve(port=port) if public_url else place_call(app, runtime, record))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="mini", help="the voice model; Mistral's is mistralai/Voxtral-4B-TTS-2603")
    parser.add_argument("--server", help="speak through `voxtral-rt serve` at this URL instead")
    parser.add_argument("--llm", help="a chat model at OPENAI_BASE_URL, with OPENAI_API_KEY; by default, a script")
    parser.add_argument("--public-url", help="take real calls, which Twilio signs with TWILIO_AUTH_TOKEN")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--record", default="call.wav", help="where to save what the simulated caller heard")
    logging.basicConfig(format="%(message)s")
    logging.getLogger("voxtral_rt.telephony").setLevel(logging.INFO)
    transformers_logging.set_verbosity_error()
    try:
        uvloop.run(main(**vars(parser.parse_args())))
    except (VoxtralError, OpenAIError, OSError) as error:
        raise SystemExit(f"Error: {error}") from None
