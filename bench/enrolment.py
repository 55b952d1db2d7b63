"""How well a clip becomes a voice, on a checkpoint that has an encoder, so that the true codes are known.

codes     recovers codes without the encoder, from the inverse network's guess and from a random start, on one thread
voices    enrols each speaker by both routes, and judges the speech for likeness and word error

The speakers are three of Debian's flite, and one for each subfolder of recordings in --corpus.
"""

import argparse
import itertools
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
import torch
from safetensors.torch import load_file, save_file

from voxtral_rt import Synthesizer
from voxtral_rt.audio.clips import decode, prepare
from voxtral_rt.enrolment.inverse import random_codes
from voxtral_rt.enrolment.search import Search, Step
from voxtral_rt.enrolment.worker import Worker
from voxtral_rt.evaluation import sentences
from voxtral_rt.messages import FRAME_SAMPLES, SAMPLE_RATE
from voxtral_rt.model.checkpoint import WEIGHTS_FILE, Checkpoint

FLITE_VOICES = ("slt", "rms", "awb")
PLAIN_RATES, LONG_PATIENCE = (0.03, 0.1, 0.3), 60
SHOWN_STEPS = (0, 10, 30, 100, 300, 1_000)


class Point(NamedTuple):
    steps: int
    seconds: float
    decibels: float
    exact: float  # shares of the acoustic codes
    near: float
    semantic: float


def utterances(speaker: str, corpus: Path | None, work: Path) -> Iterator[np.ndarray]:
    if speaker in FLITE_VOICES:
        for text in reversed(sentences("general")):
            subprocess.run(["flite", "-voice", speaker, "-t", text, "-o", work / "flite.wav"], check=True)
            yield decode(work / "flite.wav")
    else:
        yield from map(decode, sorted((corpus / speaker).iterdir()))


