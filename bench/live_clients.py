"""WebSocket clients that all start different sentences at once against `voxtral-rt serve --model mini`.

Each plays its audio from the first chunk with no jitter buffer, and speaks several turns. Whisper then transcribes
what they received in their first turn, and the same sentences made offline one at a time.
"""

import argparse
import asyncio
import base64
import json
import time

import numpy as np
from websockets.asyncio.client import connect

from bench.speech import SENTENCES
from bench.stages import rounded
from tests.server.serving import serve_process
from voxtral_rt import Synthesizer
from voxtral_rt.evaluation.words import Whisper
from voxtral_rt.messages import SAMPLE_RATE


async def listen(url: str, client: int, turns: int) -> list[dict]:
    heard = []
    async with connect(url, compression=None) as socket:
        await socket.send(json.dumps({"type": "session.update", "session": {"format": "pcm_24000", "seed": client}}))
        for turn in range(turns):
            text, start = SENTENCES[(client + turn) % len(SENTENCES)], time.perf_counter()
            await socket.send(json.dumps({"type": "input_text.append", "text": text}))
            await socket.send(json.dumps({"type": "input_text.flush"}))
            chunks, first, plays_until, gaps = [], None, 0.0, 0
            while (event := json.loads(await socket.recv()))["type"] != "speech.audio.done":
                if event["type"] == "error":
                    raise SystemExit(event["error"]["message"])
                if event["type"] == "speech.audio.delta":
                    now = time.perf_counter()
                    first, gaps = first or now - start, gaps + (bool(chunks) and now > plays_until)
                    chunks.append(np.frombuffer(base64.b64decode(event["audio_data"]), np.int16))
                    plays_until = max(plays_until, now) + len(chunks[-1]) / SAMPLE_RATE
            heard.append({"text": text, "samples": np.concatenate(chunks) / 32768, "first": first, "gaps": gaps})
            await asyncio.sleep(plays_until - time.perf_counter())
    return heard


async def listen_together(url: str, clients: int, turns: int) -> list[list[dict]]:
    return await asyncio.gather(*(listen(url, client, turns) for client in range(clients)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--no-whisper", action="store_true")
    arguments = parser.parse_args()
    with serve_process("--model", "mini", "--device", "cpu", "--max-streams", arguments.clients) as server:
        clients = asyncio.run(listen_together(server.ws_url, arguments.clients, arguments.turns))
    result = {
        "clients": arguments.clients,
        "turns": arguments.clients * arguments.turns,
        "turns_with_gaps": sum(turn["gaps"] > 0 for turns in clients for turn in turns),
    }
    for name, part in [("all_at_once", slice(1)), ("later_turns", slice(1, None))]:
        times = [1e3 * turn["first"] for turns in clients for turn in turns[part]] or [np.nan]
        result[f"first_audio_ms_{name}"] = {f"p{p}": np.percentile(times, p) for p in (50, 95, 99)}
    if not arguments.no_whisper:
        texts = [turns[0]["text"] for turns in clients]
        whisper = Whisper()
        with Synthesizer("mini", device="cpu") as synthesizer:
            offline = [synthesizer.say(text, seed=seed).samples for seed, text in enumerate(texts)]
        for name, takes in [("received", [turns[0]["samples"] for turns in clients]), ("offline", offline)]:
            result[f"word_error_{name}"] = whisper.word_error(texts, whisper.transcribe(takes))
    print(json.dumps(rounded(result), indent=1))


if __name__ == "__main__":
    main()
