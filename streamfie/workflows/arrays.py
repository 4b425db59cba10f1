"""Fit samples that are held in memory, with no store."""

from collections.abc import Mapping
from typing import Any

from streamfie import cluster
from streamfie.atlas import Atlas
from streamfie.fragments import READS, Fragments
from streamfie.options import Compute, FitOptions
from streamfie.readers.pieces import Clipper, collapse, join_mates
from streamfie.regions import Regions
from streamfie.results import Results
from streamfie.store.memory import MemoryStore
from streamfie.workflows.fit import Reference, fit_store


def as_stored(fragments: Fragments, regions: Regions) -> Fragments:
    """Fragments by contig, clipped and collapsed as an ingest would."""
    return collapse(join_mates(Clipper(regions).clip(fragments)[0]), regions)


def fit_stored(
    samples: Mapping[str, Fragments],
    atlas: Atlas,
    options: FitOptions,
    compute: Compute | None = None,
    client: Any = None,
    kind: str = READS,
) -> Results:
    """Fit rows that are in the store's form over the atlas's markers."""
    with cluster.connect(compute or Compute(), client) as workers:
        return fit_store(
            MemoryStore("", atlas.markers, samples, kind),
            Reference.load(atlas, None, options),
            options,
            workers,
        )
