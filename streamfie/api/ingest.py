"""Ingest: stream each sample's marker regions into the store."""

from collections.abc import Sequence
from typing import Any

from streamfie.atlas.loading import read_regions
from streamfie.engine import cluster
from streamfie.engine.planning import Plan
from streamfie.engine.reading import Ingested, carry_out, checked
from streamfie.io import files
from streamfie.options import Compute, ReadOptions
from streamfie.readers.cohort import gather, require_sound, without_companions
from streamfie.readers.sheet import Sheet, SheetLike
from streamfie.store import Store


def ingest(
    paths: Sequence[files.PathLike] | files.PathLike = (),
    *,
    regions: files.PathLike,
    store: files.PathLike,
    samples: SheetLike | None = None,
    options: ReadOptions | None = None,
    compute: Compute | None = None,
    client: Any = None,
) -> Ingested:
    """Read files, or the sheet `samples` (a file or a data frame), into a store. Unchanged samples are skipped.

    A bad sample does not raise: it is listed in the result's `failed`, and the others finish.
    """
    listed = paths if isinstance(paths, Sequence) and not isinstance(paths, str) else [paths]
    loose = dict.fromkeys(files.absolute(path) for path in listed)
    sheet = None if samples is None else Sheet.of(samples)
    cohort = gather(without_companions(list(loose)), sheet)
    markers = read_regions(regions)
    options = checked(options or ReadOptions(), markers)
    plan = Plan.of(Store.open(store, create=True), require_sound(cohort), markers, options)
    with cluster.connect(compute or Compute(), client) as workers:
        return carry_out(plan, workers)
