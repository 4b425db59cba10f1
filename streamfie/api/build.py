"""Build an atlas that serves every model, from reference samples and regions."""

from dataclasses import asdict, replace
from datetime import UTC, datetime
from functools import partial
from typing import Any

import numpy as np

from streamfie.atlas import Atlas, Classes, Epistates
from streamfie.atlas.formats.parquet import require_room, write_atlas
from streamfie.atlas.loading import read_regions
from streamfie.core.fragments import READS
from streamfie.core.ragged import offsets_of
from streamfie.core.regions import Regions
from streamfie.engine import cluster
from streamfie.engine.donor_errors import measure_donors
from streamfie.engine.donor_samples import References, over_references, stored_references
from streamfie.engine.reading import checked
from streamfie.errors import redacted
from streamfie.io import files
from streamfie.models.tally import Summary, atlas_of, summarise
from streamfie.models.uxm import M, U
from streamfie.options import BuildOptions, Compute, ReadOptions
from streamfie.version import __version__


def build_atlas(
    *,
    samples: files.PathLike,
    regions: files.PathLike,
    out: files.PathLike,
    store: files.PathLike | None = None,
    options: BuildOptions | None = None,
    reading: ReadOptions | None = None,
    compute: Compute | None = None,
    client: Any = None,
) -> Atlas:
    """Build an atlas from a sheet with the columns sample, path and cell_type, and save it as `out`.

    References that cannot be read are left out, and listed in the provenance under `failed`.
    """
    require_room(out, (samples, regions))
    markers, out, options = read_regions(regions), files.absolute(out), options or BuildOptions()
    reading = checked(reading or ReadOptions(), markers)
    with (
        cluster.connect(compute or Compute(), client) as workers,
        stored_references(samples, markers, reading, workers, store, out) as references,
    ):
        atlas = atlas_from(references, markers, options, workers)
    provenance = {
        "version": __version__,
        "built": datetime.now(UTC).isoformat(timespec="seconds"),
        "options": asdict(options) | redacted(asdict(reading)),
        "references": [
            {
                "cell_type": name,
                **{
                    key: getattr(stored.receipt, key)
                    for key in ("sample", "paths", "formats", "fragments", "inputs")
                },
            }
            for name, own in references.donors.items()
            for stored in own
        ],
        "failed": references.failed,
    }
    atlas = replace(atlas, provenance=provenance)
    write_atlas(atlas, out)
    return atlas


def atlas_from(
    references: References, markers: Regions, options: BuildOptions, workers: cluster.Workers
) -> Atlas:
    summary = over_references(partial(summarise, options=options), references, markers, workers)
    atlas = atlas_of(summary, tuple(references.donors), markers, references.coordinates)
    atlas = replace(atlas, donors=measure_donors(references, markers, workers))
    has_reads = all(any(stored.receipt.kind == READS for stored in own) for own in references.donors.values())
    return _with_published_parts(atlas, summary, options) if has_reads else atlas


def _with_published_parts(atlas: Atlas, summary: Summary, options: BuildOptions) -> Atlas:
    markers, cell_types = atlas.markers, atlas.cell_types
    held = summary.n_cpgs > 0
    high, low = summary.thetas.T.copy()
    states = Epistates(
        markers.take(held), summary.lambdas[held], offsets_of(summary.n_cpgs[held]), high, low, summary.sites
    )
    depth = summary.classes.sum(axis=1)
    shares = summary.classes / np.where(depth > 0, depth, np.nan)[:, None]
    # A marker's class is the one that most cell types are not in.
    is_m_class = np.nansum(shares[:, U], axis=1) > np.nansum(shares[:, M], axis=1)
    fractions = np.where(is_m_class[:, None], shares[:, M], shares[:, U])
    targets = np.where(
        np.nansum(fractions, axis=1) > 0, np.array(cell_types)[np.nan_to_num(fractions).argmax(axis=1)], ""
    )
    classes = Classes(markers, fractions, is_m_class, targets, options.min_cpgs, depth)
    return replace(atlas, epistates=states, classes=classes)
