"""The judges that are networks. Whisper is downloaded."""

import numpy as np
import pytest

from tests.evaluation.support import MAN, WOMAN, spoken
from voxtral_rt.errors import CheckpointError, InvalidOptionError
from voxtral_rt.evaluation import WHISPER

pytestmark = pytest.mark.slow
TEXTS = ["Thank you.", "Please tell me your name and your telephone number.", "The weather is very good today."]


@pytest.fixture(scope="module")
def whisper():
    from voxtral_rt.evaluation.words import Whisper

    return Whisper()


@pytest.mark.parametrize(
    ("text", "heard", "errors", "words"),
    [
        ("The colour’s grey, really!", "the color is gray really", 0, 5),
        ("Forty dollars by nine thirty", "$40 by 9:30.", 0, 3),
        ("Come at nine thirty", "Come at 9.30.", 0, 3),
        ("It costs $4.50", "It costs $450.", 1, 3),
        ("It costs four pounds fifty", "It costs £4.50.", 0, 3),
        ("It weighs 1.5 tons", "It weighs fifteen tons", 1, 4),
        ("It weighs one point five tons", "It weighs 1.5 tons", 0, 4),
        ("It ends in four seven two nine.", "It ends in 4-7-2-9.", 0, 4),
        ("It ends in four seven two nine.", "It ends in 4728.", 1, 4),
        ("Call us (any day) now", "Call us now", 2, 5),
        ("Please hold the line", "Police hold on the", 3, 4),
        ("Please hold.", "", 2, 2),
        ("Um.", "Thank you", 2, 0),
    ],
)
def test_errors_are_of_words_and_not_of_spelling(whisper, text, heard, errors, words):
    assert whisper.errors(text, heard) == (errors, words)


def test_other_languages_keep_their_words_whole(whisper, monkeypatch):
    monkeypatch.setattr(whisper, "language", "hi")
    assert whisper.errors("नमस्ते, दुनिया।", "नमस्ते दुनिया") == (0, 2)
    assert whisper.errors("Où est l’école ?", "ou est l'école") == (1, 4)


def test_a_batch_gives_the_transcripts_of_the_library_in_float32(whisper):
    from transformers import WhisperForConditionalGeneration, WhisperProcessor

    from voxtral_rt.evaluation.acoustics import resample

    clips = [resample(spoken(text), 24_000, 16_000) for text in TEXTS]
    processor, model = (
        WhisperProcessor.from_pretrained(WHISPER),
        WhisperForConditionalGeneration.from_pretrained(WHISPER),
    )
    features = processor(clips, sampling_rate=16_000, return_tensors="pt").input_features
    expected = processor.batch_decode(model.generate(features, language="en"), skip_special_tokens=True)
    nothing, *heard, silence = whisper.transcribe([np.zeros(0), *clips, np.zeros(9_000)], 16_000)
    assert (nothing, silence) == ("", "")
    assert whisper.word_error(expected, heard) == 0 and whisper.word_error(TEXTS, heard) < 0.2


def test_a_clip_over_thirty_seconds_is_heard_to_its_end(whisper):
    clip = np.concatenate([spoken(TEXTS[1]), np.zeros(25 * 24_000), spoken(TEXTS[2]), spoken(TEXTS[1])])
    assert len(clip) > 33 * 24_000
    assert whisper.word_error([" ".join(TEXTS[number] for number in (1, 2, 1))], whisper.transcribe([clip])) < 0.2


def test_a_whisper_that_suppresses_no_tokens_can_judge(whisper, monkeypatch):
    for name in ("suppress_tokens", "begin_suppress_tokens"):
        monkeypatch.setattr(whisper._settings, name, None)
    assert "very good today" in whisper.transcribe([spoken(TEXTS[2])])[0]


def test_a_wrong_judge_or_language_is_named(tmp_path):
    from voxtral_rt.evaluation.words import Whisper

    with pytest.raises(CheckpointError, match="as a Whisper model"):
        Whisper(str(tmp_path))
    with pytest.raises(InvalidOptionError, match="'xx'"):
        Whisper(language="xx")


def test_a_speaker_is_like_itself_at_any_level_and_with_any_pauses():
    from voxtral_rt.evaluation.speakers import SpeakerEncoder

    embed = SpeakerEncoder().embed
    man, man_again, woman = (embed(spoken(TEXTS[n], voice)) for n, voice in ((1, MAN), (2, MAN), (1, WOMAN)))
    assert man @ man_again > man @ woman + 0.1
    assert man @ embed(np.pad(spoken(TEXTS[1]) / 10, 48_000)) > 0.97
    assert man @ embed(np.zeros(24_000)) == man @ embed(np.zeros(0)) == 0
    assert np.linalg.norm(embed(spoken(TEXTS[1])[:4_800])) == pytest.approx(1)


def test_the_telephone_keeps_its_band_and_adds_the_noise_of_mu_law():
    from voxtral_rt.evaluation.panel import through_phone

    time = np.arange(24_000) / 24_000
    low, high = (np.float32(0.3) * np.sin(2 * np.pi * hertz * time).astype(np.float32) for hertz in (997, 5_000))
    error = (through_phone(low + high) - low[::3])[200:-200]
    assert 30 < 20 * np.log10(low.std() / error.std()) < 42
