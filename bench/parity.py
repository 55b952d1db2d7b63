"""A checkpoint through the engine and through Mistral's own modules (`oracle.py`), with no noise."""

import argparse
from pathlib import Path

import numpy as np

from bench.oracle import Oracle
from voxtral_rt import Synthesizer
from voxtral_rt.evaluation import sentences
from voxtral_rt.model.checkpoint import Checkpoint


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wheel", type=Path, required=True)
    parser.add_argument("--model", default="mini")
    args = parser.parse_args()
    checkpoint = Checkpoint.open(args.model)
    oracle = Oracle(args.wheel, checkpoint.folder)
    with Synthesizer(args.model, device="cpu", precision="float32", max_streams=1) as synthesizer:
        for voice, text in zip(checkpoint.voices * 2, sentences("general"), strict=False):
            theirs = oracle.speak(text, voice, noise_scale=0).waveform.numpy()
            ours = synthesizer.say(text, voice=voice, noise_scale=0, raw=True).samples
            error = np.abs(ours - theirs).max() if len(ours) == len(theirs) else np.inf
            print(f"{voice}: {len(ours)} and {len(theirs)} samples, at most {error:.1e} apart")


if __name__ == "__main__":
    main()
