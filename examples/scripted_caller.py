"""The caller that call_centre.py is tried with. Copy it to test a bot of your own."""

import asyncio

from voxtral_rt import VoxtralSession
from voxtral_rt.telephony import SimulatedCall

QUESTIONS = ["I would like to know where my order is.", "I would also like a new card please."]


async def place_call(app, runtime, recording):
    # The caller borrows the bot's voice. `play` also takes the path of a WAV file.
    async with VoxtralSession(runtime, format="pcm_8000", live=False, seed=1) as voice:
        order, card = [b"".join([chunk.data async for chunk in voice.say(text)]) for text in QUESTIONS]

    async with SimulatedCall.to(app) as phone:
        await hear_out(phone)
        await phone.press("1")
        await hear_out(phone)
        await phone.play(order)
        await phone.wait_for_speech()
        await asyncio.sleep(2.5)
        await phone.play(card)  # over the bot
        await hear_out(phone)
        await phone.press("0")
        await phone.wait_for_hang_up()
    phone.save(recording)
    print(f"Twilio then ran {phone.verbs}. What the caller heard in {phone.seconds:.0f} s is in {recording}.")


async def hear_out(phone):
    await phone.wait_for_speech()
    await phone.wait_for_silence(1)
