"""Score every model on mixtures of real fragments and on simulations; check intervals and flags.

python scripts/yardstick.py [real] [real_counts] [simulated] [spikes] [intervals] [flags] [prior]
"""

import sys
from dataclasses import replace

import numpy as np
from learn_states import learn, real_data
from scipy.optimize import nnls
from timing import SHARED

from streamfie import BuildOptions, FitOptions, ReadOptions, SimulationOptions, read_atlas
from streamfie.atlas.loading import read_regions
from streamfie.fragments import Fragments
from streamfie.models import served_by, uxm_states
from streamfie.models.references import summarise
from streamfie.models.uxm import class_counts
from streamfie.regions import POSITIONS
from streamfie.simulation.mixing import labelled_pools
from streamfie.simulation.world import World, draw_proportions
from streamfie.workflows.arrays import as_stored, fit_stored
from streamfie.workflows.build import assemble
from streamfie.workflows.evaluate import rmse

USUAL = SimulationOptions(cell_types=16, markers=1600, depth=30)
WORLDS = {
    "independent": USUAL,
    "half correlated": replace(USUAL, correlation=0.6),
    "correlated": replace(USUAL, correlation=1),
    "correlated, 3x": replace(USUAL, correlation=1, depth=3),
    "donors differ": replace(USUAL, correlation=0.8, donor_variation=0.5),
    "2% conversion errors": replace(USUAL, correlation=0.8, conversion_error=0.02),
}
DONORS, SAMPLES = 3, 12
random = np.random.default_rng(0)


def show(*cells):
    print(
        "|",
        " | ".join(f"{cell:.4f}" if isinstance(cell, float) else str(cell) for cell in cells),
        "|",
        flush=True,
    )


def column(results, name="proportion"):
    assert not results.failed, results.failed[0].message
    return np.array([getattr(estimate, name) for estimate in results.estimates])


def fit(samples, atlas, model=None, **options):
    return fit_stored(
        dict(zip(map(str, range(len(samples))), samples, strict=True)),
        atlas,
        FitOptions(model=model, **options),
    )


def covers(results, truth):
    return (column(results, "ci_low") <= truth) & (truth <= column(results, "ci_high"))


def unweighted_uxm(rows, atlas):
    counts = class_counts(rows, 0, len(atlas.markers), 4)
    seen = counts.any(axis=1)
    shares = nnls(atlas.classes.fractions[seen], counts[seen, 0] / counts[seen].sum(axis=1))[0]
    return shares / shares.sum()


def real_mixtures(atlas, pools, full=30, few=100):
    pools = replace(pools, fragments={name: pools.fragments[name] for name in atlas.cell_types})
    sizes = pools.sizes()
    large = np.flatnonzero(sizes > 300)

    def sparse(total=None):
        shares = np.zeros(len(sizes))
        shares[large] = draw_proportions("sparse", len(large), random)
        return shares * (total or (sizes[shares > 0] / shares[shares > 0]).min())

    kinds = {
        "all fragments": [sizes],
        "full": [sizes * random.uniform(0.1, 1, len(sizes)) for _ in range(full)],
        "sparse": [sparse() for _ in range(few)],
        "sparse, resampled to 10,000": [sparse(10_000) for _ in range(few)],
    }
    for kind, drawn in kinds.items():
        counts = np.array(drawn).astype(np.int64)
        samples = [as_stored(pools.draw(own, random).fragments, atlas.markers) for own in counts]
        yield kind, samples, counts / counts.sum(axis=1, keepdims=True)


def real_counts():
    """The same reads, under the published atlas of per-CpG counts."""
    folder, models = SHARED / "loyfer_odd", ("celfie-auto", "celfie-ish", "reatlas", "celfie")
    atlas = replace(read_atlas(folder / "atlas.tsv"), markers=read_regions(folder / "regions.bed"))
    pools = labelled_pools(str(folder / "mixture.epiread.gz"), atlas.markers, ReadOptions())
    show("mixtures", *models, "coverage", "absent detected")
    for kind, samples, truth in real_mixtures(atlas, pools, 10, 20):
        fits = [fit(samples, atlas, model) for model in models]
        false = column(fits[0], "detected")[truth == 0].mean() if (truth == 0).any() else 0
        errors = (rmse(column(results), truth).mean() for results in fits)
        show(kind, *errors, f"{covers(fits[0], truth)[truth > 0].mean():.0%}", f"{false:.1%}")


def real():
    """Each marker's constants are learnt from the other half of the chromosomes."""
    atlas, pools = real_data()
    halves, weights = atlas.markers.contig % 2, uxm_states.state_weights
    crossed = [weights(atlas.classes.fractions, learn(atlas, pools, halves != half)) for half in (0, 1)]
    uxm_states.state_weights = lambda *_: np.where(halves[:, None, None] == 0, *crossed)
    show("mixtures", "uxm", "unweighted uxm", "uxm-states", "ratio", "coverage", "absent detected", "flagged")
    for kind, samples, truth in real_mixtures(atlas, pools):
        ours = fit(samples, atlas)
        found = (
            column(fit(samples, atlas, "uxm")),
            np.array([unweighted_uxm(rows, atlas) for rows in samples]),
            column(ours),
        )
        errors = [rmse(shares, truth).mean() for shares in found]
        false = column(ours, "detected")[truth == 0].mean() if (truth == 0).any() else 0
        flagged = np.mean(["poor" in e.flags or "missing" in e.flags for e in ours.estimates])
        show(
            kind,
            *errors,
            f"{errors[2] / min(errors[:2]):.2f}",
            f"{covers(ours, truth)[truth > 0].mean():.0%}",
            f"{false:.1%}",
            f"{flagged:.0%}",
        )
    uxm_states.state_weights = weights


