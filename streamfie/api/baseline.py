"""Learn from stored healthy samples what they show at each marker, and how they vary."""

from collections.abc import Mapping, Sized
from dataclasses import replace
from typing import Any

import numpy as np

from streamfie.api.excess import binding_options
from streamfie.api.fit import ChosenAtlas
from streamfie.atlas import Atlas, editing
from streamfie.engine import cluster, contrasts
from streamfie.engine.batches import Batches
from streamfie.engine.estimate import estimate_each
from streamfie.errors import InputError, some
from streamfie.io import files
from streamfie.io.progress import log, track
from streamfie.options import Compute, FitOptions
from streamfie.quality.baseline.contrast import Contrast
from streamfie.quality.baseline.verdict import LEAST_CONTROLS, outliers
from streamfie.readers.cohort import read_metadata
from streamfie.readers.sheet import Sheet, SheetLike
from streamfie.results.baseline import (
    ENOUGH_CONTROLS,
    Baseline,
    BaselineRecord,
    assay_of,
    require_room,
    write_baseline,
)
from streamfie.results.excess import UNEXPLAINED, require_free_name
from streamfie.store import Entry, Store, Stored
from streamfie.version import __version__

MOST_CONTROLS = 5000
# Several values in such a column suggest that the sheet lists patients too.
GROUP_COLUMNS = ("group", "diagnosis", "condition", "disease", "status", "arm")


def build_baseline(
    *,
    store: files.PathLike,
    atlas: files.PathLike | Atlas,
    controls: SheetLike,
    out: files.PathLike | None = None,
    thetas: files.PathLike | None = None,
    options: FitOptions | None = None,
    compute: Compute | None = None,
    client: Any = None,
) -> Baseline:
    """Learn a baseline from the stored samples that `controls` names in its column `sample`, and save it as `out`.

    Controls that are outliers, or cannot be fitted, are left out and listed in its `record`.
    """
    options = options or FitOptions()
    binding = binding_options(options)
    sheet = Sheet.of(controls)
    opened = Store.open(store)
    chosen = ChosenAtlas.load(atlas, thetas, options)
    require_free_name(editing.groups_of(options.group, chosen.atlas.cell_types))
    if out:
        require_room(out, (sheet.path, chosen.inputs.get("atlas"), thetas))
    entries = _entries_of(sheet, opened)
    regions = opened.regions()
    assert regions is not None  # it holds samples
    batches = Batches.of(entries, chosen.atlas, regions, replace(options, group=()))
    failed = dict(batches.refused)
    _require_enough(sheet, [stored for _, batch in batches.fittings for stored in batch], failed)
    _require_one_assay(sheet, batches)
    ((fitting, batch),) = batches.fittings
    with cluster.connect(compute or Compute(), client) as workers:
        workers.require_visible([opened.manifest_path])
        estimates = {
            own.sample: own for own in track(estimate_each(batch, fitting, workers), len(batch), "Fitting")
        }
        failed |= {
            name: estimates[name].message for name in sorted(estimates) if estimates[name].status != "ok"
        }
        kept = [stored for stored in batch if stored.receipt.sample not in failed]
        _require_enough(sheet, kept, failed)
        background, each = contrasts.learn(kept, fitting.expected, workers)
        if odd := _outliers(kept, each, options, chosen.atlas):
            kept = [stored for stored in kept if stored.receipt.sample not in odd]
            background, each = contrasts.learn(kept, fitting.expected, workers)
    if not len(background.regions):
        raise InputError(f"{sheet}: no marker is covered in two of the controls. Give deeper ones.")
    record = BaselineRecord(
        version=__version__,
        model=fitting.model.name,
        assay=assay_of(kept[0].receipt),
        options=binding,
        atlas_fingerprint=chosen.inputs["atlas_fingerprint"],
        regions_fingerprint=regions.digest(),
        cell_types=list(chosen.atlas.cell_types),
        groups=list(options.group),
        controls={stored.receipt.sample: stored.receipt.content for stored in kept},
        outliers=odd,
        failed=failed,
    )
    shares = np.array(
        [(*estimates[name].proportion, estimates[name].unexplained) for name in record.controls]
    )
    baseline = Baseline(record, background, shares, each)
    _say_doubts(record)
    if out:
        write_baseline(baseline, out)
    return baseline


