"""Build an atlas that serves every model, from reference samples and regions."""

from dataclasses import asdict, replace
from datetime import UTC, datetime
from typing import Any

from streamfie.atlas import Atlas
from streamfie.atlas.formats.parquet import require_room, write_atlas
from streamfie.atlas.loading import read_regions
from streamfie.core.regions import Regions
from streamfie.engine import cluster
from streamfie.engine.donor_atlas import compare_donors, flags_of_suspects, pool_donors
from streamfie.engine.donor_errors import DonorErrors
from streamfie.engine.donor_samples import DonorSamples, read_donors, stored_donors
from streamfie.engine.reading import checked
from streamfie.errors import redacted
from streamfie.io import files
from streamfie.io.progress import log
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

    References that cannot be read are left out, and listed in the provenance under `failed`. Those that look
    like another cell type are used, and listed under `suspects`.
    """
    sheet = Sheet.of(samples)
    require_room(out, (sheet.path, regions))
    markers = read_regions(regions)
    out = files.absolute(out)
    reading = checked(reading or ReadOptions(), markers)
    with (
        cluster.connect(compute or Compute(), client) as workers,
        stored_donors(read_donors(sheet), markers, reading, workers, store, out) as donors,
    ):
        atlas = atlas_from(donors, markers, options or BuildOptions(), reading, workers)
    write_atlas(atlas, out)
    return atlas


def atlas_from(
    donors: DonorSamples,
    markers: Regions,
    options: BuildOptions,
    reading: ReadOptions,
    workers: cluster.Workers,
) -> Atlas:
    suspects = flags_of_suspects(donors, compare_donors(donors, markers, workers))
    for name, flag in suspects.items():
        log.warning("The donor %s %s. It is in the atlas: check its label, or take it out.", name, flag)
    atlas = pool_donors(donors, markers, workers, options)
    errors = DonorErrors.measure(donors, markers, workers)
    provenance = provenance_of(donors, options, reading) | {"suspects": suspects}
    return replace(atlas, donors=errors.leaks() if errors else None, provenance=provenance)


def provenance_of(donors: DonorSamples, options: BuildOptions, reading: ReadOptions) -> dict[str, Any]:
    return {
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
