"""Check the default's code on simulated reads. Real data, in scoreboard.py, decide what the default is.

python scripts/simulated.py [errors] [flags] [prior]
"""

import sys
from dataclasses import replace

import numpy as np
from scoreboard import show

from streamfie import BuildOptions, Compute, FitOptions, ReadOptions, SimulationOptions
from streamfie.api.arrays import as_stored, fit_stored
from streamfie.api.build import atlas_from
from streamfie.core.fragments import Fragments
from streamfie.core.regions import POSITIONS
from streamfie.engine import cluster
from streamfie.engine.donor_samples import DonorSamples
from streamfie.options import MIXTURES
from streamfie.results.scores import rmse
from streamfie.simulation.world import World, draw_proportions
from streamfie.store.memory import MemoryStore

USUAL = SimulationOptions(cell_types=16, markers=1600, depth=30, atlas_depth=90)
WORLDS = {
    "independent": USUAL,
    "half correlated": replace(USUAL, correlation=0.6),
    "correlated": replace(USUAL, correlation=1),
    "correlated, 3x": replace(USUAL, correlation=1, depth=3),
    "donors differ": replace(USUAL, correlation=0.8, donor_variation=0.5),
    "2% conversion errors": replace(USUAL, correlation=0.8, conversion_error=0.02),
}
DONORS = 3
SAMPLES = 36


def column(results, name="proportion"):
    return np.array([getattr(estimate, name) for estimate in results.estimates])


def fit(samples, atlas, **options):
    return fit_stored(
        {str(number): rows for number, rows in enumerate(samples)}, atlas, FitOptions(**options)
    )


def covers(results, truth):
    return (column(results, "ci_low") <= truth) & (truth <= column(results, "ci_high"))


def draw(world, shares, random):
    return as_stored(
        Fragments.concat([reads.fragments for reads in world.reads(shares, random)]), world.markers
    )


def built_atlas(options, random, depth=30, impurity=0):
    """From three other donors of each type, read without conversion errors.

    The first type's donors have 0, 1 and 2 times `impurity` added to their shares.
    """
    world = World(replace(options, depth=depth, conversion_error=0))
    donors = {}
    for name, pure in zip(world.cell_types, np.eye(options.cell_types), strict=True):
        rows = {f"{name}-{n}": draw(world, pure + n * impurity * pure[0], random) for n in range(DONORS)}
        donors[name] = [entry.stored for entry in MemoryStore("", world.markers, rows).entries().values()]
    with cluster.connect(Compute()) as workers:
        return atlas_from(
            DonorSamples(donors, POSITIONS, {}), world.markers, BuildOptions(), ReadOptions(), workers
        )


def cohort(options, random, size=SAMPLES, mixtures=MIXTURES):
    world = World(options)
    kinds = (mixtures[number % len(mixtures)] for number in range(size))
    truth = np.array([draw_proportions(kind, options.cell_types, random) for kind in kinds])
    return [draw(world, shares, random) for shares in truth], truth


def errors(random):
    show("reads", "atlas", "default", "celfie-ish", "epistate", "covered", "absent types detected", "flagged")
    for name, options in WORLDS.items():
        samples, truth = cohort(options, random)
        for kind, atlas in {"built": built_atlas(options, random), "table": World(options).atlas()}.items():
            default = fit(samples, atlas)
            ish = fit(samples, atlas, model="celfie-ish")
            epistate = fit(samples, atlas, model="epistate") if atlas.epistates else None
            show(
                name,
                kind,
                *(results and rmse(column(results), truth).mean() for results in (default, ish, epistate)),
                covers(default, truth).mean(),
                column(default, "detected")[truth == 0].mean(),
                (column(default, "flags").astype(bool).sum(), len(samples)),
            )


def flags(random, size=12):
    show("reads", "20% missing", "unexplained", "atlas rows shuffled")
    for name, options in WORLDS.items():
        atlas = built_atlas(options, random)
        world = World(replace(options, missing_share=0.2))
        lacking = [draw(world, world.proportions(random), random) for _ in range(size)]
        missing = fit(lacking, atlas, exclude=atlas.cell_types[-1])
        order = random.permutation(len(atlas.counts.depth))
        counts = replace(
            atlas.counts, methylated=atlas.counts.methylated[order], depth=atlas.counts.depth[order]
        )
        shuffled = fit(cohort(options, random, size)[0], replace(atlas, counts=counts, states=None))
        caught = [
            (sum(bool(e.flags or e.message) for e in own.estimates), size) for own in (missing, shuffled)
        ]
        show(name, caught[0], np.median(column(missing, "unexplained")), caught[1])


def prior(random):
    """--atlas-prior, for celfie-ish on independent calls, against the atlas's depth."""
    weights = (0, 1, 3, 10)
    show("atlas depth", *weights)
    samples, truth = cohort(USUAL, random, 12, ["plasma"])
    for depth in (1, 3, 10, 30):
        atlas = built_atlas(USUAL, random, depth)
        fits = (fit(samples, atlas, model="celfie-ish", atlas_prior=weight) for weight in weights)
        show(DONORS * depth, *(rmse(column(results), truth).mean() for results in fits))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (errors, flags, prior)}
    for name in sys.argv[1:] or parts:
        print(f"\n{name}")
        parts[name](np.random.default_rng(0))
