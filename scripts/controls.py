"""Score baselines of healthy controls on the real plasmas, and on simulated donors.

python scripts/controls.py [--seed N] [TRIAL...]
"""

import argparse
import copy
import logging
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
from real_sets import METDECODE, MOUSE, MOUSE_MARKERS, TUMOUR_TYPES, ingested, lay_out, read_sheet

import streamfie
from streamfie.simulation.epireads import write_epireads
from streamfie.simulation.world import World
from streamfie.store import Store

TUMOUR = streamfie.FitOptions(group="tumour=" + ",".join(TUMOUR_TYPES))
NO_TUMOUR = streamfie.FitOptions(exclude=tuple(TUMOUR_TYPES))
sample = pl.col("sample")


def names_in(store, part):
    return [name for name in Store.open(store).entries() if part in name]


def excess(store, atlas, controls, options=None, patients=None):
    """Of the samples in the store `patients`, or else in the controls' own."""
    frame = pl.DataFrame({"sample": controls})
    baseline = streamfie.build_baseline(store=store, atlas=atlas, controls=frame, options=options)
    return streamfie.fit(store=patients or store, atlas=atlas, baseline=baseline, options=options).excess


def elevated(rows, *conditions, **values):
    """In how many samples any such row is, and of how many."""
    found = rows.filter(*conditions, **values).group_by("sample").agg(pl.col("elevated").any())["elevated"]
    return found.sum(), len(found)


def cancers(folder, random, folds=5):
    """Set F. Every person is in one fold, and is judged by the healthy people of the other folds."""
    (trial,) = lay_out("F", folder)
    everyone = random.permutation(names_in(trial.store, "")).tolist()
    is_healthy = sample.str.starts_with("Control")
    scores = {}
    for options, row in ((TUMOUR, "tumour"), (NO_TUMOUR, "unexplained")):
        judged = []
        for tested in (everyone[fold::folds] for fold in range(folds)):
            controls = [name for name in names_in(trial.store, "Control") if name not in tested]
            judged.append(excess(trial.store, trial.atlas, controls, options).filter(sample.is_in(tested)))
        rows = pl.concat(judged)
        scores[f"{row}, healthy"] = elevated(rows, is_healthy, cell_type=row)
        scores[f"{row}, cancer"] = elevated(rows, ~is_healthy, cell_type=row)
        scores[f"any row beside {row}, healthy"] = elevated(rows, is_healthy)
    return scores


def titrations(folder, random):
    """Three tumours in healthy plasma, with the 0.1% replicates as controls."""
    atlas = METDECODE / "significant/atlas.tsv.gz"
    judged = []
    for tumour in ("Br62", "Colo9345", "Ov79"):
        store = ingested(folder / tumour, [METDECODE / f"significant/insilico_{tumour}.tsv.gz"], atlas)
        judged.append(excess(store, atlas, names_in(store, "Tu0.1"), TUMOUR))
    rows = pl.concat(judged)
    at = {level: sample.str.ends_with(f"Tu{level}") for level in (0.1, 0.5, 1, 2, 5, 20)}
    scores = {f"tumour at {level}%": elevated(rows, is_at, cell_type="tumour") for level, is_at in at.items()}
    is_blood = ~pl.col("cell_type").is_in(["tumour", "unexplained"])
    return scores | {f"a blood type at {level}%": elevated(rows, at[level], is_blood) for level in (2, 20)}


def pregnancies(folder, random):
    """Sets G and H, with the women who are not pregnant as controls. A spiked woman is left out of them."""
    (trial,) = lay_out("G", folder)
    (spiked,) = lay_out("H", folder, random.integers(1 << 30))
    controls = names_in(trial.store, "non")
    rows = excess(trial.store, trial.atlas, controls)
    errors = []
    for woman in controls:
        others = [name for name in controls if name != woman]
        name = f"{woman}-hepatocyte"
        found = excess(trial.store, trial.atlas, others, patients=spiked.store)
        own = found.filter(sample=name, cell_type="hepatocyte").row(0, named=True)
        errors.append((abs(own["excess"] - spiked.truth[name]["hepatocyte"]), own["elevated"]))
    return {
        "placenta, pregnant": elevated(rows, ~sample.is_in(controls), cell_type="placenta"),
        "placenta, controls": elevated(rows, sample.is_in(controls), cell_type="placenta"),
        "any row, controls": elevated(rows, sample.is_in(controls)),
        "3 to 5% liver": (sum(is_elevated for _, is_elevated in errors), len(errors)),
        "its median error": float(np.median([error for error, _ in errors])),
    }


