"""`voxtral-rt eval`."""

import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import click
import msgspec

from voxtral_rt.cli.inputs import read_text
from voxtral_rt.cli.shared import RUNTIME_OPTIONS, Command, option
from voxtral_rt.errors import InvalidClipError, InvalidOptionError
from voxtral_rt.evaluation import SENTENCE_SETS, WHISPER, require_extra, sentences
from voxtral_rt.evaluation.report import Report, Settings, Take, describe, summarise
from voxtral_rt.messages import Precision
from voxtral_rt.model.checkpoint import check_voice, read_abilities
from voxtral_rt.options import TurnOptions

if TYPE_CHECKING:
    from voxtral_rt.audio.samples import Samples
    from voxtral_rt.evaluation.plans import Plan

_PATH = click.Path(path_type=Path, readable=False)
_ENGINE_OPTIONS = {name: add for name, add in RUNTIME_OPTIONS.items() if name not in Settings.__struct_fields__}
_CLASHES = {  # an option, and those that mean nothing beside it
    "recordings": {*RUNTIME_OPTIONS, "cfg", "seed", "sources", "encoding", "end_check"},
    "end_check": {"sources", "encoding", "limit", "references", "whisper", "judge_device", "phone"},
}
_PLOT_KINDS = (".png", ".svg", ".pdf")


def _sweep(name: str, kind: Any, default: Any, help: str) -> Callable[[Command], Command]:
    def parse(context: click.Context, parameter: click.Parameter, text: str | None) -> list[Any]:
        convert = click.types.convert_type(kind)
        values = [None] if text is None else [convert(part.strip(), parameter, context) for part in text.split(",")]
        return list(dict.fromkeys(values))

    return option(name, type=str, default=default, callback=parse, metavar="A,B,...", help=help)


def _engine_options(command: Command) -> Command:
    for add_option in reversed(_ENGINE_OPTIONS.values()):
        add_option(command)
    return command


@click.command("eval", short_help="Measure word error, speaker similarity, runaways, loudness and pitch.")
@option("--sentences", "sources", multiple=True, help="call-centre, general, or a file with one a line. Repeatable.")
@option("--encoding", default="utf-8", help="Of the files of sentences.")
@option("--language", help="Of the sentences or recordings, such as fr.  [default: en]")
@option("--limit", type=click.IntRange(1), help="Only the first so many of each set, file or list.")
@option("--voice", "voices", multiple=True, help="Repeatable: the sentences are dealt round the voices.")
@option("--reference", "references", multiple=True, metavar="[VOICE=]CLIP", help="The true speaker. Repeatable.")
@option("--recordings", type=_PATH, help="Judge these instead of a model: a folder or list, as for `train`.")
@option("--end-check", type=click.IntRange(1, 100_000), metavar="N", help="Only count the runaways in N utterances.")
@_sweep("--flow-steps", int, None, "Solver steps to sweep.  [default: the model's own]")
@_sweep("--cfg", float, str(TurnOptions().cfg), "Guidance strengths to sweep.")
@_sweep("--precision", click.Choice(get_args(Precision)), "auto", f"To sweep: {', '.join(get_args(Precision))}.")
@option("--seed", default=0, help="Of the first sentence. Each later one takes the next.")
@option("--phone/--no-phone", default=True, help="Also transcribe through 8 kHz mu-law, which takes as long again.")
@option("--whisper", default=WHISPER, help="A folder or a Hugging Face id.")
@option("--judge-device", default="cpu", help="Where Whisper runs: cpu, cuda or cuda:N.")
@option("--json", type=_PATH, help="Write the figures and every transcript here.")
@option("--plot", type=_PATH, help="Draw the figures in this .png, .svg or .pdf file.")
@_engine_options
def evaluate(json: Path | None, plot: Path | None, references: Sequence[str], **values: Any) -> None:
    """Have a model speak, and judge the speech. By default: its default voice, on 400 English sentences.

    Lists given to --flow-steps, --cfg and --precision are swept in every combination.
    """
    from tqdm import tqdm

    from voxtral_rt.evaluation.plans import plan_recordings

    _refuse_clashes()
    if plot or not values["end_check"]:
        require_extra()
    _check_outputs(json, plot, [*values["sources"], *references, values["recordings"]])
    if values["recordings"]:
        plan = plan_recordings(values["recordings"], values["voices"], values["limit"])
    else:
        plan = _plan_speech(**values)
    panel = None
    if not values["end_check"]:
        clips = plan.references | dict(_read_reference(given, plan.voices) for given in references)
        from voxtral_rt.evaluation.panel import Panel  # seconds of imports, so after every check

        panel = Panel(values["whisper"], values["language"] or "en", values["judge_device"], clips, values["phone"])

    report = Report(subject=plan.subject, judges=panel.names if panel else {})
    try:
        with tqdm(total=plan.takes, unit="take", disable=None, leave=False) as bar, contextlib.closing(plan.runs):
            for settings, batches in plan.runs:
                takes: list[Take] = []
                for batch in batches:
                    takes += (take for take, _ in batch)
                    if panel:
                        panel.judge(*zip(*batch, strict=True))
                    bar.update(len(batch))
                report.runs.append(panel.conclude(settings, takes) if panel else summarise(settings, takes, {}))
                _save(report, json, plot)  # so a sweep that is stopped keeps its finished runs
    finally:
        if report.runs:
            click.echo(describe(report).encode(errors="replace"))


