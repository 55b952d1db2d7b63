"""The blocking call, and the files that it writes."""

import asyncio
import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soundfile

from bench.paced_engine import PacedRuntime
from voxtral_rt import InvalidOptionError, InvalidTextError, SegmentTiming, Synthesizer, UsageError, WordTiming
from voxtral_rt.session.files import srt


@pytest.fixture(scope="module")
def synthesizer():
    with Synthesizer(PacedRuntime(step_seconds=0)) as synthesizer:
        yield synthesizer
    with pytest.raises(UsageError, match="closed"):
        synthesizer.say("Hello there.")


def test_it_works_inside_a_running_loop_as_in_a_notebook(synthesizer):
    async def cell():
        return synthesizer.say("Hello there, and welcome.")

    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        audio = runner.run(cell())
    assert audio.samples.dtype == np.float32 and audio.seconds == pytest.approx(2, abs=0.2)
    assert [word.text for word in audio.words] == ["Hello", "there,", "and", "welcome."]
    assert soundfile.info(io.BytesIO(audio.encode("wav"))).frames == len(audio.samples)
    assert audio._repr_html_().startswith("<audio")


def test_threads_each_get_their_own_audio(synthesizer):
    texts = ["Hello there" + " again" * count + "." for count in range(6)]
    with ThreadPoolExecutor(6) as pool:
        assert [len(audio.words) for audio in pool.map(synthesizer.say, texts)] == [2, 3, 4, 5, 6, 7]


def test_a_failure_leaves_both_files_as_they_were(synthesizer, tmp_path):
    audio, captions = tmp_path / "book.wav", tmp_path / "book.srt"
    result = synthesizer.save("The first edition.", audio, srt=captions, format="pcm_8000")
    assert soundfile.info(audio).frames == pytest.approx(result.played_seconds * 8000, abs=1)
    before = {path: path.read_bytes() for path in (audio, captions)}
    with pytest.raises(InvalidTextError):
        synthesizer.save("The second edition is longer. " * 100 + "今天", audio, srt=captions)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    with pytest.raises(InvalidOptionError, match="format"):
        synthesizer.say("Hello there.", format="mp3")


def test_captions_are_short_plain_and_in_order():
    text = "**Note:** use <i>this {\\an8} <spell>AB</spell> and then wait a little. " + "Then some more words. " * 9
    words = tuple(WordTiming(word, 0, 0, 3600 + n, 3600.5 + n) for n, word in enumerate(text.split()))
    cues = [cue.strip().split("\n") for cue in srt([SegmentTiming(0, "", 0, 0, 0, 0, True, words)])]
    assert cues[0][:2] == ["1", "01:00:00,000 --> 01:00:09,500"]
    assert " ".join(cues[0][2:]) == "Note: use <\u2060i>this {\u2060\\an8} AB and then wait a little."
    assert [int(cue[0]) for cue in cues] == list(range(1, len(cues) + 1))
    assert all(len(cue) <= 4 and max(len(line.replace("\u2060", "")) for line in cue[2:]) <= 42 for cue in cues)
    assert sum(len(line.split()) for cue in cues for line in cue[2:]) == len(words)


def test_captions_cannot_replace_the_audio(synthesizer, tmp_path):
    with pytest.raises(InvalidOptionError, match="srt"):
        synthesizer.save("Hello there.", tmp_path / "a.wav", srt=f"{tmp_path}/./a.wav")
    assert not list(tmp_path.iterdir())


def test_captions_hold_no_markup(synthesizer, tmp_path):
    text = "See [the docs](https://a.example/b), <b>now</b>, _or_, \x1b[1m2 * **3**\x1b[0m."
    synthesizer.save(text, tmp_path / "a.wav", srt=tmp_path / "a.srt")
    assert (tmp_path / "a.srt").read_text().splitlines()[2] == "See the docs, now, or, 2 * 3."
