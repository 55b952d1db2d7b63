"""A report as a picture: a column for each setting that was swept, or else one for the groups of its only run."""

import math
from typing import IO

import matplotlib
import msgspec
from matplotlib.figure import Figure

from voxtral_rt.evaluation.report import Figures, Report, Settings

_PANELS = {  # axis label: scale, and the fields drawn with their styles and names
    "Word error, %": (100, {"word_error": ("o-", "24 kHz"), "phone_word_error": ("s--", "8 kHz mu-law")}),
    "Speaker score": (
        1,
        {
            "similarity": ("o-", "to the reference"),
            "similarity_to_others": ("x:", "to other references"),
            "consistency": ("s--", "to the other takes"),
        },
    ),
    "Pitch spread, semitones": (1, {"spread_semitones": ("o-", "")}),
    "Runaways": (1, {"runaways": ("o-", "")}),
}
Curves = dict[str, dict[str, Figures]]  # by name, then by place on the x axis


@matplotlib.rc_context({"text.parse_math": False})  # a voice's or a file's name may hold $
def draw(report: Report, file: IO[bytes], kind: str) -> None:
    """`kind` is png, svg or pdf."""
    columns, overall = _columns(report), report.runs[0].figures[0]
    panels = {
        label: (scale, drawn)
        for label, (scale, fields) in _PANELS.items()
        if (drawn := {name: style for name, style in fields.items() if getattr(overall, name) is not None})
    }
    figure = Figure((2 + 4.5 * len(columns), 0.8 + 2.3 * len(panels)), layout="constrained")
    figure.suptitle("\n".join(filter(None, [report.subject, ", ".join(report.judges.values())])), fontsize="medium")
    grid = figure.subplots(len(panels), len(columns), sharex="col", sharey="row", squeeze=False)
    for row, (label, (scale, fields)) in zip(grid, panels.items(), strict=True):
        row[0].set_ylabel(label)
        for axes, (setting, curves) in zip(row, columns.items(), strict=True):
            for number, (curve, points) in enumerate(curves.items()):
                for place, (field, (style, name)) in enumerate(fields.items()):
                    values, margins = (_values(points, each, scale) for each in (field, f"{field}_margin"))
                    legend = ", ".join(filter(None, [curve, name]))
                    form = style if setting in ("flow_steps", "cfg") else style[0]  # no line between categories
                    colour = f"C{number if len(curves) > 1 else place}"
                    axes.errorbar(list(points), values, margins, fmt=form, color=colour, capsize=3, label=legend)
            axes.axhline(0, color="grey", linewidth=0.5)  # a scale from zero keeps small differences small
            axes.set_xlabel(setting)
            axes.label_outer()
            axes.grid(alpha=0.3)
            if axes.get_legend_handles_labels()[1]:
                axes.legend(fontsize="x-small")
    figure.savefig(file, format=kind, dpi=130)


def _columns(report: Report) -> dict[str, Curves]:
    if len(report.runs) == 1:
        return {"": {"": {row.source or row.voice or "all": row for row in report.runs[0].figures}}}
    runs = [(msgspec.to_builtins(run.settings), run.figures[0]) for run in report.runs]
    swept = [name for name in Settings.__struct_fields__ if len({settings[name] for settings, _ in runs}) > 1]
    columns: dict[str, Curves] = {name: {} for name in swept or ["precision"]}
    for name, curves in columns.items():
        for settings, figures in runs:
            others = ", ".join(f"{other} {settings[other]}" for other in swept if other != name)
            curves.setdefault(others, {})[str(settings[name])] = figures
    return columns


def _values(points: dict[str, Figures], field: str, scale: float) -> list[float]:
    values = (getattr(figures, field, None) for figures in points.values())
    return [math.nan if value is None else scale * value for value in values]
