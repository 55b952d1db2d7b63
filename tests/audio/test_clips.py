"""Clips as people have them. `speech.ogg` is Piper's `en_US-john-medium` voice, trained on public-domain data."""

import io
import socket
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile

from voxtral_rt.audio.clips import MAX_CLIP_BYTES, decode, prepare
from voxtral_rt.audio.level import CEILING, block_levels, measure_gain
from voxtral_rt.audio.samples import to_frame
from voxtral_rt.errors import ClipTooLargeError, InvalidClipError

SPEECH_FILE = Path(__file__).parent.parent / "data" / "speech.ogg"
SPEECH = decode(SPEECH_FILE)
RATE = 24_000


def wav(samples, rate=RATE):
    soundfile.write(file := io.BytesIO(), samples, rate, "FLOAT", format="WAV")
    return file.getvalue()


def saved(container, codec, rate, layout, samples=SPEECH, **options):
    with av.open(file := io.BytesIO(), "w", container, options=options) as output:
        stream = output.add_stream(codec, rate, layout=layout)
        for at in range(0, len(samples), 2400):
            output.mux(stream.encode(to_frame(samples[at : at + 2400], pts=at)))
        output.mux(stream.encode(None))
    return file.getvalue()


def noise(seconds, level):
    return np.random.default_rng(0).normal(0, level, round(seconds * RATE)).astype(np.float32)


def assert_same_speech(found):
    wanted = prepare(SPEECH_FILE)
    assert abs(len(found) - len(wanted)) <= 0.45 * RATE
    found, wanted = block_levels(found), block_levels(wanted)
    assert np.correlate(found, wanted, "full").max() > 0.95 * np.linalg.norm(found) * np.linalg.norm(wanted)
    assert np.linalg.norm(found) == pytest.approx(np.linalg.norm(wanted), rel=0.15)


@pytest.mark.parametrize(
    "form",
    [
        ("wav", "pcm_s16le", 44_100, "stereo"),
        ("wav", "pcm_s24le", 96_000, "5.1"),
        ("wav", "pcm_u8", 11_025, "mono"),
        ("wav", "pcm_mulaw", 8_000, "mono"),
        ("mp3", "libmp3lame", 48_000, "stereo"),
        ("ipod", "aac", 48_000, "mono"),
        ("flac", "flac", 22_050, "stereo"),
        ("ogg", "libopus", 48_000, "stereo"),
        ("webm", "libopus", 48_000, "mono"),
    ],
    ids=str,
)
def test_every_format_gives_the_same_speech(form):
    assert_same_speech(prepare(saved(*form)))


def test_a_file_is_judged_by_its_content_whatever_its_name(tmp_path):
    (path := tmp_path / "concat:grüße 100%d.m3u8").write_bytes(wav(SPEECH))
    assert np.array_equal(prepare(path), prepare(SPEECH_FILE))


@pytest.mark.parametrize(
    "make",
    [
        lambda: wav(SPEECH * 0.02),
        lambda: wav(SPEECH * 30),
        lambda: wav(SPEECH + 0.2),
        lambda: wav(np.stack([SPEECH * 0, SPEECH], 1)),
        lambda: wav(np.concatenate([noise(40, 1e-3), SPEECH + noise(len(SPEECH) / RATE, 1e-3), noise(9, 1e-3)])),
        lambda: wav(np.concatenate([noise(1, 1e-4), noise(0.01, 0.9), noise(3, 1e-4), SPEECH])),
        lambda: saved("mp3", "libmp3lame", 24_000, "mono") + b"TAG" + b"Gr\xfc\xdfe".ljust(125),
        lambda: saved("mp3", "libmp3lame", 24_000, "mono") + bytes(3000),
        lambda: saved("webm", "libopus", 48_000, "mono", live="1")[:-50],
        lambda: saved("flac", "flac", 24_000, "mono", np.pad(SPEECH, (0, 9000), "reflect"))[:-50],
        lambda: wav(SPEECH)[:-3],
        lambda: (
            saved("mp3", "libmp3lame", 24_000, "mono", SPEECH[:RATE])
            + saved("mp3", "libmp3lame", 48_000, "stereo", SPEECH[RATE:] * 1.4, id3v2_version="0", write_xing="0")
        ),
    ],
    ids=[
        "quiet",
        "loud",
        "offset",
        "one-sided",
        "late",
        "click",
        "tagged",
        "padded",
        "cut-webm",
        "cut-flac",
        "cut-wav",
        "joined",
    ],
)
def test_untidy_recordings_give_the_same_speech(make, request):
    found = prepare(make())
    assert np.abs(found).max() <= CEILING * 1.001 and measure_gain(found) == pytest.approx(1, abs=0.05)
    if "joined" in request.node.name:  # the seam adds a gap
        assert abs(len(found) - len(SPEECH)) < 0.5 * RATE
    else:
        assert_same_speech(found)