def heart_reads(folder, random):
    """Set A, with the 13 sorted blood samples as controls."""
    (trial,) = lay_out("A", folder)
    blood = [
        MOUSE / row["path"] for row in read_sheet(MOUSE / "references.tsv") if row["cell_type"] == "blood"
    ]
    controls = names_in(ingested(folder / "blood", blood, MOUSE_MARKERS), "")
    rows = excess(folder / "blood/store", trial.atlas, controls, patients=trial.store)
    shares = {name: truth["cardio"] for name, truth in trial.truth.items()}
    scores = {
        f"heart at {share:.1%}": elevated(rows, sample.replace_strict(shares) == share, cell_type="cardio")
        for share in sorted(set(shares.values()))
    }
    return scores | {"any other row": elevated(rows, pl.col("cell_type") != "cardio")}


SPIKES = (0.007, 0.01, 0.014, 0.02, 0.028, 0.04, 0.056, 0.08, 0.112, 0.16)


class Population:
    """Simulated people who all differ from the atlas in the same way, and each in their own way too."""

    def __init__(self, folder, random, markers=800, misfit=1.5):
        """misfit: the spread, on the logit scale, of the differences that they share."""
        options = streamfie.SimulationOptions(
            markers=markers, mixture="healthy", correlation=0.8, donor_variation=misfit
        )
        self.folder = folder
        self.random = random
        self.world = World(options)
        self.atlas = folder / "atlas.parquet"
        streamfie.write_atlas(self.world.atlas(), self.atlas)
        self.world.lambdas = self.world.donor(random)
        self.world.options = replace(options, donor_variation=0.5)

    def store(self, name, depth, spikes):
        """Of a person for each spike: the share of type8, which healthy people lack."""
        world = copy.copy(self.world)
        world.options = replace(world.options, depth=depth)
        paths = []
        (self.folder / name).mkdir()
        for number, spike in enumerate(spikes):
            shares = (1 - spike) * world.proportions(self.random)
            shares[-1] = spike
            paths.append(self.folder / name / f"{name}{number}_{spike}.epiread.gz")
            reads = world.reads(shares, self.random)
            write_epireads(str(paths[-1]), reads, world.markers.contigs, world.cell_types)
        return ingested(self.folder / name, paths, self.atlas)


def limit(rows):
    """The least spike that is found 9 times in 10, between the two that were tried."""
    counts = {spike: elevated(rows, sample.str.ends_with(f"_{spike}"), cell_type="type8") for spike in SPIKES}
    spikes, found = np.array([(spike, count / of) for spike, (count, of) in counts.items() if of]).T
    last_missed = max(np.flatnonzero(found < 0.9), default=0)
    pair = slice(last_missed, last_missed + 2)
    return np.exp(np.interp(0.9, found[pair], np.log(spikes[pair]), right=np.inf))


def against_forty_controls(people, depths, spikes):
    """For each depth: the fit of a person for each spike, under a baseline of controls at 30x."""
    controls = people.store("control", 30, [0] * 40)
    baseline = streamfie.build_baseline(
        store=controls, atlas=people.atlas, controls=pl.DataFrame({"sample": names_in(controls, "")})
    )
    for depth in depths:
        store = people.store(f"at{depth}x", depth, spikes)
        yield depth, streamfie.fit(store=store, atlas=people.atlas, baseline=baseline)


def limits(results):
    """With the baseline, and by `detected` alone."""
    return limit(results.excess), limit(results.shares.rename({"detected": "elevated"}))


def simulated_depths(folder, random):
    """Forty controls at 30x, and patients at 1x to 30x."""
    scores = {}
    spikes = [0] * 100 + [*SPIKES] * 10
    for depth, results in against_forty_controls(Population(folder, random), (1, 3, 10, 30), spikes):
        scores[f"{depth}x: any row, healthy"] = elevated(results.excess, sample.str.ends_with("_0"))
        scores[f"{depth}x: limit"], scores[f"{depth}x: limit with no baseline"] = limits(results)
    return scores


def simulated_misfits(folder, random):
    """The same at 30x, as the atlas's misfit and its markers grow."""
    scores = {}
    for markers, misfit in ((800, 0.75), (800, 1.5), (800, 2.5), (2000, 1.5), (2000, 2.5)):
        name = f"{markers} markers, misfit {misfit}"
        (folder / name).mkdir()
        people = Population(folder / name, random, markers, misfit)
        ((_, results),) = against_forty_controls(people, [30], [*SPIKES[:-2]] * 15)
        scores[f"{name}: limit"], scores[f"{name}: limit with no baseline"] = limits(results)
    return scores


def main(about, trials):
    """Run the trials that the command line names, or all, and print their scores."""
    by_name = {trial.__name__: trial for trial in trials}
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("trials", nargs="*", default=list(by_name))
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    logging.disable(logging.WARNING)
    for trial in map(by_name.get, given.trials):
        print(f"\n{trial.__doc__}\n")
        with tempfile.TemporaryDirectory() as folder:
            for score, value in trial(Path(folder), np.random.default_rng(given.seed)).items():
                print(
                    f"{score:50}", "{} of {}".format(*value) if isinstance(value, tuple) else f"{value:.3g}"
                )


if __name__ == "__main__":
    main(__doc__, (cancers, titrations, pregnancies, heart_reads, simulated_depths, simulated_misfits))
