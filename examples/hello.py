"""The shortest embedding: python examples/hello.py. Leave out `model` for Mistral's Voxtral TTS."""

import asyncio

from voxtral_rt import VoxtralRuntime, VoxtralSession


async def main():
    async with VoxtralRuntime(model="mini") as runtime, VoxtralSession(runtime) as session:
        async for chunk in session.say("Thanks for calling. How can I help?"):
            print(f"{len(chunk.data)} bytes of 24 kHz PCM", *(word.text for word in chunk.words))


asyncio.run(main())
