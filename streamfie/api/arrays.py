"""Fit samples that are held in memory, with no store."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from streamfie.api.fit import ChosenAtlas, fit_store
from streamfie.atlas import Atlas, Counts
from streamfie.core.fragments import METHYLATED, READS, SITE_COUNTS, UNMETHYLATED, Fragments
from streamfie.core.ragged import offsets_of
from streamfie.core.regions import Regions
from streamfie.engine import cluster
from streamfie.errors import InputError, UsageError
from streamfie.options import Compute, FitOptions
from streamfie.readers.pieces import Clipper, collapse, join_mates
from streamfie.results.tables import Results
from streamfie.store.memory import MemoryStore

SPACING = 10  # arrays have no positions, so their CpGs are laid out this far apart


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
    store = MemoryStore("", atlas.markers, samples, kind)
    with cluster.connect(compute or Compute(), client) as workers:
        return fit_store(store, store.entries(), ChosenAtlas.load(atlas, None, options), options, workers)


def fit_arrays(
    *,
    atlas_methylated: ArrayLike,
    atlas_depth: ArrayLike,
    cell_types: Sequence[str],
    counts: Mapping[str, tuple[ArrayLike, ArrayLike]] | None = None,
    reads: Mapping[str, ArrayLike] | None = None,
    markers: ArrayLike | None = None,
    options: FitOptions | None = None,
    compute: Compute | None = None,
    client: Any = None,
) -> Results:
    """Fit samples against atlas counts of shape (CpGs, cell types).

    Give each sample's `counts` as (methylated, depth), a value for each CpG; or its `reads` as a
    (fragments, CpGs) matrix of 1, 0 and NaN. `markers` labels each CpG with its marker, in runs;
    without it, counts take each CpG as a marker and reads take all as one.
    """
    if (counts is None) == (reads is None):
        raise UsageError("Give the samples as either counts or reads.")
    methylated, depth = _counts(
        "the atlas", atlas_methylated, atlas_depth, (len(np.asarray(atlas_depth)), len(cell_types))
    )
    sites = SPACING * np.arange(len(depth))
    labels = np.asarray(markers) if markers is not None else sites if counts else sites * 0
    if labels.shape != sites.shape or len(set(cell_types)) < len(cell_types):
        raise InputError(
            f"markers needs a label for each of the {len(sites)} CpGs, and cell_types distinct names."
        )
    starts = sites[np.append(True, labels[1:] != labels[:-1])]
    regions = Regions.of(["1"], starts * 0, starts, np.append(starts[1:], sites[-1] + SPACING))[0]
    atlas = Atlas(
        tuple(cell_types),
        regions,
        Counts(Regions.of(["1"], sites * 0, sites, sites + 1)[0], methylated, depth),
    )
    samples = {name: _read_rows(name, matrix, sites) for name, matrix in (reads or {}).items()}
    for name, pair in (counts or {}).items():
        above, total = _counts(name, *pair, sites.shape)
        samples[name] = Fragments.of_counts(sites * 0, sites, above, total - above)
    stored = {name: as_stored(rows, regions) for name, rows in samples.items()}
    return fit_stored(
        stored, atlas, options or FitOptions(), compute, client, SITE_COUNTS if counts else READS
    )


def _counts(
    name: str, methylated: ArrayLike, depth: ArrayLike, shape: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    above = np.array(methylated, float, order="C")
    total = np.array(depth, float, order="C")
    if above.shape != shape or total.shape != shape or not total.size:
        raise InputError(
            f"The counts of {name} have the shapes {above.shape} and {total.shape}, where {shape} is needed."
        )
    if ((above < 0) | (above > total) | np.isinf(total)).any():
        raise InputError(f"Some methylated counts of {name} are negative, or above their depth.")
    is_missing = np.isnan(above + total)
    above[is_missing] = total[is_missing] = 0
    return above, total


def _read_rows(name: str, reads: ArrayLike, sites: np.ndarray) -> Fragments:
    matrix = np.asarray(reads, float)
    is_call = ~np.isnan(matrix)
    if matrix.shape[1:] != sites.shape or not np.isin(matrix[is_call], (0, 1)).all():
        raise InputError(f"The reads of {name} must be a (fragments, {len(sites)}) matrix of 1, 0 and NaN.")
    calls = np.where(matrix[is_call] == 1, METHYLATED, UNMETHYLATED)
    return Fragments.of(
        np.zeros(len(matrix)),
        offsets_of(is_call.sum(axis=1)),
        sites[np.nonzero(is_call)[1]],
        calls,
        np.ones(len(matrix)),
    )