def draw(world, shares):
    return as_stored(
        Fragments.concat([reads.fragments for reads in world.reads(shares, random)]), world.markers
    )


def built_atlas(options, depth=30):
    """From three other donors of each type, read without conversion errors."""
    world = World(replace(options, depth=depth, conversion_error=0))
    reads = [
        Fragments.concat([draw(world, pure) for _ in range(DONORS)]) for pure in np.eye(options.cell_types)
    ]
    summary = summarise(
        reads, [Fragments.concat([])] * len(reads), world.markers, 0, len(world.markers), BuildOptions()
    )
    return assemble(summary, world.cell_types, world.markers, BuildOptions(), True, POSITIONS, {})


def cohort(options, mixture, size=SAMPLES):
    world = World(options)
    truth = np.array([draw_proportions(mixture, options.cell_types, random) for _ in range(size)])
    return [draw(world, shares) for shares in truth], truth


def simulated():
    for number, (name, options) in enumerate(WORLDS.items()):
        atlas = built_atlas(options)
        if not number:
            show("reads", "mixtures", *served_by(atlas))
        for mixture in ("uniform", "sparse", "plasma"):
            samples, truth = cohort(options, mixture)
            show(
                name,
                mixture,
                *(rmse(column(fit(samples, atlas, model)), truth).mean() for model in served_by(atlas)),
            )


def spikes():
    """The mean absolute error of one type added to plasma, and how often the default detects it."""
    options = WORLDS["donors differ"]
    atlas, world = built_atlas(options), World(options)
    show("spike", *served_by(atlas), "detected", "stated limit")
    for share in (0.0003, 0.001, 0.003, 0.01, 0.03):
        truth = np.array([draw_proportions("plasma", options.cell_types, random) for _ in range(20)]) * (
            1 - share
        )
        spiked = (
            np.arange(len(truth)),
            np.array([random.choice(np.flatnonzero(shares == 0)) for shares in truth]),
        )
        truth[spiked] = share
        samples = [draw(world, shares) for shares in truth]
        fits = [fit(samples, atlas, model) for model in served_by(atlas)]
        errors = (abs(column(results)[spiked] - share).mean() for results in fits)
        show(
            f"{share:.2%}",
            *errors,
            f"{column(fits[0], 'detected')[spiked].mean():.0%}",
            f"{column(fits[0], 'detection_limit')[spiked].mean():.2%}",
        )


def intervals():
    """Width is against the 95th percentile of the real error, for the types that are present."""
    show("reads", "coverage", "of present types", "width", "absent detected", "flagged")
    for name, options in WORLDS.items():
        cohorts = [cohort(options, mixture, 34) for mixture in ("uniform", "sparse", "plasma")]
        results = fit([rows for samples, _ in cohorts for rows in samples], built_atlas(options))
        truth = np.concatenate([shares for _, shares in cohorts])
        present, covered = truth > 0, covers(results, truth)
        width = (column(results, "ci_high") - column(results, "ci_low"))[present].mean() / (
            2 * np.quantile(abs(column(results) - truth)[present], 0.95)
        )
        shares = (
            covered.mean(),
            covered[present].mean(),
            column(results, "detected")[~present].mean(),
            column(results, "flags").astype(bool).mean(),
        )
        show(
            name,
            *(f"{share:.1%}" for share in shares[:2]),
            f"{width:.2f}",
            *(f"{share:.1%}" for share in shares[2:]),
        )


def flags():
    show("reads", "20% missing", "20% missing, its markers too", "rows shuffled", "values shuffled")
    for name, options in WORLDS.items():
        atlas, world = built_atlas(options), World(replace(options, missing_share=0.2))
        lacking = [draw(world, world.proportions(random)) for _ in range(SAMPLES)]
        others = [rows.take(world.targets[rows.groups] != options.cell_types - 1) for rows in lacking]
        found = [fit(samples, atlas, exclude=atlas.cell_types[-1]) for samples in (lacking, others)]
        counts, (sound, _) = atlas.counts, cohort(options, "uniform")
        for order in (
            random.permutation(len(counts.depth)),
            np.unravel_index(
                random.permutation(counts.depth.size).reshape(counts.depth.shape), counts.depth.shape
            ),
        ):
            found.append(
                fit(
                    sound,
                    replace(
                        atlas,
                        counts=replace(
                            counts, methylated=counts.methylated[order], depth=counts.depth[order]
                        ),
                    ),
                )
            )
        show(
            name,
            *(f"{np.mean([bool(e.flags or e.message) for e in results.estimates]):.0%}" for results in found),
        )


def prior():
    """--atlas-prior, for celfie-ish on independent calls, against the depth of each of the atlas's donors."""
    weights = (0, 0.3, 1, 3, 10)
    show("atlas depth", *weights)
    samples, truth = cohort(USUAL, "plasma")
    for depth in (1, 3, 10, 30):
        atlas = built_atlas(USUAL, depth)
        show(
            DONORS * depth,
            *(rmse(column(fit(samples, atlas, "celfie-ish", atlas_prior=w)), truth).mean() for w in weights),
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (real, real_counts, simulated, spikes, intervals, flags, prior)}
    for name in sys.argv[1:] or parts:
        print(f"\n{name}")
        random = np.random.default_rng(0)  # so that a part gives the same figures alone
        parts[name]()
