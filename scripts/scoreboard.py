"""Score the default beside every published model on the real test sets, through the command line.

python scripts/scoreboard.py [--seed N] [--default-only] [SET...]
"""

import argparse
import contextlib
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import polars as pl
from learn_states import learn, real_data
from real_sets import SETS, TUMOUR_TYPES, command, lay_out
from scipy.optimize import nnls

import streamfie
from streamfie import models
from streamfie.core.fragments import READS
from streamfie.models import states
from streamfie.models.uxm import class_counts
from streamfie.results.scores import rmse
from streamfie.store import Store

DEFAULT = "default"
PUBLISHED = (
    *("celfie-ish", "reatlas", "epistate", "uxm"),
    *("celfie", "sum-celfie", "l1-projection", "nnls", "lstsq"),
)
# What a piece of lung or liver may hold, besides blood.
IN_ANY_TISSUE = ("Blood", "Eryth", "Megakaryo", "Endothel", "Adipocytes", "Smooth-Musc", "Heart-Fibro")

estimate = pl.col("proportion")
truth = pl.col("truth")
sample = pl.col("sample")
cell_type = pl.col("cell_type")
detected = pl.col("detected")
is_covered = truth.is_between(pl.col("ci_low"), pl.col("ci_high"))
is_flagged = pl.col("flags").str.contains("poor fit|missing cell type")


def fitted(trials, model, folder):
    """A row for each sample and cell type, with the truth where it is known."""
    frames = []
    for trial in trials:
        out = Path(tempfile.mkdtemp(dir=folder))
        chosen = () if model == DEFAULT else ("--model", model)
        command("fit", "--store", trial.store, "--atlas", trial.atlas, "--out", out, *chosen)
        results = streamfie.read_results(out)
        rows = results.proportions.join(results.samples.select("sample", "flags"), on="sample")
        known = [trial.truth.get(name, {}).get(kind) for name, kind in rows.select(sample, cell_type).rows()]
        frames.append(rows.with_columns(truth=pl.Series(known, dtype=pl.Float64)))
    return pl.concat(frames).fill_nan(None)


@contextlib.contextmanager
def cross_validated():
    """The shapes of `uxm-states` were learnt on D's reads, so each half of its chromosomes gets the other's."""
    atlas, pools = real_data()
    halves = atlas.markers.contig % 2
    learnt = [learn(atlas, pools, halves != half, states.shares_of_shapes) for half in (0, 1)]
    derive = states.weights_from_fractions

    def crossed(fractions, is_m_class):
        return np.where(halves[:, None, None] == 0, *(derive(fractions, is_m_class, own) for own in learnt))

    with mock.patch.object(states, "weights_from_fractions", crossed):
        yield


def unweighted_uxm(trial):
    """The mean RMSE of UXM when every marker counts alike, as deconvolution_models can run it."""
    atlas = streamfie.read_atlas(trial.atlas)
    errors = []
    for name, entry in Store.open(trial.store).entries().items():
        counts = class_counts(entry.stored.between(0, len(atlas.markers)), 0, len(atlas.markers), 4)
        seen = counts.any(axis=1)
        shares = nnls(atlas.classes.fractions[seen], counts[seen, 0] / counts[seen].sum(axis=1))[0]
        errors.append(
            rmse(shares / shares.sum(), np.array([trial.truth[name][kind] for kind in atlas.cell_types]))
        )
    return float(np.mean(errors))


def published_for(trial):
    receipts = [entry.stored.receipt for entry in Store.open(trial.store).entries().values()]
    able = models.served_by(streamfie.read_atlas(trial.atlas), receipts[0].kind == READS)
    return [name for name in PUBLISHED if name in able]


def count(rows, condition):
    """In how many samples any row meets the condition, and of how many."""
    samples = rows.group_by("sample").agg(met=condition.any(ignore_nulls=False))["met"]
    return None if samples.null_count() else (samples.sum(), len(samples))


def spikes(rows):
    rows = rows.drop_nulls("truth")
    return {
        "spike error": rows.select((abs(estimate - truth) / (truth + 0.01)).mean()).item(),
        "covered": rows.select(is_covered.mean()).item(),
        "1% or more detected": count(rows.filter(truth >= 0.01), detected),
        "0% detected": count(rows.filter(truth == 0), detected),
        "flagged": count(rows, is_flagged),
    }


