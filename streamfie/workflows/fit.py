"""Fit: estimate every stored sample's proportions."""

import time
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from streamfie import cluster, files, models
from streamfie.atlas.loading import read_atlas
from streamfie.errors import InputError
from streamfie.fragments import READS
from streamfie.options import Compute, FitOptions
from streamfie.progress import track
from streamfie.results import Estimate, Results, RunRecord
from streamfie.store import Entry, Store
from streamfie.version import __version__
from streamfie.workflows.estimate import estimate_each

# Raise this when a release changes any fitted number: every sample is then fitted again.
REVISION = 1


def fit(
    *,
    store: files.PathLike,
    atlas: files.PathLike,
    out: files.PathLike | None = None,
    thetas: files.PathLike | None = None,
    options: FitOptions | None = None,
    compute: Compute | None = None,
    client: Any = None,
) -> Results:
    options, began = options or FitOptions(), time.monotonic()
    if options.model:
        models.model_named(options.model)
    opened = Store.open(store)
    regions, entries, reference = opened.regions(), opened.entries(), read_atlas(atlas, thetas)
    if regions is None or not entries:
        raise InputError(f"{opened.path} holds no samples. Add some with `streamfie ingest`.")
    digest = regions.digest()
    estimates = {
        name: Estimate.failed(name, fault)
        for name, entry in entries.items()
        if (fault := _fault(entry, digest))
    }
    samples = [entry.stored for name, entry in entries.items() if entry.stored and name not in estimates]
    kind = models.choose(
        options.model, reference, any(s.receipt.kind == READS for s in samples) or not samples, False
    )
    model = kind(reference, regions, "positions", options)
    with cluster.connect(compute or Compute(), client) as workers:
        for estimate in track(estimate_each(samples, model, options, workers), len(samples), "Fitting"):
            estimates[estimate.sample] = estimate
    run = RunRecord(
        __version__,
        kind.name,
        asdict(options),
        options.seed,
        list(model.cell_types),
        {},
        {},
        {},
        {"total": time.monotonic() - began},
        datetime.now(UTC).isoformat(timespec="seconds"),
    )
    results = Results(run, [estimates[name] for name in entries])
    if out:
        results.write(out)
    return results


def _fault(entry: Entry, regions: str) -> str:
    if entry.stored and entry.stored.receipt.inputs["regions"] != regions:
        return entry.record.failure or "it was read over other regions than the store's. Ingest it again."
    return entry.record.failure
