"""Build an atlas that serves every model, from reference samples and regions."""

from dataclasses import asdict, replace
from datetime import UTC, datetime
from functools import partial
from typing import Any

from streamfie.atlas import Atlas
from streamfie.atlas.formats.parquet import require_room, write_atlas
from streamfie.atlas.loading import read_regions
from streamfie.core.fragments import READS
from streamfie.core.regions import Regions
from streamfie.engine import cluster
from streamfie.engine.donor_errors import measure_donors
from streamfie.engine.donor_samples import DonorSamples, over_donors, stored_donors
from streamfie.engine.reading import checked
from streamfie.errors import redacted
from streamfie.io import files
from streamfie.models.tally import atlas_of, summarise, with_published_parts
from streamfie.options import BuildOptions, Compute, ReadOptions
from streamfie.readers.sheet import Sheet, SheetLike
from streamfie.version import __version__

KEPT_OF_A_RECEIPT = ("sample", "paths", "formats", "fragments", "inputs")


def build_atlas(
    *,
    samples: SheetLike,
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
    sheet = Sheet.of(samples)
    require_room(out, (sheet.path, regions))
    markers = read_regions(regions)
    out = files.absolute(out)
    options = options or BuildOptions()
    reading = checked(reading or ReadOptions(), markers)
    with (
        cluster.connect(compute or Compute(), client) as workers,
        stored_donors(sheet, markers, reading, workers, store, out) as donors,
    ):
        atlas = atlas_from(donors, markers, options, workers)
    provenance = {
        "version": __version__,
        "built": datetime.now(UTC).isoformat(timespec="seconds"),
        "options": asdict(options) | redacted(asdict(reading)),
        "references": [
            {"cell_type": name} | {key: getattr(stored.receipt, key) for key in KEPT_OF_A_RECEIPT}
            for name, own in donors.by_type.items()
            for stored in own
        ],
        "failed": donors.failed,
    }
    atlas = replace(atlas, provenance=provenance)
    write_atlas(atlas, out)
    return atlas


def atlas_from(
    donors: DonorSamples, markers: Regions, options: BuildOptions, workers: cluster.Workers
) -> Atlas:
    summary = over_donors(partial(summarise, options=options), donors, markers, workers)
    atlas = atlas_of(summary, tuple(donors.by_type), markers, donors.coordinates)
    atlas = replace(atlas, donors=measure_donors(donors, markers, workers))
    has_reads = all(any(stored.receipt.kind == READS for stored in own) for own in donors.by_type.values())
    return with_published_parts(atlas, summary, options) if has_reads else atlas