def mixtures(rows):
    errors = rows.group_by("sample").agg(rmse=((estimate - truth) ** 2).mean().sqrt())
    # An interval that just held 95% of the real errors would be this wide.
    needed = 2 * abs(estimate - truth).quantile(0.95)
    return {
        "RMSE": errors["rmse"].mean(),
        "covered": rows.select(is_covered.mean()).item(),
        "present types covered": rows.filter(truth > 0).select(is_covered.mean()).item(),
        "width over needed": rows.select((pl.col("ci_high") - pl.col("ci_low")).mean() / needed).item(),
        "absent types detected": rows.filter(truth == 0).select(detected.mean()).item(),
        "flagged": count(rows, is_flagged),
    }


def cancers(rows):
    rows = rows.filter(cell_type.is_in(list(TUMOUR_TYPES)))
    is_healthy = sample.str.starts_with("Control")
    healthy = rows.filter(is_healthy)
    return {
        "tumour share, healthy": healthy.group_by("sample").agg(estimate.sum())["proportion"].median(),
        "detected, healthy": count(healthy, detected),
        "detected, cancer": count(rows.filter(~is_healthy), detected),
        "flagged, healthy": count(healthy, is_flagged),
    }


def placentas(rows):
    rows = rows.filter(cell_type == "placenta")
    pregnant = rows.filter(sample.str.starts_with("preg"))
    others = rows.filter(sample.str.starts_with("non"))
    return {
        "largest share, not pregnant": others["proportion"].max(),
        "median share, pregnant": pregnant["proportion"].median(),
        "detected, not pregnant": count(others, detected),
        "detected, pregnant": count(pregnant, detected),
        "flagged": count(rows, is_flagged),
    }


def recovered(rows):
    rows = rows.drop_nulls("truth")
    return {
        "recovered": rows.select((estimate / truth).mean()).item(),
        "interval reaches it": rows.select((pl.col("ci_high") >= truth).mean()).item(),
        "covered": rows.select(is_covered.mean()).item(),
    }


def organs(rows):
    rows = rows.filter(cell_type.is_in(list(TUMOUR_TYPES)))
    is_blood = sample.str.contains("WBC")
    first = rows.filter(~is_blood).sort("proportion").group_by("sample").last()
    white_cells = rows.filter(is_blood)
    return {
        "organ is first": count(first, sample.str.contains(cell_type.replace(TUMOUR_TYPES))),
        "tumour share, white cells": white_cells.group_by("sample")
        .agg(estimate.sum())["proportion"]
        .median(),
        "detected, white cells": count(white_cells, detected),
    }


def absent_organs(rows):
    is_own = cell_type.str.slice(0, 4) == sample.str.slice(0, 4)
    rows = rows.filter(~is_own, ~cell_type.str.contains_any(IN_ANY_TISSUE))
    is_changed = sample.str.contains("-")
    changed = rows.filter(is_changed).group_by("sample").agg(estimate.sum(), detected.sum())
    return {
        "share of absent organs": changed["proportion"].mean(),
        "most detected": None if rows["detected"].null_count() else changed["detected"].max(),
        "flagged": count(rows.filter(is_changed), is_flagged),
        "flagged, unchanged": count(rows.filter(~is_changed), is_flagged),
    }


SCORES = {
    "A": spikes,
    "B": spikes,
    "C": spikes,
    "D": mixtures,
    "E": mixtures,
    "E2": mixtures,
    "F": cancers,
    "G": placentas,
    "H": recovered,
    "I": organs,
    "J": absent_organs,
}


def score(letter, trials, model, folder):
    with cross_validated() if (letter, model) == ("D", DEFAULT) else contextlib.nullcontext():
        return SCORES[letter](fitted(trials, model, folder))


def cell(value):
    if isinstance(value, tuple):
        return f"{value[0]} of {value[1]}" if value[1] else ""
    return "" if value is None else f"{value:.3g}" if isinstance(value, float) else str(value)


def show(*cells):
    print("|", " | ".join(map(cell, cells)), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=list(SETS))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--default-only", action="store_true")
    given = parser.parse_args()
    for letter in given.sets:
        print(f"\n{SETS[letter].__doc__}\n")
        with tempfile.TemporaryDirectory() as folder:
            trials = lay_out(letter, Path(folder), given.seed)
            for model in (DEFAULT, *([] if given.default_only else published_for(trials[0]))):
                scores = score(letter, trials, model, folder)
                if model == DEFAULT:
                    show("model", *scores)
                    show(*["---"] * (len(scores) + 1))
                show(model, *scores.values())
            if letter == "D":
                show("uxm, unweighted", unweighted_uxm(trials[0]))


if __name__ == "__main__":
    main()
