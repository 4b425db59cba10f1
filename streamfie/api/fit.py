"""Fit: estimate the proportions of every sample in a store."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from functools import partial
from typing import Any

from streamfie import models
from streamfie.atlas import Atlas, editing
from streamfie.atlas.loading import read_atlas
from streamfie.core import hashing
from streamfie.core.fragments import READS, REGION_COUNTS
from streamfie.core.regions import Regions
from streamfie.engine import cluster
from streamfie.engine.checkpoint import CHECKPOINT, Checkpoint
from streamfie.engine.estimate import Fitting, estimate_each
from streamfie.engine.joint import estimate_jointly
from streamfie.engine.outcome import Estimate
from streamfie.errors import InputError, describe, redacted, some
from streamfie.io import files
from streamfie.io.progress import log, track
from streamfie.models.base import Model
from streamfie.options import Compute, FitOptions
from streamfie.readers.sample import describe_absent
from streamfie.results import history
from streamfie.results.folder import Report, ResultsFolder
from streamfie.results.tables import Results, RunRecord
from streamfie.store import Entry, Store, Stored
from streamfie.version import __version__

# Raise this when a release changes any fitted number: every sample is then fitted again.
REVISION = 2


@dataclass(frozen=True)
class Reference:
    """An atlas cut down to the chosen cell types, and where it came from."""

    atlas: Atlas
    inputs: dict[str, str]

    @staticmethod
    def load(
        atlas: files.PathLike | Atlas, thetas: files.PathLike | None, options: FitOptions
    ) -> "Reference":
        if options.model:
            models.model_named(options.model)
        inputs = {
            name: files.absolute(path)
            for name, path in (("atlas", atlas), ("thetas", thetas))
            if path and not isinstance(path, Atlas)
        }
        loaded = atlas if isinstance(atlas, Atlas) else read_atlas(atlas, thetas)
        chosen = editing.subset_atlas(loaded, options.cell_types, options.exclude)
        editing.groups_of(options.group, chosen.cell_types)
        return Reference(chosen, inputs | {"atlas_fingerprint": chosen.digest()})


def fit(
    *,
    store: files.PathLike,
    atlas: files.PathLike | Atlas,
    out: files.PathLike | None = None,
    thetas: files.PathLike | None = None,
    options: FitOptions | None = None,
    compute: Compute | None = None,
    client: Any = None,
) -> Results:
    """Fit every sample of a store, and publish the results in the folder `out` if one is given.

    A sample that cannot be fitted does not raise: it gets the status `failed` and a message.
    """
    began, options = time.monotonic(), options or FitOptions()
    opened, reference = Store.open(store), Reference.load(atlas, thetas, options)
    folder = ResultsFolder(files.absolute(out), (reference.inputs.get("atlas"), thetas)) if out else None
    if folder:
        folder.require_room(for_tables=True, is_joint=options.is_joint, for_report=False)
    previous = folder.previous() if folder else None
    with cluster.connect(compute or Compute(), client) as workers:
        results = fit_store(
            opened, opened.entries(), reference, options, workers, previous, folder.folder if folder else None
        )
    results.run.timings["total"] = round(time.monotonic() - began, 3)
    if folder:
        publish_results(results, previous, folder, opened)
    return results


def publish_results(
    results: Results,
    previous: Results | None,
    folder: ResultsFolder,
    store: Store,
    report: Report | None = None,
) -> None:
    if not results.fitted and previous and previous.fitted:
        first = results.failed[0]
        raise InputError(
            f"No sample could be fitted, so {folder.folder} keeps its last results. {first.sample}: {first.message}"
        )
    folder.publish_fit(results, report, partial(_require_still_stored, results, store))
    files.remove(files.join(folder.folder, CHECKPOINT))


def _require_still_stored(results: Results, store: Store) -> None:
    if withdrawn := store.lacks([estimate.sample for estimate in results.fitted]):
        raise InputError(
            f"{some(withdrawn)} left the store during this run, so nothing was published. Run it again."
        )


def require_usable(atlas: Atlas, options: FitOptions, stored: Sequence[Stored]) -> None:
    """Refuse a fit in which no sample could have a model."""
    has_reads = not stored or any(sample.receipt.kind == READS for sample in stored)
    models.choose(options.model, atlas, has_reads, options.is_joint)


def shared_inputs(reference: Reference, options: FitOptions) -> dict[str, str]:
    # Only options that differ from their default count, so that a new one does not outdate all results.
    chosen = {name: value for name, value in asdict(options).items() if value != getattr(FitOptions, name)}
    return reference.inputs | {
        "options_fingerprint": hashing.digest(chosen),
        "release_fingerprint": str(REVISION),
    }


def fit_store(
    store: Store,
    entries: Mapping[str, Entry],
    reference: Reference,
    options: FitOptions,
    workers: cluster.Workers,
    previous: Results | None = None,
    folder: str | None = None,
) -> Results:
    """Fit those of these samples for which `previous` has no up-to-date estimate."""
    began, atlas, regions = time.monotonic(), reference.atlas, store.regions()
    if regions is None or not entries:
        raise InputError(f"{store.path} holds no samples. Add some with `streamfie ingest`.")
    stored = {name: entry.stored for name, entry in entries.items() if entry.stored}
    require_usable(atlas, options, list(stored.values()))
    estimates, kinds, digest = {}, {}, regions.digest()
    for name, entry in entries.items():
        try:
            kinds[name] = _model_for(entry, digest, atlas, options)
        except InputError as error:
            estimates[name] = Estimate.failed(name, describe(error))
    inputs = {"store": store.path, **shared_inputs(reference, options)}
    usable = {name: stored[name] for name in kinds}
    twins = history.twins_among(usable)
    samples = history.fingerprints(usable, twins)
    reasons = history.reasons_to_fit(previous, inputs, samples, options.is_joint)
    alike: dict[tuple[type[Model], str], list[str]] = {}
    for name in samples:
        alike.setdefault((kinds[name], stored[name].receipt.coordinates), []).append(name)
    fittings = []
    for (kind, coordinates), names in alike.items():
        try:
            model = kind(atlas, regions, coordinates, options)
        except InputError as error:
            estimates |= {name: Estimate.failed(name, describe(error)) for name in names}
        else:
            fittings.append((Fitting.of(model, atlas, regions, coordinates, options), names))
    if options.is_joint and len(fittings) > 1:
        raise InputError(
            "A joint fit needs all samples in the same coordinates. Ingest pat and beta files with --cpgs."
        )
    fitted_atlas = previous.fitted_atlas if previous and not reasons else None
    estimates |= {
        e.sample: e
        for e in (previous.estimates if previous else ())
        if e.sample in samples and e.sample not in reasons
    }
    workers.require_visible([store.manifest_path] if store.path else [])
    for fitting, names in fittings:
        due = [stored[name] for name in names if name in reasons]
        if due and options.is_joint:
            checkpoint = Checkpoint(
                folder and files.join(folder, CHECKPOINT), hashing.digest(inputs, samples)
            )
            found, fitted_atlas = estimate_jointly(due, fitting, workers, checkpoint)
        else:
            found = list(track(estimate_each(due, fitting, workers), len(due), "Fitting"))
        estimates |= {estimate.sample: _with_twins(estimate, twins) for estimate in found}
    first = fittings[0][0].model if fittings else None
    cell_types = list(editing.groups_of(options.group, first.cell_types if first else atlas.cell_types))
    ordered = [_with_notes(estimates[name], entry) for name, entry in entries.items()]
    run = RunRecord(
        version=__version__,
        model=", ".join(name for name, kind in models.MODELS.items() if kind in kinds.values()),
        parameters=asdict(options),
        seed=options.seed,
        cell_types=cell_types,
        inputs=redacted(inputs),
        samples=samples,
        regions=_matches(first, atlas, regions) if first else {},
        timings={"fit": round(time.monotonic() - began, 3)},
        finished=datetime.now(UTC).isoformat(timespec="seconds"),
        changes=history.changes(previous, ordered, cell_types, reasons),
        metadata={name: entry.record.metadata for name, entry in entries.items() if entry.record.metadata},
    )
    return Results(run, ordered, fitted_atlas)


def _with_twins(estimate: Estimate, twins: Mapping[str, str]) -> Estimate:
    if estimate.status != "ok" or estimate.sample not in twins:
        return estimate
    flag = f"duplicate: it holds the same data as {twins[estimate.sample]}"
    return replace(estimate, flags="; ".join(filter(None, (estimate.flags, flag))))


def _with_notes(estimate: Estimate, entry: Entry) -> Estimate:
    if estimate.status != "ok" or not entry.stored:
        return estimate
    absent, failure = entry.stored.receipt.absent_contigs, entry.record.failure
    notes = [describe_absent(absent)] if absent else []
    notes += [f"from its last good ingest; the latest failed: {failure}"] if failure else []
    return replace(estimate, message="; ".join(notes))


def _model_for(entry: Entry, regions: str, atlas: Atlas, options: FitOptions) -> type[Model]:
    """The model for a sample, by the kinds of atlas and input alone. Raises if it cannot be fitted."""
    if (entry.record.failure and not entry.record.keeps_data) or not entry.stored:
        raise InputError(entry.record.failure)
    receipt = entry.stored.receipt
    if receipt.inputs["regions"] != regions:
        raise InputError("it was read over other regions than the store now has. Ingest it again.")
    kind = models.choose(options.model, atlas, receipt.kind == READS, options.is_joint)
    if receipt.kind == REGION_COUNTS and not (atlas.counts and atlas.counts.is_summed):
        raise InputError(
            "its counts are summed over windows, and the atlas's are not. Use its own matrix as the atlas."
        )
    return kind


def _matches(model: Model, atlas: Atlas, regions: Regions) -> dict[str, int]:
    part = getattr(atlas, model.part)
    if model.part == "counts" and not part.is_summed:
        keys = (regions.contig_ids(part.loci.contigs)[part.loci.contig] << 32) + part.loci.start
        found = regions.measured_in(atlas.coordinates).covers(keys)
    else:
        found = (part.loci if model.part == "counts" else part.markers).rows_in(regions) >= 0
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
