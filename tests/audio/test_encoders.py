import ctypes.util
import io

import av
import numpy as np
import pytest
import soundfile

from tests.audio.signals import FRAME, RATE, cut, decibels, decode_container, likeness, noise, pitch, tone, voice
from voxtral_rt.audio.encoders import open_encoder
from voxtral_rt.audio.formats import FORMATS
from voxtral_rt.errors import InvalidOptionError

PCM = [name for name in FORMATS if name.startswith("pcm_")]
CONTAINERS = [name for name, kind in FORMATS.items() if kind.container]
UNEVEN = (1, 1920, 0, 7, 481, 30_000, 959)


def pieces(name, samples, sizes=(FRAME,), whole=False):
    encoder = open_encoder(name, whole=whole)
    return [piece for part in cut(samples, sizes) for piece in encoder.encode(part)] + encoder.finish()


def encoded(*arguments, **options):
    return b"".join(piece.data for piece in pieces(*arguments, **options))


def pcm(name, samples, sizes=(FRAME,)):
    return np.frombuffer(encoded(name, samples, sizes), "<i2") / 32768


@pytest.mark.parametrize("name", ["pcm", "pcm_11025", "mulaw_16000", "", None, ["wav"]])
def test_an_unknown_format_is_refused_with_the_choices(name):
    with pytest.raises(InvalidOptionError, match=r"format must be one of .*mulaw_8000"):
        open_encoder(name)


def test_pcm_24000_is_within_one_step_of_the_input():
    samples = np.append(np.random.default_rng(0).uniform(-1, 1, RATE), [1, -1]).astype(np.float32)
    assert np.abs(pcm("pcm_24000", samples) - samples).max() <= 1 / 32768


def test_float32_is_the_input():
    samples = voice(1)
    assert encoded("float32_24000", samples) == samples.astype("<f4").tobytes()


@pytest.mark.parametrize("name", PCM)
def test_samples_beyond_full_scale_clip_and_do_not_wrap(name):
    assert pcm(name, np.full(RATE, 1.5, np.float32)).min() > 0.99


@pytest.mark.parametrize("name", FORMATS)
def test_the_input_is_left_alone_and_may_be_read_only(name):
    samples = np.frombuffer(voice(0.4).tobytes(), np.float32)
    assert encoded(name, samples) == encoded(name, voice(0.4))


@pytest.mark.parametrize("name", FORMATS)
def test_output_does_not_depend_on_how_the_input_was_cut(name):
    samples = np.concatenate((tone(1), np.zeros(7_200, np.float32), tone(1)))
    uneven, at_once = encoded(name, samples, UNEVEN), encoded(name, samples, [len(samples)])
    assert uneven == at_once


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("name", FORMATS)
def test_pieces_are_not_empty_and_their_seconds_add_up(name, whole):
    result = pieces(name, voice(2), whole=whole)
    assert all(piece.data and piece.seconds >= 0 for piece in result)
    assert sum(piece.seconds for piece in result) == pytest.approx(2.02 if name == "opus_24000" else 2)


@pytest.mark.parametrize("name", FORMATS)
def test_audio_leaves_with_the_first_frame_or_the_second_for_mp3_and_aac(name):
    encoder = open_encoder(name)
    needed = 2 if name in ("mp3", "aac") else 1
    assert sum(piece.seconds for piece in encoder.encode(voice(0.08 * needed))) >= 0.04


@pytest.mark.parametrize("name", FORMATS)
def test_a_turn_without_samples(name):
    result = open_encoder(name).finish()
    assert sum(piece.seconds for piece in result) == 0
    if name == "wav":
        assert soundfile.info(io.BytesIO(encoded(name, voice(1)[:0], whole=True))).frames == 0
    elif name not in CONTAINERS:
        assert result == []


@pytest.mark.parametrize("name", PCM)
def test_resampling_keeps_length_pitch_phase_and_level(name):
    rate = FORMATS[name].sample_rate
    result = pcm(name, tone(1, 3_000), UNEVEN)
    assert len(result) == rate
    assert np.abs(result - tone(1, 3_000, rate=rate))[200:-200].max() < 3 / 32768


@pytest.mark.parametrize(("name", "hertz"), [("pcm_8000", 4_300), ("pcm_8000", 9_000), ("pcm_16000", 8_600)])
def test_a_tone_above_the_new_band_does_not_alias(name, hertz):
    assert np.abs(pcm(name, tone(1, hertz, peak=0.5))[200:-200]).max() <= 1 / 32768


