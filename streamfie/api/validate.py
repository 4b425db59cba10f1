"""Try the atlas that some donors would make, on mixtures of donors that it has not seen."""

import itertools
from dataclasses import fields
from typing import Any

import numpy as np

from streamfie import models
from streamfie.atlas import editing
from streamfie.atlas.loading import read_regions
from streamfie.core.regions import Regions
from streamfie.engine import cluster
from streamfie.engine.donor_atlas import compare_donors
from streamfie.engine.donor_samples import DonorSamples, read_donors, stored_donors
from streamfie.engine.reading import checked
from streamfie.engine.validation import Design, Setting, depth_of, try_folds
from streamfie.errors import InputError, some
from streamfie.io import files, tsv
from streamfie.io.outputs import ListedOutputs
from streamfie.options import Compute, ReadOptions, ValidateOptions
from streamfie.readers.sheet import Sheet, SheetLike
from streamfie.results.validation import Validation
from streamfie.simulation.spikes import MAIN_TYPES

FIGURE = "limits.svg"
# The limit is also measured at these multiples of the depth and of the markers.
DEPTHS = (1, 1 / 4, 4, 16)
PANELS = (1, 1 / 4, 1 / 16)
LEAST_PANEL = 4
# That of most whole-genome samples. Shallower donors reach it together, if they can.
USUAL_DEPTH = 30
# Each of those settings gets this share of the main one's mixtures.
SHARE_OF_MIXTURES = 0.15
# The mixtures hold about this many markers in all, within these bounds on their number.
MARKERS_MIXED = 900_000
FEWEST_MIXTURES = 90
MOST_MIXTURES = 900


def validate_atlas(
    *,
    samples: SheetLike,
    regions: files.PathLike,
    out: files.PathLike,
    store: files.PathLike | None = None,
    options: ValidateOptions | None = None,
    reading: ReadOptions | None = None,
    compute: Compute | None = None,
    client: Any = None,
) -> Validation:
    """Leave each donor of a sheet out in turn, and write what its mixtures show into the folder `out`."""
    options = options or ValidateOptions()
    model_names = list(
        dict.fromkeys(
            models.model_named(name.strip()).name for text in options.model for name in text.split(",")
        )
    )
    sheet = Sheet.of(samples)
    cohort = read_donors(sheet)
    labels = {sample.name: sample.metadata["cell_type"] for sample in cohort}
    background = editing.named(options.background, list(dict.fromkeys(labels.values())))
    _require_pairs_of_donors(sheet, list(labels.values()), background)
    out = files.absolute(out)
    outputs = ListedOutputs(out, (sheet.path, regions), "validation")
    outputs.require_free([FIGURE, *(f"{table.name}.tsv" for table in fields(Validation))])
    markers = read_regions(regions)
    reading = checked(reading or ReadOptions(), markers)
    with (
        cluster.connect(compute or Compute(), client) as workers,
        stored_donors(cohort, markers, reading, workers, store, files.join(out, FIGURE)) as donors,
    ):
        _require_pairs_of_donors(sheet, [labels[stored.receipt.sample] for stored in donors.each], background)
        likenesses = compare_donors(donors, markers, workers)
        design = Design(
            settings=_settings(options, donors, markers, workers),
            models=[*model_names] or [None],
            is_background=np.isin(list(donors.by_type), background or list(donors.by_type)),
            seed=options.seed,
        )
        trials = try_folds(donors, markers, design, workers)
    fitted = [trial for trial in trials if trial.estimate.status == "ok"]
    for name in dict.fromkeys(trial.estimate.model for trial in trials) or ["any model"]:
        if not any(trial.estimate.model == name and not trial.setting for trial in fitted):
            why = next((trial.estimate.message for trial in trials if trial.estimate.model == name), "")
            raise InputError(f"No mixture could be fitted with {name}. Raise --depth. {why}")
    validation = Validation.of(fitted, design.settings, donors, likenesses, labels)
    outputs.publish(_files_of(validation))
    return validation


def _require_pairs_of_donors(sheet: Sheet, labels: list[str], background: list[str]) -> None:
    mixable = {name for name in labels if labels.count(name) > 1}
    if len(mixable) < 2:
        raise InputError(
            f"{sheet}: leaving donors out needs two or more cell types with two readable donors each. Add donors."
        )
    if background and mixable.isdisjoint(background):
        raise InputError(
            f"{sheet}: the background, {some(background)}, has no type with two donors. Add one."
        )


def _settings(
    options: ValidateOptions, donors: DonorSamples, markers: Regions, workers: cluster.Workers
) -> list[Setting]:
    mixtures = options.mixtures or int(np.clip(MARKERS_MIXED // len(markers), FEWEST_MIXTURES, MOST_MIXTURES))
    depth = options.depth or _usual_depth(donors, workers)
    panels = [round(share * len(markers)) for share in PANELS]
    grid = itertools.product([len(markers), *(size for size in panels[1:] if size >= LEAST_PANEL)], DEPTHS)
    fewer = int(np.ceil(SHARE_OF_MIXTURES * mixtures))
    return [
        Setting(size, float(depth * times), fewer if number else mixtures)
        for number, (size, times) in enumerate(grid)
    ]


def _usual_depth(donors: DonorSamples, workers: cluster.Workers) -> float:
    depths = workers.all(depth_of, donors.each, label="Measuring depth", unit="sample")
    median = float(np.median(depths))
    return float(f"{np.clip(USUAL_DEPTH, median, MAIN_TYPES * median):.2g}")


def _files_of(validation: Validation) -> dict[str, bytes]:
    from streamfie.results.report import figures

    tables = {
        f"{name}.tsv": tsv.for_spreadsheets(frame.columns, frame.iter_rows())
        for name, frame in vars(validation).items()
    }
    return tables | {FIGURE: figures.render(figures.limits_by_depth(validation.limits), "svg")}
