"""`voxtral-rt say`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from msgspec.structs import asdict

from voxtral_rt.cli.inputs import read_lexicon, read_text
from voxtral_rt.cli.shared import option, run_until_signalled, runtime_options
from voxtral_rt.errors import InvalidOptionError, PlaybackError
from voxtral_rt.model.checkpoint import read_abilities
from voxtral_rt.options import MAX_TURN_CHARS, TurnOptions

if TYPE_CHECKING:
    from voxtral_rt import SpeechResult, VoxtralRuntime

_DEFAULTS = TurnOptions()
_PATH = click.Path(path_type=Path, readable=False)


@click.command(short_help="Speak a text, aloud or into a file.")
@click.argument("text", required=False)
@option("-f", "--file", type=click.Path(exists=True, dir_okay=False, allow_dash=True), help="Read the text from here.")
@option("--encoding", default="utf-8", help="Of the file or standard input.")
@option("-o", "--output", type=_PATH, help="A .wav, .flac, .mp3, .aac, .m4a, .ogg, .opus, .pcm, .ulaw or .alaw file.")
@option("--format", help="The samples in a .wav or .pcm file, such as pcm_16000 or mulaw_8000.")
@option("--srt", type=_PATH, help="Also write captions here.")
@option("--dry-run", is_flag=True, help="Print the segments that would be spoken. Needs no weights.")
@option("--voice", help="See `voxtral-rt voices list`.")
@option("--ref-audio", type=click.Path(exists=True, dir_okay=False), help="Speak in the voice of this recording.")
@option("--language", help="Such as en or fr. With it, numbers are put into words.")
@option("--lexicon", type=click.Path(exists=True, dir_okay=False, path_type=Path), help='JSON: {"SQL": "sequel"}.')
@option("--speed", default=_DEFAULTS.speed, help="From 0.5 to 2, at the same pitch.")
@option("--seed", type=int, help="Makes the speech repeatable.")
@option("--cfg", default=_DEFAULTS.cfg, help="Guidance strength.")
@option("--noise-scale", default=_DEFAULTS.noise_scale, help="Variation between takes.")
@option("--raw", is_flag=True, help="The bare model: the text as given, in one piece, and the waveform untouched.")
@runtime_options
def say(
    runtime: "VoxtralRuntime",
    text: str | None,
    file: str | None,
    encoding: str,
    output: Path | None,
    format: str | None,
    srt: Path | None,
    dry_run: bool,
    lexicon: Path | None,
    **values: Any,
) -> None:
    """Speak TEXT, a file or standard input: aloud, or into the file given with -o.

    Each option can also be set in the environment: --noise-scale is VOXTRAL_RT_NOISE_SCALE.
    """
    text = read_text(text, file, encoding)
    live = not output and not dry_run and len(text) <= MAX_TURN_CHARS
    options = TurnOptions(lexicon=read_lexicon(lexicon) if lexicon else None, live=live, **values)
    if dry_run:
        for segment in _segments(runtime, text, options):
            click.echo(segment.encode())  # UTF-8, since the locale's encoding may not hold every script
        return
    if not output and (format or srt):
        raise click.UsageError(f"--{'srt' if srt else 'format'} needs an output file: add -o FILE.")
    paths = [Path(path).resolve() for path in (file, lexicon, values["ref_audio"], output, srt) if path]
    if len(set(paths)) < len(paths):
        raise InvalidOptionError("--file, --lexicon, --ref-audio, --output and --srt must all be different files.")

    result = _save(runtime, text, options, output, format, srt) if output else _play(runtime, text, options)
    if result.status == "truncated":
        click.echo("Warning: a segment reached its length limit, so it may be cut off. Try another --seed.", err=True)
    elif not result.played_seconds:
        click.echo("Warning: the text has nothing to say, so there is no audio.", err=True)


def _segments(runtime: "VoxtralRuntime", text: str, options: TurnOptions) -> list[str]:
    from voxtral_rt.runtime.base import text_rules
    from voxtral_rt.text import split_text

    rules = text_rules(read_abilities(runtime.model), options)
    return [text] if options.raw else [segment.text for segment in split_text(text, rules)]


def _check(runtime: "VoxtralRuntime", text: str, options: TurnOptions) -> None:
    """Find what can be found before the model loads. A fault on a book's last page must not cost the hours before."""
    _segments(runtime, text, options)
    if options.ref_audio:
        from voxtral_rt.audio.clips import prepare

        prepare(options.ref_audio.data)
    checkpoint = runtime.load()
    voice = runtime.check(options).voice
    if options.raw and voice:
        from voxtral_rt.model.prompt import PromptEncoder

        PromptEncoder(checkpoint).encode(text, runtime.library.named(voice))


def _save(
    runtime: "VoxtralRuntime", text: str, options: TurnOptions, output: Path, format: str | None, srt: Path | None
) -> "SpeechResult":
    from tqdm import tqdm

    from voxtral_rt.audio.files import AudioFile, check_writable
    from voxtral_rt.session import AudioChunk, VoxtralSession
    from voxtral_rt.session.files import FILE_FORMAT, save

    file = AudioFile(output, format)
    if srt:
        check_writable(srt)
    _check(runtime, text, options)

    async def render() -> "SpeechResult":
        async with runtime, VoxtralSession(runtime, **asdict(options.replace(format=FILE_FORMAT))) as session:
            # disable=None: no bar unless standard error is a terminal.
            with tqdm(total=len(text), unit="char", unit_scale=True, disable=None, leave=False, smoothing=0) as bar:

                def show(chunk: AudioChunk) -> None:
                    if chunk.words:
                        bar.update(chunk.words[-1].end - bar.n)

                return await save(session.say(text), file, srt, show)

    result = run_until_signalled(render())
    click.echo(f"Wrote {result.played_seconds:.1f} s to {click.format_filename(output)}.", err=True)
    return result


def _play(runtime: "VoxtralRuntime", text: str, options: TurnOptions) -> "SpeechResult":
    from voxtral_rt.audio.speaker import Speaker
    from voxtral_rt.session import VoxtralSession

    async def play(speaker: Speaker) -> "SpeechResult":
        async with runtime, VoxtralSession(runtime, output=speaker, **asdict(options)) as session:
            return await session.say(text)

    _check(runtime, text, options)
    try:
        speaker = Speaker()
    except PlaybackError as error:
        raise PlaybackError(f"{error} For that, add -o speech.wav.") from None
    with speaker:
        return run_until_signalled(play(speaker))
