"""Fit: estimate the proportions of every sample in a store."""

import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from functools import partial
from typing import Any

import numpy as np

from streamfie import models
from streamfie.api.excess import ChosenBaseline
from streamfie.atlas import Atlas, editing
from streamfie.atlas.loading import read_atlas
from streamfie.core import hashing
from streamfie.core.fragments import READS
from streamfie.core.qc import Qc
from streamfie.core.regions import Regions
from streamfie.engine import cluster
from streamfie.engine.batches import Batches
from streamfie.engine.checkpoint import CHECKPOINT, Checkpoint
from streamfie.engine.estimate import estimate_each
from streamfie.engine.joint import estimate_jointly
from streamfie.engine.outcome import FROM_EARLIER_DATA, Estimate
from streamfie.errors import InputError, redacted, some
from streamfie.io import files
from streamfie.io.progress import log, track
from streamfie.models.base import Model
from streamfie.options import Compute, FitOptions
from streamfie.readers.sample import describe_absent
from streamfie.results import history
from streamfie.results.baseline import Baseline
from streamfie.results.folder import Report, ResultsFolder
from streamfie.results.qc_tables import QcTables
from streamfie.results.tables import Results, RunRecord
from streamfie.store import Entry, Store
from streamfie.version import __version__

# Raise this when a release changes any fitted number: every sample is then fitted again.
REVISION = 3


@dataclass(frozen=True)
class ChosenAtlas:
    """An atlas cut down to the chosen cell types, where it came from, and any baseline that was made with it."""

    atlas: Atlas
    inputs: dict[str, str]
    baseline: ChosenBaseline | None = None

    @staticmethod
    def load(
        atlas: files.PathLike | Atlas,
        thetas: files.PathLike | None,
        options: FitOptions,
        baseline: files.PathLike | Baseline | None = None,
    ) -> "ChosenAtlas":
        if options.model:
            models.model_named(options.model)
        inputs = {
            name: files.absolute(path)
            for name, path in (("atlas", atlas), ("thetas", thetas))
            if path and not isinstance(path, Atlas)
        }
        loaded = atlas if isinstance(atlas, Atlas) else read_atlas(atlas, thetas)
        subset = editing.subset_atlas(loaded, options.cell_types, options.exclude)
        editing.groups_of(options.group, subset.cell_types)
        inputs["atlas_fingerprint"] = subset.digest()
        if baseline is None:
            return ChosenAtlas(subset, inputs)
        suited = ChosenBaseline.load(baseline, inputs["atlas_fingerprint"], options)
        return ChosenAtlas(subset, inputs | suited.inputs, suited)


def fit(
    *,
    store: files.PathLike,
    atlas: files.PathLike | Atlas,
    out: files.PathLike | None = None,
    thetas: files.PathLike | None = None,
    baseline: files.PathLike | Baseline | None = None,
    options: FitOptions | None = None,
    compute: Compute | None = None,
    client: Any = None,
) -> Results:
    """Fit every sample of a store, and publish the results in the folder `out` if one is given.

    With a `baseline`, the results' `excess` says how each sample differs from its controls.
    A sample that cannot be fitted does not raise: it gets the status `failed` and a message.
    """
    began = time.monotonic()
    options = options or FitOptions()
    opened = Store.open(store)
    chosen = ChosenAtlas.load(atlas, thetas, options, baseline)
    read = (chosen.inputs.get("atlas"), chosen.inputs.get("baseline"), thetas)
    folder = ResultsFolder(files.absolute(out), read) if out else None
    if folder:
        folder.require_room(for_tables=True, is_joint=options.is_joint, for_report=False)
    previous = folder.previous() if folder else None
    with cluster.connect(compute or Compute(), client) as workers:
        results = fit_store(
            opened, opened.entries(), chosen, options, workers, previous, folder.folder if folder else None
        )
    results.run.timings["total"] = round(time.monotonic() - began, 3)
    if folder:
        return publish_results(results, previous, folder, opened)
    return results


def publish_results(
    results: Results,
    previous: Results | None,
    folder: ResultsFolder,
    store: Store,
    report: Report | None = None,
) -> Results:
    if not results.fitted and previous and previous.fitted:
        first = results.failed[0]
        raise InputError(
            f"No sample could be fitted, so {folder.folder} keeps its last results. {first.sample}: {first.message}"
        )
    published = folder.publish_fit(results, report, partial(_require_still_stored, results, store))
    files.remove(files.join(folder.folder, CHECKPOINT))
    return published


def _require_still_stored(results: Results, store: Store) -> None:
    if withdrawn := store.lacks([estimate.sample for estimate in results.fitted]):
        raise InputError(
            f"{some(withdrawn)} left the store during this run, so nothing was published. Run it again."
        )


def shared_inputs(chosen: ChosenAtlas, options: FitOptions) -> dict[str, str]:
    return chosen.inputs | {
        "options_fingerprint": hashing.digest(options.changed()),
        "release_fingerprint": str(REVISION),
    }


