"""What a lower precision costs on mini: codes that flip under forced history, and Whisper's word error."""

import json

import numpy as np
import torch

from bench.speech import SENTENCES
from bench.stages import rounded
from voxtral_rt.engine.core import Engine
from voxtral_rt.engine.startup import start_engine
from voxtral_rt.evaluation.words import Whisper
from voxtral_rt.messages import FRAME_SAMPLES, Close, EngineConfig, Open, Speak
from voxtral_rt.model.checkpoint import Checkpoint
from voxtral_rt.model.prompt import Prompt, PromptEncoder

SEEDS = 2


def speak(engine: Engine, voice: str, prompt: Prompt, seed: int, forced: np.ndarray | None = None) -> tuple:
    """The codes that the engine chose [T, 37], and its samples. `forced` codes are fed back instead of its own."""
    frames = prompt.max_frames if forced is None else len(forced)
    engine.submit(0, [Open(0, voice, frames + 1), Speak(0, prompt.tokens, frames, seed, forced is not None)], 0)
    (slot,), codes, samples = engine.scheduler.by_slot, [], []
    while not engine.idle:
        if (report := engine.step(0).get(0)) and report.streams:
            codes.append(engine.runner.codes[slot].tolist())
            samples.append(np.frombuffer(report.pcm, np.float32, FRAME_SAMPLES))
            if forced is not None:
                engine.runner.codes[slot] = torch.from_numpy(forced[len(codes) - 1])
    engine.submit(0, [Close(0)], 0)
    return np.array(codes), np.concatenate(samples)


def main() -> None:
    checkpoint = Checkpoint.open("mini")
    voice, encoder = checkpoint.default_voice, PromptEncoder(checkpoint)
    texts, reference, result = SENTENCES * SEEDS, None, {}
    prompts = [encoder.encode(text, voice) for text in texts]
    whisper = Whisper()
    for precision in ("float32", "bfloat16", "int8"):
        engine = start_engine(EngineConfig(folder="mini", device="cpu", precision=precision, max_streams=1))
        takes = [speak(engine, voice, prompt, seed) for seed, prompt in enumerate(prompts)]
        reference = reference or [codes for codes, _ in takes]
        forced = [speak(engine, voice, prompt, seed, reference[seed])[0] for seed, prompt in enumerate(prompts)]
        distance = np.abs(np.concatenate(forced) - np.concatenate(reference))
        result[precision] = {
            "frames": len(distance),
            "semantic_flips": (distance[:, 0] > 0).mean(),
            "acoustic_flips": (distance[:, 1:] > 0).mean(),
            "acoustic_flips_beyond_one_level": (distance[:, 1:] > 1).mean(),
            "word_error": whisper.word_error(texts, whisper.transcribe([samples for _, samples in takes])),
        }
    print(json.dumps(rounded(result), indent=1))


if __name__ == "__main__":
    main()
