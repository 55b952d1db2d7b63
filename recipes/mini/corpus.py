"""Synthesise one speaker's part of the corpus, or of the held-out sentences. A second run goes on where one ended."""

import argparse
import itertools
import json
from pathlib import Path

import soundfile
import torch
from tqdm import tqdm

import voxtral_rt
from recipes.mini.teacher import RATE, VOICES, Teacher
from recipes.mini.texts import plain, texts, word_lists

HELD_OUT = Path(voxtral_rt.__file__).parent / "evaluation" / "sentences"


def record(speaker: str, lines: list[tuple[int, str]], folder: Path) -> None:
    manifest, teacher = folder / f"{speaker}.jsonl.part", Teacher(speaker)
    (folder / speaker).mkdir(parents=True, exist_ok=True)
    done = [json.loads(row)["text"] for row in manifest.read_text().splitlines()] if manifest.exists() else []
    if done != [text for _, text in lines[: len(done)]]:
        raise SystemExit(f"{manifest} holds other texts. Delete it, or choose another folder.")
    with manifest.open("a", buffering=1) as rows:
        for index, text in tqdm(lines[len(done) :], desc=speaker, mininterval=30):
            samples, phones = teacher.speak(text)
            audio = f"{speaker}/{index:05}.wav"
            soundfile.write(folder / audio, samples, RATE)
            rows.write(json.dumps({"audio": audio, "text": text, "speaker": speaker, "phones": phones}) + "\n")
    (folder / "metadata.jsonl").write_text("".join(part.read_text() for part in sorted(folder.glob("*.jsonl.part"))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("speaker", choices=VOICES)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--count", type=int, help="how many training texts to read")
    source.add_argument("--held-out", help="the set of `voxtral-rt eval` of which to read this speaker's share")
    parser.add_argument("--words", type=int, choices=(0, 1), help="also read this half of the vocabulary")
    args = parser.parse_args()
    torch.set_num_threads(1)
    turn = list(VOICES).index(args.speaker)
    if args.held_out:
        lines = list(enumerate((HELD_OUT / f"{args.held_out}.txt").read_text().splitlines()))[turn :: len(VOICES)]
    else:
        held_out = {plain(line) for path in HELD_OUT.glob("*.txt") for line in path.read_text().splitlines()}
        words = [] if args.words is None else word_lists()[args.words :: 2]
        lines = list(enumerate([*itertools.islice(texts(held_out, seed=turn), args.count), *words]))
    record(args.speaker, lines, args.folder)


if __name__ == "__main__":
    main()