def fit_store(
    store: Store,
    entries: Mapping[str, Entry],
    chosen: ChosenAtlas,
    options: FitOptions,
    workers: cluster.Workers,
    previous: Results | None = None,
    folder: str | None = None,
) -> Results:
    """Fit those of these samples for which `previous` has no up-to-date estimate."""
    began = time.monotonic()
    regions = store.regions()
    if regions is None or not entries:
        raise InputError(f"{store.path} holds no samples. Add some with `streamfie ingest`.")
    batches = Batches.of(entries, chosen.atlas, regions, options)
    if chosen.baseline:
        chosen.baseline.require_suited(batches)
    inputs = {"store": store.path, **shared_inputs(chosen, options)}
    flags = history.flags_before_the_fit(batches.usable)
    samples = history.fingerprints(batches.usable)
    reasons = history.reasons_to_fit(previous, inputs, samples, options.is_joint)

    estimates = {name: Estimate.failed(name, message) for name, message in batches.refused.items()}
    for estimate in previous.estimates if previous else ():
        if estimate.sample in samples and estimate.sample not in reasons:
            estimates[estimate.sample] = estimate
    fitted_atlas = previous.fitted_atlas if previous and not reasons else None
    workers.require_visible([store.manifest_path] if store.path else [])
    for fitting, batch in batches.fittings:
        _say_unused_options(fitting.model, options)
        due = [stored for stored in batch if stored.receipt.sample in reasons]
        if due and options.is_joint:
            checkpoint = Checkpoint(
                folder and files.join(folder, CHECKPOINT), hashing.digest(inputs, samples)
            )
            found, fitted_atlas = estimate_jointly(due, fitting, workers, checkpoint)
        else:
            found = list(track(estimate_each(due, fitting, workers), len(due), "Fitting"))
        estimates |= {estimate.sample: _with_flags(estimate, flags[estimate.sample]) for estimate in found}

    ordered = [_with_notes(estimates[name], entry) for name, entry in entries.items()]
    fitted = {estimate.sample: estimate for estimate in ordered if estimate.status == "ok"}
    excess = chosen.baseline.judge(batches, fitted, reasons, previous, workers) if chosen.baseline else None
    first = batches.fittings[0][0].model if batches.fittings else None
    cell_types = list(editing.groups_of(options.group, (first or chosen.atlas).cell_types))
    run = RunRecord(
        version=__version__,
        model=", ".join(batches.models),
        parameters=asdict(options),
        seed=options.seed,
        cell_types=cell_types,
        inputs=redacted(inputs),
        samples=samples,
        regions=_matches(first, chosen.atlas, regions) if first else {},
        timings={"fit": round(time.monotonic() - began, 3)},
        finished=datetime.now(UTC).isoformat(timespec="seconds"),
        changes=history.changes(previous, ordered, cell_types, reasons),
        metadata={name: entry.record.metadata for name, entry in entries.items() if entry.record.metadata},
        atlas_cell_types=list(chosen.atlas.cell_types),
        has_measured_donors=any(
            np.isfinite(fitting.model.donor_leaks).any() for fitting, _ in batches.fittings
        ),
        count_samples=[
            name for name, entry in entries.items() if entry.stored and entry.stored.receipt.kind != READS
        ],
        controls=len(chosen.baseline.controls.contents) if chosen.baseline else 0,
    )
    measured = {name: entry.stored.receipt.qc if entry.stored else Qc() for name, entry in entries.items()}
    return Results(run, ordered, fitted_atlas, QcTables.of(measured), excess)


def _say_unused_options(model: Model, options: FitOptions) -> None:
    for name in options.changed():
        if why := model.why_unused(name, options):
            log.warning("--%s is not used, since %s", name.replace("_", "-"), why)


def _with_flags(estimate: Estimate, flags: list[str]) -> Estimate:
    if estimate.status != "ok":
        return estimate
    return replace(estimate, flags="; ".join(filter(None, (*flags, estimate.flags))))


def _with_notes(estimate: Estimate, entry: Entry) -> Estimate:
    if estimate.status != "ok" or not entry.stored:
        return estimate
    absent = entry.stored.receipt.absent_contigs
    failure = entry.record.failure
    notes = [describe_absent(absent)] if absent else []
    notes += [f"{FROM_EARLIER_DATA}: {failure}"] if failure else []
    return replace(estimate, message="; ".join(notes))


def _matches(model: Model, atlas: Atlas, regions: Regions) -> dict[str, int]:
    found = atlas.part(model.needs).is_within(regions, atlas.coordinates)
    counts = {
        "in_store": len(regions),
        "used": int(model.used.sum()),
        "atlas_rows": len(found),
        "atlas_rows_outside_store": int((~found).sum()),
    }
    if counts["used"] < len(regions):
        log.info(
            "Using %d of the store's %d regions; at the others, the atlas lacks values that the model needs",
            counts["used"],
            len(regions),
        )
    if not found.all():
        log.info("%d of the atlas's %d rows lie outside the store's regions", (~found).sum(), len(found))
    return counts
