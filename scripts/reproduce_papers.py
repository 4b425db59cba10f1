"""The simulations of the CelFiE and CelFiE-ISH papers, on streamfie's simulator, as one figure.

python scripts/reproduce_papers.py docs/figures/papers.svg
"""

import sys
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np

from streamfie import FitOptions, SimulationOptions
from streamfie.api.arrays import as_stored, fit_stored
from streamfie.atlas import Classes, Epistates
from streamfie.core.fragments import Fragments
from streamfie.core.ragged import LOW_BITS, offsets_of
from streamfie.models.uxm import class_counts
from streamfie.results.scores import rmse
from streamfie.simulation.world import World

MODELS = ("celfie-ish", "reatlas", "epistate", "celfie", "sum-celfie", "uxm")
REPEATS = 20
USUAL = SimulationOptions(cell_types=10, markers=250, marker_cpgs=16, cpg_gap=30, depth=10, atlas_depth=100)
random = np.random.default_rng(0)


def sample(world, shares):
    return as_stored(
        Fragments.concat([reads.fragments for reads in world.reads(shares, random)]), world.markers
    )


def full_atlas(world):
    """Sampled counts, the true epistates, and U fractions from a 100x sample of each type."""
    atlas = world.atlas()
    markers = world.markers
    deep = World(replace(world.options, depth=100))
    deep.lambdas = world.lambdas
    counts = np.stack(
        [class_counts(sample(deep, pure), 0, len(markers), 4) for pure in np.eye(len(world.cell_types))],
        axis=1,
    )
    fractions = counts[..., 0] / np.where(counts.any(axis=2), counts.sum(axis=2), np.nan)
    cpgs = world.marker_of_cpg < len(markers)
    offsets = offsets_of(np.bincount(world.marker_of_cpg[cpgs]))
    states = Epistates(
        markers, world.lambdas[:-1], offsets, world.high[cpgs], world.low[cpgs], world.keys[cpgs] & LOW_BITS
    )
    return replace(
        atlas,
        epistates=states,
        classes=Classes(markers, fractions, np.zeros(len(markers), bool), np.full(len(markers), "")),
    )


def cohort(world, size):
    truth = np.array([world.proportions(random) for _ in range(size)])
    return truth, {str(number): sample(world, shares) for number, shares in enumerate(truth)}


def errors(world, columns=slice(None)):
    """Each model's mean RMSE, NaN if it cannot fit these reads."""
    truth, samples = cohort(world, REPEATS)
    atlas = full_atlas(world)
    found = {}
    for model in MODELS:
        results = fit_stored(samples, atlas, FitOptions(model=model))
        shares = np.array([estimate.proportion for estimate in results.fitted])
        found[model] = np.nan if results.failed else rmse(shares[:, columns], truth[:, columns]).mean()
    return found


def draw(axes, title, label, xs, rows, measure="RMSE", scale="log"):
    print(f"\n{title}\n{label}", *rows[0], sep="\t")
    for x, row in zip(xs, rows, strict=True):
        print(f"{x:g}", *(f"{value:.4f}" for value in row.values()), sep="\t")
    for name in rows[0]:
        axes.plot(xs, [row[name] for row in rows], marker="o", label=name)
    axes.set(title=title, xlabel=label, ylabel=measure, xscale=scale, ylim=0)
    axes.legend(frameon=False, fontsize=8)


def against_depth(axes):
    depths = [1, 3, 10, 30, 100]
    draw(
        axes,
        "Error against depth",
        "depth",
        depths,
        [errors(World(replace(USUAL, depth=depth))) for depth in depths],
    )


def against_read_length(axes, correlation):
    cpgs = [2, 4, 8, 16, 32]
    worlds = (World(replace(USUAL, fragment_length=USUAL.cpg_gap * n, correlation=correlation)) for n in cpgs)
    kind = "correlated" if correlation else "independent"
    draw(
        axes,
        f"Error against CpGs per read, {kind} calls",
        "CpGs per read",
        cpgs,
        [errors(world) for world in worlds],
    )


def two_correlated_types(axes):
    confusability = [0, 0.5, 0.75, 0.9]
    rows = []
    for share in confusability:
        world = World(USUAL)
        world.lambdas[:, 1] += share * (world.lambdas[:, 0] - world.lambdas[:, 1])
        rows.append(errors(world, slice(2)))
    draw(
        axes,
        "Two correlated types",
        "type 2 moved towards type 1",
        confusability,
        rows,
        "RMSE of the two",
        "linear",
    )


def with_missing_type(size, share):
    """A cohort in which the last type, absent from the atlas, varies around this share."""
    world = World(replace(USUAL, missing_share=share, depth=30))
    truth = random.dirichlet(np.append(np.full(9, 2.0), 18 * share / (1 - share)), size)
    return world, truth, {str(number): sample(world, shares) for number, shares in enumerate(truth)}


def missing_type(axes):
    shares = [0.05, 0.1, 0.2, 0.4]
    rows = []
    for share in shares:
        world, truth, samples = with_missing_type(30, share)
        row = {}
        for label, unknowns in (("celfie", 0), ("celfie, one unknown", 1)):
            results = fit_stored(
                samples, world.atlas(), FitOptions(model="celfie", joint=True, unknowns=unknowns)
            )
            row[label] = rmse(
                np.array([estimate.proportion[:9] for estimate in results.fitted]), truth[:, :9]
            ).mean()
        rows.append(row)
    draw(
        axes,
        "A missing type, 30 samples",
        "its mean share",
        shares,
        rows,
        "RMSE of the known types",
        "linear",
    )


def unknown_methylation(axes):
    sizes = [1, 3, 10, 30, 100]
    rows = []
    for size in sizes:
        world, _, samples = with_missing_type(size, 0.2)
        counts = fit_stored(
            samples, world.atlas(), FitOptions(model="celfie", unknowns=1)
        ).fitted_atlas.counts
        learnt = counts.methylated[:, -1] / counts.depth[:, -1]
        rows.append({"celfie, one unknown": np.corrcoef(learnt, world.rates(world.lambdas)[:, -1])[0, 1]})
    draw(axes, "The unknown's methylation", "samples", sizes, rows, "correlation with the truth")


if __name__ == "__main__":
    plt.rcParams.update(
        {"svg.fonttype": "none", "svg.hashsalt": "", "axes.spines.top": False, "axes.spines.right": False}
    )
    figure, panels = plt.subplots(2, 3, figsize=(15, 8), layout="constrained")
    against_depth(panels[0, 0])
    against_read_length(panels[0, 1], 0)
    against_read_length(panels[0, 2], 1)
    two_correlated_types(panels[1, 0])
    missing_type(panels[1, 1])
    unknown_methylation(panels[1, 2])
    figure.savefig(sys.argv[1])