def _entries_of(sheet: Sheet, store: Store) -> dict[str, Entry]:
    """In the store's order, and each set of rows once."""
    metadata = read_metadata(sheet)
    _say_if_mixed(sheet, metadata)
    names = metadata.keys() - {""}
    if len(names) > MOST_CONTROLS:
        raise InputError(
            f"{sheet} names {len(names):,} controls, and the most is {MOST_CONTROLS:,}. Choose some."
        )
    entries = store.entries()
    if unknown := sorted(names - entries.keys()):
        raise InputError(
            f"{sheet} names {some(unknown)}, which {store.path} does not hold. Ingest them, or correct the names."
        )
    first_with: dict[str, str] = {}
    for name, entry in entries.items():
        if name in names:
            first = first_with.setdefault(entry.stored.receipt.content if entry.stored else name, name)
            if first != name:
                log.warning("The control %s holds the same data as %s, so they count once", name, first)
    _require_enough(sheet, first_with, {})
    return {name: entries[name] for name in first_with.values()}


def _say_if_mixed(sheet: Sheet, metadata: Mapping[str, Mapping[str, str]]) -> None:
    for column in next(iter(metadata.values()), ()):
        values = {own.get(column, "").strip().casefold() for own in metadata.values()} - {""}
        if column.casefold() in GROUP_COLUMNS and len(values) > 1:
            log.warning(
                "Every row of %s is taken as a healthy control, but its column %s holds %s. Remove any patients.",
                sheet,
                column,
                some(sorted(values)),
            )


def _require_enough(sheet: Sheet, usable: Sized, failed: Mapping[str, str]) -> None:
    if len(usable) < LEAST_CONTROLS:
        reasons = "".join(f" {name} failed: {why}" for name, why in list(failed.items())[:1])
        raise InputError(
            f"{sheet} gives {len(usable)} usable controls, which is too few. A baseline needs {LEAST_CONTROLS}, "
            f"and should have {ENOUGH_CONTROLS} or more.{reasons}"
        )


def _require_one_assay(sheet: Sheet, batches: Batches) -> None:
    examples = {
        f"{assay_of(stored.receipt)} by {stored.receipt.coordinates}": stored.receipt.sample
        for _, batch in batches.fittings
        for stored in batch
    }
    if len(examples) > 1:
        kinds = some(f"{name} has {assay}" for assay, name in examples.items())
        raise InputError(
            f"{sheet}: the controls are of several assays ({kinds}). Ingest them alike, or make a baseline for each."
        )


def _outliers(
    controls: list[Stored], each: list[Contrast], options: FitOptions, atlas: Atlas
) -> dict[str, str]:
    groups = editing.membership(options.group, atlas.cell_types)
    names = [*editing.groups_of(options.group, atlas.cell_types), UNEXPLAINED]
    changes = [contrast.changes(groups) for contrast in each]
    return {
        controls[control].receipt.sample: f"its {names[group]} share is "
        f"{100 * changes[control].estimates[group]:+.1f} points from the others'"
        for control, group in outliers(changes).items()
    }


def _say_doubts(record: BaselineRecord) -> None:
    for name, why in record.failed.items():
        log.error("The control %s failed, and is left out: %s", name, why)
    for name, how in record.outliers.items():
        log.warning("The control %s is an outlier, and is left out: %s", name, how)
    if len(record.controls) < ENOUGH_CONTROLS:
        log.warning(
            "%d controls are too few to show well how healthy people vary, so small excesses will be missed. "
            "Aim for %d or more.",
            len(record.controls),
            ENOUGH_CONTROLS,
        )
