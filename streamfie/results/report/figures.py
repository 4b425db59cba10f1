"""Figures. Every label is plain text, whatever characters a name has."""

import functools
import io
import os
from collections.abc import Callable, Sequence
from typing import ParamSpec, TypeVar

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure

from streamfie.atlas.summary import Overview
from streamfie.errors import UsageError
from streamfie.io import files
from streamfie.io.outputs import ListedOutputs

STYLE = {
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "streamfie",
    "pdf.fonttype": 42,
    "figure.constrained_layout.use": True,
}
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def styled(draw: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    @functools.wraps(draw)
    def wrapped(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        with mpl.rc_context(STYLE):  # type: ignore[arg-type]
            return draw(*arguments, **keywords)

    return wrapped


@styled
def render(figure: Figure, kind: str) -> bytes:
    out = io.BytesIO()
    figure.savefig(
        out, format=kind, dpi=150, metadata={"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(kind)
    )
    return out.getvalue()


def save(figure: Figure, path: str) -> None:
    kind = os.path.splitext(path)[1].lower().lstrip(".")
    if kind not in ("svg", "pdf", "png"):
        raise UsageError(f"{path}: a figure's name must end in .svg, .pdf or .png.")
    folder, name = files.split(files.absolute(path))
    ListedOutputs(folder, (), "figures").publish({name: render(figure, kind)}, keep_others=True)


@styled
def marker_heat_map(seen: Overview, cell_types: Sequence[str]) -> Figure:
    figure = Figure((10, 1.2 + 0.18 * len(cell_types)))
    axes = figure.subplots()
    rates = seen.rates[np.argsort(seen.targets, kind="stable")].T
    image = axes.imshow(rates, aspect="auto", cmap="cividis", vmin=0, vmax=1, interpolation="nearest")
    axes.set_yticks(range(len(cell_types)), cell_types)
    axes.set_xlabel("markers, by the cell type that stands out")
    figure.colorbar(image, label="methylation")
    return figure