def test_a_long_clip_is_cut_at_its_last_pause_before_25_seconds():
    sentence = np.concatenate([SPEECH, np.zeros(RATE // 3, np.float32)])
    found = prepare(wav(np.tile(sentence, 12)))
    assert 18 * RATE < len(found) <= 25 * RATE and len(found) % 1920 == 0
    assert block_levels(found)[-16:].max() < 0.01  # half of this is the clip's own pause


def test_a_clip_that_breaks_off_within_a_word_loses_that_word():
    broken = np.concatenate([SPEECH, np.zeros(RATE // 4, np.float32), SPEECH[np.abs(SPEECH).argmax() - 4000 :][:4500]])
    assert_same_speech(found := prepare(wav(broken)))
    assert block_levels(found)[-16:].max() < 0.01


def test_speech_in_loud_hiss_loses_no_words():
    hiss = noise(len(SPEECH) / RATE, 0.1 / measure_gain(SPEECH) / 10**0.5)  # 10 dB under the speech
    assert len(prepare(wav(SPEECH + hiss))) > len(SPEECH) - RATE // 4


def test_a_long_pause_is_shortened():
    found = prepare(wav(np.concatenate([SPEECH, np.zeros(30 * RATE, np.float32), SPEECH])))
    assert 2 * len(SPEECH) - RATE < len(found) < 2 * len(SPEECH) + 1.5 * RATE


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: wav(np.zeros(3 * RATE)), "no speech"),
        (lambda: wav(np.zeros(0)), "no speech"),
        (lambda: wav(np.pad(noise(5, 0.01), RATE)), "no speech"),
        (lambda: wav(0.3 * np.sin(np.arange(3 * RATE) * 2 * np.pi * 50 / RATE)), "no speech"),
        (lambda: wav(np.pad(SPEECH[RATE : RATE + 18_000], 2 * RATE)), r"only 0\.\d+ s of speech"),
        (lambda: wav(np.append(SPEECH, np.nan)), "not finite"),
        (lambda: wav(SPEECH, rate=1), "sample rate is 1 Hz"),
        (lambda: b"", "not audio"),
        (lambda: b"Dear Sir,\n" * 500, "not audio"),
        (lambda: (SPEECH_FILE.parents[2] / "docs" / "demo.png").read_bytes(), "not audio"),
        (lambda: saved("ipod", "aac", 24_000, "mono")[:5000], "damaged"),
        (lambda: SPEECH_FILE.with_name("absent.wav"), "No such file.*absent.wav"),
        (lambda: SPEECH_FILE.parent, "directory"),
    ],
)
def test_refusals_name_their_cause(make, cause):
    with pytest.raises(InvalidClipError, match=cause):
        prepare(make())


def test_oversized_content_is_refused():
    with pytest.raises(ClipTooLargeError, match="64 MiB"):
        prepare(bytes(MAX_CLIP_BYTES + 1))


def test_decoding_stops_at_the_bound():
    assert np.array_equal(decode(SPEECH_FILE, max_seconds=1), SPEECH[:RATE])


@pytest.mark.parametrize(
    ("suffix", "text"),
    [
        (".m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:9\n#EXTINF:9,\n{}\n#EXT-X-ENDLIST\n"),
        (".ffconcat", "ffconcat version 1.0\nfile '{}'\n"),
    ],
)
def test_a_playlist_opens_nothing(tmp_path, monkeypatch, suffix, text):
    monkeypatch.chdir(tmp_path)
    Path("other.mp3").write_bytes(saved("mp3", "libmp3lame", 24_000, "mono"))
    path = tmp_path / f"list{suffix}"
    path.write_text(text.format("other.mp3"))
    with av.open(path) as unguarded:
        assert next(unguarded.decode(audio=0)).samples
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        address = f"http://127.0.0.1:{server.getsockname()[1]}/other.mp3"
        for target in ("other.mp3", address):
            path.write_text(text.format(target))
            for clip in (path, path.read_bytes()):
                with pytest.raises(InvalidClipError, match="not audio"):
                    prepare(clip)
        with pytest.raises(InvalidClipError, match="No such file"):
            prepare(address)
        with pytest.raises(BlockingIOError):
            server.accept()
