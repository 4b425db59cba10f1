"""The report's figures. A cell type has one colour and one pattern in all of them."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter
from scipy.cluster import hierarchy

from streamfie.atlas import Counts
from streamfie.atlas.rates import pooled_where_missing
from streamfie.engine.outcome import Estimate
from streamfie.results.cohort.comparison import Comparison
from streamfie.results.report.figures import styled

# Okabe and Ito's colours, which colour-blind readers can tell apart. Patterns multiply them.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#999999")
PATTERNS = ("", "////", "....", "\\\\\\\\", "xxxx", "----")
MOST_BARS = 30
MOST_PANELS = 12
MOST_LABELS = 80
MOST_LINES = 4
WIDTH = 10


def colour(cell_type: int) -> str:
    return COLOURS[cell_type % len(COLOURS)]


def _fill(cell_type: int) -> dict[str, object]:
    return {
        "facecolor": colour(cell_type),
        "hatch": PATTERNS[cell_type // len(COLOURS) % len(PATTERNS)],
        "edgecolor": "white",
    }


def _short(names: Sequence[str], most: int = 32) -> list[str]:
    return [name if len(name) <= most else f"{name[: most // 2]}…{name[1 - most // 2 :]}" for name in names]


def _leaves(values: np.ndarray) -> np.ndarray:
    return (
        hierarchy.leaves_list(hierarchy.linkage(values, "ward"))
        if len(values) > 2
        else np.arange(len(values))
    )


def composition(samples: Sequence[str], shares: np.ndarray, cell_types: Sequence[str]) -> Figure:
    has_bars = (
        len(samples) <= MOST_BARS and len(cell_types) <= len(COLOURS) * len(PATTERNS) and shares.min() >= 0
    )
    return (_stacked_bars if has_bars else _heat_map)(samples, shares, cell_types)


@styled
def _stacked_bars(samples: Sequence[str], shares: np.ndarray, cell_types: Sequence[str]) -> Figure:
    order = [int(t) for t in np.argsort(-shares.mean(axis=0), kind="stable") if shares[:, t].max() > 0]
    figure = Figure((WIDTH, 0.9 + 0.32 * len(samples) + 0.24 * -(-len(order) // 5)))
    axes = figure.subplots()
    left = np.zeros(len(samples))
    for cell_type in order:
        widths = shares[:, cell_type]
        name = cell_types[cell_type]
        axes.barh(range(len(samples)), widths, 0.82, left, linewidth=0.6, **_fill(cell_type))  # type: ignore[arg-type]
        for row in np.flatnonzero(widths > 0.02 + 0.0085 * len(name)).tolist():
            box = {"facecolor": "white", "alpha": 0.85, "linewidth": 0, "pad": 1}
            axes.text(left[row] + widths[row] / 2, row, name, ha="center", va="center", fontsize=7, bbox=box)
        left += widths
    axes.set(xlim=(0, 1), ylim=(len(samples) - 0.5, -0.5))
    axes.set_yticks(range(len(samples)), _short(samples))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    handles = [Patch(**_fill(cell_type)) for cell_type in order]  # type: ignore[arg-type]
    figure.legend(
        handles,
        _short([cell_types[t] for t in order], 24),
        loc="outside lower center",
        ncols=5,
        frameon=False,
        handleheight=1.3,
    )
    return figure


@styled
def _heat_map(samples: Sequence[str], shares: np.ndarray, cell_types: Sequence[str]) -> Figure:
    figure = Figure((WIDTH, 1.6 + 0.17 * len(cell_types)))
    axes = figure.subplots()
    roots = np.sqrt(np.maximum(shares, 0))
    columns = _leaves(roots)
    rows = _leaves(roots.T)
    scale = PowerNorm(0.5, 0, shares.max())
    image = axes.imshow(
        roots[columns][:, rows].T ** 2, aspect="auto", cmap="cividis", norm=scale, interpolation="none"
    )
    axes.set_yticks(range(len(rows)), _short([cell_types[row] for row in rows]))
    named = columns if len(samples) <= MOST_LABELS else columns[:0]
    axes.set_xticks(
        range(len(named)), _short([samples[column] for column in named], 20), rotation=90, fontsize=7
    )
    axes.set_xlabel(f"{len(samples):,} samples, clustered")
    figure.colorbar(image, label="proportion", format=PercentFormatter(1, 0))
    return figure


@styled
def depth(estimates: Sequence[Estimate], n_markers: int) -> Figure:
    figure = Figure((WIDTH, 3))
    axes = figure.subplots()
    for is_flagged, marker, label in ((False, "o", "sound"), (True, "x", "flagged")):
        points = [
            (e.fragments, e.regions_covered / n_markers) for e in estimates if bool(e.flags) == is_flagged
        ]
        if points:
            axes.scatter(
                *zip(*points, strict=True),
                s=24,
                color="#222222",
                marker=marker,
                alpha=0.9 if is_flagged else 0.45,
                label=label,
            )  # type: ignore[misc]
    fragments = [estimate.fragments for estimate in estimates]
    axes.set(
        xlabel="fragments used",
        ylabel=f"of {n_markers:,} markers covered",
        xlim=(0, 1.08 * max(fragments)),
        ylim=(0, 1.05),
    )
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    if any(estimate.flags for estimate in estimates):
        figure.legend(frameon=False, loc="outside upper right", ncols=2)
    return figure


@styled
def estimates_with_intervals(estimates: Sequence[Estimate], cell_types: Sequence[str]) -> Figure:
    columns = min(len(estimates), 4)
    rows = -(-len(estimates) // columns)
    figure = Figure((WIDTH, rows * (0.8 + 0.17 * len(cell_types))))
    panels = figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False).reshape(-1)
    places = range(len(cell_types))
    for axes, estimate in zip(panels, estimates, strict=False):
        axes.hlines(places, estimate.ci_low, estimate.ci_high, color="#222222", linewidth=1)
        axes.scatter(estimate.proportion, places, s=22, color=[colour(place) for place in places], zorder=3)
        axes.set(title=_short([estimate.sample])[0], ylim=(len(cell_types) - 0.5, -0.5))
        axes.xaxis.set_major_formatter(PercentFormatter(1, 0))
    panels[0].set_yticks(places, _short(cell_types))
    for axes in panels[len(estimates) :]:
        axes.set_visible(False)
    return figure


@styled
def box_plots(comparison: Comparison, cell_types: Sequence[str]) -> Figure:
    shown = comparison.differences[:MOST_PANELS]
    names = list(comparison.groups)
    columns = min(len(shown), 4 if len(names) < 5 else 2)
    rows = -(-len(shown) // columns)
    figure = Figure((WIDTH, 2.2 * rows))
    panels = figure.subplots(rows, columns, squeeze=False).reshape(-1)
    jitter = np.random.default_rng(0)
    for axes, difference in zip(panels, shown, strict=False):
        column = list(cell_types).index(difference.cell_type)
        values = [group[:, column] for group in comparison.groups.values()]
        boxes = axes.boxplot(
            values, widths=0.6, patch_artist=True, showfliers=False, medianprops={"color": "black"}
        )
        for box in boxes["boxes"]:
            box.set(**_fill(column), alpha=0.7)
        for place, own in enumerate(values, 1):
            axes.plot(
                place + jitter.uniform(-0.2, 0.2, len(own)),
                own,
                "o",
                color="#222222",
                markersize=3 if len(own) < 50 else 1,
                rasterized=len(own) > 50,
            )
        axes.set_xticks(
            range(1, len(names) + 1),
            _short(names, 48 // len(names) + 4),
            fontsize=8,
            rotation=30 * (len(names) > 2),
        )
        axes.set_title(f"{_short([difference.cell_type], 22)[0]}  (q = {difference.q_value:.2g})", fontsize=9)
        axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:.3g}%")
    for axes in panels[len(shown) :]:
        axes.set_visible(False)
    return figure


@styled
def courses(rows: pl.DataFrame, cell_types: Sequence[str]) -> Figure:
    """A panel for each of the subjects who change most, with their most changed cell types."""
    largest = pl.col("change").abs().fill_null(0).max().alias("largest")

    def most_changed(rows: pl.DataFrame, column: str, most: int) -> list[str]:
        ranked = rows.group_by(column).agg(largest).sort("largest", column, descending=[True, False])
        return ranked[column].head(most).to_list()

    subjects = most_changed(rows, "subject", MOST_PANELS)
    columns = min(len(subjects), 3)
    n_rows = -(-len(subjects) // columns)
    figure = Figure((WIDTH, 2.6 * n_rows))
    panels = figure.subplots(n_rows, columns, squeeze=False).reshape(-1)
    for axes, subject in zip(panels, subjects, strict=False):
        own = rows.filter(subject=subject)
        shown = most_changed(own, "cell_type", MOST_LINES)
        for cell_type in shown:
            line = own.filter(cell_type=cell_type)
            style = {"color": colour(cell_types.index(cell_type)), "marker": "o"}
            axes.plot(line["proportion"].to_numpy(), **style)
        axes.legend(axes.lines, _short(shown, 20), frameon=False, fontsize=7)
        axes.set_xticks(range(len(line)), _short(line["time"].to_list(), 12), fontsize=8, rotation=30)
        axes.set_title(_short([subject])[0], fontsize=9)
        axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:.3g}%")
    for axes in panels[len(subjects) :]:
        axes.set_visible(False)
    return figure


@styled
def unknowns_among_the_known(counts: Counts, cell_types: Sequence[str], unknowns: int) -> Figure:
    rates = pooled_where_missing(counts.methylated / np.where(counts.depth > 0, counts.depth, np.nan))
    figure = Figure((WIDTH, 0.9 + 0.2 * len(cell_types)))
    axes = figure.subplots()
    tree = hierarchy.linkage(np.nan_to_num(rates).T / np.sqrt(len(rates)), "average")
    drawn = hierarchy.dendrogram(
        tree,
        ax=axes,
        orientation="right",
        labels=_short(cell_types),
        leaf_font_size=9,
        link_color_func=lambda _: "#555555",
    )
    for label, leaf in zip(axes.get_yticklabels(), drawn["leaves"], strict=True):
        label.set_fontweight("bold" if leaf >= len(cell_types) - unknowns else "normal")
    axes.set_xlabel("root mean squared difference in methylation")
    return figure
