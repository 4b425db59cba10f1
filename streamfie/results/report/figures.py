"""Figures. Every label is plain text, whatever characters a name has."""

import functools
import io
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, ParamSpec, TypeVar

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure

from streamfie.atlas.summary import Overview
from streamfie.errors import UsageError
from streamfie.io import files
from streamfie.io.outputs import ListedOutputs

if TYPE_CHECKING:
    import polars as pl

PANELS_IN_A_ROW = 5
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


@styled
def limits_by_depth(limits: "pl.DataFrame") -> Figure:
    """A panel for each cell type, and a line for each number of markers."""
    panels = limits.drop_nulls("detection_limit").partition_by("cell_type")
    n_columns = min(len(panels), PANELS_IN_A_ROW)
    n_rows = -(-len(panels) // n_columns)
    figure = Figure((1.5 + 2.1 * n_columns, 0.8 + 1.9 * n_rows))
    figure.set_layout_engine("none")  # with dozens of panels, it takes seconds
    width, height = figure.get_size_inches()
    margins = {"left": 1.0 / width, "right": 1 - 1.1 / width, "bottom": 0.6 / height, "top": 1 - 0.3 / height}
    grid = figure.add_gridspec(n_rows, n_columns, hspace=0.45, wspace=0.35, **margins)
    depths = limits["depth"].unique().sort().to_list()
    for place, panel in enumerate(panels):
        axes = figure.add_subplot(grid[place])
        for line in panel.partition_by("markers"):
            found = line["detection_limit"].replace(1, None).to_numpy()
            axes.plot(
                np.log(line["depth"]), np.log10(found), "o-", markersize=3, label=f"{line['markers'][0]:,}"
            )
        axes.set_xticks(np.log(depths), [f"{depth:,.4g}" for depth in depths])
        axes.set_yticks(range(-4, 1), ["0.01%", "0.1%", "1%", "10%", "100%"])
        axes.set(xlim=np.log([depths[0] / 2, depths[-1] * 2]), ylim=(-4, 0), title=panel["cell_type"][0])
        axes.grid(axis="y", color="0.9")
        if (panel["detection_limit"] == 1).all():
            axes.text(0.5, 0.5, "not found at any share", transform=axes.transAxes, ha="center", color="0.4")
    figure.legend(*axes.get_legend_handles_labels(), title="markers", loc="upper right")
    figure.supxlabel("depth")
    figure.supylabel("detection limit")
    return figure