def _refuse_clashes() -> None:
    context = click.get_current_context()
    typed = {
        parameter.name: parameter.opts[0]
        for parameter in context.command.params
        if context.get_parameter_source(parameter.name or "") is click.core.ParameterSource.COMMANDLINE
    }
    for name, others in _CLASHES.items():
        if name in typed and (clashing := sorted(typed[other] for other in others if other in typed)):
            raise click.UsageError(f"{typed[name]} cannot be used with {', '.join(clashing)}.")


def _plan_speech(sources: Sequence[str], language: str | None, end_check: int | None, **values: Any) -> "Plan":
    from voxtral_rt.evaluation.plans import checked_sentences, end_check_texts, plan_speech
    from voxtral_rt.runtime import VoxtralRuntime
    from voxtral_rt.runtime.base import text_rules

    language = language or (None if end_check else "en")  # as Whisper hears it, so a model without it is refused
    options = [TurnOptions(language=language, seed=values["seed"], cfg=cfg) for cfg in values["cfg"]]
    runtimes = [
        VoxtralRuntime(precision=precision, flow_steps=steps, **{name: values[name] for name in _ENGINE_OPTIONS})
        for precision in values["precision"]
        for steps in values["flow_steps"]
    ]
    sources, abilities = sources or SENTENCE_SETS, read_abilities(values["model"])
    rules = text_rules(abilities, options[0])
    if set(sources) & set(SENTENCE_SETS) and not (language or "en").lower().startswith("en"):
        raise InvalidOptionError("The built-in sentences are English. For another language, give --sentences FILE.")
    if end_check:
        texts = {"end-check": end_check_texts(end_check, abilities.max_segment_chars)}
    else:
        texts = {
            source: checked_sentences(source, _read_lines(source, values["encoding"]), rules, values["limit"])
            for source in sources
        }
    return plan_speech(runtimes, options, texts, values["voices"])


def _read_lines(source: str, encoding: str) -> list[str]:
    if source in SENTENCE_SETS:
        return sentences(source)
    if not Path(source).exists():
        raise InvalidOptionError(f"--sentences must be {', '.join(SENTENCE_SETS)} or a file. There is no {source}.")
    return read_text(None, source, encoding).split("\n")


def _read_reference(given: str, voices: Sequence[str]) -> "tuple[str, Samples]":
    from voxtral_rt.audio.clips import prepare

    voice, _, clip = given.partition("=")
    if voice not in voices or not clip:
        if clip and not Path(given).exists():
            check_voice(voice, tuple(voices))
        if len(voices) > 1:
            raise InvalidOptionError(f"With several voices, say whose clip it is: --reference {voices[0]}={given}")
        voice, clip = voices[0], given
    try:
        return voice, prepare(Path(clip).expanduser())  # the shell leaves ~ alone after =
    except InvalidClipError as error:
        raise InvalidClipError(f"--reference {given}: {error}") from None


def _check_outputs(json: Path | None, plot: Path | None, inputs: Sequence[str | Path | None]) -> None:
    from voxtral_rt.audio.files import check_writable

    # The suffixes keep either output off the other, and off recordings and their lists.
    for name, path, suffixes in (("--json", json, (".json",)), ("--plot", plot, _PLOT_KINDS)):
        if path:
            if path.suffix.lower() not in suffixes:
                raise InvalidOptionError(f"{name} must name a file that ends in {' or '.join(suffixes)}, not {path}.")
            if path.resolve() in {Path(given).resolve() for given in inputs if given}:
                raise InvalidOptionError(f"{name} would overwrite {path}, which is an input.")
            check_writable(path)


def _save(report: Report, json: Path | None, plot: Path | None) -> None:
    from voxtral_rt.audio.files import atomic_write

    if json:
        with atomic_write(json) as file:
            file.write(msgspec.json.format(msgspec.json.encode(report), indent=1) + b"\n")
    if plot:
        from voxtral_rt.evaluation.plot import draw

        with atomic_write(plot) as file:
            draw(report, file, plot.suffix[1:].lower())
