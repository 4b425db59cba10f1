"""The report's figures."""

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
from streamfie.results.report.attention import warning_of
from streamfie.results.report.figures import styled
from streamfie.results.report.labels import COLOURS, MOST_FILLS, Palette, short
from streamfie.results.report.numbers import chance
from streamfie.results.report.spots import Chart

MOST_BARS = 30
MOST_PANELS = 12
MOST_LABELS = 64
MOST_POINTS_NAMED = 12
MOST_LINES = 4
WIDTH = 10


def _leaves(values: np.ndarray) -> np.ndarray:
    return (
        hierarchy.leaves_list(hierarchy.linkage(values, "ward"))
        if len(values) > 2
        else np.arange(len(values))
    )


def composition(
    samples: Sequence[str], shares: np.ndarray, cell_types: Sequence[str], palette: Palette
) -> Chart:
    if len(samples) <= MOST_BARS and len(cell_types) <= MOST_FILLS and shares.min() >= 0:
        return _stacked_bars(samples, shares, cell_types, palette)
    return _heat_map(samples, shares, cell_types)


@styled
def _stacked_bars(
    samples: Sequence[str], shares: np.ndarray, cell_types: Sequence[str], palette: Palette
) -> Chart:
    order = [int(t) for t in np.argsort(-shares.mean(axis=0), kind="stable") if shares[:, t].max() > 0]
    figure = Figure((WIDTH, 0.9 + 0.32 * len(samples) + 0.24 * -(-len(order) // 5)))
    axes = figure.subplots()
    left = np.zeros(len(samples))
    for cell_type in order:
        widths = shares[:, cell_type]
        name = cell_types[cell_type]
        axes.barh(range(len(samples)), widths, 0.82, left, linewidth=0.6, **palette.fill(name))
        for row in np.flatnonzero(widths > 0.02 + 0.0095 * len(name)).tolist():
            box = {"facecolor": "white", "alpha": 0.85, "linewidth": 0, "pad": 1}
            axes.text(left[row] + widths[row] / 2, row, name, ha="center", va="center", fontsize=8, bbox=box)
        left += widths
    axes.set(xlim=(0, 1), ylim=(len(samples) - 0.5, -0.5))
    axes.set_yticks(range(len(samples)), short(samples))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    handles = [Patch(**palette.fill(cell_types[column])) for column in order]
    figure.legend(
        handles,
        short([cell_types[t] for t in order], 24),
        loc="outside lower center",
        ncols=5,
        frameon=False,
        handleheight=1.3,
    )
    return Chart(figure, {name: (0, row - 0.4, 1, row + 0.4) for row, name in enumerate(samples)})


@styled
def _heat_map(samples: Sequence[str], shares: np.ndarray, cell_types: Sequence[str]) -> Chart:
    figure = Figure((WIDTH, 2.2 + 0.17 * len(cell_types)))
    axes = figure.subplots()
    roots = np.sqrt(np.maximum(shares, 0))
    columns = _leaves(roots)
    rows = _leaves(roots.T)
    scale = PowerNorm(0.5, 0, shares.max())
    image = axes.imshow(
        roots[columns][:, rows].T ** 2, aspect="auto", cmap="cividis", norm=scale, interpolation="none"
    )
    axes.set_yticks(range(len(rows)), short([cell_types[row] for row in rows]))
    step = -(-len(samples) // MOST_LABELS)
    ordered = [samples[column] for column in columns]
    axes.set_xticks(range(0, len(ordered), step), short(ordered, 24)[::step], rotation=90, fontsize=8)
    axes.set_xlabel(
        f"{len(samples):,} samples, clustered" + (f"; one in {step} is named" if step > 1 else "")
    )
    figure.colorbar(image, label="proportion", format=PercentFormatter(1, 0))
    boxes = {name: (place - 0.5, -0.5, place + 0.5, len(rows) - 0.5) for place, name in enumerate(ordered)}
    return Chart(figure, dict(boxes))


@styled
def depth(estimates: Sequence[Estimate], n_markers: int, unit: str) -> Chart:
    figure = Figure((WIDTH, 3.4))
    axes = figure.subplots()
    points = np.array([(own.fragments, own.regions_covered / n_markers) for own in estimates])
    is_flagged = np.array([bool(warning_of(own)) for own in estimates])
    for rows, marker, alpha, label in ((~is_flagged, "o", 0.45, "passed"), (is_flagged, "x", 0.9, "flagged")):
        if rows.any():
            axes.scatter(
                points[rows, 0],
                points[rows, 1],
                s=24,
                color="#222222",
                marker=marker,
                alpha=alpha,
                label=f"{rows.sum():,} {label}",
            )
    right = 1.08 * points[:, 0].max()
    axes.set(
        xlabel=f"{unit} used", ylabel=f"of {n_markers:,} markers covered", xlim=(0, right), ylim=(0, 1.05)
    )
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    named = np.lexsort((points[:, 0], ~is_flagged))[:MOST_POINTS_NAMED]
    named = named[np.lexsort((points[named, 0], -points[named, 1]))]
    labels = short([own.sample for own in estimates], 28)
    for place, row in enumerate(named):  # in a column beside the plot, where they cannot overlap
        height = 1 - (place + 0.5) / MOST_POINTS_NAMED
        leader = {"arrowstyle": "-", "color": "0.75", "linewidth": 0.6, "relpos": (0, 0.5)}
        axes.annotate(
            labels[row],
            points[row],
            (1.03, height),
            textcoords="axes fraction",
            va="center",
            fontsize=8,
            arrowprops=leader,
        )
    figure.legend(frameon=False, loc="outside upper left", ncols=2)
    return Chart(figure, {own.sample: (*point, *point) for own, point in zip(estimates, points, strict=True)})


@styled
def estimates_with_intervals(estimates: Sequence[Estimate], cell_types: Sequence[str]) -> Chart:
    columns = min(len(estimates), 4)
    rows = -(-len(estimates) // columns)
    figure = Figure((WIDTH, rows * (1.0 + 0.17 * len(cell_types))))
    panels = figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False).reshape(-1)
    places = range(len(cell_types))
    titles = short([estimate.sample for estimate in estimates], 22)
    for axes, estimate, title in zip(panels, estimates, titles, strict=False):
        axes.hlines(places, estimate.ci_low, estimate.ci_high, color="#222222", linewidth=1)
        axes.scatter(estimate.proportion, places, s=22, color=COLOURS[0], zorder=3)
        axes.set(title=title, xlabel="proportion", ylim=(len(cell_types) - 0.5, -0.5))
        axes.tick_params(labelbottom=True)
        axes.xaxis.set_major_formatter(PercentFormatter(1, 0))
    panels[0].set_yticks(places, short(cell_types))
    for axes in panels[len(estimates) :]:
        axes.set_visible(False)
    return Chart(figure)


@styled
def box_plots(comparison: Comparison, cell_types: Sequence[str], palette: Palette) -> Chart:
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
            box.set(**palette.fill(difference.cell_type), alpha=0.7)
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
            short(names, 48 // len(names) + 4),
            fontsize=8,
            rotation=30 * (len(names) > 2),
        )
        axes.set_title(f"{short(cell_types, 22)[column]}  (q = {chance(difference.q_value)})", fontsize=9)
        axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:.3g}%")
    for axes in panels[len(shown) :]:
        axes.set_visible(False)
    return Chart(figure)


@styled
def courses(rows: pl.DataFrame, palette: Palette) -> Chart:
    """A panel for each of the subjects who change most, with their most changed cell types."""
    largest = pl.col("change").abs().fill_null(0).max().alias("largest")

    def most_changed(rows: pl.DataFrame, column: str, most: int) -> list[str]:
        ranked = rows.group_by(column).agg(largest).sort("largest", column, descending=[True, False])
        return ranked[column].head(most).to_list()

    followed = rows.drop_nulls("change")
    subjects = most_changed(followed if len(followed) else rows, "subject", MOST_PANELS)
    columns = min(len(subjects), 3)
    n_rows = -(-len(subjects) // columns)
    figure = Figure((WIDTH, 2.6 * n_rows))
    panels = figure.subplots(n_rows, columns, squeeze=False).reshape(-1)
    for axes, subject, title in zip(panels, subjects, short(subjects), strict=False):
        own = rows.filter(subject=subject)
        shown = most_changed(own, "cell_type", MOST_LINES)
        for cell_type in shown:
            line = own.filter(cell_type=cell_type)
            axes.plot(line["proportion"].to_numpy(), **palette.line(cell_type))
        axes.legend(
            axes.lines,
            short(shown, 20),
            frameon=False,
            fontsize=8,
            loc="lower center",
            bbox_to_anchor=(0.5, 1),
            ncols=2,
        )
        axes.set_xticks(range(len(line)), short(line["time"].to_list(), 12), fontsize=8, rotation=30)
        axes.set_xlabel(title, fontweight="bold")
        axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:.3g}%")
    for axes in panels[len(subjects) :]:
        axes.set_visible(False)
    return Chart(figure)


@styled
def unknowns_among_the_known(counts: Counts, cell_types: Sequence[str], unknowns: int) -> Chart:
    rates = pooled_where_missing(counts.methylated / np.where(counts.depth > 0, counts.depth, np.nan))
    figure = Figure((WIDTH, 0.9 + 0.2 * len(cell_types)))
    axes = figure.subplots()
    tree = hierarchy.linkage(np.nan_to_num(rates).T / np.sqrt(len(rates)), "average")
    drawn = hierarchy.dendrogram(
        tree,
        ax=axes,
        orientation="right",
        labels=short(cell_types),
        leaf_font_size=9,
        link_color_func=lambda _: "#555555",
    )
    for label, leaf in zip(axes.get_yticklabels(), drawn["leaves"], strict=True):
        label.set_fontweight("bold" if leaf >= len(cell_types) - unknowns else "normal")
    axes.set_xlabel("root mean squared difference in methylation")
    return Chart(figure)