def record(speaker: str, corpus: Path | None, work: Path, seconds: float) -> tuple[Path, Path]:
    """Two clips of at least this length that share no sentence: one to enrol, and one to be compared with."""
    source, paths = utterances(speaker, corpus, work), (work / f"{speaker}.wav", work / f"{speaker}-other.wav")
    for path in paths:
        parts = []
        while sum(map(len, parts)) < seconds * SAMPLE_RATE:
            parts += [next(source), np.zeros(SAMPLE_RATE // 5, np.float32)]
        soundfile.write(path, np.concatenate(parts), SAMPLE_RATE)
    return paths


def without_encoder(checkpoint: Checkpoint, work: Path) -> Path:
    folder = shutil.copytree(
        checkpoint.folder, work / "withheld", ignore=shutil.ignore_patterns(WEIGHTS_FILE, "training")
    )
    encoder = ("audio_tokenizer.input_proj.", "audio_tokenizer.encoder_blocks.")
    tensors = load_file(checkpoint.folder / WEIGHTS_FILE)
    save_file({name: tensor for name, tensor in tensors.items() if not name.startswith(encoder)}, folder / WEIGHTS_FILE)
    return folder


def trace(worker: Worker, search: Search, true: torch.Tensor, choose_start, **options) -> list[Point]:
    """The codes that a run would give if stopped, about every tenth of its length so far. Measuring is not timed."""
    quantiser, points, seconds = worker.decoder.quantiser, [], 0.0

    def note(steps: int, step: Step) -> None:
        codes = quantiser.codes(step.latents)
        apart = (codes - true).abs()
        agreeing = (apart[..., 1:] == 0, apart[..., 1:] <= 1, apart[..., 0] == 0)
        points.append(Point(steps, seconds, search.measure(codes), *(part.float().mean().item() for part in agreeing)))

    resumed = time.process_time()
    start = choose_start()
    for steps, step in enumerate(
        itertools.chain([Step(quantiser.latents(start), 0)], search.descend(start, **options))
    ):
        seconds += time.process_time() - resumed
        if not points or steps >= 1.1 * points[-1].steps or steps in SHOWN_STEPS:
            note(steps, step)
        resumed = time.process_time()
    if points[-1].steps < steps:
        note(steps, step)
    return points


def first_within(runs: list[list[Point]], decibels: float) -> Point | None:
    return min(
        (point for run in runs for point in run if point.decibels <= decibels), key=lambda p: p.seconds, default=None
    )


def compare(worker: Worker, samples: torch.Tensor, true: torch.Tensor, fit_seconds: float) -> None:
    search = Search(worker.decoder, samples)
    print(f"The true codes are at {search.measure(true):.2f} dB.\n")
    ours = trace(worker, search, true, lambda: worker.start(search, lambda share: None))
    torch.manual_seed(0)
    start = random_codes(worker.params, *true.shape[:2])
    plain = {rate: trace(worker, search, true, lambda: start, rate=rate) for rate in PLAIN_RATES}
    rate = min(plain, key=lambda rate: plain[rate][-1].decibels)
    patient = trace(worker, search, true, lambda: start, rate=rate, patience=LONG_PATIENCE)

    print("| Start | Steps | CPU s | Distance, dB | Acoustic codes exact | Within a level | Semantic exact |")
    print("|---|---|---|---|---|---|---|")
    runs = {"inverse network": ours, f"random, rate {rate}, patient": patient}
    for name, run in (runs | {f"random, rate {rate}": run[-1:] for rate, run in plain.items()}).items():
        for steps, seconds, decibels, *shares in run:
            if steps in (*SHOWN_STEPS, run[-1].steps):
                print(f"| {name} | {steps} | {seconds:.2f} | {decibels:.2f} |", *(f"{share:.0%} |" for share in shares))

    print("\n| To reach, dB | Random start: steps, CPU s | Inverse network | Times as fast | Counting the fit |")
    print("|---|---|---|---|---|")
    baselines = [*plain.values(), patient]
    best = max(min(point.decibels for run in group for point in run) for group in (baselines, [ours]))
    for decibels in (best * 1.25, best * 1.1, best):  # the last is the best that both reach
        slow, fast = first_within(baselines, decibels), first_within([ours], decibels)
        print(
            f"| {decibels:.2f} | {slow.steps}, {slow.seconds:.2f} | {fast.steps}, {fast.seconds:.2f} | "
            f"{slow.seconds / fast.seconds:.1f} | {slow.seconds / (fast.seconds + fit_seconds):.2f} |"
        )


def codes(checkpoint: Checkpoint, speakers: list[str], args: argparse.Namespace, work: Path) -> None:
    torch.set_num_threads(1)
    length = round(args.seconds * SAMPLE_RATE / FRAME_SAMPLES) * FRAME_SAMPLES
    clips = [prepare(record(speaker, args.corpus, work, args.seconds + 2)[0])[:length] for speaker in speakers]
    recorded = torch.from_numpy(np.stack(clips))
    true = Worker(checkpoint.folder, "cpu").encode(recorded)
    worker = Worker(without_encoder(checkpoint, work), "cpu")
    own = worker.decoder.whole(worker.decoder.quantiser.latents(true))
    torch.optim.Adam([torch.zeros(1)])  # the first one imports for a second
    began = time.process_time()
    worker.inverse(lambda share: None)
    fit_seconds = time.process_time() - began
    print(f"{', '.join(speakers)}: {true.shape[1]} frames each, as one batch. The fit took {fit_seconds:.1f} CPU s.")
    for title, samples in (("The true codes, decoded", own), ("The recordings", recorded)):
        print(f"\n## {title}\n")
        compare(worker, samples, true, fit_seconds)


def voices(checkpoint: Checkpoint, speakers: list[str], args: argparse.Namespace, work: Path) -> None:
    from voxtral_rt.evaluation.acoustics import pitch
    from voxtral_rt.evaluation.speakers import SpeakerEncoder
    from voxtral_rt.evaluation.words import Whisper

    ear, whisper, texts = (
        SpeakerEncoder(),
        Whisper(),
        sentences("call-centre")[:: 200 // args.sentences][: args.sentences],
    )
    clips = {speaker: record(speaker, args.corpus, work, args.seconds) for speaker in speakers}
    references = np.stack([ear.embed(decode(other)) for _, other in clips.values()])
    # The same references through the codec, whose own sound would otherwise count against every take.
    worker = Worker(checkpoint.folder, "cpu")
    with torch.no_grad():
        encoded = [worker.encode(torch.from_numpy(prepare(other))[None]) for _, other in clips.values()]
        coded = [worker.decoder.whole(worker.decoder.quantiser.latents(codes))[0].numpy() for codes in encoded]
    coded_references = np.stack([ear.embed(clip) for clip in coded])
    kept = (coded_references * references).sum(1)
    print("The codec alone keeps a similarity of", ", ".join(map("{} {:.2f}".format, speakers, kept)), end=".\n\n")
    columns = ["Route", "Speaker", "Own similarity", "Others, mean", "Nearest other", "Takes nearest their own"]
    columns += ["The same, against coded references", "Word error", "Pitch of the speech, the clip, Hz"]
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")

    def judge(route: str, speaker: str, synthesizer: Synthesizer, voice: str) -> None:
        with ThreadPoolExecutor(len(texts)) as pool:
            said = pool.map(lambda seed, text: synthesizer.say(text, voice=voice, seed=seed), itertools.count(), texts)
            takes = [audio.samples for audio in said]
        embeddings, own = np.stack([ear.embed(take) for take in takes]), speakers.index(speaker)
        scores = embeddings @ references.T
        others = np.delete(scores.mean(0), own)
        print(
            f"| {route} | {speaker} | {scores[:, own].mean():.2f} | {others.mean():.2f} | {others.max():.2f} | "
            f"{(scores.argmax(1) == own).sum()} of {len(takes)} | "
            f"{((embeddings @ coded_references.T).argmax(1) == own).sum()} of {len(takes)} | "
            f"{whisper.word_error(texts, whisper.transcribe(takes)):.1%} | "
            f"{pitch(np.concatenate(takes)).median_hz:.0f}, {pitch(decode(clips[speaker][0])).median_hz:.0f} |",
            flush=True,
        )

    for route, folder in (("encoder", checkpoint.folder), ("optimisation", without_encoder(checkpoint, work))):
        with Synthesizer(folder, device="cpu", voice_dir=work / route) as synthesizer:
            for speaker, (clip, _) in clips.items():
                if route == "encoder" and speaker in checkpoint.voices:
                    judge("preset", speaker, synthesizer, speaker)
                voice = synthesizer.add_voice(f"enrolled_{speaker}", clip, consent="a synthetic voice")
                judge(voice.origin, speaker, synthesizer, voice.name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=("codes", "voices"))
    parser.add_argument("--model", default="mini")
    parser.add_argument("--corpus", type=Path)
    parser.add_argument("--speakers", nargs="+", help="only these")
    parser.add_argument("--seconds", type=float, help="of each clip: 2.4 for codes and 8 for voices")
    parser.add_argument("--sentences", type=int, default=10, help="spoken in each voice")
    args = parser.parse_args()
    args.seconds = args.seconds or (2.4 if args.part == "codes" else 8)
    recorded = sorted(path.name for path in args.corpus.iterdir() if path.is_dir()) if args.corpus else []
    with tempfile.TemporaryDirectory() as work:
        os.environ["XDG_CACHE_HOME"] = work  # so the inverse network is fitted afresh
        part = codes if args.part == "codes" else voices
        part(Checkpoint.open(args.model), args.speakers or [*recorded, *FLITE_VOICES], args, Path(work))


if __name__ == "__main__":
    main()