@pytest.mark.parametrize("name", ["pcm_44100", "pcm_48000"])
def test_upsampling_adds_no_images(name):
    result = pcm(name, noise(1, -20))
    spectrum = np.abs(np.fft.rfft(result * np.hanning(len(result))))  # one bin a hertz
    assert decibels(spectrum[13_000:]) < decibels(spectrum[:10_000]) - 70


@pytest.mark.parametrize(("name", "subtype", "silence"), [("mulaw_8000", "ULAW", 0xFF), ("alaw_8000", "ALAW", 0xD5)])
def test_g711_is_8000_bare_bytes_a_second(name, subtype, silence):
    data = encoded(name, tone(1))
    assert len(data) == 8_000
    decoded, _ = soundfile.read(io.BytesIO(data), format="RAW", subtype=subtype, samplerate=8_000, channels=1)
    assert pitch(decoded, 8_000) == 440
    assert decibels(decoded - tone(1, rate=8_000)) < decibels(decoded) - 33
    assert set(encoded(name, np.zeros(RATE, np.float32))) == {silence}


def decode_with_av(packets):
    decoder = av.CodecContext.create("libopus", "r")
    decoder.layout = "mono"
    resampler = av.AudioResampler("flt", "mono", RATE)
    frames = [frame for packet in packets for frame in decoder.decode(av.Packet(packet))]
    assert {frame.samples / frame.sample_rate for frame in frames} == {0.02}
    return np.concatenate([out.to_ndarray()[0] for frame in [*frames, None] for out in resampler.resample(frame)])


def decode_with_opuslib(packets):
    if not ctypes.util.find_library("opus"):
        pytest.skip("opuslib needs the system's libopus (apt install libopus0)")
    import opuslib

    decoder = opuslib.Decoder(RATE, 1)
    parts = [np.frombuffer(decoder.decode(packet, 2_880), "<i2") / 32768 for packet in packets]
    assert {len(part) for part in parts} == {480}
    return np.concatenate(parts)


@pytest.mark.parametrize("decode", [decode_with_av, decode_with_opuslib])
@pytest.mark.parametrize("seconds", [1, 1.003, 1.017])
def test_opus_gives_one_20_ms_packet_a_piece_and_loses_no_ending(decode, seconds):
    samples, delay = voice(seconds), 156
    result = pieces("opus_24000", samples, UNEVEN)
    assert {piece.seconds for piece in result} == {0.02}
    decoded = decode([piece.data for piece in result])
    assert likeness(decoded, samples) > 0.98
    assert np.corrcoef(decoded[delay : delay + len(samples)][-delay:], samples[-delay:])[0, 1] > 0.9


@pytest.mark.parametrize("name", CONTAINERS)
def test_a_streamed_container_is_one_stream_without_seams(name):
    samples = voice(2)
    data = encoded(name, samples)
    decoded, _ = decode_container(data)
    assert 0 <= len(decoded) - len(samples) <= (FRAME if name in ("mp3", "aac") else 0)
    assert likeness(decoded, samples) > 0.98
    assert data.count(b"RIFF") + data.count(b"fLaC") + data.count(b"OpusHead") == (name not in ("mp3", "aac"))


@pytest.mark.parametrize("name", ["wav", "flac", "mp3", "ogg"])
def test_a_whole_container_states_its_true_length(name):
    samples = voice(1.234)
    (piece,) = pieces(name, samples, whole=True)
    slack = 576 if name == "mp3" else 0  # FFmpeg's MP3 header leaves the decoder's delay in
    assert 0 <= soundfile.info(io.BytesIO(piece.data)).frames - len(samples) <= slack
    assert likeness(soundfile.read(io.BytesIO(piece.data))[0], samples, max_delay=slack) > 0.98


@pytest.mark.parametrize("whole", [False, True])
def test_wav_is_a_44_byte_header_and_then_pcm(whole):
    assert encoded("wav", voice(1), whole=whole)[44:] == encoded("pcm_24000", voice(1))


def test_flac_is_lossless():
    assert np.array_equal(decode_container(encoded("flac", voice(1)))[0], pcm("pcm_24000", voice(1)))


@pytest.mark.parametrize("name", FORMATS)
def test_an_abandoned_encoder_is_silent_and_leaves_nothing_for_the_next(name, capfd, caplog):
    expected = encoded(name, voice(0.5))
    open_encoder(name).encode(tone(0.13))
    assert encoded(name, voice(0.5)) == expected
    assert capfd.readouterr().err == caplog.text == ""
