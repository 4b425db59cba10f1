"""Ingest: stream each sample's marker regions into the store."""

from collections.abc import Sequence
from typing import Any

from streamfie.atlas.loading import read_regions
from streamfie.engine import cluster
from streamfie.engine.planning import Plan
from streamfie.engine.reading import Ingested, carry_out, checked
from streamfie.io import files
from streamfie.options import Compute, ReadOptions
from streamfie.readers import sheet
from streamfie.store import Store


def ingest(
    paths: Sequence[files.PathLike] | files.PathLike = (),
    *,
    regions: files.PathLike,
    store: files.PathLike,
    samples: files.PathLike | None = None,
    options: ReadOptions | None = None,
    compute: Compute | None = None,
    client: Any = None,
) -> Ingested:
    """Read files, or the sample sheet `samples`, into a store. Samples that are unchanged are skipped.

    A bad sample does not raise: it is listed in the result's `failed`, and the others finish.
    """
    listed = paths if isinstance(paths, Sequence) and not isinstance(paths, str) else [paths]
    loose = dict.fromkeys(files.absolute(path) for path in listed)
    cohort = sheet.gather(sheet.without_companions(list(loose)), files.absolute(samples) if samples else None)
    markers = read_regions(regions)
    options = checked(options or ReadOptions(), markers)
    plan = Plan.of(Store.open(store, create=True), sheet.require_sound(cohort), markers, options)
    with cluster.connect(compute or Compute(), client) as workers:
        return carry_out(plan, workers)
